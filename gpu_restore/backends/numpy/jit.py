"""How the segmentation kernels are compiled.

They allocate nothing, so they do without Numba's reference counts, which would cost more than the
work in the small functions. Callers pass in any scratch space.
"""

from typing import Any

from numba import njit

from gpu_restore.backends.compiled import CAN_CACHE

_BARE: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}

kernel: Any = njit(nogil=True, cache=CAN_CACHE, **_BARE)
inline: Any = njit(**_INLINED, **_BARE)
