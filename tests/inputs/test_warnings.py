"""Readers run on threads, where a filter that is set for a while can stay for good."""

import warnings

import numpy as np
import pytest
import shapely

from gpu_restore.io.exports.outlines import corners, polygons
from gpu_restore.io.sheets.regions import read_regions, write_regions
from gpu_restore.tma.regions import Region
from gpu_restore.window import Window


def read_a_region(folder):
    write_regions([Region("a", shapely.box(0, 0, 5, 5))], folder / "a.geojson")
    read_regions(folder / "a.geojson")


def read_an_fcs(folder):
    import flowio  # which a GPU node may lack

    from gpu_restore.io.tables import fcs

    with (folder / "a.fcs").open("wb") as file:
        flowio.create_fcs(file, [1.0, 2.0], ["CD3"])
    fcs._read(folder / "a.fcs")


def trace_outlines(_):
    polygons(*corners(np.eye(3, dtype=np.uint32), Window.whole((3, 3))))


@pytest.mark.parametrize("work", [read_a_region, read_an_fcs, trace_outlines])
def test_nothing_switches_all_warnings_off(work, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(warnings, "simplefilter", lambda *filter, **_: asked.append(filter[:2]))
    work(tmp_path)
    assert not {("ignore",), ("ignore", Warning)} & set(asked)
