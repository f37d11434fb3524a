"""Users' bytes as text."""

from charset_normalizer import from_bytes

# Without a list, short Western files are taken for Cyrillic. Latin-1 accepts any bytes, so there is
# always an answer, and no threshold: a chart or a table is not prose, and may look as messy as it likes.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(data: bytes) -> str:
    """Reads UTF-8 (with or without a BOM), UTF-16 and Windows-1252."""
    return str(from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False).best())
