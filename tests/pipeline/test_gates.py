"""Gates for every sample, carried gates, the scale, and cells that have no call."""

import anndata
import numpy as np
import pandas as pd
import pytest

import gpu_restore
from benchmarks.threshold_models import MARKERS, Model
from gpu_restore import InputError

GAINS = {"a": 1, "b": 3, "c": 0.5}


def table(model, seed=0, gain=1):
    return pd.DataFrame(gain * model.draw(seed)[0], columns=MARKERS)


def gated(*rows, **extra):
    tables = {name: table(Model(2000), i, gain) for i, (name, gain) in enumerate(GAINS.items())}
    gates = pd.DataFrame(rows, columns=["sample", "marker", "threshold", "carry"])
    results = gpu_restore.normalize(tables | extra, gates=gates if rows else None, clusters=2)
    return results.thresholds.set_index(["marker", "sample"])


def test_a_gate_with_no_sample_holds_in_all_but_those_with_their_own():
    found = gated(("", "CD45", 500, ""), ("b", "CD45", 900, "")).loc["CD45"]
    assert found["threshold"].to_dict() == {"a": 500, "b": 900, "c": 500}
    assert set(found["status"]) == {"manual"}


def test_a_carried_gate_follows_each_samples_gain_and_leaves_the_scale():
    before, after = gated(), gated(("a", "CD45", 700, "yes"))
    assert list(after.loc["CD45", "status"]) == ["manual", "carried", "carried"]
    assert after.loc[("CD45", "b"), "note"].startswith("carried from a")
    expected = 700 * np.array([*GAINS.values()])
    np.testing.assert_allclose(after.loc["CD45", "threshold"], expected, rtol=0.06)
    pd.testing.assert_series_equal(before["background"], after["background"])
    pd.testing.assert_frame_equal(before.loc["SMA"], after.loc["SMA"])


def test_a_samples_own_gate_comes_before_a_carried_one():
    found = gated(("a", "CD45", 700, "yes"), ("b", "CD45", 42, "")).loc["CD45"]
    assert list(found["status"]) == ["manual", "manual", "carried"]
    assert found["threshold"]["b"] == 42


def test_a_gate_cannot_be_carried_from_a_dead_channel():
    with pytest.raises(InputError, match="no background of its own"):
        gated(("d", "CD45", 700, "yes"), d=table(Model()).assign(CD45=5.0))


@pytest.mark.parametrize("spill", [0, 0.1])
def test_a_twofold_signal_is_twofold_in_scaled_whatever_the_gain(spill):
    models = {"a": Model(signal=16, spill=spill), "b": Model(signal=32, spill=spill)}
    tables = {name: table(model, gain=GAINS[name]) for name, model in models.items()}
    results = gpu_restore.normalize(tables, clusters=2)
    a, b = (
        results.scaled(name)["PanCK"][model.draw(0)[1][:, 0]].median()
        for name, model in models.items()
    )
    assert 1.7 < b / a < 2.3
    background = results.thresholds.set_index(["sample", "marker"])["background"]
    np.testing.assert_allclose(results.scaled("b")[MARKERS], tables["b"] / background["b"][MARKERS])


def test_the_background_is_above_zero_where_negative_cells_are_zeros():
    values, positive = Model().draw(0)
    results = gpu_restore.normalize(pd.DataFrame(values * positive, columns=MARKERS), clusters=2)
    assert (results.thresholds["background"] > 0).all()


def test_a_missing_threshold_is_a_missing_call(tmp_path):
    cells = table(Model()).assign(SMA=7.0)
    results = gpu_restore.normalize(cells, tmp_path / "out", clusters=2)
    exported = anndata.read_h5ad(gpu_restore.export(results, "h5ad", tmp_path / "cells.h5ad"))
    given = anndata.AnnData(cells.rename(index=str))
    gpu_restore.normalize(given, clusters=2)
    for calls in (exported.layers["positive"], given.layers["restore_positive"]):
        assert np.isnan(calls[:, 2]).all()
        assert set(calls[:, :2].ravel()) == {0, 1}
    np.testing.assert_allclose(given.layers["restore_scaled"], exported.layers["scaled"], rtol=1e-6)


def test_one_sample_can_stay_automatic_beside_a_shared_gate():
    automatic = gated().loc["CD45", "threshold"]
    for shared in ("a", "CD45", 700, "yes"), ("", "CD45", 700, ""):
        found = gated(shared, ("b", "CD45", "Automatic", "")).loc["CD45"]
        assert found["threshold"]["b"] == automatic["b"] and found["status"]["b"] == "paired"
        assert found["status"]["c"] in ("manual", "carried")


def test_a_multiple_of_the_background_holds_in_all_but_samples_with_their_own_gate():
    found = gated(("", "CD45", 2.5, "Background"), ("b", "CD45", 42, "")).loc["CD45"]
    assert list(found["status"]) == ["carried", "manual", "carried"]
    expected = np.where(found.index == "b", 42, 2.5 * found["background"])
    np.testing.assert_allclose(found["threshold"], expected)
    with pytest.raises(InputError, match="carry is 'background'"):
        gated(("a", "CD45", 2.5, "background"))
