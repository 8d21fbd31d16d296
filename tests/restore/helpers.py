import numpy as np

from benchmarks.threshold_models import MARKERS
from gpu_restore.backends import get_backend
from gpu_restore.restore import Sample, Settings, find_thresholds

NAMELESS = ["m0", "m1", "m2"]


def tables(values, markers=MARKERS, pairs=None, backend=None, **settings):
    sample = Sample("s", markers[: values.shape[1]], values)
    return find_thresholds(
        [sample], pairs or {}, Settings(**settings), backend or get_backend("numpy")
    )


def thresholds(*args, **kwargs):
    return tables(*args, **kwargs)[0].set_index("marker")


def first(*args, **kwargs):
    return thresholds(*args, **kwargs).iloc[0]


def wrong_share(values, positive, found):
    """The largest share of cells that any marker's threshold calls wrongly."""
    return np.mean((values > found["threshold"].to_numpy()) != positive, axis=0).max()
