"""CZI, LIF and ND2, and every kind of file that holds several slides."""

import os
import sys
from functools import partial

import numpy as np
import pytest
import tifffile
import zarr

import gpu_restore
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.scenes import scene_places
from tests.images.helpers import NAMES, assert_reads, pixels, whole, write_ome_zarr
from tests.images.makers import write_czi, write_lif, write_nd2
from tests.inputs import planted


def write_ome(path, scenes, names):
    with tifffile.TiffWriter(path, ome=True) as file:
        for scene in scenes:
            about = {"axes": "CYX", "Channel": {"Name": names}, "PhysicalSizeX": 0.5}
            file.write(scene, photometric="minisblack", metadata=about)
    return path


WRITERS = {
    "a.czi": write_czi,
    "zstd.czi": partial(write_czi, compression="zstd1:ExplicitLevel=1"),
    "a.lif": write_lif,
    "a.nd2": write_nd2,
    "zlib.nd2": partial(write_nd2, compressed=True),
    "a.ome.tif": write_ome,
}
every_format = pytest.mark.parametrize("name", WRITERS)


@every_format
@pytest.mark.parametrize("count", [1, 3])
def test_each_scene_has_its_pixels_names_and_pixel_size(tmp_path, name, count):
    scenes = [pixels(seed=seed) for seed in range(count)]
    path = WRITERS[name](tmp_path / name, scenes, NAMES)
    places = scene_places(path)
    assert places == ([path] if count == 1 else [path / "1", path / "2", path / "3"])
    for place, truth in zip(places, scenes, strict=True):
        image = open_image(place)
        assert (image.channels, image.pixel_size) == (NAMES, pytest.approx(0.5))
        assert_reads(image, truth)
    with pytest.raises(InputError, match=f"name one, as in .*{name}/{count}"):
        open_image(path / "4")


@pytest.mark.parametrize("name", ["a.czi", "a.lif", "a.nd2", "a.ome.tif"])
def test_scenes_are_slides_and_are_found_again(tmp_path, name):
    scenes = [planted.slide(seed=seed)[0] for seed in (0, 1)]
    results = planted.run(WRITERS[name](tmp_path / name, scenes, planted.NAMES), tmp_path / "out")
    planted.assert_planted(results, samples=2)
    assert results.slides == ["a_1", "a_2"]
    assert np.array_equal(gpu_restore.Results(tmp_path / "out").image("a_2"), scenes[1])


@every_format
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, share):
    path = WRITERS[name](tmp_path / name, [pixels()], NAMES)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"damaged|neither a TIFF"):
        whole(open_image(path))


def test_a_stack_among_scenes_is_left_out_with_a_word(tmp_path):
    flat = planted.slide()[0]
    path = write_lif(tmp_path / "a.lif", [flat, np.stack([flat, flat])], planted.NAMES)
    with pytest.warns(InputWarning, match=r"Left out: .*a\.lif/2 is a Z stack of 2"):
        assert planted.run(path).slides == ["a_1"]
    assert_reads(open_image(path / "2", planes=8), np.concatenate([flat, flat]))


def test_positions_that_were_never_scanned_are_no_slides(tmp_path):
    path = write_nd2(tmp_path / "a.nd2", [pixels(), pixels()], NAMES, planned=4)
    assert scene_places(path) == [path / "1", path / "2"]


def test_a_small_scene_is_no_level_of_a_pyramid(tmp_path):
    sides = [200, 100, 90, 45]  # two scenes, each with a copy of half its size
    path = write_ome(tmp_path / "a.ome.tif", [pixels((3, n, n)) for n in sides], NAMES)
    assert [open_image(place).shape for place in scene_places(path)] == [(200, 200), (90, 90)]


def test_the_images_that_bioformats2raw_writes(tmp_path):
    zarr.open_group(path := tmp_path / "a.zarr", mode="w").attrs["bioformats2raw.layout"] = 3
    for number in "01":
        write_ome_zarr(path / number, pixels())
    assert scene_places(path) == [path / "0", path / "1"]


