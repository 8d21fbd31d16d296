"""Each chunk is decoded once, and strips or one huge chunk need little memory."""

import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import tensorstore
import tifffile
from zarr import codecs as zarr_codecs

from gpu_restore.errors import InputError
from gpu_restore.io.images import chunked, raw, tiff_pages
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.tiff_pages import Page
from gpu_restore.markers.channel import Channel
from gpu_restore.window import Window, tiles
from tests.images.helpers import assert_reads, cut, pixels, whole, write_ome_zarr

SHAPE = (2, 1001, 1100)
ZARR = {
    "raw": {"compressors": None},
    "zstd": {},
    "gzip": {"compressors": zarr_codecs.GzipCodec(level=1)},
    "blosc": {"compressors": zarr_codecs.BloscCodec(cname="zstd", clevel=1, blocksize=20000)},
    "blosc lz4": {"version": 2, "compressors": numcodecs.Blosc(clevel=1)},
    "blosc stored": {"compressors": zarr_codecs.BloscCodec(clevel=0)},
}
TIFF = {
    "uncompressed": {},
    "deflate": {"compression": "zlib", "byteorder": ">"},
    "predictor": {"compression": "zstd", "predictor": True, "byteorder": ">"},
}


@pytest.fixture
def decoded(monkeypatch):
    """How often each strip or tile of a TIFF is decoded."""
    counts = Counter()

    def decode(self, page, corner, original=Page._decode_chunk):
        counts[self.token, corner] += 1
        return original(self, page, corner)

    monkeypatch.setattr(Page, "_decode_chunk", decode)
    return counts


def files_read():
    metrics = tensorstore.experimental_collect_matching_metrics(
        "/tensorstore/kvstore/file/open_read"
    )
    return sum(metric["values"][0]["value"] for metric in metrics)


@pytest.fixture
def scaled_down(monkeypatch):
    """The limits, shrunk so that a small file counts as a whole slide."""
    monkeypatch.setattr(chunked, "HUGE_PIXELS", 5000)
    monkeypatch.setattr(tiff_pages, "PIECE", 50_000)
    monkeypatch.setattr(raw, "BAND", 50_000)


def read_with_halo(image, truth, side):
    def check(tile):
        window = tile.grow(5, image.shape)
        return np.array_equal(image.read([0], window)[0], truth[0][window.slices])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, tiles(image.shape, (side, side))))


def one_chunk(folder, name, data):
    if name in ZARR:
        return write_ome_zarr(folder / "a.zarr", data, chunks=(1, *data.shape[1:]), **ZARR[name])
    tifffile.imwrite(folder / "a.tif", data, rowsperstrip=data.shape[1], **TIFF[name])
    return folder / "a.tif"


def test_halos_share_decoded_chunks(tmp_path, decoded):
    image, before = open_image(write_ome_zarr(tmp_path / "a.zarr", pixels())), files_read()
    read_with_halo(image, pixels(), 32)
    assert files_read() - before == 9
    tifffile.imwrite(tmp_path / "a.tif", pixels()[0], tile=(32, 32), compression="zlib")
    read_with_halo(open_image(tmp_path / "a.tif"), pixels(), 32)
    assert list(decoded.values()) == [1] * 9


def test_channels_of_one_chunk_share_it(tmp_path):
    image = open_image(write_ome_zarr(tmp_path / "a.zarr", pixels(), chunks=(3, 64, 64)))
    before = files_read()
    image.read([2, 0], Window.whole(image.shape))
    assert image.absent([0, 1, 2], Window.whole(image.shape)) == []
    assert (image.chunks, files_read() - before) == ((3, 64, 64), 4)


