"""Which version of which dataset a reference names."""

import os
import re
import warnings
from dataclasses import replace
from pathlib import Path

from pipeline.errors import BucketError, StoreError, Unreachable
from pipeline.store.dataset import DatasetFolder
from pipeline.store.folders import BucketFolder, Folder
from pipeline.store.locations import bucket_and_key, is_url, joined
from pipeline.store.version import Version


def resolve(ref: str | os.PathLike[str], version: str = "latest") -> tuple[DatasetFolder, Version]:
    """Opens `STORE/NAME`, `STORE/NAME@VERSION`, a version's folder or its `manifest.json`.

    `version` is the one to open where the reference names none.
    """
    if is_url(ref):
        return _in_a_bucket(str(ref), version)
    if re.match(r"s3:/|\w+://", os.fspath(ref)):
        raise StoreError("A dataset is named by a path, or by a string that starts with s3://.")
    path = Path(os.path.abspath(os.path.expanduser(ref)))
    if (path / "manifest.json").is_file():
        path /= "manifest.json"
    if path.is_file():
        return DatasetFolder(Folder(str(path.parent.parent.parent))), Version.parse(path.read_bytes(), str(path))
    if "@" in path.name and not path.exists():
        name, _, version = path.name.rpartition("@")
        path = path.parent / name
    folder = DatasetFolder(Folder(str(path)))
    return folder, folder.open(version)


def _in_a_bucket(url: str, version: str) -> tuple[DatasetFolder, Version]:
    try:
        bucket_and_key(url)
    except ValueError as error:
        raise BucketError(f"A dataset's URL {error}.") from None
    if match := re.fullmatch(r"(.+)(?:/versions/([0-9a-f]{16})(?:/manifest\.json)?|@([^/]*))", url := joined(url)):
        url, version = match[1], match[2] or match[3]
    files = BucketFolder(url)
    try:
        files.reach()
    except Unreachable as error:
        folder = DatasetFolder(replace(files, offline=True))
        if version != "latest" and (found := folder.find(version)):
            if found.version != version:
                warnings.warn(f"{error} Using {found.version}, which {version!r} named when last seen.", stacklevel=2)
            return folder, found
        raise Unreachable(f"{error} Offline, a version that was read here before opens as NAME@VERSION.") from None
    return (folder := DatasetFolder(files)), folder.open(version)
