import logging

import imagecodecs
import numpy as np
import psutil
import pytest
import tifffile

from gpu_restore.errors import InputError
from gpu_restore.io.images.opening import open_image
from gpu_restore.window import Window
from tests.images.helpers import NAMES, assert_reads, cut, pixels, whole

GREY = {"photometric": "minisblack"}
OME = {"axes": "CYX", "Channel": {"Name": NAMES}, "PhysicalSizeX": 325, "PhysicalSizeXUnit": "nm"}
STORAGE = {
    "uncompressed": {},
    "raw tiles": {"tile": (32, 48)},
    "zlib tiles": {"tile": (32, 32), "compression": "zlib", "predictor": True},
    "lzw strips": {"rowsperstrip": 9, "compression": "lzw"},
    "one zstd strip": {"rowsperstrip": 70, "compression": "zstd"},
    "big-endian": {"byteorder": ">"},
    "big-endian tiles": {"byteorder": ">", "tile": (16, 16), "compression": "zlib"},
    "BigTIFF": {"bigtiff": True, "tile": (32, 32), "compression": "zstd"},
}
every_storage = pytest.mark.parametrize("storage", STORAGE.values(), ids=STORAGE)
compressed_or_not = pytest.mark.parametrize("compression", [None, "zlib"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@every_storage
def test_ome_tiff(path, storage):
    tifffile.imwrite(path, pixels(), ome=True, metadata=OME, **GREY, **storage)
    image = open_image(path)
    assert_reads(image, pixels())
    assert (image.channels, image.named, image.pixel_size) == (NAMES, True, pytest.approx(0.325))


@every_storage
@pytest.mark.parametrize("metadata", [None, {}])
def test_plain_tiff(path, storage, metadata):
    tifffile.imwrite(path, pixels(), metadata=metadata, resolution=(72, 72), **GREY, **storage)
    image = open_image(path)
    assert_reads(image, pixels())
    assert (image.named, image.pixel_size) == (False, None)


@every_storage
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_samples_are_channels(path, storage, planar):
    data = pixels((5, 70, 90))
    stored = data.transpose(1, 2, 0) if planar == "contig" else data
    tifffile.imwrite(path, stored, planarconfig=planar, **GREY, **storage)
    assert_reads(open_image(path), data)


@compressed_or_not
@pytest.mark.parametrize("metadata", [{}, {"axes": "YXC"}])
def test_channels_last_as_tifffile_saves_them(path, compression, metadata):
    data = pixels((5, 30, 40))
    tifffile.imwrite(path, data.transpose(1, 2, 0), compression=compression, metadata=metadata)
    assert_reads(open_image(path), data)


@compressed_or_not
@pytest.mark.parametrize("ome", [False, True])
def test_pyramid(path, compression, ome):
    options = {"compression": compression, "tile": (16, 16), **GREY}
    with tifffile.TiffWriter(path, ome=ome) as file:
        file.write(pixels(), subifds=1, metadata=OME if ome else None, **options)
        file.write(pixels()[:, ::2, ::2], subfiletype=1, metadata=None, **options)
        file.write(pixels((20, 20, 3), "uint8"), metadata={"Name": "label"} if ome else None)
    assert_reads(open_image(path), pixels())


@compressed_or_not
def test_planes_written_one_by_one(path, compression):
    for plane in pixels():
        tifffile.imwrite(path, plane, append=True, compression=compression)
    assert_reads(open_image(path), pixels())


def test_a_second_scene_is_not_dropped_silently(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(pixels(), metadata=OME, **GREY)
        file.write(pixels((3, 60, 60)), metadata=OME, **GREY)
    with pytest.raises(InputError, match="2 separate images"):
        open_image(path)


@pytest.mark.parametrize("flavour", ["ome", "imagej"])
def test_singleton_and_real_stacks(path, flavour):
    options = {flavour: True, **GREY}
    tifffile.imwrite(path, pixels()[None, None], metadata={"axes": "TZCYX"}, **options)
    assert_reads(open_image(path), pixels())
    for axes, cause in [("ZCYX", "Z stack of 2"), ("TCYX", "time series of 2")]:
        tifffile.imwrite(path, pixels((2, 3, 9, 9)), metadata={"axes": axes}, **options)
        with pytest.raises(InputError, match=cause):
            open_image(path)


@pytest.mark.parametrize("truncate", [False, True], ids=["small", "as over 4 GB"])
def test_imagej(path, truncate):
    metadata = {"axes": "CYX", "Labels": ["DAPI\nnotes", "CD4", "CD8"], "unit": "micron"}
    options = {"resolution": (4, 4), "byteorder": ">", "truncate": truncate}
    tifffile.imwrite(path, pixels(), imagej=True, metadata=metadata, **options)
    image = open_image(path)
    assert_reads(image, pixels())
    assert (image.channels, image.pixel_size) == (NAMES, 0.25)


def test_generic_names_do_not_count(path):
    metadata = {"axes": "CYX", "Channel": {"Name": ["Channel:0:0", "Channel 1", "C2"]}}
    tifffile.imwrite(path, pixels(), ome=True, metadata=metadata, **GREY)
    assert not open_image(path).named


def test_qptiff_gives_markers_and_never_its_label(tmp_path):
    def page(data, kind, tags=""):
        root = "PerkinElmer-QPI-ImageDescription"
        xml = f"<{root}><ImageType>{kind}</ImageType>{tags}</{root}>"
        options = {"software": "PerkinElmer-QPI", "metadata": None, "compression": "lzw"}
        file.write(data, description=xml, resolution=(2e4, 2e4), resolutionunit=3, **options)

    data, path = pixels((3, 64, 96), "uint8"), tmp_path / "a.qptiff"
    markers = ["", "<Biomarker>CD4</Biomarker>", "<Biomarker><Name>CD8</Name></Biomarker>"]
    with tifffile.TiffWriter(path) as file:
        for plane, dye, marker in zip(data, ["DAPI", "Opal 520", "Cy5"], markers, strict=True):
            page(plane, "FullResolution", f"<Name>{dye}</Name>{marker}")
        page(pixels((16, 24, 3), "uint8"), "Thumbnail")
        page(pixels((20, 40, 3), "uint8"), "Overview")
        page(pixels((64, 96), "uint8"), "Label", "<Name>A. Patient</Name>")
    image = open_image(path)
    assert_reads(image, data)
    assert (image.channels, image.pixel_size) == (NAMES, 0.5)


FLAVOURS = {
    "plain": {"metadata": None},
    "shaped": {},
    "ome": {"ome": True, "metadata": OME},
    "imagej": {"imagej": True, "metadata": {"axes": "CYX", "Labels": NAMES}},
}


@compressed_or_not
@pytest.mark.parametrize("flavour", FLAVOURS.values(), ids=FLAVOURS)
def test_a_partial_copy_is_damaged_wherever_it_ends(path, flavour, compression, caplog):
    tifffile.imwrite(path, pixels((3, 20, 20)), compression=compression, **GREY, **flavour)
    intact, names = path.read_bytes(), open_image(path).channels
    with caplog.at_level(logging.WARNING):
        for size in range(4, len(intact), 41):
            path.write_bytes(intact[:size])
            try:
                image = open_image(path)
            except InputError as error:
                assert "a.tif is damaged" in str(error)
            else:  # only padding was lost
                assert (len(intact) - size < 32, image.channels) == (True, names)
                assert_reads(image, pixels((3, 20, 20)))
    assert not caplog.records


def test_xml_that_declares_more_planes(path):
    tifffile.imwrite(path, pixels(), ome=True, metadata=OME, **GREY)
    xml = tifffile.tiffcomment(path).replace('SizeC="3"', 'SizeC="5"')
    tifffile.tiffcomment(path, xml.replace('PlaneCount="3"', 'PlaneCount="5"'))
    with pytest.raises(InputError, match="declares 5 planes and holds 3"):
        open_image(path)


@pytest.mark.parametrize("compression", ["zlib", "zstd", "lzw", "jpeg"])
def test_a_tile_that_does_not_decode(path, compression):
    tifffile.imwrite(path, pixels(dtype="uint8"), tile=(32, 32), compression=compression, **GREY)
    with tifffile.TiffFile(path) as file:
        start, length = file.pages[1].dataoffsets[4], file.pages[1].databytecounts[4]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(length))
    with pytest.raises(InputError, match=r"damaged.*x=32, y=32"):
        whole(open_image(path))


def retag(path, name, change, number=1):
    """Change one offset or byte count of the second page."""
    with tifffile.TiffFile(path, mode="r+b") as file:
        page = file.pages[1]
        tag = page.tags[("Tile" if page.is_tiled else "Strip") + name]
        values = list(tag.value)
        number = min(number, len(values) - 1)
        values[number] = change(values[number])
        tag.overwrite(values)


LAYOUTS = {"tiles": {"tile": (32, 32)}, "strips": {"rowsperstrip": 16}, "one strip": {}}


@pytest.mark.parametrize("layout", [*LAYOUTS, "a page for each row"])
@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib", "zstd", "lzma", "jpeg"])
def test_a_short_strip_or_tile_is_not_padded(path, monkeypatch, layout, compression):
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)
    data = pixels((5, 70, 90), "uint8")
    stored = data if layout in LAYOUTS else data.transpose(1, 2, 0)
    options = {"compression": compression, "metadata": {"axes": "CYX" if stored is data else "YXC"}}
    tifffile.imwrite(path, stored, **options, **LAYOUTS.get(layout, {}))
    expected = tifffile.imread(path)
    assert_reads(open_image(path), expected if stored is data else expected.transpose(2, 0, 1))
    retag(path, "ByteCounts", lambda count: count * 3 // 4)
    try:
        found = whole(open_image(path))
    except InputError as error:
        assert "a.tif is damaged" in str(error)
    else:  # one block of pixels, which the first page describes and which is all there
        assert compression is None and layout != "tiles"
        np.testing.assert_array_equal(found, data)


def test_one_short_uncompressed_strip(path):
    tifffile.imwrite(path, pixels()[0])
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags["StripByteCounts"].overwrite(9000)
    with pytest.raises(InputError, match="shorter than its pixels"):
        open_image(path)


@pytest.mark.parametrize("compression", ["lzw", "packbits", "zlib", "zstd"])
@pytest.mark.parametrize("size", [32 * 32, 32 * 20, 20 * 20, 32 * 19, 1])
def test_a_sound_stream_of_too_few_pixels(path, compression, size):
    """A tile at the edge may lack what lies beyond the image, and nothing else."""
    encode = getattr(imagecodecs, f"{compression}_encode")
    options = {"shape": (20, 20), "dtype": "uint8", "tile": (32, 32), "compression": compression}
    tifffile.imwrite(path, iter([encode(b"\7" * size)]), **options)
    if size in (32 * 19, 1):
        with pytest.raises(InputError, match=f"{size} bytes where 640 belong"):
            whole(open_image(path))
    else:
        assert (whole(open_image(path)) == 7).all()


@pytest.mark.parametrize("layout", ["tiles", "strips"])
@pytest.mark.parametrize("name", ["Offsets", "ByteCounts"])
@pytest.mark.parametrize("number", [0, 1, 99])
def test_a_tile_with_half_its_address_is_not_blank(path, layout, name, number):
    tifffile.imwrite(path, pixels(), compression="zlib", **GREY, **LAYOUTS[layout])
    retag(path, name, lambda _: 0, number)
    with pytest.raises(InputError, match="lost its offset or its byte count"):
        open_image(path)


def test_a_blank_tile_may_start_where_the_next_one_does(path):
    data = pixels()
    tifffile.imwrite(path, data, compression="zlib", tile=(32, 32), **GREY)
    with tifffile.TiffFile(path) as file:
        following = file.pages[1].dataoffsets[2]
    retag(path, "Offsets", lambda _: following)
    retag(path, "ByteCounts", lambda _: 0)
    data[1, :32, 32:64] = 0
    assert_reads(open_image(path), data)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {"compression": "lzw", "predictor": True}),
        ("uint16", {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        ("uint16", {"bitspersample": 12}),
        ("bool", {"compression": "packbits"}),
    ],
)
def test_predictors_and_packed_bits(path, dtype, options):
    data = (pixels((3, 70, 91)) % 7).astype(dtype)
    tifffile.imwrite(path, data, rowsperstrip=16, **GREY, **options)
    assert_reads(open_image(path), data)


@compressed_or_not
def test_a_file_cut_after_opening(path, compression):
    tifffile.imwrite(path, pixels(), compression=compression, **GREY)
    image = open_image(path)
    cut(path, 0.5)
    with pytest.raises(InputError, match="damaged"):
        whole(image)


def test_sparse_tiles_are_absent(path):
    tiles = iter([np.ones((16, 16), "uint8"), None])
    tifffile.imwrite(path, tiles, shape=(16, 32), dtype="uint8", tile=(16, 16), compression="zlib")
    image = open_image(path)
    assert whole(image).sum() == 256
    assert [image.absent([0], Window(0, 16, x, x + 16)) for x in (0, 16)] == [[], [0]]


def test_no_file_stays_open_or_changes(path):
    tifffile.imwrite(path, pixels(), compression="zlib", **GREY)
    before, image = path.read_bytes(), open_image(path)
    fingerprint = image.fingerprint()
    whole(image)
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    assert (path.read_bytes(), open_image(path).fingerprint()) == (before, fingerprint)
    tifffile.imwrite(path, pixels(seed=1), compression="zlib", **GREY)
    assert open_image(path).fingerprint() != fingerprint
    assert_reads(open_image(path), pixels(seed=1))


def test_a_folder_of_channels(tmp_path):
    data = pixels()
    tifffile.imwrite(tmp_path / "c1_DAPI.tif", data[0].astype("uint8"))
    tifffile.imwrite(tmp_path / "C2_CD4.ome.TIFF", data[1], tile=(16, 16), compression="zlib")
    tifffile.imwrite(tmp_path / "c10_CD8.tiff", data[2], compression="lzw")
    (tmp_path / "._c1_DAPI.tif").write_text("left by macOS")
    (tmp_path / "notes.txt").write_text("")
    image = open_image(tmp_path)
    assert_reads(image, data)
    assert image.channels == ["c1_DAPI", "C2_CD4", "c10_CD8"]
    for other, cause in [(data[0, :9], r"z\.tif has shape \(9, 90\)"), (data, "3 channels")]:
        tifffile.imwrite(tmp_path / "z.tif", other, **GREY)
        with pytest.raises(InputError, match=cause):
            open_image(tmp_path)


@compressed_or_not
def test_one_ome_tiff_in_several_files(tmp_path, compression):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="{c}.ome.tif">urn:uuid:{c}'
        "</UUID></TiffData>"
        for c in range(3)
    )
    channels = "".join(f'<Channel Name="{name}" SamplesPerPixel="1"/>' for name in NAMES)
    for c, plane in enumerate(pixels()):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{c}"><Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="90" '
            f'SizeY="70" SizeC="3" SizeZ="1" SizeT="1">{channels}{planes}</Pixels></Image></OME>'
        )
        options = {"description": xml, "metadata": None, "compression": compression}
        tifffile.imwrite(tmp_path / f"{c}.ome.tif", plane, **options)
    for source in (tmp_path / "1.ome.tif", tmp_path):
        assert_reads(open_image(source), pixels())
        assert open_image(source).channels == NAMES
    cut(tmp_path / "2.ome.tif", 0.5)
    with pytest.raises(InputError, match="damaged"):
        open_image(tmp_path / "0.ome.tif")
    (tmp_path / "2.ome.tif").unlink()
    with pytest.raises(InputError, match="declares 3 planes and holds 2"):
        open_image(tmp_path / "0.ome.tif")