@pytest.mark.parametrize(
    ("suffix", "module"), [("czi", "pylibCZIrw.czi"), ("lif", "liffile"), ("nd2", "nd2")]
)
def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch, suffix, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{suffix}").write_bytes(b"any")
    with pytest.raises(InputError, match=r'pip install "\.\[scanners\]"'):
        planted.run(tmp_path / f"a.{suffix}")


def test_other_formats_are_sent_to_a_converter(tmp_path):
    (tmp_path / "a.mrxs").write_bytes(b"any")
    tifffile.imwrite(tmp_path / "a.vsi", pixels()[0])
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"bioformats2raw.*bfconvert"):
            planted.run(path)


def test_real_files_against_their_libraries(data):
    import liffile
    from pylibCZIrw import czi

    with czi.open_czi(str(path := data / "formats/aicspylibczi/tiles.czi")) as file:
        assert_reads(
            open_image(path), np.stack([file.read(plane={"C": c})[..., 0] for c in (0, 1)])
        )
    path = data / "formats/readlif/wavelength-sweep.lif"
    assert_reads(open_image(path / "2"), liffile.imread(path, image=1))


@pytest.mark.parametrize("name", ["a.zarr", "a.czi"])
def test_a_folder_whose_name_is_latin_1(tmp_path, name):
    (tmp_path / "plain").mkdir()
    truth, path = planted.slide()[0], tmp_path / "plain" / name
    if name == "a.zarr":
        write_ome_zarr(path, truth, names=planted.NAMES)
    else:
        write_czi(path, [truth], planted.NAMES)
    folder = path.parent.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    with pytest.raises(InputError, match="not UTF-8; rename it, or give a link"):
        planted.run(folder / name)
    path.parent.symlink_to(folder)
    planted.assert_planted(planted.run(path, tmp_path / "out"))


def test_a_czi_in_colour_is_red_green_and_blue(tmp_path):
    from pylibCZIrw import czi

    truth = pixels(dtype="uint8")
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(truth[::-1].transpose(1, 2, 0).copy())
    assert_reads(open_image(tmp_path / "a.czi"), truth)


@pytest.mark.parametrize(
    ("names", "slides"),
    [
        (["macrophages.czi #1", "macrophages.czi #2", "label image", "macro image"], [0, 1]),
        (["Control", "Double label", "unlabelled", "a.ndpi [macro mask image]"], [0, 1, 2]),
        (["label", "a.vsi - Overview", "20x_01"], [2]),
        (["Overview"], [0]),
    ],
)
@pytest.mark.parametrize("name", ["a.zarr", "a.ome.tif"])
def test_only_a_whole_name_makes_a_scene_a_picture_beside_the_slide(tmp_path, name, names, slides):
    path, scenes = tmp_path / name, [pixels() + number for number in range(len(names))]
    if name == "a.zarr":
        zarr.open_group(path, mode="w").attrs["bioformats2raw.layout"] = 3
        for number, scene in enumerate(scenes):
            group = zarr.open_group(write_ome_zarr(path / str(number), scene))
            group.attrs["ome"]["multiscales"][0]["name"] = names[number]
            group.attrs.update(dict(group.attrs))
    else:
        with tifffile.TiffWriter(path, ome=True) as file:
            for scene, own in zip(scenes, names, strict=True):
                file.write(scene, photometric="minisblack", metadata={"axes": "CYX", "Name": own})
    for place, number in zip(scene_places(path), slides, strict=True):
        assert_reads(open_image(place), scenes[number])


@pytest.mark.parametrize("name", ["a.czi", "a.ome.tif"])
def test_a_slide_that_is_given_another_scene_is_measured_again(tmp_path, name):
    scenes = [planted.slide(seed=seed)[0] for seed in (0, 1)]
    path = WRITERS[name](tmp_path / name, scenes, planted.NAMES)
    gpu_restore.quantify({"s": path / "1"}, tmp_path / "out")
    again, fresh = (gpu_restore.quantify({"s": path / "2"}, to) for to in (tmp_path / "out", None))
    assert again.cells().equals(fresh.cells())


