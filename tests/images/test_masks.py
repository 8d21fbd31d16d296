import numpy as np
import pytest
import tifffile

from gpu_restore.errors import InputError
from gpu_restore.io.images.arrays import ArrayImage
from gpu_restore.io.images.opening import open_mask
from gpu_restore.io.images.zarr_writer import create_labels
from gpu_restore.window import Window
from tests.images.helpers import whole, write_ome_zarr

SHAPE = (40, 50)


def labels(ids, dtype):
    mask = np.zeros(SHAPE, dtype)
    for place, value in enumerate(ids):
        mask[5:10, 10 * place : 10 * place + 5] = value
    return mask


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        ([1, 255], "u1"),
        ([3, 70_000], ">i4"),
        ([5, 2**32 - 1], "u4"),
        ([1, 2**40 + 1], "i8"),
        ([2**63 + 1, 2**64 - 1], "u8"),
        ([1, 70_000], "f4"),
        ([1, 2**40 + 1], "f8"),
        ([1], "u2"),
        ([], "u2"),
    ],
)
def test_ids_are_kept(tmp_path, ids, dtype):
    mask = labels(ids, dtype)
    tifffile.imwrite(tmp_path / "a.tif", mask[None, None, :, :, None], compression="zlib")
    write_ome_zarr(tmp_path / "a.zarr", mask[None, None, None], "tczyx", version=2)
    for source in (tmp_path / "a.tif", tmp_path / "a.zarr", mask):
        read = whole(open_mask(source, SHAPE))
        assert read.dtype.kind == "u"
        assert read[0].tolist() == mask.tolist()


def test_label_groups(tmp_path):
    mask = labels([4, 9], "u4")
    image = write_ome_zarr(tmp_path / "a.zarr", np.ones((3, *SHAPE), "u1"))
    writer = create_labels(image / "labels", SHAPE, "u4", kinds=["nuclei", "cells"])
    writer.write("cells", Window.whole(SHAPE), mask)
    for source in (image, image / "labels", image / "labels" / "cells"):
        np.testing.assert_array_equal(whole(open_mask(source, SHAPE))[0], mask)
    create_labels(tmp_path / "b.zarr", SHAPE, "u4", kinds=["mesmer", "cellpose"])
    with pytest.raises(InputError, match="masks mesmer, cellpose; name one"):
        open_mask(tmp_path / "b.zarr", SHAPE)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (labels([1, 2], "u2").T, r"\(50, 40\).*\(40, 50\)"),
        (np.stack([labels([1, 2], "u2")] * 2), "2 channels"),
        (labels([1, 1], "u2"), "binary"),
        (labels([255], "u1"), "binary"),
        (labels([1, 1], "f4"), "binary"),
        (labels([1], "bool"), "binary"),
        (labels([1, 0.5], "f4"), "0.5, which is no cell id"),
        (labels([1, np.nan], "f4"), "nan, which is no cell id"),
        (labels([1, -2], "f4"), "-2.0, which is no cell id"),
        (labels([1, -1], "i4"), "-1, which is no cell id"),
    ],
)
def test_refused_at_open(tmp_path, mask, cause):
    tifffile.imwrite(tmp_path / "a.tif", mask)
    with pytest.raises(InputError, match=rf"a\.tif.*{cause}"):
        open_mask(tmp_path / "a.tif", SHAPE)


@pytest.mark.parametrize(("second", "most"), [(2, 1), (1, 16)])
def test_opening_a_whole_slide_reads_little(monkeypatch, second, most):
    reads, copy = [], ArrayImage.copy
    monkeypatch.setattr(ArrayImage, "copy", lambda *given: reads.append(1) or copy(*given))
    slide = np.broadcast_to(np.tile(np.uint8([1, 0, second, 0]), 10_000), (40_000, 40_000))
    if second == 1:
        with pytest.raises(InputError, match="binary"):
            open_mask(slide, slide.shape)
    else:
        open_mask(slide, slide.shape)
    assert len(reads) == most


def test_a_stack_is_refused_without_the_advice_for_images(tmp_path):
    stack = np.stack([labels([1, 2], "u2")] * 5)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(
        InputError, match=r"a Z stack of 5 planes; give one plane or a projection.$"
    ):
        open_mask(tmp_path / "a.tif", SHAPE)
