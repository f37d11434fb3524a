from random import Random

import pyarrow as pa

from pipeline.store.tables import between_equal_ends


def test_the_ends_that_two_columns_share_are_equal_do_not_overlap_and_are_as_long_as_can_be():
    random = Random(0)
    for _ in range(300):
        old, new = ([random.choice("ab") for _ in range(random.randrange(5))] for _ in range(2))
        first, second = between_equal_ends(pa.array(old, pa.string()), pa.chunked_array([new], pa.string()))
        assert (old[: first.start], old[first.stop :]) == (new[: second.start], new[second.stop :])
        assert first.start <= min(first.stop, second.stop)
        assert not (old[first] and new[second]) or all(old[first][at] != new[second][at] for at in (0, -1))
