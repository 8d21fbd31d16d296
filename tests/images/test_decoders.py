"""The backends' own decoders, against imagecodecs and against what was written."""

import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile

import gpu_restore
from gpu_restore.errors import InputError
from gpu_restore.executor.self_check import check_backend
from gpu_restore.io.images.chunked import Chunked
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.zarr_writer import create_labels
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.window import Window
from tests.cuda import chunks
from tests.images.helpers import pixels, write_ome_zarr

ORACLES = {
    "deflate": imagecodecs.zlib_decode,
    "lzw": imagecodecs.lzw_decode,
    "blosc": imagecodecs.blosc_decode,
}
WINDOWS = Window(0, 70, 0, 90), Window(3, 67, 5, 89)


@pytest.fixture(params=ORACLES)
def codec(request, backend):
    if request.param not in backend.chunks.CODECS:
        pytest.skip("the reader decodes it")
    return request.param


@pytest.fixture
def eager(backend, monkeypatch):
    """A backend that decodes however few chunks there are."""
    monkeypatch.setattr(backend.chunks, "is_worth", lambda *_: True)
    return backend


def read(image, backend, window):
    blocks = image.blocks_for(backend, range(len(image.channels)), window)
    return np.concatenate([backend.device.to_host(block) for block in blocks])


def assert_decodes(path, truth, backend, monkeypatch):
    image = open_image(path)
    monkeypatch.setattr(Chunked, "copy", None)  # the reader must not be needed
    for window in WINDOWS:
        np.testing.assert_array_equal(read(image, backend, window), truth[:, *window.slices])
        assert image.absent(range(len(truth)), window) == []


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
def test_every_kind_of_stream_decodes(backend, codec, dtype):
    rng = np.random.default_rng(0)
    truth = [plane for _ in range(4) for plane in chunks.planes(rng, dtype)]
    packed = [chunks.compressed(codec, plane, rng) for plane in truth]
    np.testing.assert_array_equal(chunks.decoded(backend, codec, packed, dtype), truth)


def test_chunks_of_a_scanners_size_decode(backend, codec):
    rng = np.random.default_rng(1)
    truth = chunks.planes(rng, shape=(256, 512))[::2]
    packed = [chunks.compressed(codec, plane, rng) for plane in truth]
    np.testing.assert_array_equal(chunks.decoded(backend, codec, packed, shape=(256, 512)), truth)


def test_deflate_streams_whose_threads_cannot_guess_their_starts(cuda):
    """Codes of one length never fall into step, and long repeats overflow a round."""
    rng, shape = np.random.default_rng(2), (200, 256)
    noise, far = rng.integers(0, 128, shape, np.uint8), rng.integers(0, 256, 32_000, np.uint8)
    truth = [noise, noise * (noise < 1), noise.repeat(40, 1)[:, :256], np.resize(far, shape)]
    for strategy in (zlib.Z_DEFAULT_STRATEGY, zlib.Z_HUFFMAN_ONLY, zlib.Z_FIXED):
        packers = [zlib.compressobj(9, memLevel=9, strategy=strategy) for _ in truth]
        packed = [
            own.compress(plane.tobytes()[:99])
            + own.flush(zlib.Z_SYNC_FLUSH)  # an empty stored block
            + own.compress(plane.tobytes()[99:])
            + own.flush()
            for own, plane in zip(packers, truth, strict=True)
        ]
        np.testing.assert_array_equal(chunks.decoded(cuda, "deflate", packed, "u1", shape), truth)


def test_a_repeat_from_before_its_chunk_is_doubted(cuda):
    """Though the chunk before it holds those very bytes, so that the checksum would fit."""
    plane = chunks.planes(np.random.default_rng(0))[1].tobytes()
    packer = zlib.compressobj(wbits=-15, zdict=plane)
    stream = packer.compress(plane) + packer.flush() + zlib.adler32(plane).to_bytes(4)
    assert chunks.decoded(cuda, "deflate", [zlib.compress(plane), b"\x78\x9c" + stream]) is None


def test_a_damaged_chunk_is_doubted_or_gives_what_the_library_does(backend, codec):
    """LZW and Blosc have no checksum, so some damage only changes their pixels."""
    doubted = 0
    for chunk, found in chunks.fuzz(backend, codec, seed=0, count=120):
        if found is None:
            doubted += 1
        else:
            assert found.tobytes() == bytes(ORACLES[codec](chunk, out=found.nbytes))
    assert doubted > (110 if codec == "deflate" else 30)


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        ("uint16", {"compression": "zlib", "tile": (32, 48)}),
        ("uint16", {"compression": "lzw", "tile": (32, 48), "predictor": True, "byteorder": ">"}),
        ("uint8", {"compression": "lzw", "rowsperstrip": 16, "predictor": True}),
        ("int32", {"compression": "zlib", "rowsperstrip": 9, "predictor": True}),
        ("float32", {"compression": "zlib", "tile": (16, 16), "byteorder": ">"}),
        ("int16", {"compression": "lzw", "tile": (48, 32), "planarconfig": "separate"}),
    ],
)
def test_tiffs_are_decoded_by_the_backend(eager, dtype, layout, tmp_path, monkeypatch):
    truth = pixels(dtype=dtype)
    tifffile.imwrite(tmp_path / "a.tif", truth, photometric="minisblack", **layout)
    assert_decodes(tmp_path / "a.tif", truth, eager, monkeypatch)


