import json
import os
import re
import threading
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import accumulate, islice

import pytest

from pipeline import PipelineError, load_bundle, mix, open_manifest
from pipeline.loading.mixing import Mixture
from pipeline.loading.samples import Samples
from pipeline.loading.shards import Shards
from pipeline.store import bucket, cache
from pipeline.store.references import resolve
from tests.store.test_format import EXPECTED, STORE
from tests.support.rows import flat, numbers
from tests.support.workspace import Workspace, joined

UNITS, EACH = 200, 256  # 840 MB, in pieces of 4 MB.
CAP, BUFFER = 600_000_000, 8192
RANK = """
import json, sys
from pipeline import load_bundle
from pipeline.store import bucket
from tests.support.rows import flat
fetched, download = [], bucket.download
bucket.download = lambda url, *rest: fetched.extend([url, at] for at in rest[2][1:]) or download(url, *rest)
loader = load_bundle(sys.argv[1], batch_size=64, shuffle_buffer=int(sys.argv[2])).train_loader
print(json.dumps([flat(loader), fetched]))
"""


@pytest.fixture(scope="module")
def wide(s3, tmp_path_factory):
    """Built on a disk and then copied, as people do."""
    space = Workspace(tmp_path_factory.mktemp("wide"), recipe="tests.support.recipes:Wide", split={"val": 0.05})
    for unit in range(UNITS):
        (space.source / f"{unit:03}").write_text(f"{unit * EACH} {EACH}")
    space.build()
    space.url = s3.upload(space.store, "wide/data")
    return space


def both(space, **settings):
    settings = {"batch_size": 64, "shuffle_buffer": BUFFER, **settings}
    return [load_bundle(place, **settings) for place in (space.url, space.store)]


@contextmanager
def capped(home, monkeypatch, cap=CAP):
    """Files that were deleted while mapped still take room, and count."""
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", str(cap))
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.005):
            with suppress(OSError), open("/proc/self/maps") as maps:
                sizes = {entry.inode(): entry.stat().st_size for entry in list(os.scandir(home / "files"))}
                gone = [line.split() for line in maps if str(home) in line and "(deleted)" in line]
                sizes |= {int(each[4]): -int.__sub__(*(int(end, 16) for end in each[0].split("-"))) for each in gone}
                peak[0] = max(peak[0], sum(sizes.values()))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert cap / 4 < peak[0] <= cap


def test_a_buffered_epoch_streams_under_the_cap_and_resumes(wide, new_host, monkeypatch, downloads):
    with capped(new_host(), monkeypatch):
        remote, local = both(wide)
        assert not [url for url, _ in downloads if "shards" in url]
        expected, batches = numbers(local.train_loader), iter(remote.train_loader)
        assert numbers(islice(batches, 300)) == expected[:300]
        assert numbers(remote.val_loader) == numbers(local.val_loader)
        state = remote.train_loader.state_dict()
        del batches
        resumed = load_bundle(wide.url, batch_size=64, resume=state).train_loader
        assert numbers(resumed) == expected[300:]
        assert numbers(resumed) == numbers(local.train_loader)


@pytest.mark.parametrize("buffer", [BUFFER, None])
def test_the_first_batch_waits_for_its_own_pieces_alone(wide, new_host, monkeypatch, buffer):
    new_host()
    remote, local = both(wide, batch_size=4, shuffle_buffer=buffer)
    download, gate, left = bucket.download, threading.Event(), threading.Semaphore(8)
    monkeypatch.setattr(bucket, "download", lambda *a: (left.acquire(False) or gate.wait(60)) and download(*a))
    batches = iter(remote.train_loader)
    first = numbers(islice(batches, 1))
    gate.set()
    assert first + numbers(batches) == numbers(local.train_loader)


def test_once_cached_it_needs_no_server_and_a_named_version_opens_offline(wide, new_host, monkeypatch):
    new_host()
    remote, local = both(wide)
    assert flat(remote.train_loader) == (expected := flat(local.train_loader))

    def down(*arguments):
        raise bucket.Unreachable("The server is down.")

    monkeypatch.setattr(bucket, "_request", down)
    offline = load_bundle(f"{wide.url}@{wide.latest}", batch_size=64, shuffle_buffer=BUFFER).train_loader
    assert (flat(offline), offline.dataset.chain.samples.is_mapped()) == (expected, True)
    with pytest.raises(PipelineError, match="not in the cache"):
        open_manifest(f"{wide.url}@{wide.latest}").records()
    with pytest.raises(PipelineError, match="opens as NAME@VERSION"):
        load_bundle(wide.url)


def test_the_ranks_of_a_host_download_each_piece_once(wide, new_host):
    new_host()
    ranks = [wide.start("-c", RANK, wide.url, BUFFER, RANK=str(rank), WORLD_SIZE="2") for rank in range(2)]
    (first, ours), (second, theirs) = (json.loads(rank.communicate(timeout=200)[0]) for rank in ranks)
    assert sorted(first + second) == sorted(flat(both(wide)[1].train_loader))
    assert len(set(map(tuple, ours + theirs))) == len(ours + theirs)


def test_a_killed_job_leaves_nothing_in_the_way(wide, new_host, monkeypatch):
    with capped(new_host(), monkeypatch):
        stall = "import time; it = iter(loader); next(it), next(it); print(flush=True); time.sleep(99)"
        with wide.start("-c", RANK.partition("print(")[0] + stall, wide.url, BUFFER) as job:
            assert job.stdout.readline() == "\n"
            job.kill()
        remote, local = both(wide, seed=5)
        assert flat(remote.train_loader) == flat(local.train_loader)


