"""How Numba compiles the loops that run on the CPU."""

from typing import Any

from numba import njit


def _can_cache() -> bool:
    """Whether Numba can keep what it compiles for the next process."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:  # as in a container, neither the install nor home can be written
        return False
    return True


CAN_CACHE = _can_cache()

# Whole images are allocated by the caller, since NumPy asks for huge pages and Numba does not.
kernel: Any = njit(nogil=True, cache=CAN_CACHE, error_model="numpy")
# For a kernel's small helpers. They cannot allocate: counting references would outweigh their work.
inline: Any = njit(forceinline=True, no_cpython_wrapper=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
