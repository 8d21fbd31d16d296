"""Whether Numba can keep what it compiles for the next process."""

from numba import njit


def _can_cache() -> bool:
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:  # as in a container, neither the install nor home can be written
        return False
    return True


CAN_CACHE = _can_cache()
