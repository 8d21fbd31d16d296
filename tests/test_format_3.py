"""`format_3` was written by release 0.3.0 from the slide in `format_2`. Never write it again.

It has gates, rules and an ignored region, and a correction that its viewer had not yet applied.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gpu_restore

FOLDER = Path(__file__).with_name("format_3")
SLIDE = FOLDER.with_name("format_2") / "slide.ome.zarr"


def test_every_part_opens(tmp_path):
    results = gpu_restore.Results(FOLDER, {"slide": SLIDE})
    assert results.gates == [["slide", "CD45", 500, False], ["slide", "PanCK", 400, False]]
    found, calls = results.thresholds.set_index("marker"), results.normalized()
    np.testing.assert_allclose(calls[results.markers], results.raw("slide") / found["threshold"])
    labels, cells = np.asarray(results.labels("slide")).ravel(), results.cells()
    sums = np.bincount(labels, results.image("slide")["PanCK"].ravel())[1:]
    np.testing.assert_allclose(sums / cells["Area"], cells["PanCK"])
    assert results.cell_types()["cells"].sum() == (calls["Excluded"] == "").sum() < len(cells)
    assert results.zones().empty and results.zones("sample").empty
    assert len(results.positivity("sample")) == len(results.positivity())
    with pytest.warns(gpu_restore.InputWarning, match="lacks the corrections for PanCK in slide"):
        gpu_restore.export(results, "h5ad", tmp_path / "cells.h5ad")


def test_its_corrections_stay_in_force(tmp_path):
    out = shutil.copytree(FOLDER, tmp_path / "out")
    with pytest.warns(gpu_restore.InputWarning) as told:
        results = gpu_restore.run(SLIDE, out, report=False)
    assert any("ignored regions of slide" in str(each.message) for each in told)
    assert sorted(results.gates) == [["slide", "CD45", 500, False], ["slide", "PanCK", 450, False]]
    assert list(results.cell_type_rules["name"]) == ["Mine"]
