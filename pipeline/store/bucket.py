"""Objects on S3, by URL. The only module that talks to the service.

A missing object is a FileNotFoundError, as on a disk. Trouble with the service is a BucketError, which nothing takes
for damage. No message quotes the service's own, which may hold a key.
"""

import errno
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from pipeline.errors import BucketError, Refused, Unreachable
from pipeline.store.locations import bucket_and_key, without_keys

T = TypeVar("T")

PATIENCE = 180.0
"""Seconds for which a request is repeated, so that a run outlasts a restart of the service."""
THREADS = 16

_FIRST_PATIENCE = 2.0
_PASSING = ("RequestTimeout", "ConditionalRequestConflict", "BadDigest", "IncompleteBody")
_CAUSES = {
    "NoSuchBucket": "there is no such bucket",
    "InvalidAccessKeyId": "the service doesn't know the access key. Check AWS_ACCESS_KEY_ID or AWS_PROFILE",
    "SignatureDoesNotMatch": "the secret key is wrong. Check AWS_SECRET_ACCESS_KEY or AWS_PROFILE",
    "RequestTimeTooSkewed": "this machine's clock is wrong",
    "NotImplemented": "the service lacks a feature, probably conditional writes",
    "ExpiredToken": "the credentials have expired",
}


class Listed(NamedTuple):
    size: int
    tag: str
    """It changes when the content does."""
    time: float


class Changed(OSError):
    """The object is no longer the one that was listed."""


def _client(hasty: bool = False) -> Any:
    settings = tuple(sorted((name, value) for name, value in os.environ.items() if name.startswith("AWS_")))
    return _client_for(os.getpid(), settings, hasty)  # A forked worker must not share its parent's connections.


@lru_cache(maxsize=4)
def _client_for(process: int, settings: object, hasty: bool) -> Any:
    import boto3
    import botocore
    from botocore.config import Config

    session = boto3.Session()
    config = Config(
        retries={"total_max_attempts": 1},  # Its own would not cover a download that breaks off.
        connect_timeout=3 if hasty else 10,
        read_timeout=10 if hasty else 60,
        max_pool_connections=4 * THREADS,
        signature_version=None if session.get_credentials() else botocore.UNSIGNED,  # A bucket may be public.
    )
    return session.client("s3", config=config)


def _request(url: str, action: Callable[[Any, str, str], T], hasty: bool = False) -> T:
    try:
        from botocore import exceptions
        from urllib3.exceptions import HTTPError
    except ImportError:
        raise BucketError(f"{url}: S3 needs `pip install '.[s3]'`.") from None
    broken = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
    try:
        place = bucket_and_key(url)
    except ValueError as error:
        raise BucketError(f"A URL {error}.") from None
    deadline, pause = 0.0, 0.1
    while True:
        try:
            return action(_client(hasty), *place)
        except exceptions.ClientError as error:
            status, cause = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
            if (status < 500 or status == 501) and status != 429 and cause not in _PASSING:
                raise _meaning(url, status, cause) from None
        except (*broken, exceptions.FlexibleChecksumError) as error:
            cause = type(error).__name__
        except (exceptions.BotoCoreError, ValueError) as error:
            raise BucketError(f"{url} can't be used: {without_keys(str(error).splitlines()[0])}") from None
        deadline = deadline or time.monotonic() + (_FIRST_PATIENCE if hasty else PATIENCE)
        if time.monotonic() + pause > deadline:
            raise Unreachable(f"{url} can't be reached ({cause}). Check the network, and AWS_ENDPOINT_URL.")
        time.sleep(pause)
        pause = min(2 * pause, 2.0)


def _meaning(url: str, status: int, code: str) -> Exception:
    if code in _CAUSES:
        return BucketError(f"{url}: {_CAUSES[code]}.")
    if code == "InvalidObjectState":
        return FileNotFoundError(errno.ENOENT, "The object is archived, and must be restored", url)
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", url)
    if status in (412, 416):
        return Changed(errno.ESTALE, "The object has changed", url)
    if status in (401, 403):
        return Refused(f"{url}: access is denied. Check the AWS credentials, and what they allow.")
    return BucketError(f"{url}: the service answered {status} {code}.")


def _page(url: str, hasty: bool = False, **arguments: Any) -> Any:
    def ask(client: Any, bucket: str, key: str) -> Any:
        return client.list_objects_v2(Bucket=bucket, Prefix=key and key + "/", **arguments)

    return _request(url, ask, hasty)


