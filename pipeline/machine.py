"""What this machine gives a process."""

import ctypes
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MALLOC = {-1: 128 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD.
_OTHER_MAPPINGS = 10_000  # For libraries, threads and the allocator.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """Of the machine, or of the container where that has less."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_bytes()))
    return min(sizes)


@contextmanager
def keeping_memory() -> Iterator[None]:
    """For a process of our own. glibc would hand each block's arrays back, and fault them in again for the next."""
    is_glibc = hasattr(libc := ctypes.CDLL(None), "malloc_trim")
    for setting in _MALLOC.items() if is_glibc else ():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        if is_glibc:
            libc.malloc_trim(0)


@contextmanager
def deaf_children() -> Iterator[None]:
    """Processes that this thread starts meanwhile don't get Ctrl-C. This one gets it afterwards, at the latest."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def nearest_existing(path: Path) -> Path:
    """The path itself, or else the deepest folder above it that is there."""
    return next(filter(Path.exists, (path, *path.absolute().parents)))


def free_bytes(path: Path) -> int:
    """On the disk where this is, or would be made."""
    return shutil.disk_usage(nearest_existing(path)).free


def most_mappings() -> int:
    """Of files of data."""
    with suppress(OSError, ValueError):
        return max(int(Path("/proc/sys/vm/max_map_count").read_bytes()) - _OTHER_MAPPINGS, 1)
    return 65_530 - _OTHER_MAPPINGS
