"""The methods that place groups in splits. Each takes a row per record, and gives positions in `SPLITS`."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pipeline.store.hashing import Hashes, mix
from pipeline.store.runs import Whole
from pipeline.store.version import SPLITS

Places = NDArray[np.int8]
Shares = Mapping[str, float]

TRAIN, VAL, TEST = range(len(SPLITS))
_CACHED = 1 << 15  # Hashes that stay in the CPU's cache.
_BAND, _MOST_BANDS = 20, 10_000
_REVISED = 100  # Groups that an exact search may exchange, from each side.
_ROUNDS, _LEAST_DUE = 8, 0.5
_FINEST = 1 << 22  # Steps in which that search counts.


def by_hash(group: Hashes, shares: Shares, seed: int) -> Places:
    """Val and test take opposite ends of the range, so changing one's share never moves the other."""
    places = np.zeros(len(group), np.int8)
    for rows in (slice(at, at + _CACHED) for at in range(0, len(group), _CACHED)):
        draw = (mix(group[rows], str(seed)) >> np.uint64(11)).view(np.int64) / 2.0**53
        places[rows] = np.where(draw >= 1 - shares.get("test", 0), TEST, VAL * (draw < shares.get("val", 0)))
    return places


def by_time(group: Hashes, sizes: Whole, times: NDArray[np.int64], shares: Shares) -> Places:
    """`times` are ranks. A group is as late as its latest kept record, and groups of one time stay together."""
    values, member = np.unique(group, return_inverse=True)
    latest = np.zeros(len(values), np.int64)
    has_samples = np.bincount(member, sizes)[member] > 0
    np.maximum.at(latest, member, np.where((sizes > 0) | ~has_samples, times, 0))
    time = latest[member]
    used = np.flatnonzero(totals := np.bincount(time, sizes))
    later = np.cumsum(totals[used][::-1])[::-1]
    places, end, share = np.zeros(len(group), np.int8), len(used), 0.0
    waiting = [name for name in ("test", "val") if name in shares]
    for name in list(waiting):
        share, least = share + shares[name], max(min(len(waiting), end - 1), 1)  # Each earlier split needs a time.
        waiting.remove(name)
        if end > least:
            end = least + int(np.abs(later[least:end] - share * later[0]).argmin())
            places[(time >= used[end]) & (places == TRAIN)] = SPLITS.index(name)
    return places


