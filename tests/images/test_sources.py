import re
from types import SimpleNamespace

import dask.array
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from scipy import ndimage

from gpu_restore.errors import InputError
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.opening import default_name, open_image, open_mask
from gpu_restore.io.sheets.text_files import WORKBOOKS
from gpu_restore.markers.channel import Channel
from gpu_restore.window import Window
from tests.images.helpers import assert_reads, pixels, whole, write_ome_zarr

ARRAYS = {
    "numpy": lambda data, folder: data,
    "big-endian": lambda data, folder: data.astype(">u2"),
    "channels last": lambda data, folder: data.transpose(1, 2, 0),
    "singletons": lambda data, folder: data[None, :, None],
    "dask": lambda data, folder: dask.array.from_array(data, (2, 32, 32)),
    "zarr": lambda data, folder: zarr.create_array({}, data=data, chunks=(2, 32, 32)),
    "zarr on disk": lambda data, folder: zarr.create_array(folder, name="a/b", data=data),
}
REAL = {
    "codex-lymphoid/image.tiff": (5, None, None),
    "dsb-nuclei/image.tif": (1, None, None),
    "inform/component_data.tif": (5, "Alexa 594", 0.497),
    "organelles/hela.tif": (3, None, 0.0515),
    "formats/pathml/core.qptiff": (3, "DAPI", 0.4965),
    "formats/galaxy-mti/pyramid-jpeg.ome.tiff": (2, None, None),
    "formats/qupath/cells.tif": (3, None, 0.25),
    "formats/qupath/cells.ome.tif": (3, None, 0.25),
    "formats/qupath/cells-2c.ome.tif": (2, None, 0.25),
    "formats/qupath/cells-gray16.tif": (1, None, 0.25),
    "formats/qupath/cells-gray32.tif": (1, None, 0.25),
    "codex-tile/tile.ome.zarr": (8, "DAPI", 0.377),
}


@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_arrays(tmp_path, make):
    assert_reads(open_image(make(pixels(), tmp_path)), pixels())


@pytest.mark.parametrize("channels", [[0, 1, 2], [2, 0], [1, 1], [2, 1]])
@pytest.mark.parametrize("layout", ["interleaved", "fortran", "upside down", "dask"])
def test_an_array_is_copied_in_bands_whatever_its_layout(layout, channels, monkeypatch):
    monkeypatch.setattr("gpu_restore.io.images.arrays._BAND_BYTES", 1)
    truth, window = pixels(), Window(3, 67, 5, 89)
    array = {
        "interleaved": np.moveaxis(np.moveaxis(truth, 0, -1).copy(), -1, 0),
        "fortran": np.asfortranarray(truth),
        "upside down": truth[:, ::-1, ::-1].copy()[:, ::-1, ::-1],
        "dask": dask.array.from_array(truth, (1, 32, 32)),
    }[layout]
    found = open_image(array).read(channels, window)
    np.testing.assert_array_equal(found, truth[channels][:, *window.slices])


def test_device_arrays(backend):
    image = open_image(backend.device.to_device(pixels()[0]))
    out = np.empty((1, 5, 6), "uint16")
    assert image.read([0], Window(1, 6, 2, 8), out) is out
    np.testing.assert_array_equal(out, pixels()[:1, 1:6, 2:8])
    assert image.in_memory


def test_what_is_no_image(tmp_path):
    (tmp_path / "a.png").write_text("")
    for source, cause in [
        (tmp_path / "b.tif", "does not exist"),
        (tmp_path / "a.png", "neither a TIFF nor"),
        (tmp_path, "holds no TIFF"),
        (None, "no image"),
        (np.ones(5), "no Y and X"),
        (np.ones((0, 5)), "empty"),
        (np.ones((2, 2, 9, 9)), "more than channels"),
        (np.ones((9, 9), complex), "not intensities"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_image(source)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        *[(f"x/a.{end}", "a") for end in ("ome.tif", "OME.TIFF", "ome.zarr/", "csv.gz", "qptiff")],
        ("v1.2.tif", "v1.2"),
        ("a.zarr/1", "a_1"),
        ("https://example.org/a%20b.ome.zarr/?sig=1", "a b"),
    ],
)
def test_default_names(source, name):
    assert default_name(source) == name


@pytest.mark.parametrize("suffix", WORKBOOKS)
def test_a_workbooks_suffix_is_no_part_of_its_name(suffix):
    assert default_name(f"tonsil{suffix}") == "tonsil"


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("chunks", [(1, 32, 32), (2, 32, 32)])
def test_background_subtraction(tmp_path, dtype, chunks):
    data = pixels((4, 70, 90), dtype)
    data[1, :32, :32] = 0
    image = open_image(write_ome_zarr(tmp_path / "a.zarr", data, chunks=chunks))
    plain = [Channel(name) for name in ("A", "AF", "DNA", "B")]
    assert subtract_background(image, plain) is image
    plain[0] = Channel("A", background="AF", background_scale=0.25)
    plain[3] = Channel("B", background="AF", background_scale=3.0)
    truth = data.astype(float)
    truth[[0, 3]] -= np.multiply.outer([0.25, 3.0], data[1])
    subtracted = subtract_background(image, plain)
    assert_reads(subtracted, truth.clip(0).astype(dtype))
    assert subtracted.fingerprint() != image.fingerprint()
    assert subtracted.absent([2, 3], Window(0, 9, 0, 9)) == ([3] if chunks[0] == 1 else [])


