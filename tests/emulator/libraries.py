"""What the `cuda` backend gets when it imports CuPy, cuML or cuCIM."""

from pkgutil import resolve_name
from types import ModuleType

import cupy as real
import cupyx as real_cupyx
import numpy as np

from tests.emulator import arrays, kernels
from tests.emulator.card import Stream, card


def mirror(original, **members):
    """A module with some of the real one's names."""
    module = ModuleType(original.__name__)
    for name, member in members.items():
        getattr(original, name)
        setattr(module, name, member)
    return module


class MemoryPool:
    def get_limit(self):
        return card.limit

    def used_bytes(self):
        return card.used

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    @staticmethod
    def malloc(size):
        raise NotImplementedError("NumPy allocates for the stand-in")


def _properties(device):
    sizes = {"totalGlobalMem": card.total_memory, "multiProcessorCount": 132}
    return {"name": b"Emulated GPU", "major": 9, "minor": 0, **sizes}


cupy = mirror(
    real,
    __version__=real.__version__,
    ndarray=arrays.ndarray,
    array=arrays.array,
    asarray=arrays.asarray,
    asnumpy=arrays.asnumpy,
    RawModule=kernels.RawModule,
    get_default_memory_pool=MemoryPool,
    cuda=mirror(
        real.cuda,
        Stream=Stream,
        get_allocator=real.cuda.get_allocator,
        set_allocator=real.cuda.set_allocator,
        get_current_stream=lambda: card.stream,
        memory=mirror(real.cuda.memory, OutOfMemoryError=real.cuda.memory.OutOfMemoryError),
        compiler=mirror(real.cuda.compiler, CompileException=real.cuda.compiler.CompileException),
        nvrtc=mirror(real.cuda.nvrtc, getVersion=lambda: (0, 0)),
        runtime=mirror(
            real.cuda.runtime,
            CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=_properties,
            memGetInfo=lambda: (card.total_memory - card.used, card.total_memory),
            driverGetVersion=lambda: 0,
            runtimeGetVersion=lambda: 0,
        ),
    ),
)
cupy.__getattr__ = arrays.function
cupyx = mirror(real_cupyx, empty_pinned=arrays.empty_pinned)


# RAPIDS does not import without a device. These signatures are those of release 26.10, cut down
# to the parameters that are emulated.


class KMeans:
    def __init__(self, *, n_clusters, init, n_init, tol, random_state, output_type=None):
        self._settings = {"n_clusters": n_clusters, "init": init, "n_init": n_init, "tol": tol}
        self._output_type = output_type

    def fit(self, X):
        from sklearn.cluster import KMeans

        # As on a GPU, the points are added up in float32, and in another order each time.
        points = np.random.default_rng().permutation(arrays.asnumpy(X))
        labels = KMeans(**self._settings).fit(points.astype(float)).labels_
        groups = (points[labels == label] for label in range(self._settings["n_clusters"]))
        centres = np.array([group.cumsum(axis=0)[-1] / len(group) for group in groups])
        on_host = self._output_type == "numpy" or isinstance(X, np.ndarray)
        self.cluster_centers_ = centres if on_host else arrays.asarray(centres)
        return self


def _twin(path, keywords):
    """The cuCIM function that mirrors the one at `path`, with these of its keywords."""

    def call(*images, **options):
        if set(options) - set(keywords.split()):
            raise TypeError(f"The stand-in for {path} takes only: {keywords}")
        options = {k: v.get() if hasattr(v, "__array__") else v for k, v in options.items()}
        return _on_device(resolve_name(path)(*(image.get() for image in images), **options))

    return call


def _on_device(result):
    if isinstance(result, dict):
        return {name: _on_device(column) for name, column in result.items()}
    return arrays.asarray(result)


def label(label_image, background=None, return_num=False, connectivity=None):
    from skimage.measure import label

    labels, count = label(label_image.get(), background, True, connectivity)
    labels = arrays.asarray(labels, np.int32)
    return (labels, count) if return_num else labels


def _modules(members):
    modules = {}
    for path, member in members.items():
        while "." in path:
            path, _, name = path.rpartition(".")
            setattr(modules.setdefault(path, ModuleType(path)), name, member)
            member = modules[path]
    return modules


_TWINS = {
    "skimage.feature.peak_local_max": "footprint exclude_border",
    "skimage.filters.gaussian": "sigma",
    "skimage.filters.threshold_otsu": "",
    "skimage.measure.regionprops_table": "properties",
    "skimage.morphology.thin": "",
    "skimage.segmentation.expand_labels": "distance",
}
CUPY = {"cupy": cupy, "cupyx": cupyx}
RAPIDS = _modules(
    {
        "cuml.cluster.KMeans": KMeans,
        "cucim.skimage.measure.label": label,
        "cucim.core.operations.morphology.distance_transform_edt": _twin(
            "scipy.ndimage.distance_transform_edt", ""
        ),
    }
    | {f"cucim.{path}": _twin(path, keywords) for path, keywords in _TWINS.items()}
)
