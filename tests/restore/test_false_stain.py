"""Light that is no stain must not be counted, or else the marker must be listed as uncertain."""

import re

import numpy as np
import pandas as pd
import pytest

import gpu_restore

MARKERS, SIDE = ["CD3", "CD20", "PanCK"], 60


def tissue(seed):
    """A round core in which each marker is on a quarter of the cells. The last quarter has none."""
    rng = np.random.default_rng(seed)
    xy = np.indices((SIDE, SIDE)).reshape(2, -1).T + rng.normal(0, 0.15, (SIDE**2, 2))
    depth = SIDE / 2 - np.hypot(*(xy - SIDE / 2).T)
    xy, depth = xy[depth > 0], depth[depth > 0]
    kind = rng.integers(4, size=len(xy))
    cells = pd.DataFrame(12 * xy, columns=["X_centroid", "Y_centroid"])
    for k, name in enumerate([*MARKERS, "Autofluorescence"]):
        signal = (kind == k) * (k < 3) * rng.lognormal(5.5, 0.25, len(xy))
        cells[name] = rng.lognormal(3, 0.2, len(xy)) + signal
    return cells, kind, depth, rng


def glow(cells, kind, depth, rng):
    light = (kind == 3) * (rng.random(len(kind)) < 0.5) * rng.lognormal(0, 0.2, len(kind))
    for name, level in {"Autofluorescence": 400, "CD3": 250, "CD20": 60}.items():
        cells[name] += level * light


def glow_in_a_failed_stain(cells, kind, depth, rng):
    cells["CD3"] = rng.lognormal(3, 0.2, len(kind))
    glow(cells, kind, depth, rng)
    kind[kind == 0] = 3


def bleed_through(cells, kind, depth, rng):
    cells["CD3"] += 0.4 * cells["PanCK"]


def rim(cells, kind, depth, rng):
    cells["CD3"] += (depth < 4) * rng.lognormal(5.2, 0.3, len(kind))


def blank_tiles(cells, kind, depth, rng):
    cells.loc[(cells["X_centroid"] // 240 + cells["Y_centroid"] // 240) % 3 == 1, "CD3"] = 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spoil", [glow, glow_in_a_failed_stain, bleed_through, rim, blank_tiles])
def test_false_stain_is_not_counted_or_is_pointed_out(spoil, seed):
    cells, kind, depth, rng = tissue(seed)
    spoil(cells, kind, depth, rng)
    found = gpu_restore.find_thresholds(cells, backend="numpy").set_index("marker").loc["CD3"]
    assert found["uncertain"] or abs(found["positive_fraction"] - np.mean(kind == 0)) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_a_clean_core_is_not_doubted(seed):
    cells, kind, *_ = tissue(seed)
    found = gpu_restore.find_thresholds(cells, backend="numpy").set_index("marker").loc[MARKERS]
    assert not found["uncertain"].any()
    np.testing.assert_allclose(
        found["positive_fraction"], np.bincount(kind)[:3] / len(kind), atol=0.005
    )


@pytest.fixture(scope="module")
def results():
    """Of a core with CD8 on its epithelial cells."""
    cells, kind, _, rng = tissue(0)
    cells["CD8"] = rng.lognormal(3, 0.2, len(kind)) + rng.lognormal(6, 0.4, len(kind)) * (kind == 2)
    return gpu_restore.normalize({"core": cells}, backend="numpy")


def test_the_summary_gives_the_planted_share_of_an_impossible_result(results):
    assert re.search(r"wrong: core: 2\d% of cells have both PanCK and CD8", results.summary())


def test_the_summary_gives_an_impossible_result(results):
    assert {"CD8", "PanCK"} <= set(results.uncertain["marker"])
    both = (results.normalized()[["PanCK", "CD8"]] > 1).all(axis=1).mean()
    assert f"wrong: core: {both:.0%} of cells have both PanCK and CD8" in results.summary()
