"""Whether stored files still hold what was written."""

from collections.abc import Iterable

from pipeline.build.context import Build
from pipeline.build.fingerprints import STORED, fingerprint_all
from pipeline.recipes.files import File
from pipeline.store.chunks import StoredFile
from pipeline.store.claims import read_claims


def damaged(build: Build, files: Iterable[StoredFile], anew: bool = False) -> dict[str, str]:
    """What is wrong with each bad file, by path. Unless `anew`, a file is read again only once something touched it."""
    folder, files = build.folder, list(files)
    doomed = read_claims(folder).doomed  # Before the listing, so that what `gc` deletes shows in one of the two.
    homes = {file.path.rpartition("/")[0] for file in files if folder.files.is_remote}
    listed = {name: each for home in homes for name, each in folder.files.list(home).items()}
    places = {file: File("", folder.where(file), listed=listed.get(file.path)) for file in files}
    found, problems = fingerprint_all(build, places.values(), STORED, anew), {}
    for file, place in places.items():
        actual = found[place.location]
        if not actual.sha256 or file.path in doomed:
            problems[file.path] = "is missing or can't be read"
        elif actual.size != file.size:
            problems[file.path] = f"has {actual.size:,} bytes, expected {file.size:,}"
        elif actual.sha256 != file.sha256:
            problems[file.path] = "does not match its checksum"
    return problems