@pytest.mark.parametrize("name", REAL)
def test_real_images(data, name):
    count, first, pixel_size = REAL[name]
    image = open_image(data / name)
    zarred = name.endswith("zarr")
    truth = (
        zarr.open_array(data / name / "0", mode="r")[:] if zarred else tifffile.imread(data / name)
    )
    truth = np.moveaxis(truth, -1, 0) if truth.shape[-1] == count else truth
    np.testing.assert_array_equal(whole(image), truth.reshape(count, *image.shape))
    assert (image.channels[0] if image.named else None) == first
    assert image.pixel_size == (pixel_size and pytest.approx(pixel_size, rel=0.01))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("galaxy-mti/declares-19-holds-2.ome.tiff", "declares 19 planes and holds 2"),
        ("qupath/cells-2z.ome.tif", "Z stack"),
        ("qupath/cells-2t.ome.tif", "time series"),
        ("zarr-java/v0.4.ome.zarr", "Z stack of 8"),
        ("zarr-java/v0.5.ome.zarr", "Z stack of 8"),
    ],
)
def test_real_refusals(data, name, cause):
    with pytest.raises(InputError, match=cause):
        open_image(data / "formats" / name)


def test_real_masks(data):
    for path in [*data.glob("codex-tile/cells-*.tif"), *data.glob("*/nuclei.tif")]:
        truth = tifffile.imread(path)
        np.testing.assert_array_equal(whole(open_mask(path, truth.shape))[0], truth)


def test_means_over_informs_mask_are_its_own(data):
    image = open_image(data / "inform/component_data.tif")
    mask = whole(open_mask(data / "inform/nuclei.tif", image.shape))[0]
    table = pd.read_csv(data / "inform/cell_seg_data.txt", sep="\t")
    theirs = table.filter(regex=r"^Nucleus DAPI.* Mean").iloc[:, 0]
    ours = ndimage.mean(whole(image)[image.channels.index("DAPI")], mask, table["Cell ID"])
    np.testing.assert_allclose(ours, theirs, atol=0.00051)  # inForm keeps three decimals


@pytest.mark.parametrize("size", [1e-6, 0.005, 0.01, 0.325, 20.0, 25.0, 10_000.0])
def test_only_a_microscope_s_pixel_size_is_believed(tmp_path, size):
    plane, per_micrometre = pixels()[0], (1 / size, 1 / size)
    tifffile.imwrite(tmp_path / "a.ome.tif", plane, metadata={"PhysicalSizeX": size})
    options = {"imagej": True, "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "imagej.tif", plane, resolution=per_micrometre, **options)
    tifffile.imwrite(tmp_path / "plain.tif", plane, resolution=per_micrometre, resolutionunit=5)
    described = write_ome_zarr(tmp_path / "a.zarr", pixels()) / "zarr.json"
    described.write_text(re.sub(r'(?<!")0\.5', str(size), described.read_text()))
    for path in tmp_path.iterdir():
        expected = pytest.approx(size) if 0.01 <= size <= 20 else None
        assert open_image(path).pixel_size == expected, path


def test_background_subtraction_of_booleans():
    data = pixels((2, 70, 90), "uint8") % 2
    channels = [Channel("A", background="AF", background_scale=0.5), Channel("AF")]
    found = whole(subtract_background(open_image(data.astype(bool)), channels))
    np.testing.assert_array_equal(found, [data[0] > data[1], data[1]])


@pytest.mark.parametrize("kind", ["xarray", "zarr", "cycles"])
def test_naming_every_plane_of_a_stack_does_what_the_refusal_says(tmp_path, kind):
    data = pixels((6, 70, 90), "uint16")
    frames, source = data.reshape(2, 3, 70, 90), tmp_path
    if kind == "xarray":
        source = SimpleNamespace(data=frames, dims="tkyx", shape=frames.shape, dtype=frames.dtype)
    elif kind == "zarr":
        source = zarr.create_array(tmp_path / "a", data=frames, dimension_names=list("tcyx"))
    else:
        for number, frame in enumerate(frames):
            (folder := tmp_path / f"cycle{number}").mkdir()
            tifffile.imwrite(folder / "a.tif", frame, imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(InputError, match="name every plane"):
        open_image(source)
    image = open_image(source, 6)
    assert image.in_memory == (kind == "xarray")
    assert_reads(image, data)


def test_a_mask_in_a_folder_keeps_the_word_that_says_so(tmp_path):
    for stem in ("s1_DAPI_raw", "s1_CD3_raw", "s1_cell_mask"):
        tifffile.imwrite(tmp_path / f"{stem}.tif", pixels((1, 70, 90), "uint8")[0])
    assert open_image(tmp_path).channels == ["CD3", "cell_mask", "DAPI"]
