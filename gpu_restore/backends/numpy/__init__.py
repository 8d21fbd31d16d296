"""Numba kernels. Each releases the GIL, so one thread per tile uses all cores."""
