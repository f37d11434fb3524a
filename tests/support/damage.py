"""Seeded damage. PIPELINE_EFFORT multiplies the rounds of every test that uses it."""

import os
from copy import deepcopy

EFFORT = int(os.environ.get("PIPELINE_EFFORT", "1"))
_WORDS = [*b"nan -inf 1e999 -1 0 99999999999999999999 , : [ ] { } \" ' \\ // # &a *a !!int <<: ~ ${X} \xff \0".split()]
_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    2**63,
    10**30,
    0.5,
    float("nan"),
    "",
    "x",
    "../x",
    "\0",
    "object",
    [],
    [[]],
    {},
]


def garbled(data, random):
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        end, other = at + random.choice((0, 1, 1, 3, 20)), random.randrange(len(data) + 1)
        middle = random.choice([b"", b"\n", b" ", random.choice(_WORDS), random.randbytes(1), data[other : other + 30]])
        data = data[:at] + middle + (data[end:] if random.random() < 0.97 else b"")
    return data


def flipped(data, random):
    at = random.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :]


def altered(document, random):
    """JSON with one value replaced or removed."""
    document = deepcopy(document)
    places, waiting = [], [document]
    while waiting:
        holder = waiting.pop()
        for key in list(holder)[:30] if isinstance(holder, dict) else range(min(len(holder), 3)):
            places.append((holder, key))
            waiting += [holder[key]] * isinstance(holder[key], dict | list)
    (holder, key), (other, its) = random.choice(places), random.choice(places)
    if random.random() < 0.15:
        del holder[key]
    else:
        holder[key] = deepcopy(random.choice([*_VALUES, *[other[its]] * 6]))
    return document
