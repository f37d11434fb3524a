"""Map functions that a spawned worker can import."""

import os
import random
import time

import numpy as np
import torch


def noisy(x, y, rng):
    """Draws from every kind of generator."""
    draws = [rng.random(), torch.rand(1).item(), np.random.rand(), random.random()]
    return {**x, "noise": torch.tensor(draws)}, y


def slow(batch):
    time.sleep(0.01)
    return os.getpid()


class Laborious:
    """Keeps torch busy while it is pickled, as a large batch does, without its shared memory."""

    def __init__(self, batch):
        pass

    def __reduce__(self):
        end = time.monotonic() + 0.6
        while time.monotonic() < end:
            torch.ones(1 << 16).unbind()
        return int, ()