def slowly(x, y):
    sum(range(200_000))
    return x, y


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_weights_and_mixes_stream_too(wide, new_host, monkeypatch, context):
    def chain(place):
        manifest = open_manifest(place)
        both_splits = mix([manifest.split("train").balance("kind"), manifest.split("val")], [3, 1])
        return both_splits.shuffle(1, BUFFER).batch(256)

    with capped(new_host(), monkeypatch, 700_000_000):
        loader = chain(wide.url).map(slowly).loader(num_workers=2, multiprocessing_context=context)
        assert numbers(loader) == numbers(chain(wide.store).loader())


def test_pieces_that_lie_end_to_end_come_in_one_request_and_each_is_verified(s3, prefix, new_host, downloads):
    new_host()
    parts = [b"aa", b"b", b"aa", b"cccc", b"d", b"ee"]
    s3.put(f"{prefix}/a", b"".join(parts))
    url, starts = f"s3://bucket/{prefix}/a", accumulate(map(len, parts), initial=0)
    pieces = [cache.Download(url, len(p), sha256(p).hexdigest(), at) for p, at in zip(parts, starts, strict=False)]
    cache.Lease([pieces[4]]).fetch_all()
    assert [path.read_bytes() for path in cache.Lease(pieces).fetch_all()] == parts
    assert sorted(cuts for _, cuts in downloads) == [[0, 2, 3], [5, 9], [9, 10], [10, 12]]
    home = new_host()
    with pytest.raises(bucket.Changed):
        cache.Lease([pieces[2], pieces[3]._replace(sha256="0" * 64), pieces[4]]).fetch_all()
    assert all(path.name.endswith("~") for path in (home / "files").iterdir())


def test_a_field_that_is_fitted_comes_without_the_large_one(wide, new_host, downloads):
    new_host()
    open_manifest(wide.url).split("train").balance("kind")
    assert 0 < sum(cuts[-1] - cuts[0] for url, cuts in downloads if "shards" in url) < 1_000_000


@pytest.mark.filterwarnings("ignore:With so small a buffer")
@pytest.mark.parametrize(("buffer", "cap"), [(None, "100 MB"), (BUFFER, "100 MB"), (None, "600 MB")])
def test_too_small_a_cache_is_refused_before_the_first_batch_with_advice_that_works(
    wide, new_host, monkeypatch, buffer, cap
):
    new_host()
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", cap)
    with pytest.raises(PipelineError, match="shuffle_buffer") as refusal:
        next(iter(both(wide, shuffle_buffer=buffer)[0].train_loader))
    advice = str(refusal.value).replace(",", "")
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", [cap, *re.findall(r"SIZE to (\S+ \w+)", advice)][-1])
    remote, local = both(wide, shuffle_buffer=int(re.search(r"to about (\d+)", advice)[1]))
    assert numbers(islice(remote.train_loader, 60)) == numbers(islice(local.train_loader, 60))


def test_a_split_that_would_fit_alone_goes_on_streaming_beside_another_job(wide, new_host, monkeypatch):
    new_host()
    local = both(wide)[1].train_loader
    size = local.dataset.chain.samples.nbytes
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", str(int(1.3 * size)))
    monkeypatch.setattr(cache, "WAIT", 1)
    other = cache.Lease([cache.Download("s3://bucket/other", int(0.6 * size), "0" * 64)])
    loader = open_manifest(wide.url).split("train").batch(64).loader()
    monkeypatch.setattr(Shards, "is_here", lambda *_: True)  # As each is at some moment of an epoch.
    assert flat(loader) == sorted(flat(local))
    del other


def test_a_buffer_that_wastes_downloads_gets_a_warning(wide, new_host, monkeypatch):
    new_host()
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", str(CAP))
    with pytest.warns(UserWarning, match=r"downloads data/train about \d+ times"):
        next(iter(both(wide, shuffle_buffer=128)[0].train_loader))


def test_an_epoch_outlasts_a_restart_of_the_server(s3, wide, new_host, monkeypatch):
    with capped(new_host(), monkeypatch):
        remote, local = both(wide)
        batches = iter(remote.train_loader)
        before = numbers(islice(batches, 130))
        s3.kill()
        (restart := threading.Timer(2, s3.start)).start()
        try:
            assert before + numbers(batches) == numbers(local.train_loader)
        finally:
            restart.join()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_store_of_format_1_opens_from_a_bucket(s3, prefix, name):
    loader = load_bundle(s3.upload(STORE / name, prefix), resume=EXPECTED[name]["state"]).train_loader
    assert {field: values.tolist() for field, values in joined(loader).items()} == EXPECTED[name]["rest"]


def test_a_pin_that_opens_offline_says_so_and_reads_on_once_the_service_is_back(s3, wide, new_host, monkeypatch):
    def down(*arguments):
        raise bucket.Unreachable("The server is down.")

    new_host()
    s3.put("wide/data/pins/paper", wide.latest.encode())
    load_bundle(f"{wide.url}@paper")
    with monkeypatch.context() as outage, pytest.warns(UserWarning, match="which 'paper' named when last seen"):
        outage.setattr(bucket, "_request", down)
        remote = load_bundle(f"{wide.url}@paper", batch_size=64, shuffle_buffer=BUFFER)
    assert numbers(remote.val_loader) == numbers(both(wide)[1].val_loader)


def test_a_mix_counts_the_pieces_that_its_parts_share_once(wide, new_host):
    new_host()
    parts = [Samples(*resolve(wide.url), "train") for _ in range(2)]
    assert Mixture(parts).nbytes == parts[0].nbytes
