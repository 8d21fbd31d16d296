"""Images and masks as instruments and other tools write them."""

import json

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from skimage import measure

import gpu_restore
from gpu_restore import InputError, InputWarning
from gpu_restore.host import on_host
from gpu_restore.io.images.opening import open_image, open_mask
from tests.images.helpers import cut, whole, write_ome_zarr
from tests.inputs.planted import NAMES, assert_planted, run, slide, write_tiff

PIXELS, CELLS, NUCLEI = slide()
METALS = ["Ir191", "Er170", "Dy161", "Pr141"]
FOLDERS = {
    "MACSima": "C-00{cycle}_S-000_S_APC_R-0{slide}_W-A-1_ROI-0{slide}_A-{name}_C-REA613.tif",
    "MACSima by cycle": "{cycle}_Cycle{cycle}/CYC-00{cycle}_SCN-001_ST-S_R-01_W-A01_ROI-00{slide}"
    "_A-{name}_C-X_D-APC_EXP-40.tif",
    "Cell DIVE": "S{slide}_{cycle}.0.4_R000_Cy5_{name}-AF647_FINAL_AFR_F.tif",
    "CODEX": "reg00{slide}_cyc00{cycle}_ch002_{name}.tif",
    "a lab's own": "patient{slide}_{name}_final.tif",
}


def write_planes(folder, names):
    for name, plane in zip(names, PIXELS, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / name, plane)
    return folder


@pytest.mark.parametrize("kind", FOLDERS)
def test_folders_give_every_slide_the_same_markers(tmp_path, kind):
    folders = [
        write_planes(
            tmp_path / f"s{s}",
            [FOLDERS[kind].format(slide=s, cycle=c + 1, name=n) for c, n in enumerate(NAMES)],
        )
        for s in (1, 2)
    ]
    assert_planted(run(folders), samples=2)


def test_a_mask_among_the_channels_is_no_marker(tmp_path):
    write_planes(tmp_path, [f"{name}.tif" for name in NAMES])
    tifffile.imwrite(tmp_path / "objects.tif", CELLS)
    assert_planted(run(tmp_path, mask=tmp_path / "objects.tif"))


@pytest.mark.parametrize(("axes", "shape"), [("TCYX", (2, 2)), ("TYX", (4,)), ("ZYX", (4,))])
def test_frames_are_channels_if_every_plane_is_named(tmp_path, axes, shape):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, PIXELS.reshape(*shape, *CELLS.shape), imagej=True, metadata={"axes": axes}
    )
    with pytest.raises(InputError, match="name every plane"):
        run(path)
    results = run(path, tmp_path / "out", markers=NAMES)
    assert_planted(results)
    assert np.array_equal(gpu_restore.Results(tmp_path / "out").image("a"), PIXELS)


