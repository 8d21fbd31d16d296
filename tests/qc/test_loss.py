from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.threshold_models import MARKERS, READOUTS, Model, random_model
from gpu_restore import normalize
from gpu_restore.markers.channel import Channel
from gpu_restore.qc import loss
from tests.restore.helpers import NAMELESS

SIX = [Channel(name) for name in [*MARKERS, *NAMELESS]]


def lost_cells(values, channels):
    return loss.lost_cells(values, channels).lost


def two_cycles(model, seed=0):
    return np.hstack([model.draw(seed)[0], model.draw(seed + 1000)[0]])


def some(cells, share):
    return np.random.default_rng(5).random(cells) < share


@pytest.mark.parametrize("model", [Model(), Model(cv=0.6), Model(readout="subtracted")])
@pytest.mark.parametrize("share", [0.02, 0.2, 0.6])
def test_zeros_in_a_cycle_are_found(model, share):
    values = two_cycles(model)
    lost = some(len(values), share)
    values[lost, :3] = 0
    found = lost_cells(values, SIX)
    assert found[lost].all()
    assert found[~lost].mean() < 0.002


@pytest.mark.parametrize("columns", [[4], [0], [3, 4, 5]])
def test_zeros_that_a_kind_of_cell_could_have_are_only_suspect(columns):
    values = two_cycles(Model())
    zero = some(len(values), 0.1)
    values[np.ix_(zero, columns)] = 0
    cyclic = [replace(channel, cycle=1 + i // 3) for i, channel in enumerate(SIX)]
    found = loss.lost_cells(values, cyclic)
    assert not found.lost.any() and list(found.suspect) == columns
    assert np.array_equal(found.suspect[columns[0]], zero)


def test_zeros_of_a_few_counts_could_be_another_kind_of_cell():
    values = two_cycles(Model(readout="counts", counts=3))
    values[some(len(values), 0.2), :3] = 0
    assert not lost_cells(values, SIX).any()


@pytest.mark.parametrize("names", [("DNA1", "DNA2"), ("DNA1_Ir191", "DNA2_Ir193")])
def test_mass_cytometry_has_no_cycles_to_be_lost_in(names):
    rng = np.random.default_rng(0)
    area = rng.integers(1, 80, (5000, 1))
    values = rng.poisson(area * [3, 5, 0.3, 0.1, 0.5]) / area
    dna = [Channel(name, marker=False, dna=True) for name in names]
    assert not lost_cells(values, dna + SIX[:3]).any()


@pytest.mark.parametrize("count", [2, 3])
def test_a_small_panel_that_loses_more_cells_in_each_cycle(count):
    values = Model().draw(0)[0][:, :count]
    lost = np.column_stack([some(len(values), 0.1 * (i + 1)) for i in range(count)])
    values[lost] = 0
    found = loss.lost_cells(values, SIX[:count])
    assert np.array_equal(found.lost, lost.sum(axis=1) > 1)
    assert np.array_equal(found.suspect[count - 1], lost.sum(axis=1) == 1)


@pytest.mark.parametrize("share", [0, 0.05, 0.6])
@pytest.mark.parametrize("left", [0, 0.1, 0.3])
def test_a_fall_in_dna(share, left):
    rng = np.random.default_rng(0)
    dna = rng.lognormal(8, 0.4, (5000, 1)) * rng.lognormal(0, 0.08, (5000, 3)) * [1, 0.4, 3]
    lost = some(5000, share)
    dna[lost, 2] *= left
    dna[np.flatnonzero(~lost)[:5], 1] = np.nan
    channels = [Channel(f"DNA{i}", marker=False, dna=True) for i in range(3)] + SIX
    assert np.array_equal(lost_cells(np.hstack([dna, two_cycles(Model())]), channels), lost)


@pytest.mark.parametrize("readout", READOUTS)
def test_ordinary_zeros_are_not_loss(readout):
    rng = np.random.default_rng(0)
    for seed in range(25):
        values = two_cycles(replace(random_model(rng, readout), cells=3000), seed)
        assert lost_cells(values, SIX).mean() < 0.005


def test_zero_backgrounds_and_dead_channels_are_not_loss():
    values, positive = Model(share=0.6, partners=(1, 0)).draw(0)
    twins = (values * positive)[:, [0, 0, 0, 1, 1, 2]]
    assert not lost_cells(twins, SIX).any()
    assert not lost_cells(np.zeros((0, 6)), SIX).any()


def cycles_of_dna(cells=5000):
    rng = np.random.default_rng(0)
    dna = rng.lognormal(8, 0.4, (cells, 1)) * rng.lognormal(0, 0.08, (cells, 2)) * [1, 0.7]
    return dna, [Channel(f"DNA{i}", marker=False, dna=True) for i in range(2)]


@pytest.mark.parametrize("share", [0.8, 0.9, 0.98])
@pytest.mark.parametrize("glass", [False, True])
def test_a_few_cells_that_stayed_show_that_the_rest_are_lost(share, glass):
    dna, channels = cycles_of_dna()
    lost = some(len(dna), share)
    dna[lost, 1] = (
        np.random.default_rng(1).normal(30, 3, lost.sum()) if glass else dna[lost, 1] / 10
    )
    assert np.array_equal(lost_cells(dna, channels), lost)


@pytest.mark.parametrize("stain", [0.05, 1])
def test_bright_debris_does_not_make_the_other_cells_lost(stain):
    dna, channels = cycles_of_dna()
    debris = some(len(dna), 0.05)
    dna[:, 1] *= stain
    dna[debris, 1] *= np.random.default_rng(1).lognormal(np.log(15), 0.7, debris.sum())
    assert not lost_cells(dna, channels).any()


def test_a_core_that_came_off_whole_is_told_by_the_others():
    dna, _ = cycles_of_dna()
    cells = pd.DataFrame(np.c_[dna, Model().draw(0)[0]], columns=["DNA1", "DNA2", *MARKERS])
    cells["Sample"] = np.repeat(["gone", "zeros", "dim", "a", "b"], 1000)
    for sample, left in {"gone": 0.02, "zeros": 0, "dim": 0.3}.items():
        cells.loc[cells["Sample"] == sample, ["DNA2", *MARKERS[1:]]] *= left
    results = normalize(cells, backend="numpy")
    lost = cells["Sample"].isin(["gone", "zeros"])
    assert (results.normalized()["Excluded"] == np.where(lost, "lost in a cycle", "")).all()
    failed = results.thresholds.query("status == 'failed'")
    assert set(failed["sample"]) == {"gone", "zeros"}


@pytest.mark.parametrize(
    ("names", "cycles"),
    [(["DNA_10", "DNA_8"], [1, 2]), (["DAPI", "Hoechst"], [2, 1])],
    ids=["numbered names", "cycle numbers"],
)
def test_the_first_cycle_need_not_be_the_first_column(names, cycles):
    dna, _ = cycles_of_dna()
    lost = some(len(dna), 0.1)
    dna[lost, 1] /= 10
    channels = [Channel(name, False, True, n) for name, n in zip(names, cycles, strict=True)]
    assert np.array_equal(lost_cells(dna[:, ::-1], channels), lost)


def test_a_number_in_a_stains_own_name_is_no_cycle():
    channels = [Channel(name, False, True) for name in ("Hoechst 33342", "Hoechst 2")]
    assert loss.dna_by_cycle(channels) == [0, 1]


def test_dim_nuclei_are_not_lost_in_an_overexposed_cycle():
    dna, channels = cycles_of_dna()
    dna[:, 1] = dna[:, 1].clip(max=np.median(dna[:, 1]))
    lost = some(len(dna), 0.05)
    dna[lost, 1] /= 20
    channels = [replace(channel, cycle=n) for n, channel in enumerate(channels)]
    assert np.array_equal(lost_cells(dna, channels), lost)


@pytest.mark.parametrize("left", [0, 0.02])
@pytest.mark.parametrize(("name", "is_marker"), [("Bcl-2 (124)", True), ("CD68", False)])
def test_cells_are_lost_only_in_a_cycle_that_has_a_marker(name, is_marker, left):
    values, gone = np.random.default_rng(0).lognormal(8, 0.1, (5000, 4)), some(5000, 0.3)
    values[gone, 2:] *= left
    first = [Channel("DNA_1", marker=False, dna=True, cycle=1), Channel("CD3", cycle=1)]
    later = [replace(first[0], name="DNA_2", cycle=2), Channel(name, marker=is_marker, cycle=2)]
    np.testing.assert_array_equal(lost_cells(values, first + later), gone & is_marker)


@pytest.mark.parametrize("dimmer", [3, 6])
def test_a_first_cycle_that_is_dim_in_places_loses_no_other_cell(dimmer):
    rng = np.random.default_rng(0)
    dna = rng.lognormal(8, 0.4, (5000, 1)) * rng.lognormal(0, 0.08, (5000, 3))
    dna[:1400, 0] /= dimmer
    lost = np.arange(5000) >= 4900
    dna[lost, 2] *= 0.05
    channels = [Channel(name, marker=False, dna=True) for name in ("DAPI_3", "DAPI_2", "DAPI")]
    assert np.array_equal(lost_cells(dna[:, ::-1], channels), lost)


@pytest.mark.parametrize("last", ["DAPI_4", "DAPI"])
def test_most_cells_can_be_lost_though_they_were_the_brighter_ones(last):
    rng, lost = np.random.default_rng(0), some(5000, 0.7)
    dna = rng.lognormal(8, 0.4, (5000, 1)) * rng.lognormal(0, 0.05, (5000, 4))
    dna[lost] *= [3, 3, 0.6, 0.6]
    names = ["DAPI_1", "DAPI_2", "DAPI_3", last]
    channels = [Channel(name, marker=False, dna=True) for name in names]
    assert np.array_equal(lost_cells(dna, channels), lost)