def write_set(folder, images):
    """Each image is a pixel size and, by file, its channels. Every file has all of the XML."""
    xml, files = "", {}
    for size, parts in images:
        names, planes = [], ""
        for file, own in parts.items():
            uuid = f'<UUID FileName="{file}">urn:uuid:{file}</UUID>'
            planes += f'<TiffData FirstC="{len(names)}" PlaneCount="{len(own)}">{uuid}</TiffData>'
            files[file], names = planted.slide(4, len(files))[0][: len(own)], names + own
        channels = "".join(f'<Channel Name="{name}"/>' for name in names)
        xml += (
            f'<Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="64" SizeY="64" SizeZ="1" '
            f'SizeT="1" SizeC="{len(names)}" PhysicalSizeX="{size}">{channels}{planes}'
            "</Pixels></Image>"
        )
    for file, data in files.items():
        text = f'<?xml version="1.0"?><OME xmlns="ome" UUID="urn:uuid:{file}">{xml}</OME>'
        tifffile.imwrite(
            folder / file, data, description=text, metadata=None, photometric="minisblack"
        )
    return [folder / file for file in files]


BY_SCENE = [(0.3, {"a.ome.tif": ["DAPI", "CD8"]}), (0.6, {"b.ome.tif": ["DAPI", "CD3"]})]
BY_CHANNEL = [(0.5, {"a.ome.tif": ["DAPI"], "b.ome.tif": ["CD3"]})]


@pytest.mark.parametrize(("images", "slides"), [(BY_SCENE, ["a_1", "b_2"]), (BY_CHANNEL, ["a"])])
def test_all_files_of_a_set_give_each_scene_once(tmp_path, images, slides):
    files = write_set(tmp_path, images)
    assert gpu_restore.quantify(files).slides == slides
    assert len(gpu_restore.quantify(files[1]).slides) == len(slides)


def test_a_scene_has_its_own_names_though_an_earlier_one_is_absent(tmp_path):
    first, second = write_set(tmp_path, BY_SCENE)
    first.unlink()
    image = open_image(second)
    assert (image.channels, image.pixel_size) == (["DAPI", "CD3"], 0.6)


@pytest.mark.parametrize(
    ("side", "names", "size", "scenes"),
    [
        (50, ["DAPI", "PanCK"], 0.5, 2),
        (50, ["DAPI", "CD3"], 0.5, 2),
        (60, ["DAPI", "CD8", "FOXP3"], 0.5, 2),
        (60, ["DAPI", "CD3", "CD20"], 1.0, 1),
        (60, ["Channel 0", "Channel 1", "Channel 2"], 0.5, 1),
        (50, ["DAPI", "CD3"], 1.2, 1),
    ],
)
def test_a_smaller_field_with_another_panel_is_no_preview(tmp_path, side, names, size, scenes):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for width, own, step in ((120, ["DAPI", "CD3", "CD20"], 0.5), (side, names, size)):
            about = {"axes": "CYX", "Channel": {"Name": own}, "PhysicalSizeX": step}
            data = np.ones((len(own), width, width), np.uint16)
            file.write(data, photometric="minisblack", metadata=about)
    assert len(scene_places(path)) == scenes


@pytest.mark.parametrize("beside", [["mask"], ["cells"], ["thumbnail", "cell_labels"]])
def test_a_mask_beside_a_folders_cycles_does_not_hide_them(tmp_path, beside):
    data, cells, _ = planted.slide(4)
    for cycle in (1, 2):
        planted.write_tiff(tmp_path / f"cycle{cycle}/all.tif", data[:2] * cycle, ["DAPI", "CD3"])
    for name in beside:
        tifffile.imwrite(tmp_path / f"{name}.tif", cells)
    assert_reads(open_image(tmp_path), np.concatenate([data[:2], 2 * data[:2]]))
