"""Dense tissue, where neighbours blur a marker's negative and positive cells into one hump."""

import numpy as np
import pandas as pd
import pytest

import gpu_restore
from tests.restore.helpers import first, thresholds

PANEL = ["CD4", "CD8", "FOXP3"]


def dense_tissue(seed, helpers=0.5, signal=2.0, shared=0.0, cytotoxic_background=1.0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, 5000, p=[helpers, 0.2, 0.8 - helpers])
    truth = np.c_[kind == 0, kind == 1, (kind == 0) & (rng.random(len(kind)) < 0.15)]
    scores = (1 - shared) ** 0.5 * rng.normal(size=truth.shape)
    scores += shared**0.5 * rng.normal(size=(len(kind), 1))
    values = np.exp(scores * [0.6, 0.3, 0.3])
    values[truth[:, 1], 0] *= cytotoxic_background
    values += truth * [signal, 20, 20] * rng.gamma(4, 1 / 4, truth.shape)
    return 100 * values, truth


@pytest.mark.parametrize("helpers", [0.45, 0.55])
@pytest.mark.parametrize("seed", range(3))
def test_a_subset_shows_where_the_positive_cells_lie(helpers, seed, backend):
    values, truth = dense_tissue(seed, helpers)
    found = thresholds(values, PANEL, backend=backend)
    assert np.mean((values[:, 0] > found["threshold"]["CD4"]) == truth[:, 0]) > 0.8


def test_gain_and_row_order_do_not_move_the_cut():
    values, _ = dense_tissue(0)
    plain, moved = (thresholds(v, PANEL)["threshold"] for v in (values, values[::-1] * [7, 1, 0.1]))
    np.testing.assert_allclose(moved, plain * [7, 1, 0.1], rtol=1e-6)


@pytest.mark.parametrize("shared", [0, 0.9])
@pytest.mark.parametrize("seed", range(3))
def test_a_failed_stain_stays_absent_and_its_subset_contradicts_it(shared, seed):
    values, _ = dense_tissue(seed, 0.5, 0, shared)
    found = first(values, PANEL)
    assert np.mean(values[:, 0] > found["threshold"]) < 0.01
    assert found["uncertain"]
    assert found["note"].startswith("impossible: FOXP3 is on")


@pytest.mark.parametrize("seed", range(3))
def test_a_failed_stain_that_is_dimmer_in_its_partner_is_in_doubt(seed):
    assert first(dense_tissue(seed, 0.5, 0, cytotoxic_background=0.5)[0], PANEL)["uncertain"]


@pytest.mark.parametrize("subset", ["FOXP3", "CD8"])
def test_regulatory_cells_of_real_lymphoid_tissue_are_cd4_positive(data, tmp_path, subset):
    folder = data / "codex-lymphoid"
    gpu_restore.run(folder / "image.tiff", tmp_path / "out", markers=folder / "markers.csv")
    cells = pd.read_parquet(tmp_path / "out/normalized/image.parquet")
    share = (cells.nlargest(100, subset)["CD4"] > 1).mean()
    assert share > 0.7 if subset == "FOXP3" else share < 0.3
