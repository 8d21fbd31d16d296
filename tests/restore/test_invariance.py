from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.labelled_cells import read_set
from benchmarks.platforms import ours
from benchmarks.steadiness import DEBRIS, OUTSHINING, with_debris, with_outshining
from benchmarks.threshold_models import MARKERS, READOUTS, Model, random_model
from gpu_restore.backends import get_backend
from gpu_restore.restore import (
    METHODS,
    RULES,
    Sample,
    Settings,
    estimate_samples,
    find_thresholds,
    representative,
)
from tests.restore.helpers import tables, thresholds, wrong_share


def awkward_column(rng, cells):
    positive = rng.random(cells) < rng.choice([0, 0.01, 0.3, 0.99])
    plain = rng.lognormal(0, 0.3, cells) * (1 + 9 * positive)
    column = rng.choice(
        [
            plain,
            plain * positive,
            plain.clip(1.2, 8),
            100.0 + 900 * positive,
            rng.poisson(0.02 + 20 * positive),
            rng.normal(-5, 1, cells) + 20 * positive,
            np.round(rng.normal(0, 2, cells) + 30 * positive),
            rng.standard_cauchy(cells),
            rng.lognormal(0, 5, cells),
        ]
    )
    column[rng.random(cells) < rng.choice([0, 0, 0.01, 0.4])] = rng.choice([0, np.nan, np.inf])
    return column


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [*READOUTS, "awkward"])
def test_gains_scale_the_thresholds_and_row_order_changes_nothing(kind):
    rng = np.random.default_rng(0)
    for seed in range(80 if kind == "awkward" else 15):
        if kind == "awkward":
            cells = rng.choice([110, 500, 3000])
            values = np.column_stack([awkward_column(rng, cells) for _ in MARKERS])
        else:
            values, _ = random_model(rng, kind).draw(seed)
        settings = {"method": rng.choice(METHODS), "rule": rng.choice([*RULES, "background"])}
        gains = 10 ** rng.uniform(-6, 6, 3)
        before, scores = tables(values, **settings)
        after, new_scores = tables(rng.permutation(values) * gains, **settings)
        numbers = ["threshold", "lower", "upper", "background", "unit"]
        after[numbers] /= gains[:, None]
        pd.testing.assert_frame_equal(before, after, rtol=1e-4, atol=0)  # networks use float32
        pd.testing.assert_frame_equal(scores, new_scores, atol=2e-6)
        found = before[before["status"] != "failed"]
        assert found.eval("0 < lower <= threshold <= upper < 1e300").all()


def test_a_samples_own_estimates_do_not_depend_on_its_batch(backend):
    samples = [
        Sample(str(seed), MARKERS[:count], Model(500, 0.2 * count).draw(seed)[0][:, :count])
        for seed, count in enumerate([3, 1, 2])
    ]
    together = estimate_samples(samples, {}, Settings(), backend)
    for sample, found in zip(samples, together, strict=True):
        (alone,) = estimate_samples([sample], {}, Settings(), backend)
        assert found.numbers.tobytes() == alone.numbers.tobytes()


@pytest.mark.parametrize("readout", READOUTS)
def test_a_small_change_in_the_cells_moves_no_threshold_far(readout):
    rng = np.random.default_rng(0)
    for seed in range(15):
        values, _ = replace(random_model(rng, readout), cells=5000, share=0.2).draw(seed)
        before, after = (thresholds(each)["threshold"] for each in (values, values[10:]))
        np.testing.assert_allclose(after, before, rtol=0.15)


def test_missing_values_spoil_nothing_and_the_input_is_left_alone():
    values, _ = Model().draw(0)
    clean = values > thresholds(values)["threshold"].to_numpy()
    values[::7, 0], values[3, 1], values[4, 2] = np.nan, np.inf, -np.inf
    values[:50] = 0
    values = np.asfortranarray(values)
    copy = values.copy()
    called, is_kept = values > thresholds(values)["threshold"].to_numpy(), np.isfinite(values)
    np.testing.assert_array_equal(called[50:][is_kept[50:]], clean[50:][is_kept[50:]])
    np.testing.assert_array_equal(values, copy)


