"""A location is an absolute path, or an `s3://bucket/key` URL."""

import os
import re

_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]*)(?:/(.*))?", re.DOTALL)


def is_url(location: object) -> bool:
    return isinstance(location, str) and location.startswith("s3://")


def bucket_and_key(url: str) -> tuple[str, str]:
    """The error never quotes the URL, into which someone may have put a secret."""
    if not (match := _URL.fullmatch(url)):
        raise ValueError("should be s3://bucket/prefix. Keys belong in the usual AWS settings, and not in the URL")
    return match[1], match[2] or ""


def without_keys(text: str) -> str:
    return re.sub(r"(?s)(?<=://).*@", "***@", text)


def joined(base: str | os.PathLike[str], *names: str) -> str:
    """Without `.` and `..`. As an absolute path does, a URL among the names starts afresh."""
    location = os.fspath(base)
    for name in names:
        location = name if is_url(name) else os.path.join(location, name)
    return re.sub(r"^s3:/", "s3://", os.path.normpath(location))


def parent(location: str) -> str:
    """As with `/`, that of a bucket is itself."""
    return location if is_url(location) and not bucket_and_key(location)[1] else os.path.dirname(location)


def is_below(location: str, folder: str) -> bool:
    return location.startswith(os.path.join(folder, ""))
