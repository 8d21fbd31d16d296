"""Keep the memory of one tile for the next."""

import ctypes
import os
import platform
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # from malloc.h
_MOST_ARENAS = 8


@cache
def keep_freed_memory() -> None:
    """For the command's process and for cluster workers; never for a user's own program.

    glibc hands large blocks back to the system, and faulting them in again costs a tenth of a
    run. In a Dask worker, which is set to hand back even small ones, it costs nearly half.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, megabytes in ((_TRIM_THRESHOLD, 256), (_TOP_PAD, 64), (_MMAP_THRESHOLD, 32)):
            ctypes.CDLL(None).mallopt(setting, megabytes << 20)
        # Each arena keeps memory of its own, and by default nearly every thread gets one.
        ctypes.CDLL(None).mallopt(_ARENA_MAX, min(os.cpu_count() or 1, _MOST_ARENAS))


def hand_back_memory() -> None:
    """After a slide's last tile. Its cells need large arrays, which cannot reuse what was kept."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
