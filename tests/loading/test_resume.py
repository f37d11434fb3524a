import json
from copy import deepcopy
from itertools import islice
from random import Random

import pytest

from pipeline import PipelineError, load_bundle
from tests.support.rows import flat, numbered_rows, numbers


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    return {size: numbered_rows(tmp_path_factory.mktemp("sized"), size).manifest for size in (1, 5, 24, 97)}


def same(x, y):
    return x, y


@pytest.mark.filterwarnings("ignore:.*ranks can't share")
@pytest.mark.parametrize("seed", range(60))
def test_ranks_together_see_each_sample_once_through_any_resumes(sized, seed):
    random = Random(seed)
    size = random.choice(list(sized))
    shuffled = sized[size].split("train").shuffle(seed, random.choice((None, 7, 70)))
    expected = [flat(loader) for loader in [shuffled.batch(size).loader()] * 2]
    state, epoch, seen = None, 0, []
    while epoch < 2:
        world, batch_size, workers = random.randint(1, 4), random.choice((1, 2, 3, 8)), random.random() < 0.05
        chain = shuffled.batch(batch_size).map(same) if workers else shuffled.batch(batch_size)
        loaders = [chain.loader(rank=rank, world_size=world, num_workers=2 * workers) for rank in range(world)]
        stop = random.choice((None, 1, 2, 5))
        for loader in loaders * bool(state):
            loader.load_state_dict(state)
        taken = [numbers(islice(loader, stop)) for loader in loaders]
        assert len({len(batches) for batches in taken}) == 1
        assert all(1 <= len(batch) <= batch_size for batches in taken for batch in batches)
        (text,) = {json.dumps(loader.state_dict()) for loader in loaders}
        left, state = size - len(seen), json.loads(text)
        seen += [number for batches in taken for batch in batches for number in batch]
        assert sorted(seen) == sorted(expected[epoch][: len(seen)])
        if state["epoch"] > epoch:
            assert size - len(seen) == (left % world if batch_size == 1 or left < world else 0)
            epoch, seen = epoch + 1, []


@pytest.mark.parametrize("step", [0, 1, 6, 7])
@pytest.mark.parametrize("sets_epochs", [False, True])
def test_a_loop_goes_on_as_if_unbroken(rows, step, sets_epochs):
    def run(loader, first=0):
        for epoch in range(first, 3):
            if sets_epochs:
                loader.sampler.set_epoch(epoch)
            yield from ((epoch, batch) for batch in loader)

    expected = numbers(batch for _, batch in run(load_bundle(rows.store, batch_size=32).train_loader))
    loader = load_bundle(rows.store, batch_size=32).train_loader
    before = list(islice(run(loader), 7 + step))
    resumed = load_bundle(rows.store, batch_size=32, resume=loader.state_dict()).train_loader
    assert resumed.state_dict() == loader.state_dict()
    after = run(resumed, before[-1][0] if sets_epochs else resumed.state_dict()["epoch"])
    assert numbers(batch for _, batch in [*before, *after]) == expected


def test_a_peek_or_a_break_uses_up_its_epoch_unless_it_is_set_again(train):
    loader, reference = (train.shuffle(1).batch(10).loader() for _ in range(2))
    epochs = [flat(reference) for _ in range(3)]
    iter(loader)
    assert flat(islice(loader, 2)) == epochs[0][:20]
    state = loader.state_dict()
    assert flat(loader) == epochs[1]
    loader.load_state_dict(state)
    next(iter(loader))
    loader.set_epoch(0)
    assert (flat(loader), flat(loader)) == (epochs[0][20:], epochs[1])
    loader.set_epoch(0)
    assert flat(loader) == epochs[0]


