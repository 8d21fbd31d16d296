"""Biology stays as it is; what is only suspect stays too, and is told of."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely

import gpu_restore
from benchmarks.biology import PLANTED, panels, touched, with_spots
from benchmarks.labelled_cells import read_set
from gpu_restore.simulation import artefacts
from gpu_restore.simulation.cohort import cohort_slide
from tests.qc.test_artefacts import QUICK, marked, times, tissue


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", PLANTED)
def test_planted_biology_is_untouched(kind, seed):
    cells, (dna, *markers), uv = tissue(seed)
    cells, markers = cells.drop(columns=markers[4:]), markers[:4]
    cells = PLANTED[kind](cells, dna, markers, uv.T, np.random.default_rng(seed))
    plain = gpu_restore.normalize(cells, levelling=False, keep_artefacts=True, **QUICK)
    results = gpu_restore.normalize(cells, **QUICK)
    pd.testing.assert_frame_equal(results.normalized(), plain.normalized())
    assert set(results.normalized()["Excluded"]) == {""}


@pytest.mark.parametrize("name", ["labelled-cells/vectra-prostate", "labelled-cohorts/halo-tma-a"])
def test_real_aggregates_stay_in_any_small_panel(data, name):
    (table,) = read_set(data / name).tables.values()
    for cells, _, _ in panels(table, 4):
        assert touched(cells)["artefact"] < 0.02


def test_a_markers_own_gradient_makes_only_it_uncertain():
    cells, _, (u, _) = tissue()
    results = gpu_restore.normalize(times(cells, ["CD20"], 1 + 4 * u), **QUICK)
    found = results.thresholds.set_index("marker")
    assert list(found.index[found["note"].str.contains("rises across")]) == ["CD20"]
    assert found["uncertain"]["CD20"] and "a gradient in CD20 (slide1)" in results.summary()


def test_a_shared_gradient_is_levelled_and_a_markers_own_stays():
    cells, channels, (u, v) = tissue()
    own = times(cells, ["CD20"], 1 + 2 * v)
    results = gpu_restore.normalize(times(own, channels, 1 + 2 * u), **QUICK)
    judged = results.judged("slide1", np.arange(len(cells)), ["CD45"])[:, 0]
    assert np.std(np.log(judged / cells["CD45"])) < 0.03
    judged = results.judged("slide1", np.arange(len(cells)), ["CD20"])[:, 0]
    assert np.corrcoef(judged / cells["CD20"], v)[0, 1] > 0.6


def test_a_fold_that_no_lineages_confirm_is_outlined_for_the_user(tmp_path):
    cells, channels, (u, v) = tissue()
    in_fold = artefacts.fold(u, v, 0.1)
    cells = times(cells, channels, 1 + 3 * in_fold).drop(columns=channels[1:4] + channels[9:])
    cells = cells.rename(columns={name: f"M{i}" for i, name in enumerate(channels[4:])})
    results = gpu_restore.normalize({"s": cells}, tmp_path / "out", clusters=0)
    assert set(results.normalized()["Excluded"]) == {""} and results.thresholds["uncertain"].all()
    assert "cells that may lie in a fold (s)" in results.summary()
    assert list(marked(results)) == ["suspects"]
    outlines = results.path / "suspects/s.geojson"
    (feature,) = json.loads(outlines.read_text())["features"]
    area = shapely.geometry.shape(feature["geometry"])
    covered = shapely.contains_xy(area, cells["X_centroid"], cells["Y_centroid"])
    assert covered[in_fold].mean() > 0.95 and covered[~in_fold].mean() < 0.08
    copy = shutil.copy(outlines, tmp_path)
    decided = gpu_restore.normalize({"s": cells}, results.path, ignore_regions=copy, **QUICK)
    assert np.array_equal(decided.normalized()["Excluded"] == "ignored region", covered)
    assert not outlines.exists()


@pytest.mark.parametrize("sigma", [0.3, 0.5])
@pytest.mark.parametrize("spotted", [[2], [1, 2, 3]])
def test_rna_spots_are_no_hot_pixels(backend, sigma, spotted):
    slide = cohort_slide(0, size=256, channels=4)
    pixels, given = with_spots(slide.render(), spotted, sigma), {"markers": slide.names}
    ours, plain = (
        gpu_restore.measure(pixels, slide.labels()[0], **given, **how, backend=backend.name)
        for how in ({}, {"keep_artefacts": True})
    )
    pd.testing.assert_frame_equal(ours, plain)


@pytest.mark.parametrize("hot", [[1], [0, 1, 3]])
def test_hot_pixels_go_and_the_spots_of_another_channel_stay(hot):
    slide = cohort_slide(0, size=512, channels=4)
    pixels = with_spots(slide.render(), [2], 0.4)
    spoilt = pixels.copy()
    spoilt[hot] = artefacts.hot_pixels(pixels[hot], 0.001, 60_000)
    clean = gpu_restore.measure(pixels, slide.labels()[0], markers=slide.names)
    with pytest.warns(gpu_restore.InputWarning, match=r"Replaced \d+ hot pixels"):
        found = gpu_restore.measure(spoilt, slide.labels()[0], markers=slide.names)
    np.testing.assert_allclose(found[slide.names], clean[slide.names], rtol=0.01)
    assert found[slide.names[2]].equals(clean[slide.names[2]])
