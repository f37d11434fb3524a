"""Users' bytes as text."""

from bs4.dammit import UnicodeDammit

# A BOM decides, and else the first of these that fits. Detectors that weigh the text instead take
# UTF-8 with few accents for Windows-1252. Latin-1 fits any bytes, so there is always an answer.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def decode(data: bytes) -> str:
    """Reads UTF-8 (with or without a BOM), UTF-16 and Windows-1252."""
    return str(UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup) if data else ""
