"""Launchers for the CUDA C++ in `kernels/`, through CuPy."""
