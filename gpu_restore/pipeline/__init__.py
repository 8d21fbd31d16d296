"""The order of stages, the files on disk and the Dask tasks."""