def in_bands(ranks: Whole) -> Whole:
    """Classes for a quantity. A value that is too rare to be shared out joins its neighbours."""
    counts, least = np.bincount(ranks), max(_BAND, len(ranks) // _MOST_BANDS)
    if np.count_nonzero(counts) <= _BAND:
        return ranks
    band, is_common = (np.cumsum(counts) - counts) // least, counts >= least
    return np.cumsum((np.diff(band, prepend=0) > 0) | is_common, dtype=np.int64).take(ranks)


def balanced(group: Hashes, sizes: Whole, classes: Whole, shares: Shares, seed: int, are_bands: bool = False) -> Places:
    """Meets the shares within each class. The rarest class places its groups first, having the least choice."""
    draws, member = np.unique(mix(group, str(seed)), return_inverse=True)
    pairs, pair = np.unique(classes * len(draws) + member, return_inverse=True)
    amounts = np.bincount(pair, sizes, len(pairs)).astype(np.int64)
    pairs, amounts = pairs[amounts > 0], amounts[amounts > 0]
    cuts = np.flatnonzero(np.diff(pairs // max(len(draws), 1))) + 1
    strata = sorted(
        zip(np.split(pairs % max(len(draws), 1), cuts), np.split(amounts, cuts), strict=True),
        key=lambda each: each[1].sum(),
    )
    places, decided = np.zeros(len(draws), np.int8), np.zeros(len(draws), bool)
    carried = dict.fromkeys(sorted(shares.keys() - {"train"}), 0.0)  # From rounding, so that small classes add up.
    for members, amount in strata:
        for name in carried:
            owed = carried[name] + amount.sum() * shares[name] - amount[places[members] == SPLITS.index(name)].sum()
            free = np.flatnonzero(~decided[members])
            chosen = free[_subset(amount[free], round(owed))]
            if len(chosen) < (places[members] == TRAIN).sum():  # Train keeps some of every class.
                places[members[chosen]], decided[members[chosen]] = SPLITS.index(name), True
                owed -= amount[chosen].sum()
            carried[name] = min(max(owed, -1), 1)
        decided[members] = True
    kind, own = np.divmod(pairs, max(len(draws), 1))
    for name in carried:
        _give_back(places, SPLITS.index(name), shares[name], kind, own, amounts, are_bands)
    return places[member]


def _give_back(
    places: Places, split: int, share: float, kind: Whole, group: Whole, amount: Whole, are_bands: bool
) -> None:
    """A group that is taken for one class brings its others too, and so the split gets too much. This returns to
    train those whose classes it has most too many of. Takes a row for each class of each group."""
    if not (is_mixed := np.bincount(group, minlength=len(places)) > 1).any():
        return
    sizes, due = np.bincount(group, amount, len(places)).astype(np.int64), share * np.bincount(kind, amount)[kind]
    least = due * (0 if are_bands else _LEAST_DUE)  # A band has its neighbours.
    for left in range(_ROUNDS, 0, -1):
        held = np.bincount(kind, amount * (places[group] == split))[kind]
        gain = np.bincount(group, amount * (2 * (held - due) - amount) / due, len(places))  # Of the squared error.
        is_needed = np.bincount(group, held - amount < least, len(places)) > 0
        free = np.flatnonzero((places == split) & is_mixed & ~is_needed)
        free = free[np.argsort(-gain[free] / sizes[free], kind="stable")]
        surplus = sizes[places == split].sum() - share * sizes.sum()
        chosen = free[_subset(sizes[free], round(surplus / left))]
        going = np.bincount(kind, amount * np.isin(group, chosen))[kind]  # Together they may take too much.
        places[np.setdiff1d(chosen, group[held - going < least])] = TRAIN


def _subset(sizes: Whole, target: int) -> NDArray[np.bool_]:
    """Sizes whose sum is nearest the target, with the earlier ones preferred."""
    taken, left = np.zeros(len(sizes), bool), target
    while len(fitting := np.flatnonzero(~taken & (sizes <= left))):
        fitting = fitting[np.cumsum(sizes[fitting]) <= left]
        taken[fitting], left = True, left - int(sizes[fitting].sum())
    if left <= 0:
        return taken
    rest, undone = np.flatnonzero(~taken), np.flatnonzero(taken)[-_REVISED:]
    candidates = np.concatenate([undone, rest[np.argsort(sizes[rest], kind="stable")[:_REVISED]]])
    taken[undone], left = False, left + int(sizes[undone].sum())
    step = left // _FINEST + 1
    weights, goal = (sizes[candidates] // step).tolist(), left // step
    sums, mask = [1], (1 << 2 * goal + 1) - 1  # Bit n is set where some of the candidates so far add up to n.
    for weight in weights:
        sums.append(sums[-1] | (sums[-1] << weight & mask if weight <= 2 * goal else 0))
    below, above = (sums[-1] & (1 << goal + 1) - 1).bit_length() - 1, sums[-1] >> goal
    over = (above & -above).bit_length() - 1
    best = goal + over if above and over < goal - below else below
    for at in reversed(range(len(weights))):
        if not sums[at] >> best & 1:
            taken[candidates[at]], best = True, best - weights[at]
    return taken


def fill_empty(places: Places, group: Hashes, sizes: Whole, shares: Shares) -> list[str]:
    """Gives each empty split the smallest group with samples that another can spare. Returns those splits."""
    filled = []
    for name in filter(shares.__contains__, SPLITS):
        if not np.logical_and(sizes, places == SPLITS.index(name)).any():
            _, first, member = np.unique(group, return_index=True, return_inverse=True)
            totals, homes = np.bincount(member, sizes), places[first]
            held = np.bincount(homes[totals > 0], minlength=len(SPLITS))
            if len(spare := np.flatnonzero((totals > 0) & (held[homes] > 1))):
                places[member == spare[totals[spare].argmin()]] = SPLITS.index(name)
                filled.append(name)
    return filled
