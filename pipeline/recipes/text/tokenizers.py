"""Text as token ids: by bytes, or by a Hugging Face tokenizer."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import ConfigError
from pipeline.recipes.protocol import Failed
from pipeline.store.digests import digest

Ids = NDArray[np.int64]


class Tokenizer(Protocol):
    size: int
    eos: int
    pad: int
    identity: str
    has_template: bool
    longest: int | None
    """The most tokens that its model is said to take."""

    def encode(self, texts: Sequence[str], opening: bool) -> list[Ids]:
        """With `opening`, each gets the special tokens that the tokenizer itself adds."""

    def decode(self, ids: Ids) -> str: ...

    def check(self, text: str, ids: Ids) -> None:
        """Raises Failed where these ids have lost most of the text."""


class Bytes:
    """Each byte of UTF-8 is its own id. 256 ends a document, and pads."""

    size, eos, pad, identity, has_template = 257, 256, 256, "bytes", False
    longest: int | None = None

    def encode(self, texts: Sequence[str], opening: bool) -> list[Ids]:
        return [np.frombuffer(text.encode(), np.uint8).astype(np.int64) for text in texts]

    def decode(self, ids: Ids) -> str:
        return b"".join(b"<EOS>" if each == self.eos else bytes([each]) for each in ids).decode(errors="replace")

    def check(self, text: str, ids: Ids) -> None:
        """Bytes lose nothing."""


class HuggingFace:
    def __init__(self, name: str) -> None:
        with _without_torch():
            self.own = own = _load(name)
        if not own.is_fast:
            raise ConfigError(f"options.tokenizer: {name} has no tokenizer.json, and can't be converted to one.")
        if (eos := own.sep_token_id if own.eos_token_id is None else own.eos_token_id) is None:
            raise ConfigError(f"options.tokenizer: {name} has no EOS token to end a document with.")
        self._backend = own.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self.size, self.eos, self.pad = (
            max(own.get_vocab().values()) + 1,
            eos,
            eos if own.pad_token_id is None else own.pad_token_id,
        )
        self.has_template = own.chat_template is not None
        self.longest: int | None = own.model_max_length
        self._unknown = own.unk_token_id
        splitting = ["split_special_tokens"] * self._backend.encode_special_tokens  # `to_str` leaves that out.
        self.identity = digest(self._backend.to_str(), own.chat_template, own.special_tokens_map, *splitting)

    def encode(self, texts: Sequence[str], opening: bool) -> list[Ids]:
        found, bos = [], self.own.bos_token_id
        for each in self._backend.encode_batch_fast(list(texts), add_special_tokens=opening):
            ids = np.array(each.ids, np.int64)
            doubled = opening and len(ids) > 1 and ids[0] == ids[1] == bos and each.special_tokens_mask[0]
            found.append(ids[1:] if doubled else ids)
        return found

    def decode(self, ids: Ids) -> str:
        return str(self._backend.decode(ids.tolist(), skip_special_tokens=False))

    def check(self, text: str, ids: Ids) -> None:
        if self._unknown is not None and self._unknown in ids:
            ids, offsets = self.encode_with_offsets(text)
            parts = (text[start:end].strip() for start, end in offsets[ids == self._unknown].tolist())
            lost = "".join(part for part in parts if part != self.own.unk_token)
            if 2 * len(lost) > len("".join(text.split())):
                raise Failed(f"unknown characters: the tokenizer can't write most of the text, such as {lost[:10]!r}")

    def encode_with_offsets(self, text: str) -> tuple[Ids, Ids]:
        """Also where each token starts and ends, in characters."""
        encoded = self._backend.encode(text, add_special_tokens=False)
        return np.array(encoded.ids, np.int64), np.array(encoded.offsets, np.int64).reshape(-1, 2)


def _load(name: str) -> Any:
    try:
        from transformers import AutoTokenizer
    except ImportError as error:
        raise ConfigError("options.tokenizer: a Hugging Face tokenizer needs `pip install '.[text]'`.") from error
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise ConfigError(
            f"options.tokenizer: {name} is not `bytes`, and can't be loaded as a folder or a hub name: {cause}"
        ) from error


@contextmanager
def _without_torch() -> Iterator[None]:
    """transformers imports torch wherever it finds it, which costs each worker seconds and 200 MB."""
    if hidden := "torch" not in sys.modules and "transformers" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would say that torch is missing.
    try:
        yield
    finally:
        if hidden:
            del sys.modules["torch"]


def open_tokenizer(name: str) -> Tokenizer:
    return Bytes() if name == "bytes" else HuggingFace(name)


@lru_cache(maxsize=1)
def same_tokenizer(name: str, identity: str) -> Tokenizer:
    """The one that the catalog saw, loaded once in each worker."""
    if (tokenizer := open_tokenizer(name)).identity != identity:
        raise ConfigError("changed during the build: the tokenizer is no longer the same")
    return tokenizer
