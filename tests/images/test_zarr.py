import json
import os
import subprocess
import sys

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from gpu_restore.errors import InputError
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.paths import files_below
from gpu_restore.window import Window
from tests.images.helpers import NAMES, assert_reads, cut, pixels, whole, write_ome_zarr
from tests.images.server import serving

SHARDED = {"shards": (2, 64, 64)}
LAYOUTS = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc": {"compressors": codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")},
    "gzip": {"compressors": codecs.GzipCodec()},
    "checksum": {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]},
    "two compressors": {"compressors": [codecs.ZstdCodec(), codecs.GzipCodec()]},
    "blosc last": {"compressors": [codecs.GzipCodec(), codecs.BloscCodec()]},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "transposed": {"filters": codecs.TransposeCodec(order=(2, 0, 1)), "chunks": (2, 32, 16)},
    "channels together": {"chunks": (2, 32, 32)},
    "chunks beyond the image": {"chunks": (4, 128, 128)},
    "strips": {"chunks": (1, 7, 90)},
    "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "old keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "sharded": SHARDED,
    "index first": {"shards": {"shape": (1, 64, 96), "index_location": "start"}},
    "sharded, two compressors": {**SHARDED, "compressors": [codecs.GzipCodec()] * 2},
    "0.4": {"version": 2, "compressors": numcodecs.Blosc()},
    "0.4 nested": {"version": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "0.4 zlib": {"version": 2, "compressors": numcodecs.Zlib()},
    "0.4 Fortran": {"version": 2, "order": "F", "chunks": (1, 32, 16)},
    "0.4 bz2": {"version": 2, "compressors": numcodecs.BZ2()},
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def first_chunk(path):
    files = (p for p in sorted((path / "full").rglob("*")) if p.is_file())
    return next(p for p in files if p.name[0] != "." and p.suffix != ".json")


@every_layout
def test_reads_what_zarr_wrote(tmp_path, layout):
    image = open_image(write_ome_zarr(tmp_path / "a.ome.zarr", pixels(), **layout))
    assert_reads(image, pixels())
    assert (image.channels, image.named, image.pixel_size) == (NAMES, True, 0.5)
    assert image.absent([0, 1, 2], Window.whole(image.shape)) == []


@every_layout
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_cut_chunk_is_damage(tmp_path, layout, share):
    path = write_ome_zarr(tmp_path / "a.zarr", pixels(), **layout)
    cut(first_chunk(path), share)
    with pytest.raises(InputError, match=r"a\.zarr.* is damaged"):
        whole(open_image(path))


def test_a_wrong_checksum_is_damage(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", pixels(), compressors=codecs.Crc32cCodec())
    first_chunk(path).write_bytes(b"\xff" + first_chunk(path).read_bytes()[1:])
    with pytest.raises(InputError, match="checksum"):
        whole(open_image(path))


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i4", ">f4", "f8"])
def test_pixel_types(tmp_path, dtype):
    data = pixels(dtype=dtype)
    if data.dtype.kind == "f":
        data[0, 0, :3] = np.nan, -5.5, 1e9
    assert_reads(open_image(write_ome_zarr(tmp_path / "a.zarr", data, version=2)), data)


@pytest.mark.parametrize(
    ("axes", "stored"),
    [
        ("tczyx", lambda a: a[None, :, None]),
        ("yxc", lambda a: a.transpose(1, 2, 0)),
        ("cxy", lambda a: a.transpose(0, 2, 1)),
    ],
)
def test_declared_axes(tmp_path, axes, stored):
    assert_reads(open_image(write_ome_zarr(tmp_path / "a.zarr", stored(pixels()), axes)), pixels())


@pytest.mark.parametrize(("axes", "cause"), [("zyx", "Z stack of 3"), ("tyx", "time series of 3")])
def test_real_stacks_are_refused(tmp_path, axes, cause):
    with pytest.raises(InputError, match=f"{cause}.*give one"):
        open_image(write_ome_zarr(tmp_path / "a.zarr", pixels(), axes))


@pytest.mark.parametrize("names", [None, ["only", "two"]])
def test_unknown_names_and_pixel_size_stay_unknown(tmp_path, names):
    image = open_image(write_ome_zarr(tmp_path / "a.zarr", pixels(), names=names, unit=None))
    assert image.channels == ["Channel 1", "Channel 2", "Channel 3"]
    assert (image.named, image.pixel_size) == (False, None)


@pytest.mark.parametrize("version", [2, 3])
def test_bioformats2raw(tmp_path, version):
    path = tmp_path / "a.zarr"
    zarr.open_group(path, mode="w", zarr_format=version).attrs["bioformats2raw.layout"] = 3
    write_ome_zarr(path / "0", pixels(), version=version)
    assert_reads(open_image(path), pixels())
    write_ome_zarr(path / "1", pixels(seed=1), version=version)
    with pytest.raises(InputError, match=r"2 separate images.*a\.zarr/1"):
        open_image(path)
    assert_reads(open_image(path / "1"), pixels(seed=1))


@pytest.mark.parametrize("layout", [{}, SHARDED, {"version": 2}])
def test_absent_chunks_are_fill_and_are_told(tmp_path, layout):
    data = pixels()
    data[1, :32, 32:64] = data[2] = 7
    image = open_image(write_ome_zarr(tmp_path / "a.zarr", data, fill_value=7, **layout))
    assert_reads(image, data)
    assert image.absent([0, 1, 2], Window(0, 32, 0, 32)) == [2]
    assert image.absent([0, 1, 2], Window(0, 32, 0, 33)) == [1, 2]


def test_broken_metadata(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", pixels())
    file = path / "full" / "zarr.json"
    document = json.loads(file.read_text())
    document["codecs"][1] = {"name": "unheard-of"}
    for text, cause in [(json.dumps(document), "not understood"), ("{", "JSON"), ("{}", "damaged")]:
        file.write_text(text)
        with pytest.raises(InputError, match=cause):
            open_image(path)
    file.unlink()
    with pytest.raises(InputError, match="full-resolution array 'full' is missing"):
        open_image(path)


def test_numcodecs_filters_are_refused(tmp_path):
    path = write_ome_zarr(
        tmp_path / "a.zarr", pixels(), version=2, filters=[numcodecs.Delta("<u2")]
    )
    with pytest.raises(InputError, match="filters are not supported"):
        open_image(path)


def test_a_forked_process_is_refused_and_not_aborted(tmp_path):
    code = (
        "import multiprocessing, sys; from gpu_restore.io.images.opening import open_image;"
        "open_image(sys.argv[1]);"
        "multiprocessing.get_context('fork').Pool(1).apply(open_image, sys.argv[1:])"
    )
    path = write_ome_zarr(tmp_path / "a.zarr", pixels())
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, timeout=60)
    assert b"'spawn' or 'forkserver'" in done.stderr


def test_fingerprint_follows_one_chunk(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", pixels())
    before = open_image(path).fingerprint()
    assert open_image(path).fingerprint() == before
    zarr.open_array(path / "full")[2, 40:60, 40:60] = 0
    assert open_image(path).fingerprint() != before


def test_reading_imports_no_heavy_library(tmp_path):
    path = write_ome_zarr(tmp_path / "a.zarr", pixels())
    code = (
        "import sys; from gpu_restore.io.images.opening import open_image;"
        "from gpu_restore.window import Window;"
        "open_image(sys.argv[1]).read([0], Window(0, 9, 0, 9));"
        "print([m for m in ('zarr', 'pandas', 'scipy', 'fsspec', 'tifffile') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "[]"


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.mark.parametrize("layout", ["zstd", "sharded", "0.4", "0.4 bz2"])
def test_by_url(tmp_path, server, layout):
    data, server.ranges = pixels(), layout == "sharded"
    data[2] = 0
    write_ome_zarr(tmp_path / "a.zarr", data, **LAYOUTS[layout])
    image = open_image(f"{server.url}/a.zarr/")
    assert_reads(image, data)
    assert image.absent([0, 2], Window(0, 9, 0, 9)) == [2]
    before = image.fingerprint()
    assert open_image(image.source).fingerprint() == before
    write_ome_zarr(tmp_path / "a.zarr", pixels(seed=5), **LAYOUTS[layout])
    assert open_image(image.source).fingerprint() != before


@pytest.mark.parametrize("layout", [{}, SHARDED, {"compressors": [codecs.GzipCodec()] * 2}])
def test_a_failing_server_is_not_blank_glass(tmp_path, server, layout):
    write_ome_zarr(tmp_path / "a.zarr", pixels(), **layout)
    image, server.failing = open_image(f"{server.url}/a.zarr"), True
    with pytest.raises(InputError, match="HTTP 500"):
        whole(image)
    with pytest.raises(InputError, match="no OME-Zarr image"):
        open_image(f"{server.url}/other.zarr")


def test_shards_need_a_server_that_sends_parts(tmp_path, server):
    write_ome_zarr(tmp_path / "a.zarr", pixels(), **SHARDED)
    with pytest.raises(InputError, match="does not send parts"):
        open_image(f"{server.url}/a.zarr").read([0], Window(0, 9, 0, 9))


def test_a_signed_url_works_and_is_never_shown(tmp_path, server):
    write_ome_zarr(tmp_path / "a.zarr", pixels())
    server.query = "?sig=hush"
    image = open_image(f"{server.url.replace('//', '//me:hush@')}/a.zarr?sig=hush")
    assert_reads(image, pixels())
    server.failing = True
    with pytest.raises(InputError) as refusal:
        image.read([0], Window(0, 32, 0, 32))
    assert "hush" not in image.source + str(refusal.value)


def test_files_are_listed_as_os_walk_does(tmp_path):
    """Stored fingerprints were made in this order, and must still match."""
    for name in ("zarr.json", "c/10/0", "c/2/1", "c/2/0", "c/0", "b/.x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "a").symlink_to(tmp_path / "c")
    walked = []
    for folder, folders, names in os.walk(tmp_path, followlinks=True):
        folders.sort()
        walked += [(folder, name) for name in sorted(names)]
    assert [(folder, name) for folder, name, _ in files_below(str(tmp_path))] == walked


@pytest.mark.parametrize("shards", [None, (1, 64, 64)])
@pytest.mark.parametrize("fault", ["empty", "cut", "link"])
def test_a_chunk_that_is_there_in_part_is_not_absent(tmp_path, shards, fault):
    path = write_ome_zarr(tmp_path / 'M\u00fcller "1".zarr', pixels(), shards=shards)
    cut(chunk := path / "full/c/1/0/0", 0.5 * (fault == "cut"))
    if fault == "link":
        chunk.unlink()
        chunk.symlink_to("gone")
    with pytest.raises(InputError, match="link to nothing" if fault == "link" else "is damaged"):
        whole(open_image(path))
