import numpy as np
import pytest

from pipeline import mix
from pipeline.loading.weights import Weights
from tests.support.workspace import Workspace, joined


def drawn(counts, weights, epochs):
    """How often each epoch has each sample."""
    made, size = Weights("some", np.array(counts), np.array(weights, float)), sum(counts)
    found = [made.samples(np.arange(size), f"0/{epoch}") for epoch in range(epochs)]
    assert (np.diff(found) >= 0).all()
    return np.array([np.bincount(each, minlength=size) for each in found])


@pytest.mark.parametrize("seed", range(20))
def test_each_sample_comes_its_due_number_of_times_rounded_fairly(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, rng.choice([2, 9, 300]), 12) + np.eye(12, dtype=int)[0]
    weights = np.append(1, rng.choice([0, 0.1, 1, 2, rng.random() * 9], 11))
    due = np.repeat(weights, counts) * counts.sum() / (weights @ counts)
    times = drawn(counts, weights, 400)
    assert (np.abs(times - due) < 1 - 1e-9).all()
    assert times.mean(axis=0) == pytest.approx(due, abs=0.12)


@pytest.mark.parametrize("negatives", [2, 4, 10])
def test_classes_in_a_repeating_pattern_get_equal_shares_in_every_epoch(negatives):
    pattern = [1, *[1 / negatives] * negatives]
    times = drawn([1] * len(pattern) * 1000, pattern * 1000, 10)
    assert (times[:, :: len(pattern)].sum(axis=1) == len(pattern) * 500).all()


@pytest.mark.parametrize("period", [2, 3, 4, 10])
@pytest.mark.parametrize("run", [1, 24_000])
def test_thinned_rows_keep_each_part_of_a_repeating_pattern(period, run):
    runs = 24_000 // run
    times = drawn([run] * 2 * runs, [1] * runs + [2 * period - 1] * runs, 10)[:, :24_000]
    shares = times.reshape(10, -1, period).sum(axis=1) / times.sum(axis=1, keepdims=True)
    assert shares == pytest.approx(1 / period, abs=0.03)


def test_a_class_weighs_its_value_and_not_its_id(table):
    (table.source / "a.csv").write_text("kind,label\n" + "a,1\nb,2\nc,3\n" * 20)
    table.build()
    train = table.manifest.split("train")
    assert np.bincount(joined(train.weight("labels").loader())["labels"]).tolist() == [10, 20, 30]
    with pytest.raises(ValueError, match="'categories' holds ids"):
        train.weight("categories")


def test_packed_samples_take_weights_only_where_their_records_are_alike(tmp_path):
    space = Workspace(tmp_path, recipe="text", options={"tokenizer": "bytes", "seq_len": 64}, split={"val": 0})

    def train(texts):
        (space.source / "a.jsonl").write_text("".join(f'{{"text": "{text}"}}\n' for text in texts))
        space.build()
        return space.manifest.split("train")

    with pytest.raises(ValueError, match="pack records that differ in 'tokens'"):
        train(["a" * 3, "b" * 27] * 100).weight("tokens")
    tokens = joined(train(["a" * 3] * 160 + ["b" * 31] * 100).balance("tokens").loader())["input_ids"]
    assert (tokens == ord("a")).sum() == 30 * 16 * 3


def test_charts_whose_options_differ_do_not_mix(songs):
    songs.build()
    first = songs.manifest.split("train")
    songs.configure(options={"keys": 4, "anchor": "target"}).build()
    with pytest.raises(ValueError, match="differ in the option 'anchor'"):
        mix([first, songs.manifest.split("train")])
