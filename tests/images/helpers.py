import pickle

import numpy as np
import zarr

from gpu_restore.window import Window

NAMES = ["DAPI", "CD4", "CD8"]
KINDS = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


def pixels(shape=(3, 70, 90), dtype="uint16", seed=0):
    return np.random.default_rng(seed).integers(1, 250, shape).astype(dtype)


def whole(image):
    return image.read(range(len(image.channels)), Window.whole(image.shape))


def assert_reads(image, truth):
    """The whole image, and seeded windows and choices of channels, also after pickling."""
    assert (len(image.channels), *image.shape) == truth.shape
    assert image.dtype == truth.dtype.newbyteorder("=")
    np.testing.assert_array_equal(whole(image), truth)
    copy, random = pickle.loads(pickle.dumps(image)), np.random.default_rng(1)
    for _ in range(6):
        rows, columns = (sorted(random.choice(size + 1, 2, replace=False)) for size in image.shape)
        window = Window(*map(int, (*rows, *columns)))
        channels = random.integers(0, len(truth), 3).tolist()
        block = copy.read(channels, window)
        assert block.flags.c_contiguous
        assert block.dtype.isnative
        np.testing.assert_array_equal(block, truth[(channels, *window.slices)])


def write_ome_zarr(path, data, axes="cyx", version=3, names=NAMES, unit="micrometer", **array):
    """Written by zarr-python, which is the readers' oracle."""
    group = zarr.open_group(path, mode="w", zarr_format=version)
    array.setdefault("chunks", tuple(32 if axis in "yx" else 1 for axis in axes))
    group.create_array("full", shape=data.shape, dtype=data.dtype, **array)[...] = data
    described = [{"name": axis, "type": KINDS[axis]} for axis in axes]
    for axis in described:
        if unit and axis["type"] == "space":
            axis["unit"] = unit
    scale = {"type": "scale", "scale": [0.5 if axis in "yx" else 1 for axis in axes]}
    datasets = [{"path": "full", "coordinateTransformations": [scale]}]
    ome = {"multiscales": [{"axes": described, "datasets": datasets}]}
    if names:
        ome["omero"] = {"channels": [{"label": name} for name in names]}
    group.attrs.update({"ome": {"version": "0.5", **ome}} if version == 3 else ome)
    return path


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
