"""Thresholds against planted truth, and against a lab's gates."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.gated_slides import drift_cases, read_slides
from benchmarks.labelled_cells import read_sets
from benchmarks.simulated_tables import simulate_table
from benchmarks.threshold_models import MARKERS, READOUTS, SHAPES, Model, random_model
from benchmarks.thresholds import clipped_agreement
from gpu_restore.restore import METHODS
from gpu_restore.simulation.cohort import MAKE_UPS
from tests.restore.helpers import NAMELESS, first, thresholds, wrong_share


@pytest.mark.parametrize("method", METHODS)
def test_three_slides_give_their_shares_and_gains(method, backend):
    levels = []
    for seed, (shares, gain) in enumerate(zip(MAKE_UPS, [1, 0.3, 4], strict=True)):
        cells, truth = simulate_table(3000, shares, gains=gain, seed=seed)
        markers = list(truth)[2:]
        values = cells[markers].to_numpy()
        found = thresholds(values, markers, backend=backend, method=method)
        assert wrong_share(values, truth[markers].to_numpy(), found) < 0.01
        levels.append(found["threshold"] / gain)
    assert np.median(np.max(levels, axis=0) / np.min(levels, axis=0)) < 1.3


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cv", [0.05, 0.2, 0.6])
@pytest.mark.parametrize("offset", [0, 5])
def test_populations_that_are_apart_are_parted(shape, cv, offset):
    for share in (0.002, 0.05, 0.5, 0.9):
        model = Model(10_000, share, shape, cv, signal=3 + 60 * cv, signal_cv=0.2, offset=offset)
        values, positive = model.draw(0)
        for names in (MARKERS, NAMELESS):
            called = values[:, 0] > first(values, names)["threshold"]
            assert called[positive[:, 0]].all()
            assert called[~positive[:, 0]].mean() < 0.002


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("counts", [0.1, 1, 5])
def test_subtracted_and_counted_values(readout, counts):
    for share in (0.05, 0.3, 0.7):
        model = Model(share=share, cv=0.3, signal=10 + 20 / counts, readout=readout, counts=counts)
        values, positive = model.draw(1)
        for names in (MARKERS, NAMELESS):
            found = thresholds(values, names)
            assert wrong_share(values, positive, found) < 0.005
            assert (found["status"] == "paired").all()


@pytest.mark.parametrize("readout", READOUTS)
def test_an_absent_marker_calls_under_one_percent(readout):
    rng = np.random.default_rng(0)
    for seed in range(25):
        values, _ = replace(random_model(rng, readout), share=0, cells=4000).draw(seed)
        found = first(values)
        assert np.mean(values[:, 0] > found["threshold"]) < 0.01
        assert found["lower"] > 0


@pytest.mark.parametrize("share", [0, 0.05, 0.6])
def test_very_wide_backgrounds_that_begin_at_zero(share):
    rng = np.random.default_rng(0)
    _, positive = Model(share=share).draw(0)
    size = positive.shape
    for noise in (rng.gamma(0.5, 2, size), rng.exponential(1, size), rng.lognormal(0, 0.9, size)):
        values = noise + positive * rng.lognormal(4, 0.4, size)
        assert wrong_share(values, positive, thresholds(values)) < 0.01


@pytest.mark.parametrize("share", [0.5, 0.85])
def test_positive_cells_are_not_taken_for_a_wide_backgrounds_tail(share):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        positive = rng.random((5000, 1)) < share
        values = rng.lognormal(0, 0.47, positive.shape) * np.where(positive, 8, 1)
        assert wrong_share(values, positive, thresholds(values)) < 0.04


def test_dim_positive_cells_do_not_hide_a_clipped_background():
    rng = np.random.default_rng(0)
    signal = (rng.random((10_000, 1)) < 0.6) * rng.lognormal(2, 1, (10_000, 1))
    values = (rng.normal(size=signal.shape) + signal).clip(0)
    assert 2.5 < first(values)["threshold"] < 15


@pytest.mark.parametrize(("noise", "signal"), [(0.05, 8), (0.05, 15), (0.3, 8)])
@pytest.mark.parametrize("share", [0.3, 0.7, 0.85])
def test_a_signal_of_few_counts(noise, signal, share):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        positive = rng.random((4000, 1)) < share
        values = rng.poisson(noise + signal * positive).astype(float)
        assert wrong_share(values, positive, thresholds(values)) < 0.05


def test_counts_with_dropouts_are_not_positive():
    rng = np.random.default_rng(0)
    positive = (rng.random((4000, 1)) < 0.4) & [False, True]
    values = rng.poisson(5 + 100 * positive) * (rng.random(positive.shape) > 0.3)
    assert np.mean(values[:, 0] > first(values.astype(float))["threshold"]) < 0.01


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_sparse_noise_in_a_partner_that_covers_all_other_cells(share):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        positive = (rng.random((4000, 1)) < share) == [True, False]
        noise = rng.lognormal(0, 0.4, positive.shape) * (rng.random(positive.shape) > 0.9)
        values = np.where(positive, rng.lognormal(2.7, 0.4, positive.shape), noise)
        called = values[:, 0] > first(values)["threshold"]
        assert np.mean(called != positive[:, 0]) < 0.02


@pytest.mark.parametrize("cells", [100, 150])
def test_chance_clusters_in_a_small_control_are_not_the_background(cells):
    for seed in range(230, 380):
        rng = np.random.default_rng(seed)
        values = rng.lognormal(0, rng.uniform(0.1, 0.5), (cells, 2))
        values[rng.random(cells) < 0.4, 1] *= 15
        assert np.mean(values[:, 0] > first(values)["threshold"]) < 0.06


def test_negative_cells_that_are_all_exactly_zero():
    for share in (0.05, 0.7):
        values, positive = Model(share=share).draw(0)
        values = values * positive
        assert wrong_share(values, positive, thresholds(values, NAMELESS)) < 0.002


def test_spill_over_is_not_called_positive():
    values, positive = Model(share=0.4, cv=0.1, signal=40, signal_cv=0.2, spill=0.1).draw(0)
    found = thresholds(values)
    assert wrong_share(values, positive, found) < 0.005


def test_a_dim_population_that_the_partners_shun_is_positive():
    values, positive = Model(cv=0.1, signal=40, signal_cv=0.15).draw(0)
    values[np.flatnonzero(positive[:, 0])[::2], 0] /= 12
    assert wrong_share(values, positive, thresholds(values)) < 0.005


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize("brighter", [1.5, 2, 3])
def test_a_partner_with_brighter_autofluorescence_is_not_positive(share, brighter):
    values, positive = Model(share=share, cv=0.12, signal=20).draw(0)
    values[positive[:, 1], 0] *= brighter
    assert wrong_share(values, positive, thresholds(values)) < 0.01


@pytest.mark.parametrize("dimmed", [slice(None), slice(0, 3), slice(0, 1)])
def test_debris_is_not_taken_for_the_background(dimmed):
    values, positive = Model(cv=0.15).draw(0)
    values = np.hstack([values, Model(cv=0.15).draw(1)[0]])
    values[:400, dimmed] = np.random.default_rng(0).normal(10, 1, values[:400, dimmed].shape)
    found = first(values, [*MARKERS, *NAMELESS])
    assert np.mean((values[400:, 0] > found["threshold"]) != positive[400:, 0]) < 0.01


@pytest.mark.parametrize("cells", [100, 300, 300_000])
def test_small_and_large_samples(cells):
    for seed in range(1 if cells > 1000 else 20):
        values, positive = Model(cells).draw(seed)
        assert wrong_share(values, positive, thresholds(values)) <= 0.01


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("max", np.max),
        ("mean3sd", lambda x: x.mean() + 3 * x.std()),
        ("p99", lambda x: np.quantile(x, 0.99)),
    ],
)
def test_the_published_rules(rule, expected):
    values, positive = Model(cv=0.1, signal=20).draw(0)
    found = first(values, pairs={"PanCK": ["CD45"]}, rule=rule)
    assert found["threshold"] == pytest.approx(expected(values[positive[:, 1], 0]))


@pytest.mark.parametrize(("zeros", "floor"), [(0.1, 0.68), (0.3, 0.62), (0.6, 0.56)])
def test_gated_slides_after_subtracting_and_clipping(data, zeros, floor):
    assert np.mean([clipped_agreement(slide, zeros) for slide in read_slides(data)]) > floor


def on_slide(slide, values, given):
    return thresholds(values, slide.markers, slide.pairs if given else {})


@pytest.mark.parametrize(("given", "floor"), [(True, 0.70), (False, 0.67)])
def test_gated_slides(data, given, floor):
    found = [s.agreement(on_slide(s, s.usable, given)["threshold"]) for s in read_slides(data)]
    assert np.mean(found) >= floor


@cache
def with_few_and_many(data, given):
    cases = drift_cases(read_slides(data), seeds=5)
    return [
        [on_slide(slide, x, given).loc[marker] for x in draws] for slide, marker, draws in cases
    ]


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("number", ["background", "threshold"])
def test_drift_with_the_mix_of_cells(data, given, number):
    drifts = [abs(np.log2(a[number] / b[number])) for a, b in with_few_and_many(data, given)]
    assert np.median(drifts) <= 0.15
    assert np.quantile(drifts, 0.9) <= 0.5


def test_cells_that_are_dim_in_two_exclusive_markers_are_not_their_background():
    values, positive = Model(share=0.2, partners=(0.3, 0.3)).draw(0)
    lost = np.random.default_rng(5).random(len(values)) < 0.2
    values[lost, :2] = np.random.default_rng(1).normal(10, 1, (lost.sum(), 2))
    assert wrong_share(values[~lost], positive[~lost], thresholds(values)) < 0.005


def test_labelled_cells_of_every_platform(data):
    """A guard against losing a whole kind of data; the benchmark has the figures."""
    for labelled in read_sets(data):
        assert labelled.agreement_of(labelled.normalize(clusters=1).thresholds) > 0.65
