"""Which of the keys that texts share make them related."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.decoding import composed
from pipeline.recipes.text.conversations import Messages
from pipeline.store.tables import as_arrow, distinct, numbers

TEMPLATE_SHARES = {"prompt": 0.01, "opening": 0.01, "asked": 0.1}
"""Of all conversations, above which each of these keys relates none. A group of over a tenth would not fit in val."""

_TEMPLATE_LEAST = 20
_GREETING, _STOCK_ANSWER = 16, 100  # Bytes, below which many unrelated conversations open alike.

_Said = list[tuple[str, str]]


def conversation_keys(messages: Messages) -> dict[str, str | None]:
    said = [(each["role"], " ".join(composed(each["content"]).split())) for each in messages]
    return {
        "content": json.dumps([text.split() for _, text in said]),
        "prompt": _prompt(said),
        "opening": _opening([(role, text) for role, text in said if role != "system"]),
        "asked": "\n".join(text for role, text in said if role in ("system", "user")),
    }


def _prompt(said: _Said) -> str:
    """The user's first words. Where all that they say is short, the system's message is part of the prompt."""
    key = ""
    for text in (text for wanted in ("user", "system") for role, text in said if role == wanted):
        if len((key := f"{key} {text}".strip()).encode()) >= _GREETING:
            break
    return key


def _opening(said: _Said) -> str | None:
    """Up to the first answer of some length. Prefixes share it, also after a greeting or a template."""
    for at, (role, text) in enumerate(said, 1):
        if role == "assistant" and len(text.encode()) >= _STOCK_ANSWER:
            return "\n".join(text for _, text in said[:at])
    return None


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


def without_templates(key: pa.ChunkedArray, share: float, conversations: int) -> pa.ChunkedArray:
    """Null where no other conversation has it, and where so many have that it can't be what sets them apart."""
    counts = pc.value_counts(key.drop_null())
    holders = numbers(counts.field("counts"))
    most = max(share * conversations, min(_TEMPLATE_LEAST, conversations / 2))
    shared = counts.field("values").filter((holders > 1) & (holders <= most))
    return pc.if_else(pc.is_in(key, shared), key, None)
