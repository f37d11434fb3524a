"""Real process groups, on loopback."""

import json
import os
import socket
import subprocess
import sys
import uuid
from collections import Counter
from functools import partial

import pytest
import torch

from pipeline import PipelineError, load_bundle
from tests.support.gpu import needs_gpu
from tests.support.rows import numbered_rows, numbers
from tests.support.workspace import REPOSITORY, Workspace

EXAMPLE = REPOSITORY / "examples/train_distributed.py"
KILLED_AT = """
import os, runpy, sys, torch
steps, step = iter(range(75)), torch.optim.AdamW.step
torch.optim.AdamW.step = lambda self: step(self) if next(steps, None) is not None else os.kill(os.getpid(), 9)
sys.argv.pop(0)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def on_ranks(folder, *words, count=2, gpus=""):
    """Each rank's exit code and output. The variables are those that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        # torch's own store would listen on every interface.
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
        )
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": store.port,
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
        "GROUP_RANK": 0,
    }
    shared |= {"TORCHELASTIC_USE_AGENT_STORE": True, "TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_RESTART_COUNT": 0}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "HF_HUB_OFFLINE": 1}
    shared |= {"NCCL_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": gpus}
    ranks = [
        subprocess.Popen(
            [sys.executable, *map(str, words)],
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return [rank.returncode for rank in ranks], "\n".join(outputs)


def test_a_run_that_is_killed_mid_epoch_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    space = Workspace(tmp_path, recipe="table", source="builtin:demo", options={"label": "churned"})
    space.build()
    codes, output = on_ranks(tmp_path, EXAMPLE, space.store, "whole.pt")
    assert codes == [0, 0], output
    assert f"on {load_bundle(space.store).val_sample_count} samples" in output
    assert on_ranks(tmp_path, "-c", KILLED_AT, EXAMPLE, space.store, "broken.pt")[0] != [0, 0]
    state = torch.load(tmp_path / "broken.pt")["loader"]
    assert (state["epoch"], state["position"]) == (1, 640)
    space.configure(filter=[["tickets", ">", 1]]).build()
    assert on_ranks(tmp_path, EXAMPLE, space.store, "broken.pt")[0] == [0, 0]
    whole, resumed = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "broken.pt"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@needs_gpu
def test_a_run_on_a_gpu_that_is_killed_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    space = Workspace(tmp_path, recipe="table", source="builtin:demo", options={"label": "churned"})
    space.build()
    run = partial(on_ranks, tmp_path, count=1, gpus=os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    assert run("-c", KILLED_AT, EXAMPLE, space.store, "broken.pt")[0] == [-9]
    for name in ("whole.pt", "broken.pt"):
        codes, output = run(EXAMPLE, space.store, name)
        assert codes == [0], output
    whole, resumed = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "broken.pt"))
    assert all(each.is_cuda for each in whole.values())
    torch.testing.assert_close(resumed, whole)


def test_ranks_that_opened_different_versions_say_so(tmp_path):
    versions = [numbered_rows(tmp_path, size).latest for size in (10, 11)]
    program = (
        "import pipeline, torch.distributed as dist; dist.init_process_group('gloo');"
        f"pipeline.load_bundle('store/data@' + {versions}[dist.get_rank()]); dist.barrier()"
    )
    codes, output = on_ranks(tmp_path, "-c", program)
    assert 0 not in codes
    assert "Ranks must read data/train alike" in output
    assert all(version in output.partition("alike, but rank ")[2] for version in versions)


@pytest.mark.parametrize("sets_epochs", [False, True])
def test_a_peek_on_one_rank_raises_unless_the_epochs_are_set(rows, tmp_path, sets_epochs):
    program = (
        "import pipeline, torch.distributed as dist; dist.init_process_group('gloo')\n"
        f"loader = pipeline.load_bundle('{rows.store}').train_loader\n"
        "dist.get_rank() or next(iter(loader))\n"
        f"for epoch in range(2): {sets_epochs} and loader.set_epoch(epoch); list(loader); dist.barrier()"
    )
    codes, output = on_ranks(tmp_path, "-c", program)
    assert (codes == [0, 0], "A peek uses up an epoch" in output) == (sets_epochs, not sets_epochs), output


@pytest.mark.parametrize("framework", ["accelerate", "lightning", "transformers"])
def test_frameworks_neither_shard_again_nor_lose_the_shuffle_or_their_place(rows, tmp_path, framework):
    codes, output = on_ranks(tmp_path, REPOSITORY / "tests/support/trainers.py", framework, rows.store)
    assert codes == [0, 0], output
    for rank in range(2):
        loader = load_bundle(rows.store, batch_size=16, rank=rank, world_size=2).train_loader
        assert json.loads((tmp_path / f"seen-{rank}.json").read_text()) == numbers([*loader, *loader])


@pytest.mark.parametrize("look", ["dist.get_rank() or open_it()", "it = open_it(); dist.get_rank() or list(it)"])
def test_a_look_on_one_rank_raises_no_alarm(rows, tmp_path, look):
    program = (
        "import pipeline, torch.distributed as dist; dist.init_process_group('gloo')\n"
        f"open_it = lambda state=None: pipeline.load_bundle('{rows.store}', resume=state).train_loader\n"
        f"{look}\n"
        "state = None\n"
        "for _ in range(3):\n"
        "    list(loader := open_it(state))\n"
        "    state = loader.state_dict(); dist.barrier()"
    )
    codes, output = on_ranks(tmp_path, "-c", program)
    assert codes == [0, 0], output


def test_ranks_compare_anew_after_a_restart_that_their_store_outlives(rows, monkeypatch):
    import torch.testing._internal.distributed.fake_pg

    store, state = torch.distributed.HashStore(), load_bundle(rows.store).train_loader.state_dict()

    def process(rank, position, restarts=0):
        monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(restarts))
        for name, value in {"_IMPORT": uuid.uuid4().hex, "_opened": Counter(), "_read": Counter()}.items():
            monkeypatch.setattr(f"pipeline.loading.ranks.{name}", value)
        torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=store)
        try:
            list(load_bundle(rows.store, resume=state | {"position": position}).train_loader)
        finally:
            torch.distributed.destroy_process_group()

    for rank, position in ((0, 0), (1, 0), (1, 32), (0, 32), (0, 64)):
        process(rank, position)
    with pytest.raises(PipelineError, match="rank 1 has position 32 and rank 0 has 64"):
        process(1, 32)
    process(0, 0)
    process(1, 32, restarts=1)  # It had died before it opened its loader.
