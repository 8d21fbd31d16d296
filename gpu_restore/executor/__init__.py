"""Where tasks run: on threads, in worker processes or on a Dask cluster."""
