import numpy as np
import pytest

from pipeline.loading.order import Order


@pytest.mark.parametrize("size", [*range(1, 20), 255, 256, 257, 100_003])
def test_an_epoch_holds_each_sample_once(size):
    assert sorted(Order(size, 1).at(2, np.arange(size))) == list(range(size))


def test_the_order_is_the_same_in_every_release():
    assert Order(1000, 0).at(0, np.arange(6)).tolist() == [987, 612, 283, 894, 219, 318]


def test_seeds_and_epochs_give_unrelated_orders():
    positions = np.arange(50_000)
    orders = [positions, *(Order(50_000, seed).at(epoch, positions) for seed in (0, 1) for epoch in (0, 1))]
    orders.append(np.roll(orders[1], 1))
    assert np.abs(np.corrcoef(orders) - np.eye(len(orders))).max() < 0.02


def test_any_sample_is_as_likely_at_any_position():
    counts = np.zeros((10, 10))
    for epoch in range(3000):
        counts[np.arange(10), Order(10, 0).at(epoch, np.arange(10))] += 1
    assert np.abs(counts - 300).max() < 70


@pytest.mark.parametrize(("size", "buffer"), [(2, 1), (100, 7), (1000, 64), (1001, 999), (50_001, 3333)])
def test_a_buffered_epoch_holds_each_sample_once(size, buffer):
    assert sorted(Order(size, 1, buffer).at(2, np.arange(size))) == list(range(size))


def test_a_buffer_holds_a_few_long_runs_from_all_over_well_mixed():
    first, second = (Order(100_000, 0, 3200).at(epoch, np.arange(3200)) for epoch in range(2))
    assert (np.diff(np.sort(first)) > 1).sum() <= 32
    assert np.ptp(first) > 80_000
    assert (np.abs(np.diff(first)) < 100).mean() < 0.06
    assert len(np.intersect1d(first, second)) < 400