@pytest.mark.parametrize(("band", "bands"), [(8, 9), (32, 3)])
def test_wide_strips_are_decoded_once_without_memory(tmp_path, decoded, band, bands, monkeypatch):
    monkeypatch.setattr(tiff_pages, "_BAND", band)
    monkeypatch.setattr(chunked, "WIDE", 50)
    monkeypatch.setattr(chunked, "CACHE_BYTES", 0)
    tifffile.imwrite(tmp_path / "a.tif", pixels()[0], rowsperstrip=8, compression="lzw")
    read_with_halo(open_image(tmp_path / "a.tif"), pixels(), 32)
    assert list(decoded.values()) == [1] * bands


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        ("uint16", {"compression": "zlib", "predictor": True, "byteorder": ">"}),
        ("uint8", {"compression": "lzw", "planarconfig": "separate"}),
        ("uint16", {"compression": "zstd", "planarconfig": "contig"}),
        ("float64", {"compression": "zlib"}),
    ],
)
def test_thin_strips_are_read_in_bands(tmp_path, decoded, rows, dtype, layout):
    truth = pixels(dtype=dtype)
    stored = np.moveaxis(truth, 0, -1) if "contig" in layout.values() else truth
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stored, photometric="minisblack", rowsperstrip=rows, **layout)
    np.testing.assert_array_equal(whole(open_image(path)), truth)
    assert len(decoded) in (3, 9)
    assert_reads(open_image(path), truth)


@pytest.mark.parametrize("name", TIFF)
def test_one_huge_strip_is_never_whole_in_memory(tmp_path, scaled_down, decoded, name):
    data = pixels(SHAPE)
    image = open_image(one_chunk(tmp_path, name, data))
    image.read([1], Window(0, 1, 0, 1))  # imports
    tracemalloc.start()
    read_with_halo(image, data, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data[0].nbytes / 2
    assert not decoded
    assert max(image.chunks) <= 256
    assert_reads(image, data)


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 200}, {"tile": (128, 160)}])
def test_huge_chunks_of_several_channels(tmp_path, scaled_down, compression, layout):
    """The tiles reach beyond the image, below and on the right."""
    data, path = pixels((5, 200, 300)), tmp_path / "a.tif"
    options = {"photometric": "minisblack", "planarconfig": "contig", "predictor": True}
    tifffile.imwrite(path, np.moveaxis(data, 0, -1), compression=compression, **options, **layout)
    assert_reads(open_image(path), data)


def test_a_huge_chunk_that_cannot_stream_is_decoded_once(tmp_path, scaled_down, decoded):
    tifffile.imwrite(tmp_path / "a.tif", pixels()[0], rowsperstrip=70, compression="lzw")
    read_with_halo(open_image(tmp_path / "a.tif"), pixels(), 16)
    assert list(decoded.values()) == [1]


def test_a_huge_zarr_chunk_is_decoded_once(tmp_path, scaled_down):
    image, before = open_image(one_chunk(tmp_path, "zstd", pixels())), files_read()
    read_with_halo(image, pixels(), 16)
    assert files_read() - before == 1


@pytest.mark.parametrize("name", ZARR)
def test_a_huge_chunk_that_is_cut_or_absent(tmp_path, scaled_down, name):
    data = pixels((2, 200, 300))
    data[1] = 0
    path = one_chunk(tmp_path, name, data)
    assert_reads(open_image(path), data)
    cut(next(p for p in (path / "full/c/0/0/0", path / "full/0.0.0") if p.exists()), 0.9)
    with pytest.raises(InputError, match="damaged"):
        whole(open_image(path))


def test_a_background_is_decoded_once_per_tile(tmp_path):
    channels = [Channel("A", background="AF"), Channel("AF"), Channel("B", background="AF")]
    image = subtract_background(open_image(write_ome_zarr(tmp_path / "a", pixels())), channels)
    before = files_read()
    for window in tiles(image.shape, (64, 64)):
        for channel in range(3):
            image.read([channel], window)
    assert files_read() - before == 27


def test_over_2_to_the_31_pixels_in_a_plane(tmp_path):
    corner = pixels((9, 9), "uint8")
    plane = tifffile.memmap(tmp_path / "a.tif", shape=(50_000, 50_000), dtype="uint8", bigtiff=True)
    plane[-9:, -9:] = corner  # the rest is a hole in the file, which takes no space
    del plane
    window = Window(49_991, 50_000, 49_991, 50_000)
    np.testing.assert_array_equal(open_image(tmp_path / "a.tif").read([0], window)[0], corner)