def blosc(**own):
    return {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1} | own


@pytest.mark.parametrize(
    "array",
    [
        {"compressors": blosc()},
        {"compressors": blosc(shuffle=0), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"compressors": {"id": "zlib", "level": 1}},
    ],
)
def test_zarr_2_is_decoded_on_the_device(cuda, array, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda.chunks, "is_worth", lambda *_: True)
    path, truth = tmp_path / "a.zarr", pixels()
    write_ome_zarr(path, truth[None, :, None], "tczyx", 2, chunks=(1, 1, 1, 32, 40), **array)
    assert_decodes(path, truth, cuda, monkeypatch)


@pytest.mark.parametrize("keys", [{"name": "default"}, {"name": "default", "separator": "."}])
def test_zarr_3_is_decoded_on_the_device(cuda, keys, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda.chunks, "is_worth", lambda *_: True)
    codec = {
        "name": "blosc",
        "configuration": {
            "cname": "lz4",
            "clevel": 5,
            "shuffle": "shuffle",
            "typesize": 2,
            "blocksize": 0,
        },
    }
    path = write_ome_zarr(tmp_path / "a.zarr", pixels(), compressors=codec, chunk_key_encoding=keys)
    assert_decodes(path, pixels(), cuda, monkeypatch)


@pytest.mark.parametrize(
    "array",
    [
        {"compressors": blosc(shuffle=2)},
        {"compressors": blosc(cname="zstd")},
        {"compressors": blosc(), "order": "F"},
        {"compressors": blosc(), "chunks": (2, 32, 32)},
    ],
)
def test_other_zarr_arrays_are_left_to_the_reader(eager, array, tmp_path):
    write_ome_zarr(tmp_path / "a.zarr", pixels(), version=2, **{"chunks": (1, 32, 32)} | array)
    np.testing.assert_array_equal(
        read(open_image(tmp_path / "a.zarr"), eager, WINDOWS[0]), pixels()
    )


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
def test_a_damaged_tile_fails_its_slide(eager, compression, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, pixels(), photometric="minisblack", tile=(32, 32), compression=compression
    )
    with tifffile.TiffFile(path) as file:
        start, length = file.pages[1].dataoffsets[4], file.pages[1].databytecounts[4]
    with path.open("r+b") as file:
        file.seek(start + length // 2)
        file.write(b"\xff" * 40)
    with pytest.raises(InputError, match="x=32, y=32 does not decode"):
        read(open_image(path), eager, WINDOWS[0])


def test_a_full_device_leaves_chunks_to_the_host(cuda, tmp_path, monkeypatch):
    monkeypatch.setattr("gpu_restore.io.images.image._BLOCK_BYTES", 1)
    rooms = iter([0, 1 << 20])
    monkeypatch.setattr(cuda.chunks, "room", lambda: next(rooms))
    truth, path = pixels(), tmp_path / "a.tif"
    tifffile.imwrite(path, truth, photometric="minisblack", tile=(16, 16), compression="zlib")
    host, device = open_image(path).blocks_for(cuda, range(3), WINDOWS[0])
    assert isinstance(device, cuda.device.xp.ndarray)
    np.testing.assert_array_equal(np.concatenate([host, device.get()]), truth)


@pytest.mark.parametrize("grid", [(32, 48), (70, 90), (64, 3), (1, 1)])
def test_labels_that_are_compressed_on_the_device_read_back(cuda, grid, tmp_path):
    rng, window = np.random.default_rng(0), WINDOWS[0] if grid[0] > 1 else Window(0, 3, 0, 4)
    truth = rng.integers(0, 2**32, (10, 10), np.uint32).repeat(7, 0).repeat(9, 1)
    truth[:40, 40:], truth[60:] = 0, rng.integers(0, 2**32, (10, 90))
    truth = truth[window.slices]
    writer = create_labels(tmp_path / "a.zarr", truth.shape, np.uint32, grid, ["cells"], None)
    writer.write("cells", window, cuda.device.to_device(truth))
    stored = writer.kinds["cells"]._array(0).read().result()
    np.testing.assert_array_equal(stored[0], truth)


def test_a_run_sends_up_only_compressed_pixels(cuda, card, tmp_path):
    slide, path = cohort_slide(1, size=192, channels=4), tmp_path / "a.tif"
    tifffile.imwrite(
        path, slide.render(), photometric="minisblack", tile=(32, 32), compression="lzw"
    )
    check_backend(cuda)  # or its own decoding would be recorded
    with card.recording() as steps:
        ours = gpu_restore.quantify(path, markers=slide.names, backend="cuda")
    assert {"decode_lzw", "encode_labels"} <= {step.name for step in steps}
    plain = gpu_restore.quantify(slide.render(), markers=slide.names, backend="numpy")
    np.testing.assert_array_equal(ours.labels("a"), plain.labels(plain.slides[0]))
    np.testing.assert_array_equal(ours.cells()[slide.names], plain.cells()[slide.names])
