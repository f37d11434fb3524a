"""Errors that a user can act on, and the phrases that their messages share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class PipelineError(Exception):
    """The message names the cause and the fix, so the command line shows it without a traceback."""


class ConfigError(PipelineError):
    """The config, or a command's arguments, can't be used."""


class BuildError(PipelineError):
    """A build step can't go on."""


class StoreError(PipelineError):
    """A stored version is missing or damaged."""


class NoSuchVersion(StoreError, ConfigError):
    """The store has neither a version nor a pin of the name that was asked for."""


class BucketError(PipelineError):
    """S3 can't be used. That says nothing of what it holds."""


class Unreachable(BucketError):
    """It doesn't answer."""


class Refused(BucketError, PermissionError):
    """It denies access."""


class CacheError(PipelineError):
    """The local cache of downloads can't be used."""


class NoRoom(CacheError):
    """Its cap is too low."""


class StateError(PipelineError, ValueError):
    """A loader can't resume from this state."""


@contextmanager
def as_declared() -> Iterator[None]:
    """Around code that follows a manifest, and can only fail where that contradicts itself or its files."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, AssertionError) as error:
        raise StoreError(f"The dataset can't be read as it declares ({type(error).__name__}: {error}).") from error


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or else lists them."""
    folded = {option.casefold(): option for option in known}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Known: {listing(list(folded.values()), 20) or 'none'}."


def listing(items: Sequence[str], limit: int = 5, total: int | None = None, separator: str = ", ") -> str:
    """The first few items, and how many were left out of `total` (by default, of all that were given)."""
    shown = list(items[:limit])
    more = (len(items) if total is None else total) - len(shown)
    return separator.join([*shown, f"and {more:,} more"] if more > 0 else shown)


def shortened(text: str) -> str:
    """A user's value may be a whole document. URLs and paths differ at their ends."""
    return f"{text[:60]}...{text[-60:]}" if len(text) > 130 else text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(size: float) -> str:
    scale, unit = next((each for each in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB")) if size >= each[0]), (1e3, "kB"))
    return f"{size / scale:,.1f} {unit}"


def printable(text: str) -> str:
    """Text from users' files, with control characters spelt out so that no terminal obeys them."""
    return "".join(c if c.isprintable() or c in "\n\u3000" else repr(c)[1:-1] for c in text)