def test_each_series_is_held_against_the_shape_that_it_declares(path):
    scenes = pixels((3, 90, 90)), pixels((3, 60, 70))
    for scene in scenes:
        tifffile.imwrite(path, scene, append=True, **GREY)
    for number, scene in enumerate(scenes, 1):
        assert_reads(open_image(path / str(number)), scene)


def test_a_name_that_starts_with_a_tilde_is_no_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite(tmp_path / "~scan 1.tif", pixels(), **GREY)
    assert_reads(open_image("~scan 1.tif"), pixels())


@pytest.mark.parametrize("form", ["{}.tif", "slide1_{}_final.tif"])
@pytest.mark.parametrize(
    "names", [["CD45 RA", "CD45 RO"], ["Collagen_I", "Collagen_IV"], ["ER alpha", "TNF alpha"]]
)
def test_what_files_share_is_not_cut_out_of_a_markers_name(tmp_path, form, names):
    for name in names:
        tifffile.imwrite(tmp_path / form.format(name), pixels()[0])
    assert open_image(tmp_path).channels == names


@pytest.mark.parametrize("titles", [["a_DAPI.nd2 (series 1)"] * len(NAMES), NAMES])
def test_bio_formats_labels_name_channels_only_where_they_differ(path, titles):
    labels = [f"c:{i + 1}/{len(NAMES)} - {title}" for i, title in enumerate(titles)]
    tifffile.imwrite(path, pixels(), imagej=True, metadata={"axes": "CYX", "Labels": labels})
    image = open_image(path)
    assert (image.channels == NAMES) == image.named == (titles == NAMES)