def test_mibitiff_names(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tiff") as file:
        for mass, (name, plane) in enumerate(zip(["dsDNA", *NAMES[1:]], PIXELS, strict=True), 150):
            about = json.dumps({"channel.mass": mass, "channel.target": name})
            page_name = (285, "s", 0, f"{name} ({mass})")
            file.write(plane, description=about, extratags=[page_name], metadata=None)
    results = run(tmp_path / "a.tiff", gates={"CD3": 300})
    assert_planted(results, ["CD3 (151)", "CD20 (152)", "PanCK (153)"])


def test_the_names_in_a_companion_file(tmp_path):
    channels, planes = "", ""
    for c, name in enumerate(NAMES):
        only = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
        stub = f'<?xml version="1.0"?>{only.format(c)}'
        stub += '<BinaryOnly MetadataFile="a.companion.ome" UUID="urn:uuid:9"/></OME>'
        tifffile.imwrite(tmp_path / f"a{c}.ome.tif", PIXELS[c], description=stub, metadata=None)
        channels += f'<Channel ID="Channel:0:{c}" Name="{name}" SamplesPerPixel="1"/>'
        planes += f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        planes += f'<UUID FileName="a{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
    sizes = f'SizeX="{len(CELLS)}" SizeY="{len(CELLS)}" SizeC="4" SizeZ="1" SizeT="1"'
    (tmp_path / "a.companion.ome").write_text(
        f'<?xml version="1.0"?>{only.format(9)}<Image ID="Image:0">'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" {sizes}>'
        f"{channels}{planes}</Pixels></Image></OME>"
    )
    for given in ("a0.ome.tif", "a.companion.ome", "."):
        image = open_image(tmp_path / given)
        assert image.channels == NAMES and np.array_equal(whole(image), PIXELS)


def imc_rows():
    y, x = np.indices(CELLS.shape).reshape(2, -1)
    return np.column_stack([x, y, 0 * x, *PIXELS.reshape(4, -1)])


def test_an_imc_text_file(tmp_path):
    names = [f"{name}({metal}Di)" for name, metal in zip(["DNA1", *NAMES[1:]], METALS, strict=True)]
    header = "\t".join(["Start_push", "End_push", "Pushes_duration", *"XYZ", *names])
    rows = np.pad(imc_rows(), ((0, 0), (3, 0)))
    np.savetxt(tmp_path / "ROI_1.txt", rows, "%d", "\t", header=header, comments="")
    assert_planted(run(tmp_path / "ROI_1.txt"), names[1:])
    with pytest.raises(InputError, match="an IMC image"):
        gpu_restore.normalize(tmp_path / "ROI_1.txt")
    text = (tmp_path / "ROI_1.txt").read_text()
    for end in (len(text) // 2, text.rindex("\t"), text.rindex("\n", 0, -1)):
        (tmp_path / "ROI_1.txt").write_text(text[:end])
        with pytest.raises(InputError, match="is damaged"):
            open_image(tmp_path / "ROI_1.txt")


def test_each_acquisition_of_an_mcd_file_is_a_slide(tmp_path):
    def element(name, **fields):
        return f"<{name}>{''.join(f'<{k}>{v}</{k}>' for k, v in fields.items())}</{name}>"

    data, side = imc_rows().astype(np.float32).tobytes(), len(CELLS)
    labels = [*"XYZ", "DNA1", *NAMES[1:]]
    detectors = [*"XYZ", *(f"{metal[:2]}({metal[2:]})" for metal in METALS)]
    parts = [element("Slide", ID=1), element("Panorama", ID=1, SlideID=1, Type="Default")]
    for n in (1, 2):
        parts.append(element("AcquisitionROI", ID=n, PanoramaID=1))
        place = {"DataStartOffset": (n - 1) * len(data), "DataEndOffset": n * len(data)}
        parts.append(
            element(
                "Acquisition",
                ID=n,
                AcquisitionROIID=n,
                MaxX=side,
                MaxY=side,
                ValueBytes=4,
                AblationDistanceBetweenShotsX=1,
                **place,
            )
        )
        parts += [
            element(
                "AcquisitionChannel",
                ID=10 * n + i,
                AcquisitionID=n,
                OrderNumber=i,
                ChannelName=detector,
                ChannelLabel=label,
            )
            for i, (detector, label) in enumerate(zip(detectors, labels, strict=True))
        ]
    schema = f"<MCDSchema>{''.join(parts)}</MCDSchema>"
    (tmp_path / "a.mcd").write_bytes(2 * data + schema.encode("utf-16-le"))
    results = run(tmp_path / "a.mcd", tmp_path / "out")
    assert_planted(results, ["CD3(Er170Di)", "CD20(Dy161Di)", "PanCK(Pr141Di)"], samples=2)
    assert results.slides == ["a_1", "a_2"]
    assert np.array_equal(gpu_restore.Results(tmp_path / "out").image("a_2"), PIXELS)


def test_a_spatialdata_store_with_older_names(tmp_path):
    root = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    root.create_group("images")
    write_ome_zarr(tmp_path / "a.zarr/images/slide", PIXELS, version=2, names=NAMES)
    attributes = zarr.open_group(tmp_path / "a.zarr/images/slide").attrs
    attributes["channels_metadata"] = attributes.pop("omero")
    assert_planted(run(tmp_path / "a.zarr"))


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_nested_chunks_that_are_not_declared(tmp_path):
    nested = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    write_ome_zarr(tmp_path / "a.zarr", PIXELS, version=2, names=NAMES, **nested)
    edit(tmp_path / "a.zarr/full/.zarray", lambda array: array.pop("dimension_separator"))
    assert np.array_equal(whole(open_image(tmp_path / "a.zarr")), PIXELS)


@pytest.mark.parametrize(
    "change",
    [
        {"chunk_key_encoding": {"name": "fanout"}},
        {"shuffle_rows": {"must_understand": True}},
        {"storage_transformers": [{"name": "offset"}]},
    ],
)
def test_a_zarr_that_is_not_understood_is_refused(tmp_path, change):
    write_ome_zarr(tmp_path / "a.zarr", PIXELS, names=NAMES)
    edit(tmp_path / "a.zarr/full/zarr.json", lambda array: array.update(change))
    with pytest.raises(InputError, match="not understood"):
        open_image(tmp_path / "a.zarr")


def test_a_transposed_shard_index(tmp_path):
    order = zarr.codecs.TransposeCodec(order=(2, 1, 0, 3))
    shards = zarr.codecs.ShardingCodec(
        chunk_shape=(1, 32, 32), index_codecs=[order, zarr.codecs.BytesCodec()]
    )
    write_ome_zarr(
        tmp_path / "a.zarr",
        PIXELS,
        names=NAMES,
        chunks=(2, 64, 96),
        serializer=shards,
        compressors=None,
    )
    assert np.array_equal(whole(open_image(tmp_path / "a.zarr")), PIXELS)


def outlines(path):
    def polygon(labels, label):
        (contour,) = measure.find_contours(labels == label, 0.5)
        return {"type": "Polygon", "coordinates": [(contour[:, ::-1] + 0.5).tolist()]}

    features = [
        {
            "type": "Feature",
            "geometry": polygon(CELLS, i),
            "nucleusGeometry": polygon(NUCLEI, i),
            "properties": {"objectType": "cell"},
        }
        for i in range(1, CELLS.max() + 1)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


MASKS = {
    "a.png": lambda path: path.write_bytes(imagecodecs.png_encode(CELLS)),
    "a.npy": lambda path: np.save(path, CELLS.astype(int)),
    "nuclei too.geojson": outlines,
    "nuclei too.ome.tif": lambda path: write_tiff(
        path, np.stack([NUCLEI, CELLS]), ["nuclei", "cells"]
    ),
    "nuclei too, unnamed.tif": lambda path: tifffile.imwrite(path, np.stack([CELLS, NUCLEI])),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(tmp_path, name):
    MASKS[name](tmp_path / name)
    results = run(PIXELS, markers=NAMES, mask=tmp_path / name)
    assert np.array_equal(results.labels("slide1"), CELLS)
    if "nuclei" in name:
        assert np.array_equal(results.labels("slide1", "nuclei"), NUCLEI)


@pytest.mark.parametrize(
    "spoil", [lambda ids: ids.astype(np.uint8), lambda ids: np.where(ids, ids % 200 + 1, 0)]
)
def test_ids_that_were_used_twice_are_refused(spoil):
    pixels, cells, _ = slide(side=20)
    with pytest.warns(InputWarning, match="ids lie on several distant cells"):
        assert run(pixels, markers=NAMES, mask=spoil(cells)).failed
    with pytest.raises(InputError, match="distant cells"):
        gpu_restore.measure(pixels, spoil(cells))


def test_one_scattered_id_is_told_of():
    with pytest.warns(InputWarning, match="1 id on pieces far apart"):
        assert len(gpu_restore.measure(PIXELS, np.where(CELLS == 144, 1, CELLS))) == 143


def test_the_pixel_size_can_be_given(tmp_path):
    path = write_tiff(tmp_path / "a.ome.tif", PIXELS)
    assert run(path, tmp_path / "out").image("a").pixel_size is None
    results = run(path, tmp_path / "out", pixel_size=0.8)
    assert results.image("a").pixel_size == results.labels("a").pixel_size == pytest.approx(0.8)
    with pytest.raises(InputError, match="`pixel_size` is"):
        run(path, pixel_size=0)


@pytest.mark.parametrize("name", ["a.png", "a.npy"])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.95])
def test_a_mask_that_is_cut_short(tmp_path, name, share):
    MASKS[name](tmp_path / name)
    cut(tmp_path / name, share)
    with pytest.raises(InputError, match="is damaged"):
        whole(open_mask(tmp_path / name, CELLS.shape))


def with_strip(value, dtype="float32"):
    pixels = PIXELS.astype(dtype)
    pixels[:, :40] = value  # over two rows of cells, and half of the third
    return pixels


@pytest.mark.parametrize(
    ("fill", "dtype"), [(3e38, "f4"), (-3e38, "f4"), (1e20, "f4"), (np.inf, "f4"), (-1.7e308, "f8")]
)
def test_a_no_data_fill_is_missing(tmp_path, fill, dtype):
    expected = run(with_strip(np.nan, dtype), markers=NAMES).cells().drop(columns="Sample")
    assert 9 * 12 <= len(expected) <= 10 * 12
    path = write_tiff(tmp_path / "a.ome.tif", with_strip(fill, dtype), compression="zlib")
    assert run(path).cells().drop(columns="Sample").equals(expected)
    np.testing.assert_array_equal(whole(open_image(path)), with_strip(np.nan, dtype))


@pytest.mark.parametrize("fill", [3e38, -3e38])
@pytest.mark.parametrize("background", ["", "CD20"])
def test_a_no_data_fill_in_an_array(backend, fill, background):
    markers = pd.DataFrame({"marker": NAMES, "background": ["", background, "", ""], "exposure": 1})
    found = []
    for value in (np.nan, fill):
        image, options = backend.device.to_device(with_strip(value)), {"backend": backend.name}
        labels, _ = gpu_restore.segment(image, markers=NAMES, **options)
        means = gpu_restore.measure(image, CELLS, markers=markers, **options)
        found.append((on_host(labels), means))
        np.testing.assert_array_equal(
            on_host(image), with_strip(value)
        )  # the caller's is as it was
    (labels, means), (with_fill, means_with_fill) = found
    assert labels.max() >= 9 * 12 and means["CD3"].isna().sum() == 2 * 12
    np.testing.assert_array_equal(with_fill, labels)
    pd.testing.assert_frame_equal(means_with_fill, means)
