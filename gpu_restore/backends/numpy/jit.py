"""How the segmentation kernels are compiled.

They allocate nothing, so they do without Numba's reference counts, which would cost more than the
work in the small functions. Callers pass in any scratch space.
"""

from numba import njit

kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
inline = njit(error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True)