def is_folder(url: str) -> bool:
    return bool(_page(url, MaxKeys=1).get("Contents"))


def reach(url: str) -> None:
    """Fails within seconds on a wrong endpoint, bucket or key. Some services take a write to any bucket."""
    _page(url, True, MaxKeys=1)


def listed(url: str, deep: bool = True) -> Iterator[tuple[str, Listed]]:
    """The objects below a prefix, by their names from there."""
    arguments, start = {} if deep else {"Delimiter": "/"}, len(os.path.join(bucket_and_key(url)[1], ""))
    while True:
        page = _page(url, False, **arguments)
        for each in page.get("Contents", ()):
            if not each["Key"].endswith("/"):  # A console's mark for a folder.
                yield each["Key"][start:], Listed(each["Size"], each["ETag"], each["LastModified"].timestamp())
        if not page["IsTruncated"]:
            return
        arguments["ContinuationToken"] = page["NextContinuationToken"]


def look(url: str) -> Listed | None:
    if not bucket_and_key(url)[1]:
        return None
    try:
        head = _request(url, lambda client, bucket, key: client.head_object(Bucket=bucket, Key=key))
    except FileNotFoundError:
        return None
    return Listed(head["ContentLength"], head["ETag"], head["LastModified"].timestamp())


def read(url: str) -> tuple[bytes, str]:
    """Also its tag."""

    def get(client: Any, bucket: str, key: str) -> tuple[bytes, str]:
        answer = client.get_object(Bucket=bucket, Key=key)
        return answer["Body"].read(), answer["ETag"]

    return _request(url, get)


def tail(url: str, size: int) -> bytes:
    """Its last bytes."""

    def get(client: Any, bucket: str, key: str) -> bytes:
        return bytes(client.get_object(Bucket=bucket, Key=key, Range=f"bytes=-{size}")["Body"].read())

    return _request(url, get)


def download(url: str, to: Sequence[IO[bytes]] = (), tag: str = "", cuts: Sequence[int] = ()) -> list[str]:
    """Returns the SHA-256 of each part between the `cuts`, or else of the whole. `to` has a file for each, or none.

    With a `tag`, it raises Changed unless the object still has that.
    """
    conditions = ({"IfMatch": tag} if tag else {}) | ({"Range": f"bytes={cuts[0]}-{cuts[-1] - 1}"} if cuts else {})
    # The last is read to the end, since that is where botocore notices a body that broke off.
    sizes = [*(end - start for start, end in pairwise(cuts[:-1])), sys.maxsize]

    def get(client: Any, bucket: str, key: str) -> list[str]:
        body = client.get_object(Bucket=bucket, Key=key, **conditions)["Body"]
        return [_copy(body, size, file) for size, file in zip_longest(sizes, to)]

    return _request(url, get)


def _copy(body: Any, most: int, to: IO[bytes] | None) -> str:
    checksum = hashlib.sha256()
    if to:
        to.seek(0)
        to.truncate()
    while most and (data := body.read(min(most, 1 << 20))):
        most -= len(data)
        checksum.update(data)
        if to:
            to.write(data)
    return checksum.hexdigest()


def write(url: str, data: bytes, tag: str | None = None) -> None:
    """With a `tag`, it raises Changed unless the object still has that; with an empty one, unless there is none."""
    conditions = {} if tag is None else {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
    _request(url, lambda client, bucket, key: client.put_object(Bucket=bucket, Key=key, Body=data, **conditions))


def upload(path: Path, url: str) -> None:
    def put(client: Any, bucket: str, key: str) -> None:
        from boto3.s3.transfer import TransferConfig

        with path.open("rb") as file:  # Parts of a killed upload would stay, unlisted, so shards go in one.
            client.upload_fileobj(file, bucket, key, Config=TransferConfig(256 << 20, multipart_chunksize=64 << 20))

    _request(url, put)


def delete(url: str, names: Sequence[str]) -> None:
    """Objects below a prefix."""

    def remove(client: Any, bucket: str, key: str) -> Any:
        objects = [{"Key": os.path.join(key, name)} for name in some]
        return client.delete_objects(Bucket=bucket, Delete={"Objects": objects, "Quiet": True})

    for start in range(0, len(names), 1000):
        some = names[start : start + 1000]
        for error in _request(url, remove).get("Errors", ()):
            raise BucketError(f"{url}: {error['Key']} can't be deleted ({error['Code']}).")