def test_a_few_missing_and_zero_values_hardly_move_a_threshold():
    values, _ = Model().draw(0)
    clean = thresholds(values)["threshold"]
    values[::7, 0], values[:50] = np.nan, 0
    np.testing.assert_allclose(thresholds(values)["threshold"], clean, rtol=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_other_types_of_number(dtype):
    values = Model().draw(0)[0].round()
    np.testing.assert_allclose(
        thresholds(values.astype(dtype))["threshold"], thresholds(values)["threshold"], rtol=1e-6
    )


def test_no_samples_give_empty_tables_with_their_columns():
    empty = find_thresholds([], {}, Settings(), get_backend("numpy"))
    for found, full in zip(empty, tables(Model().draw(0)[0]), strict=True):
        assert found.empty
        assert list(found) == list(full)


def test_the_subsample_ignores_order_and_gains_and_keeps_the_mix():
    values, positive = Model(20_000).draw(0)
    values[5, 1] = np.nan
    rows = representative(values, 1000)
    order = np.random.default_rng(0).permutation(len(values))
    assert np.array_equal(order[representative(values[order] * [0.01, 7, 300], 1000)], rows)
    assert len(set(rows)) == 1000
    np.testing.assert_allclose(positive[rows].mean(axis=0), positive.mean(axis=0), atol=0.03)
    assert sorted(representative(values[:10], 1000)) == list(range(10))


def test_the_subsample_ignores_the_order_of_the_markers():
    values, _ = Model().draw(0)
    assert np.array_equal(representative(values[:, ::-1], 100), representative(values, 100))


def test_partners_of_equal_score_do_not_go_by_the_order_of_the_markers():
    names = ["CD20", "CD3", "CD31", "CD68", "PanCK"]
    rng = np.random.default_rng(0)
    values = np.eye(5)[rng.integers(5, size=1000)] * rng.lognormal(3, 0.2, (1000, 1))
    before, after = thresholds(values, names), thresholds(values[:, ::-1], names[::-1])
    assert before["partners"].str.contains(";").all()
    pd.testing.assert_frame_equal(after[::-1], before, rtol=1e-4)


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("factor", [100, 1e6, -1e6])
def test_one_wild_cell_hardly_changes_the_calls(readout, factor):
    values, _ = Model(readout=readout).draw(0)
    clean = thresholds(values)
    found = thresholds(np.vstack([values, factor * values.max(axis=0)]))
    assert wrong_share(values, values > clean["threshold"].to_numpy(), found) < 0.03
    np.testing.assert_allclose(found["background"], clean["background"], rtol=0.1)


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("debris", DEBRIS)
def test_debris_is_not_taken_for_the_positive_cells(readout, debris):
    values, _ = Model(readout=readout).draw(0)
    (littered,) = with_debris([Sample("s", MARKERS, values)], *DEBRIS[debris])
    calls = values > thresholds(values)["threshold"].to_numpy()
    assert wrong_share(values, calls, thresholds(littered.values)) < 0.03


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("few", OUTSHINING)
def test_a_few_far_brighter_cells_are_not_the_only_positive_ones(readout, few):
    values, positive = Model(readout=readout, counts=5).draw(0)
    (changed,) = with_outshining([Sample("s", MARKERS, values)], *OUTSHINING[few])
    assert wrong_share(values, positive, thresholds(changed.values)) < 0.03


@pytest.mark.parametrize("few", OUTSHINING)
def test_nor_are_they_in_real_dense_tissue(data, few):
    spleen = read_set(data / "labelled-cohorts/imc-spleen")
    assert spleen.agreement_of(ours(with_outshining(spleen.samples(), *OUTSHINING[few]))) > 0.7


def test_the_order_of_the_markers_changes_no_threshold():
    rng = np.random.default_rng(0)
    for _ in range(60):
        # Where values are mostly zero, several splits of a pair are equally good.
        values = rng.lognormal(0, 1, (300, 3)) * (rng.random((300, 3)) < rng.uniform(0.02, 0.3, 3))
        before, after = thresholds(values), thresholds(values[:, ::-1], MARKERS[::-1])
        np.testing.assert_allclose(after["threshold"][::-1], before["threshold"], rtol=1e-4)