def test_resume_opens_the_states_own_version_seed_and_buffer(tmp_path):
    space = numbered_rows(tmp_path, 100, loader={"shuffle_buffer": 10})
    expected, loader = (
        flat(load_bundle(space.store, seed=5).train_loader),
        load_bundle(space.store, seed=5).train_loader,
    )
    next(iter(loader))
    state = loader.state_dict()
    numbered_rows(tmp_path, 120)
    assert (state["buffer"], flat(load_bundle(space.store, resume=state).train_loader)) == (10, expected[16:])
    with pytest.raises(
        PipelineError, match=f"for version {state['version']}, and the loader has version {space.latest}"
    ):
        load_bundle(space.store).train_loader.load_state_dict(state)
    with pytest.raises(PipelineError, match="for seed 5, and the loader has seed 6"):
        load_bundle(space.store, seed=6, resume=state)
    with pytest.raises(PipelineError, match="Expected what a loader's state_dict"):
        load_bundle(space.store, resume={"model": 1})


def test_validation_counts_each_sample_once_even_with_more_ranks_than_samples(sized):
    for chain in (sized[5].split("train").batch(1), sized[5].split("train").map(same).batch(4)):
        taken = [numbers(chain.loader(rank=rank, world_size=8)) for rank in range(8)]
        assert taken == [[[0]], [[1]], [[2]], [[3]], [[4]], [[]], [[]], [[]]]


def test_training_warns_of_what_ranks_cannot_share(sized):
    with pytest.warns(UserWarning, match="2 ranks can't share the last 1 samples"):
        assert len(flat(sized[5].split("train").shuffle(0).batch(1).loader(rank=1, world_size=2))) == 2


def test_torchruns_variables_choose_the_share(rows, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    loader = rows.manifest.split("train").batch(8).loader()
    assert (flat(loader), len(loader), list(loader.sampler)) == ([*range(2, 200, 3)], 9, [*range(2, 200, 3)])
    assert len(flat(rows.manifest.split("train").loader(world_size=1))) == 200


def test_the_state_follows_the_pass_that_goes_on_after_a_peek(train):
    loader = train.shuffle(1).batch(10).loader()
    batches = iter(loader)
    next(batches), next(iter(loader))
    assert flat([next(batches)]) == loader.last_samples.tolist()
    assert [loader.state_dict()[name] for name in ("epoch", "position")] == [0, 20]


def test_a_state_that_is_loaded_during_a_pass_outlasts_it(train):
    loader = train.batch(10).loader()
    batches = iter(loader)
    next(batches)
    loader.load_state_dict(loader.state_dict())
    assert flat(batches) == flat(loader) == [*range(10, 200)]


def test_a_pass_does_not_seem_finished_after_an_error(train):
    batches = iter(train.batch(10).map(lambda x, y: 1 / 0).loader())
    for error in (ZeroDivisionError, PipelineError):
        with pytest.raises(error):
            next(batches)


def test_a_loader_with_idle_workers_can_be_copied(train):
    loader = train.batch(100).map(same).loader(num_workers=1, persistent_workers=True)
    assert flat(loader) == flat(deepcopy(loader))


@pytest.mark.parametrize("loads_state", [False, True])
def test_accelerate_skips_from_the_start_of_the_epoch_and_the_next_one_follows(rows, loads_state):
    from accelerate import skip_first_batches

    whole, stopped, loader = (load_bundle(rows.store, batch_size=16).train_loader for _ in range(3))
    list(islice(stopped, 5))
    if loads_state:
        loader.load_state_dict(stopped.state_dict())
    assert numbers(skip_first_batches(loader, 5)) == numbers(whole)[5:]
    assert loader.state_dict() == whole.state_dict()
    assert numbers(loader) == numbers(whole)


@pytest.mark.parametrize(("workers", "position"), [(0, 192), (2, 0)])
def test_a_state_from_a_pass_that_skips_is_never_ahead(rows, workers, position):
    from accelerate import skip_first_batches

    loader = load_bundle(rows.store, batch_size=16, num_workers=workers).train_loader
    list(islice(skip_first_batches(loader, 5), 7))
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (0, position)


def test_a_pass_can_be_closed(rows):
    next(batches := iter(load_bundle(rows.store).train_loader))
    batches.close()
    assert list(batches) == []
