"""The `text` recipe: a record is a document or a conversation, and a sample is a sequence of tokens."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pydantic
import xxhash
from pydantic import ValidationInfo, field_validator

from pipeline.decoding import composed
from pipeline.errors import ConfigError
from pipeline.recipes.options import ExpandedLocal, Options, locate
from pipeline.recipes.previews import Cell, Sample
from pipeline.recipes.protocol import Chunk, Excluded, Failed, Recipe, Record, Rejected, Unit
from pipeline.recipes.source import Source, is_notice
from pipeline.recipes.tabular.formats import ENDINGS, ending_of, open_text, read_rows
from pipeline.recipes.tabular.rows import Rows, Wanted
from pipeline.recipes.text.conversations import LAYOUTS, OPTIONAL, TO_COME, messages_of, tools_of
from pipeline.recipes.text.documents import MOST, cut_document, whole_key
from pipeline.recipes.text.kinship import TEMPLATE_SHARES, conversation_keys, cut_otherwise, without_templates
from pipeline.recipes.text.labelling import tokenize
from pipeline.recipes.text.tokenizers import Ids, Tokenizer, open_tokenizer, same_tokenizer
from pipeline.recipes.verdicts import CUT_SHORT
from pipeline.store.fields import Field, Pack
from pipeline.store.version import Version

IGNORED = -100

_PLAIN = (".txt", ".md", ".txt.gz", ".md.gz")
_OTHER_TEXT = (".markdown", ".mdx", ".rst", ".text", ".tex", ".htm", ".html", ".pdf", ".docx", ".rtf", ".epub")
_LIKE_MESSAGES = re.compile(r"""(?s)\s*\[\s*\{.*?["'](role|from)["']\s*:""")
_PARTS = 256  # Of a long file, in one chunk.
_METADATA: dict[str, type] = {"tokens": int, "characters": int, "turns": int, "checksum": int}


class TextOptions(Options):
    tokenizer: ExpandedLocal
    seq_len: int = pydantic.Field(2048, ge=2, le=1 << 24)
    packing: bool | None = None
    pad: Literal["longest", "fixed"] = "longest"
    column: str | None = None
    template_date: date = date(2025, 1, 1)

    @field_validator("tokenizer")
    @classmethod
    def _a_folder_if_there_is_one(cls, name: str, info: ValidationInfo) -> str:
        return folder if name != "bytes" and os.path.isdir(folder := locate(name, info)) else name


class _Encoded(NamedTuple):
    record: Record
    ids: Ids = np.zeros(0, np.int64)
    labels: Ids | None = None


def _checksum(ids: Ids) -> int:
    """By which `diff` sees what the group key folds away, such as indentation, or which turns are learned."""
    return xxhash.xxh3_64_intdigest(ids.astype("<i4").tobytes()) >> 1


class Text(Recipe[TextOptions]):
    Options = TextOptions
    revision = 8
    keys = ("content", "whole", *TEMPLATE_SHARES)
    metadata = _METADATA
    keeps_order = True
    cuts = True
    flat = True
    unkeyed = ("tokenizer",)

    def units(self, source: Source) -> Iterable[Unit]:
        files = source.named_or_ending(*ENDINGS, *_PLAIN)
        data = [file for file in files if file.location in source.named or "/" in file.name or not is_notice(file.name)]
        is_tables = data and all(file.name.lower().endswith(ENDINGS) for file in data)  # Its README describes them.
        source.passed_over.update(set(files).difference(data) if is_tables else (), source.ending(*_OTHER_TEXT))
        for file in data if is_tables else files:
            yield Unit(file.name, {ending_of(file.name): file}, prefix=f"{file.name}:", bulk=True)

    def _rows(self, unit: Unit) -> Iterator[Rows] | None:
        """None for a file of plain text."""
        ((ending, file),) = unit.files.items()
        columns = [self.options.column] if self.options.column else ["text", *(layout[0] for layout in LAYOUTS)]
        return read_rows(file.path, ending, Wanted(columns, sparse=True)) if ending in ENDINGS else None

    def probe(self, unit: Unit) -> Any:
        """The columns that hold its text."""
        for rows in self._rows(unit) or ():
            if (column := self.options.column) and rows.get(column) is not None:
                chats = any(map(_LIKE_MESSAGES.match, rows.text(column).drop_null()[:100].to_pylist()))
                return {"messages" if chats else "text": column}
            if not column and any(
                all(rows.get(name) is not None for name in layout[: 2 - self.serving]) for layout in LAYOUTS
            ):
                return {name: name for names in (*LAYOUTS, OPTIONAL) for name in names}
            if not column and rows.get("text") is not None:
                return {"text": "text"}
            for first, second in () if column else LAYOUTS[2:]:
                if rows.get(first) is not None:
                    raise Wanted([second]).lacking(rows.columns)
        return {"text": ""}

    def merge(self, probes: Mapping[str, Any]) -> Any:
        tokenizer = open_tokenizer(self.options.tokenizer)
        chats = any("text" not in probe for probe in probes.values())
        return {"chats": chats, **{name: getattr(tokenizer, name) for name in ("identity", "size", "pad")}}

    @property
    def _join(self) -> Literal["none", "whole", "fill"]:
        chats, packing = self.schema["chats"], False if self.serving else self.options.packing  # An answer for each.
        return "none" if (chats if packing is None else not packing) else "whole" if chats else "fill"

    @property
    def _stored(self) -> str:
        return "uint16" if self.schema["size"] <= 1 << 16 else "int32"

    def fields(self) -> dict[str, Field]:
        step = Pack(
            self._join,
            pad=self.schema["pad"],
            fixed=self.options.pad == "fixed",
            alphabet=self.schema["identity"],
            left=self.serving and self.schema["chats"],
        )
        ids = Field("tokens", "int64", (self.options.seq_len,), step=step, stored=self._stored)
        labels = replace(
            ids, target=True, step=replace(step, pad=IGNORED, first=None if step.join == "none" else IGNORED)
        )
        fields = {"input_ids": ids, "position_ids": replace(ids, step=replace(step, gives="positions"))}
        if step.join == "none":  # Given a mask, a model lets packed documents attend to each other.
            fields["attention_mask"] = replace(ids, step=replace(step, gives="mask"))
        return {**fields, "labels": replace(labels, array="labels", stored="int32") if self.schema["chats"] else labels}

    def encode(self, unit: Unit) -> Iterator[Chunk]:
        tokenizer, empty = same_tokenizer(self.options.tokenizer, self.schema["identity"]), True
        blocks = self._rows(unit)
        for encoded in (
            (self._of_rows(each, unit.probe, tokenizer) for each in blocks)
            if blocks
            else self._of_file(unit, tokenizer)
        ):
            if encoded:
                empty = False
                arrays = {"tokens": np.concatenate([each.ids for each in encoded]).astype(self._stored)}
                if self.schema["chats"]:
                    arrays["labels"] = np.concatenate(
                        [e.ids if e.labels is None else e.labels for e in encoded], dtype=np.int32
                    )
                yield Chunk([each.record for each in encoded], arrays)
        if empty:
            raise Excluded("no rows: the file has only its header")

    def _of_file(self, unit: Unit, tokenizer: Tokenizer) -> Iterator[list[_Encoded]]:
        ((ending, file),) = unit.files.items()
        with open_text(file.path, ending) as text:
            parts, whole = enumerate(cut_document(text), 1), None
            while block := {str(number): part for number, part in islice(parts, _PARTS)}:
                if any("\0" in part for part in block.values()):
                    raise Failed("not text: the file holds binary data")
                if list(block) == ["1"]:
                    block = {"": block["1"]}
                elif not whole:
                    with open_text(file.path, ending) as again:
                        whole = whole_key(iter(partial(again.read, MOST), ""))
                yield self._documents(block, tokenizer, whole)

    def _of_rows(self, rows: Rows, columns: dict[str, str], tokenizer: Tokenizer) -> list[_Encoded]:
        cells = {role: rows.text(name).to_pylist() for role, name in columns.items()}
        names = [str(rows.first + at) for at in range(rows.size)]
        if "text" in cells:
            encoded = self._documents(dict(zip(names, cells["text"], strict=True)), tokenizer)
        else:
            encoded = [
                self._conversation(n, {role: each[at] for role, each in cells.items()}, tokenizer)
                for at, n in enumerate(names)
            ]
        for at, reason in rows.broken.items():
            encoded[at] = _Encoded(Record(names[at], 0, "failed", reason))
        return encoded

    def _documents(
        self, texts: Mapping[str, str | None], tokenizer: Tokenizer, whole: str | None = None
    ) -> list[_Encoded]:
        filled = {name: text for name, text in texts.items() if text and not text.isspace()}
        encoded = {name: _Encoded(Record(name, 0, "excluded", "empty text")) for name in texts}
        for (name, text), ids in zip(
            filled.items(), tokenizer.encode(list(filled.values()), opening=True), strict=True
        ):
            try:
                tokenizer.check(text, ids)
            except Failed as verdict:
                encoded[name] = _Encoded(Record(name, 0, verdict.status, str(verdict)))
                continue
            ids = ids if tokenizer.eos in ids[-1:] else np.append(ids, tokenizer.eos)
            metadata = {"tokens": len(ids), "characters": len(text), "turns": 0, "checksum": _checksum(ids)}
            keys = {"content": " ".join(composed(text).split()), "whole": whole}
            if not whole and len(text) > MOST // 2:  # A copy with more spaces may have been cut.
                keys["whole"] = whole_key([text])
            encoded[name] = _Encoded(Record(name, len(ids), keys=keys, metadata=metadata), ids)
        return list(encoded.values())

    def _conversation(self, name: str, row: dict[str, str | None], tokenizer: Tokenizer) -> _Encoded:
        most = self.options.seq_len
        try:
            messages = messages_of(row, self.serving)
            ids, learned = tokenize(messages, tokenizer, tools_of(row), self.options.template_date)
            tokenizer.check(" ".join(each["content"] for each in messages).replace(TO_COME, ""), ids)
            if messages[-1]["content"] == TO_COME:  # A prompt ends where its answer would start.
                ids = ids[: np.flatnonzero(~learned).max(initial=-1) + 1]
                learned = np.ones(len(ids), bool) & (len(ids) <= most)
            if not learned[:most].any():
                raise Excluded(f"{CUT_SHORT}: it has {len(ids):,} tokens, and seq_len is {most:,}")
        except Rejected as verdict:
            return _Encoded(Record(name, 0, verdict.status, str(verdict)))
        texts, labels = [each["content"] for each in messages], np.where(learned, ids, IGNORED)
        checksum = _checksum(np.append(ids, labels))
        record = Record(
            name,
            len(ids[:most]),
            keys=conversation_keys(messages),
            metadata={
                "tokens": len(ids),
                "characters": sum(map(len, texts)),
                "turns": len(texts),
                "checksum": checksum,
            },
            cut_samples=int(len(ids) > most),
        )
        return _Encoded(record, ids[:most], labels[:most])

    def joining(self, keys: dict[str, pa.ChunkedArray], units: Callable[[], pa.ChunkedArray]) -> None:
        if keys["whole"].null_count < len(keys["whole"]):
            keys["whole"] = cut_otherwise(keys["whole"], keys["content"], units())
        conversations = len(keys["asked"]) - keys["asked"].null_count
        for name, share in TEMPLATE_SHARES.items():
            keys[name] = without_templates(keys[name], share, conversations)

    @property
    def duplicates(self) -> Literal["impossible"]:
        return "impossible"

    def preview(self, sample: Sample, version: Version) -> dict[str, Cell]:
        tokenizer, labels = same_tokenizer(self.options.tokenizer, self.schema["identity"]), sample["labels"]
        shown = {
            "input": sample["input_ids"],
            **({"learned": labels[labels != IGNORED]} if self.schema["chats"] else {}),
        }
        return {
            name: text[:600] + " ..." * (len(text) > 600)
            for name, ids in shown.items()
            for text in [tokenizer.decode(ids)]
        }

    def mismatch(self, model: str) -> str | None:
        own = self.options.tokenizer
        with suppress(ConfigError):
            if model == own or (own != "bytes" and open_tokenizer(model).identity == self.schema["identity"]):
                return None
        return f"the dataset's tokenizer is {own}, which is not known to be the model's"

    def describe(self) -> dict[str, str]:
        kind = "conversations" if self.schema["chats"] else "documents"
        facts = {"text": f"{kind}, {'not ' * (self._join == 'none')}packed; {self.schema['size']:,} token ids"}
        longest = same_tokenizer(self.options.tokenizer, self.schema["identity"]).longest
        if longest and longest < self.options.seq_len:
            facts["seq_len"] = f"{self.options.seq_len:,}, though the tokenizer says that its model takes {longest:,}"
        return facts
