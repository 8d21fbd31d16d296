"""Planted artefacts are mended or told of, and sound data is left as it is."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from scipy import ndimage

import gpu_restore
from benchmarks.simulated_tables import simulate_crowd
from gpu_restore.markers.channel import Channel
from gpu_restore.qc.folds import find_folds, outline
from gpu_restore.qc.register import shifts_from_first
from gpu_restore.simulation import artefacts
from gpu_restore.simulation.cohort import MAKE_UPS, cohort_slide
from gpu_restore.steps.screen import Cleaning, _screen_sample
from gpu_restore.window import Window
from tests.report.helpers import page_data, unpack

QUICK = {"report": False, "clusters": 0, "backend": "numpy"}


def tissue(seed=0):
    """Its cells, their channels, and their places from 0 to 1."""
    cells, _ = simulate_crowd(70, MAKE_UPS[1], spill=0.01, seed=seed)
    xy = cells[["X_centroid", "Y_centroid"]]
    channels = [name for name in cells if name != "CellID" and name not in xy]
    return cells, channels, ((xy - xy.min()) / (xy.max() - xy.min())).to_numpy().T


def times(cells, channels, factor):
    return cells.assign(**{name: cells[name] * factor for name in channels})


def marked(results):
    (scene,) = page_data(results)["maps"]
    return {mark["kind"]: mark for mark in unpack(scene["packed"])["marks"]}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["gradient", "shading"])
def test_an_uneven_background_is_levelled_and_told_of(kind, seed, tmp_path):
    cells, channels, (u, v) = tissue(seed)
    factors = {
        "gradient": artefacts.gradient(u, v, 4, 1 + seed),
        "shading": artefacts.shading(u, v, 0.4, 3 + seed),
    }
    spoilt = times(cells, channels, factors[kind])
    results = gpu_restore.normalize(spoilt, tmp_path / "out", clusters=0)
    clean, plain = (gpu_restore.normalize(t, levelling=False, **QUICK) for t in (cells, spoilt))
    calls = [r.normalized()[r.markers] for r in (clean, results, plain)]
    errors = [np.abs(np.log(own / calls[0])).to_numpy().mean() for own in calls[1:]]
    assert errors[0] < 0.04 < 0.1 < errors[1]
    assert results.thresholds["note"].str.contains(kind).all()
    pd.testing.assert_frame_equal(results.cells()[channels], spoilt[channels])
    assert list(marked(results)) == [f"levelled {kind}"]
    assert "Levelled an uneven background in slide1 (" in results.summary()
    with pytest.warns(gpu_restore.InputWarning, match="for levelled values"):
        gpu_restore.export(results, "scimap-gates", tmp_path / "gates.csv")
    found = gpu_restore.find_thresholds(spoilt, backend="numpy")
    np.testing.assert_array_equal(
        gpu_restore.apply_thresholds(spoilt, found)[results.markers], calls[1]
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_nest_or_a_border_of_tissues_is_biology(seed):
    cells, channels, (u, v) = tissue(seed)
    order = np.argsort(
        [np.hypot(u - 0.3, v - 0.4), u][seed % 2]
        + np.random.default_rng(seed).normal(0, 0.05, len(u))
    )
    is_positive = cells[["PanCK", "CD45"][seed // 2]] > 900
    cells.loc[order, channels] = cells[channels].to_numpy()[np.argsort(~is_positive, kind="stable")]
    results = gpu_restore.normalize(cells, **QUICK)
    plain = gpu_restore.normalize(cells, levelling=False, keep_artefacts=True, **QUICK)
    pd.testing.assert_frame_equal(results.normalized(), plain.normalized())


def test_folds_keep_their_rows_and_count_in_nothing(tmp_path):
    cells, channels, (u, v) = tissue()
    in_fold = artefacts.fold(u, v, 0.1)
    spoilt = times(cells, channels, 1 + 3 * in_fold)
    results = gpu_restore.normalize({"s": spoilt}, tmp_path / "out")
    calls = results.normalized()
    left_out = (calls["Excluded"] == "artefact").to_numpy()
    assert left_out[in_fold].mean() > 0.98
    assert left_out[~in_fold].mean() < 0.01
    assert calls["CellType"][left_out].isna().all()
    shares = (calls[results.markers][~left_out] > 1).mean()
    np.testing.assert_allclose(results.thresholds["positive_fraction"], shares)
    (feature,) = json.loads((results.path / "artefacts/s.geojson").read_text())["features"]
    area = shapely.geometry.shape(feature["geometry"])
    covered = shapely.contains_xy(area, cells["X_centroid"], cells["Y_centroid"])
    assert covered[left_out].all() and covered[~left_out].mean() < 0.08
    assert list(marked(results)) == ["artefacts"]
    assert (
        f"Excluded: {left_out.sum()} cells ({left_out.sum()} artefact), {left_out.mean():.1%}"
        in results.summary()
    )
    kept = gpu_restore.normalize({"s": spoilt}, tmp_path / "out", keep_artefacts=True, **QUICK)
    assert set(kept.normalized()["Excluded"]) == {""} and not (kept.path / "artefacts").exists()


def test_outlines_that_are_missing_or_cut_short_are_made_again(tmp_path):
    cells, channels, (u, v) = tissue()
    tables = {"s": times(cells, channels, 1 + 3 * artefacts.fold(u, v, 0.1))}
    path = gpu_restore.normalize(tables, tmp_path / "out", **QUICK).path / "artefacts/s.geojson"
    whole = path.read_bytes()
    for spoil in (path.unlink, lambda: path.write_bytes(whole[:50])):
        spoil()
        gpu_restore.normalize(tables, tmp_path / "out", **QUICK)
        assert path.read_bytes() == whole


@pytest.mark.parametrize("seed", range(3))
def test_a_fold_four_cells_wide_is_found_and_sound_tissue_has_none(seed):
    cells, channels, (u, v) = tissue(seed)
    in_fold = artefacts.fold(u, v, 4 / 70)
    panel = [Channel(name, name != "DAPI", name == "DAPI") for name in channels]
    about = panel, range(len(panel)), cells[["X_centroid", "Y_centroid"]].to_numpy()
    assert not np.any(find_folds(cells[channels].to_numpy(), *about))
    found = find_folds(times(cells, channels, 1 + 3 * in_fold)[channels].to_numpy(), *about).sure
    assert found[in_fold].mean() > 0.9 and found[~in_fold].mean() < 0.02


@pytest.mark.parametrize("tile", [None, 100])
def test_hot_pixels_do_not_reach_the_means(backend, tile, tmp_path):
    slide = cohort_slide(0, size=256, channels=3)
    pixels, mask = slide.render(), slide.labels()[0]
    spoilt = artefacts.hot_pixels(pixels, 0.001, 60_000)

    def means(image, **options):
        given = {"markers": slide.names, "mask": mask, "tile": tile, "backend": backend.name}
        return gpu_restore.quantify(image, **given, **options).cells()[slide.names].to_numpy()

    ids = np.unique(mask)[1:]
    true = np.transpose([ndimage.mean(plane, mask, ids) for plane in pixels])
    np.testing.assert_allclose(means(pixels), true, rtol=1e-12)
    np.testing.assert_allclose(means(spoilt), true, rtol=0.01)
    assert np.abs(means(spoilt, keep_artefacts=True) / true).max() > 1.3


@pytest.mark.parametrize("shift", [(0, 0), (3, 0), (-1.5, 2.5), (12, -20)])
def test_a_shift_is_measured(shift):
    first, other = (cohort_slide(i, size=256, channels=2).render()[0].astype(float) for i in (0, 1))
    moved = 0.6 * ndimage.shift(first, shift[::-1], mode="nearest") + 50
    found, unrelated = shifts_from_first(np.stack([first, moved, other]))
    assert found == pytest.approx(shift, abs=0.25) and unrelated is None


def test_the_simulators_artefacts_are_named_and_mapped(tmp_path):
    kinds = ["hot-pixels", "shift"]
    sheet = gpu_restore.simulate(tmp_path / "s", slides=1, size=512, channels=5, artefacts=kinds)
    with pytest.warns(gpu_restore.InputWarning, match=r"DAPI2\) is out of register .* by 3.0 px"):
        results = gpu_restore.run(sheet, tmp_path / "out", backend="numpy")
    assert list(marked(results)) == ["hot pixels", "out of register"]
    assert f"Replaced {results.record('slide1').image.hot_pixels.count:,} hot" in results.summary()
    sound = cohort_slide(0, size=512, channels=5).render(Window(0, 512, 0, 512))
    assert np.asarray(results.image("slide1"))[1].max() < 1.5 * sound[1].max()


@pytest.mark.filterwarnings("ignore:.*out of register")
def test_shifts_follow_the_names_and_not_the_tile(tmp_path):
    first = cohort_slide(0, size=512, channels=2).render()[0]
    np.save(tmp_path / "mask.npy", gpu_restore.segment(first, backend="numpy")[0])
    tifffile.imwrite(tmp_path / "a.tif", np.stack([first, np.roll(first, 3, axis=1)]))

    def record(out, second, **options):
        given = {"markers": ["DAPI", second], "mask": tmp_path / "mask.npy", "backend": "numpy"}
        results = gpu_restore.quantify(tmp_path / "a.tif", tmp_path / out, **given, **options)
        return results.record("a")

    assert not record("out", "CD3").notes
    renamed = record("out", "DAPI2")
    assert renamed.reused and "out of register" in renamed.notes[0]
    assert record("tiled", "DAPI2", tile=256).image.shifts == renamed.image.shifts
    assert not record("out", "CD3").notes


def test_hot_pixels_make_no_nuclei(backend):
    plane = cohort_slide(0, size=256, channels=2).render()[0]
    spoilt = artefacts.hot_pixels(plane, 0.003, 40_000)
    clean, found = (gpu_restore.segment(p, backend=backend.name)[0] for p in (plane, spoilt))
    assert found.max() == clean.max() and ((found > 0) == (clean > 0)).mean() > 0.99
    results = gpu_restore.quantify(spoilt, backend=backend.name)
    np.testing.assert_array_equal(results.labels("slide1"), found)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_half_floats_are_segmented_as_any_others():
    plane = cohort_slide(0, size=256, channels=2).render()[0].astype(np.float16)
    half, full = (gpu_restore.segment(p, backend="numpy")[0] for p in (plane, plane.astype("f4")))
    np.testing.assert_array_equal(half, full)


@pytest.mark.parametrize("unit", [1, 0.0005])
def test_an_outline_holds_its_cells_in_any_unit(unit):
    cells, _, (u, v) = tissue()
    xy, in_fold = unit * cells[["X_centroid", "Y_centroid"]].to_numpy(), artefacts.fold(u, v, 0.1)
    covered = shapely.contains_xy(outline(xy, in_fold), *xy.T)
    assert covered[in_fold].all() and covered[~in_fold].mean() < 0.08


def test_the_order_of_the_rows_does_not_decide_on_a_large_fold():
    rng = np.random.default_rng(0)
    xy, values = rng.random((20_000, 2)), rng.lognormal(5, 0.2, (20_000, 8))
    values[xy[:, 0] < 0.2] *= [2, 2, 2, 2, 2, 2, 2, 2.82]  # barely alike
    panel, found = [Channel(f"m{i}") for i in range(8)], set()
    for rows in (rng.permutation(len(xy)) for _ in range(12)):
        found.add(find_folds(values[rows], panel, range(8), xy[rows]).sure.sum())
    assert len(found) == 1


def test_a_lost_cell_is_levelled_at_its_own_place_since_a_user_may_keep_it():
    cells, names, (u, v) = tissue()
    cells["DAPI2"] = cells["DAPI3"] = cells["DAPI"] * (cells.index % 20 > 0)
    names, xy = [*names, "DAPI2", "DAPI3"], cells[["X_centroid", "Y_centroid"]].to_numpy()
    panel = [Channel(name, "DAPI" not in name, "DAPI" in name) for name in names]
    raw = times(cells, names, artefacts.gradient(u, v, 4))[names].to_numpy(copy=True)
    reasons, levelling, _ = _screen_sample(screened := raw.copy(), panel, xy, None, Cleaning(), map)
    levelling.apply(names, raw, xy)
    assert reasons[::20].all() and np.array_equal(screened, raw)


@pytest.mark.parametrize("strays", [1, 25])
def test_stray_positions_neither_hide_an_uneven_background_nor_get_its_slope(strays):
    cells, names, (u, v) = tissue()
    light = artefacts.gradient(u, v, 3) * artefacts.shading(u, v, 0.4, 3)
    raw = times(cells, names, light)[names].to_numpy(copy=True)
    xy = cells[["X_centroid", "Y_centroid"]].to_numpy() + 90_000
    xy[:strays] = 0
    panel = [Channel(name, name != "DAPI", name == "DAPI") for name in names]
    levelling = _screen_sample(screened := raw.copy(), panel, xy, None, Cleaning(), map)[1]
    assert levelling.shading and levelling.tilts
    assert np.abs(np.log(screened / raw)[:strays]).max() < np.log(2.5)
