"""Running work as tasks: on threads or on a Dask cluster, in tiles, with progress bars."""
