import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from skimage.measure import block_reduce

from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.zarr_writer import create_image, create_labels, pyramid_levels
from gpu_restore.window import Window, tiles
from tests.images.helpers import NAMES, pixels
from tests.tools import validate_zarr_store

SHAPE = (71, 90)


@pytest.mark.parametrize(("dtype", "pixel_size"), [("uint16", 0.5), ("float32", None)])
def test_image_pyramid(tmp_path, dtype, pixel_size):
    path, data = tmp_path / "a.ome.zarr", pixels((3, *SHAPE), dtype)
    if dtype == "float32":
        data[0, 3, 3] = np.nan
    writer = create_image(path, SHAPE, dtype, NAMES, (16, 32), pixel_size, levels=3)
    writer = pickle.loads(pickle.dumps(writer))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda w: writer.write(w, data[:, *w.slices]), tiles(SHAPE, (32, 32))))
        writer.finish(pool.map)
    validate_zarr_store(str(path))
    for level in range(3):
        np.testing.assert_allclose(zarr.open_array(path / str(level))[:], data, rtol=1e-6)
        data = block_reduce(data.astype(float), (1, 2, 2), np.nanmean, cval=np.nan)
        data = data if dtype == "float32" else np.rint(data)
    image = open_image(path)
    assert (image.channels, image.pixel_size) == (NAMES, pixel_size)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_labels(tmp_path, dtype):
    path, mask = tmp_path / "a.ome.zarr", np.iinfo(dtype).max - pixels(SHAPE, dtype)
    mask[:32] = 0
    writer = create_labels(path, SHAPE, dtype, (32, 32), levels=2)
    writer.write("cells", Window.whole(SHAPE), mask)
    writer.finish()
    for part in ("", "cells", "nuclei"):
        validate_zarr_store(str(path / part))
    np.testing.assert_array_equal(zarr.open_array(path / "cells/0")[:], mask)
    np.testing.assert_array_equal(zarr.open_array(path / "cells/1")[:], mask[::2, ::2])
    assert zarr.open_array(path / "cells/0").nchunks_initialized == 6
    assert zarr.open_array(path / "nuclei/0").nchunks_initialized == 0


def test_misuse_cannot_lose_pixels(tmp_path):
    writer = create_labels(tmp_path, SHAPE, "uint32", (32, 32))
    with pytest.raises(ValueError, match="off the grid"):
        writer.write("cells", Window(0, 16, 0, 32), np.ones((16, 32)))
    with pytest.raises(FileExistsError):
        create_labels(tmp_path, SHAPE, "uint32")


def test_pyramid_levels():
    assert [pyramid_levels((9, side)) for side in (9, 1024, 1025, 2048, 2049)] == [1, 1, 2, 2, 3]


@pytest.mark.parametrize("side", [1400, 2048])
def test_chunks_may_have_over_a_million_pixels(side, tmp_path):
    ids = np.arange(side * side, dtype=np.uint32).reshape(side, side)
    writer = create_labels(tmp_path / "a.zarr", ids.shape, "uint32", ids.shape)
    writer.write("cells", Window.whole(ids.shape), ids)
    stored = zarr.open_array(tmp_path / "a.zarr/cells/0", mode="r")
    assert stored.chunks == ids.shape and np.array_equal(stored[:], ids)
