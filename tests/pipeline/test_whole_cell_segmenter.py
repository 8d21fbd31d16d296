"""A user's segmenter that takes several channels, or finds whole cells."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import gpu_restore
from gpu_restore import InputError
from tests.pipeline.helpers import assert_same_results, read_labels

NAMES = ["DAPI", "CD45", "Na/K-ATPase"]


def planted():
    """Cells that touch and cross the blocks' seam, one of them eight nuclei long."""
    y, x = np.mgrid[:160, :1200]
    membrane = (y % 31 == 0) | ((x % 29 == 0) & ~((y // 31 == 2) & (abs(x - 1020) < 50)))
    nuclear = (y % 31 - 15) ** 2 + (x % 29 - 14) ** 2 < 49
    marker = np.random.default_rng(0).integers(0, 1000, y.shape)
    return np.stack([100 + 900 * nuclear, marker, 100 + 900 * membrane]).astype(np.uint16)


PIXELS = planted()


def whole_cells(stack):
    membrane, _ = stack
    inside = ndimage.label(membrane < 500)[0]
    return ndimage.maximum_filter(inside, 2)


def quantify(**options):
    return gpu_restore.quantify({"a": PIXELS}, markers=NAMES, **options)


def find_cells(segmenter=whole_cells, **options):
    channels = ["nak atpase", "DAPI"]
    return quantify(
        segmenter=segmenter, segmenter_channels=channels, segmenter_finds="cells", **options
    )


@pytest.fixture(scope="module")
def untiled():
    return find_cells(backend="numpy", workers=1, tile=2048)


def test_whole_cells_are_kept_as_they_were_found(untiled):
    truth, cells = whole_cells(PIXELS[[2, 0]]), read_labels(untiled.path, "a")
    table = untiled.cells()
    np.testing.assert_array_equal(cells > 0, truth > 0)
    assert len(np.unique((truth * 2**20 + cells)[truth > 0])) == truth.max() == len(table)
    means = ndimage.mean(PIXELS[1], cells, table["CellID"])
    np.testing.assert_allclose(table["CD45"], means, rtol=1e-12)
    assert "CD45_nucleus" not in table and "CD45_ring" not in table
    assert untiled.labels("a", "nuclei") is None


def test_tiles_workers_and_backends_change_nothing(untiled, backend):
    tiled = find_cells(backend=backend.name, workers=3, tile=150)
    assert_same_results(untiled.path, tiled.path)


def test_no_ring_is_grown_round_cells_with_room():
    results = quantify(segmenter=lambda tile: ndimage.label(tile > 500)[0], segmenter_finds="cells")
    np.testing.assert_array_equal(read_labels(results.path, "a") > 0, PIXELS[0] > 500)
    assert results.info["slides"]["a"]["segmentation"]["expand"] == 0


@pytest.mark.parametrize(
    ("channels", "rows"), [(["CD45", "DAPI"], [1, 0]), (["DAPI"], [0]), ("DAPI", [0])]
)
def test_channels_come_first_and_in_order_and_nuclei_get_their_ring(channels, rows):
    seen = []

    def nuclei(stack):
        seen.append(stack)
        return ndimage.label(stack[-1] > 500)[0]

    results = quantify(segmenter=nuclei, segmenter_channels=channels, expand=2, workers=1)
    widest = max(seen, key=np.size)
    np.testing.assert_array_equal(widest, PIXELS[rows, :, : widest.shape[2]])
    ringed = ndimage.distance_transform_edt(PIXELS[0] < 500) <= 2
    np.testing.assert_array_equal(read_labels(results.path, "a") > 0, ringed)
    np.testing.assert_array_equal(read_labels(results.path, "a", "nuclei") > 0, PIXELS[0] > 500)
    assert [channel.marker for channel in results.channels("a")] == [False, True, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"segmenter_channels": ["CD54"]}, "segmenter_channels`: unknown channel 'CD54'.*CD45"),
        ({"segmenter_channels": []}, "list of channel names"),
        ({"segmenter_channels": [0, 2]}, "list of channel names"),
        ({"segmenter_channels": {"DAPI", "CD45"}}, "in the order"),
        ({"segmenter_finds": "cell"}, "'cells' or 'both', not 'cell'"),
        ({"segmenter_finds": "cells", "expand": 3}, "leave out `expand`"),
        ({"segmenter_finds": "cells", "segmenter": None}, "segmenter_finds` describes"),
        ({"segmenter_channels": ["DAPI"], "segmenter": None}, "segmenter_channels` describes"),
        ({"segmenter": "cyto3"}, "No module named 'cyto3'.*MODULE:FUNCTION"),
        ({"segmenter": "math:pi"}, "a function"),
        ({"segmenter": "math:find"}, "no attribute 'find'"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        quantify(out=tmp_path / "out", **{"segmenter": whole_cells, **options})
    assert not (tmp_path / "out").exists()


def cells_and_nuclei(stack):
    """The nuclei have other ids, and one row of them is missing."""
    nuclei = ndimage.label(stack[1] > 500)[0]
    nuclei[31:62] = 0
    return whole_cells(stack), (9000 - nuclei) * (nuclei > 0)


@pytest.mark.parametrize("tile", [150, 2048])
def test_a_pair_gives_what_the_same_two_masks_give(backend, tile):
    options = {"segmenter_channels": ["Na/K-ATPase", "DAPI"], "backend": backend.name, "tile": tile}
    with pytest.warns(gpu_restore.InputWarning, match="have no nucleus from the segmenter"):
        ours = quantify(segmenter=cells_and_nuclei, segmenter_finds="both", **options)
    cells, nuclei = cells_and_nuclei(PIXELS[[2, 0]])
    with pytest.warns(gpu_restore.InputWarning, match="have no nucleus"):
        masked = quantify(mask=cells, nuclear_mask=nuclei)
    found, wanted = (read_labels(r.path, "a", "nuclei") > 0 for r in (ours, masked))
    np.testing.assert_array_equal(found, wanted)
    found, wanted = (
        r.cells().sort_values(["Y_centroid", "X_centroid"])[["CD45", "CD45_nucleus", "CD45_ring"]]
        for r in (ours, masked)
    )
    assert 0.05 < found["CD45_nucleus"].isna().mean() < 0.4
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("model", "finds"), [(cells_and_nuclei, "cells"), (whole_cells, "both")])
def test_a_pair_must_be_announced(model, finds):
    with pytest.warns(gpu_restore.InputWarning, match=r"a pair \(cells, nuclei\) if"):
        assert quantify(segmenter=model, segmenter_finds=finds, segmenter_channels=NAMES[:2]).failed


def test_the_command_line_loads_a_model_from_the_current_folder(tmp_path):
    names = {"axes": "CYX", "Channel": {"Name": NAMES}}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata=names, photometric="minisblack")
    (tmp_path / "mine.py").write_text(
        "from scipy.ndimage import label\n"
        "def find(stack): return label(stack[0] < 500)[0], label(stack[1] > 500)[0]\n"
    )
    given = "quantify a.ome.tif -o out -q --segmenter mine:find --segmenter-finds both"
    command = [Path(sys.executable).with_name("gpu-restore"), *given.split()]
    subprocess.run([*command, "--segmenter-channels", "Na/K-ATPase,DAPI"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(read_labels(tmp_path / "out", "a") > 0, PIXELS[2] < 500)
    assert gpu_restore.Results(tmp_path / "out").cells()["DAPI_nucleus"].median() == 1000


def test_labels_for_each_channel_fail_the_slide():
    with pytest.warns(gpu_restore.InputWarning, match="same shape as a channel"):
        assert find_cells(lambda stack: stack).failed


def binary(stack):
    return (stack[1] > 500).astype(np.uint8)


@pytest.mark.parametrize(
    ("model", "finds", "cause"),
    [
        (lambda stack: cells_and_nuclei(stack)[::-1], "both", "cells lie inside its nuclei"),
        (lambda stack: (whole_cells(stack), binary(stack)), "both", "binary mask"),
        (binary, "nuclei", "binary mask"),
    ],
)
def test_a_swapped_pair_or_a_binary_mask_fails_its_slide(model, finds, cause):
    channels = ["Na/K-ATPase", "DAPI"]
    with pytest.warns(gpu_restore.InputWarning, match=cause):
        results = quantify(segmenter=model, segmenter_finds=finds, segmenter_channels=channels)
    assert list(results.failed) == ["a"]
