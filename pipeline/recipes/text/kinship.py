"""Which of the keys that texts share make them related."""

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.decoding import composed
from pipeline.recipes.text.conversations import Messages
from pipeline.store.tables import as_arrow, distinct, numbers

_TEMPLATE_SHARE, _TEMPLATE_LEAST = 0.01, 20
_GREETING = 16  # Bytes, below which many unrelated conversations open alike.


def prompt_key(messages: Messages) -> str:
    """The user's first words. Where all that they say is short, the system's message is part of the prompt."""
    words = list[str]()
    for role in ("user", "system"):
        for text in (each["content"] for each in messages if each["role"] == role):
            words += composed(text).split()
            if len((key := " ".join(words)).encode()) >= _GREETING:
                return key
    return " ".join(words)


def cut_otherwise(whole: pa.ChunkedArray, own: pa.ChunkedArray, unit: pa.ChunkedArray) -> pa.ChunkedArray:
    """`whole`, but null where each unit that has the document has the same parts of it, which their `own` keys join.

    Its parts can then lie in different splits, as those of a corpus in one file must.
    """
    parts = pa.table({"whole": whole, "own": own, "unit": unit}).filter(whole.is_valid())
    parts = parts.set_column(2, "unit", as_arrow(distinct(parts["unit"])[1]))
    copies = parts.group_by(["whole", "unit"]).aggregate([("own", "sum")])
    ways = copies.group_by("whole").aggregate([("own_sum", "count_distinct")])
    differing = ways["whole"].filter(numbers(ways["own_sum_count_distinct"]) > 1)
    return pc.if_else(pc.is_in(whole, differing.combine_chunks()), whole, None)


def without_templates(prompt: pa.ChunkedArray) -> pa.ChunkedArray:
    """Null where no other conversation has it, and where so many have that it can't be what sets them apart."""
    counts, size = pc.value_counts(prompt.drop_null()), len(prompt) - prompt.null_count
    holders = numbers(counts.field("counts"))
    most = max(_TEMPLATE_SHARE * size, min(_TEMPLATE_LEAST, size / 2))
    shared = counts.field("values").filter((holders > 1) & (holders <= most))
    return pc.if_else(pc.is_in(prompt, shared), prompt, None)
