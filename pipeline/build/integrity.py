"""Whether stored files still hold what was written."""

from collections.abc import Iterable

from pipeline.build.context import Build
from pipeline.build.fingerprints import fingerprint_all
from pipeline.store.chunks import StoredFile


def damaged(build: Build, files: Iterable[StoredFile]) -> dict[str, str]:
    """What is wrong with each bad file, by path. A file is read again only once something has touched it."""
    root = build.folder.root
    places = {file: str(root / file.path) for file in files}
    cache = build.folder.work / "checksums.parquet"
    found = fingerprint_all(places.values(), cache, build.say, forget_others=False)
    problems = {}
    for file, place in places.items():
        actual = found[place]
        if not actual.sha256:
            problems[file.path] = "is missing or can't be read"
        elif actual.size != file.size:
            problems[file.path] = f"has {actual.size:,} bytes, expected {file.size:,}"
        elif actual.sha256 != file.sha256:
            problems[file.path] = "does not match its checksum"
    return problems
