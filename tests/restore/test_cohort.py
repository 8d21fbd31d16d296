"""What the samples of a cohort take from each other, and what they must keep."""

import numpy as np
import pytest

from benchmarks.threshold_models import MARKERS, READOUTS, Model
from gpu_restore.backends import get_backend
from gpu_restore.restore import Sample, Settings, find_thresholds
from tests.restore.helpers import thresholds, wrong_share

GAINS = [1, 0.3, 4, 2]


def last_of_cohort(values, model=Model(), backend=None):  # noqa: B008
    """The thresholds of `values`, beside four ordinary samples of different gains."""
    others = [gain * model.draw(seed)[0] for seed, gain in enumerate(GAINS, 10)]
    samples = [Sample(str(i), MARKERS, each) for i, each in enumerate([*others, values])]
    found = find_thresholds(samples, {}, Settings(), backend or get_backend("numpy"))[0]
    return found.tail(len(MARKERS)).set_index("marker")


@pytest.mark.parametrize("cells", [20, 60, 99])
@pytest.mark.parametrize("gain", [0.1, 1, 10])
def test_a_small_sample_takes_the_cohorts_threshold_at_its_own_gain(cells, gain, backend):
    values, positive = Model(cells).draw(0)
    found = last_of_cohort(gain * values, backend=backend)
    assert set(found["status"]) == {"cohort"}
    assert found["note"].str.startswith(f"too few cells: {cells},").all()
    assert wrong_share(gain * values, positive, found) == 0
    np.testing.assert_allclose(found["background"], 100 * gain, rtol=0.3)


def test_a_sample_with_no_cells_has_no_threshold():
    found = last_of_cohort(np.empty((0, 3)))
    assert set(found["status"]) == {"failed"}
    assert found[["threshold", "background"]].isna().all(axis=None)


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("gains", [[0.02, 1, 50], [8, 8, 8]])
def test_a_real_difference_in_gain_is_kept(readout, gains):
    model = Model(readout=readout, signal=30)
    values, positive = model.draw(0)
    plain, gained = last_of_cohort(values, model), last_of_cohort(values * gains, model)
    assert wrong_share(values * gains, positive, gained) < 0.005
    np.testing.assert_allclose(gained["background"], plain["background"] * gains, rtol=0.05)


@pytest.mark.parametrize("share", [0, 0.005, 0.9])
def test_a_real_difference_in_make_up_is_kept(share):
    values, positive = Model(share=share).draw(0)
    assert wrong_share(values, positive, last_of_cohort(values)) < 0.003


def test_a_weak_stain_that_stands_clear_is_still_called():
    values, positive = Model(cv=0.1, signal=4, signal_cv=0.15).draw(0)
    found = last_of_cohort(values, Model(cv=0.1, signal=40))
    assert wrong_share(values, positive, found) < 0.005


def test_a_core_of_one_cell_type_is_called_only_with_its_cohort():
    values, _ = Model(share=1).draw(0)
    alone, informed = thresholds(values), last_of_cohort(values)
    assert np.mean(values[:, 0] > alone["threshold"]["PanCK"]) < 0.05
    assert np.mean(values[:, 0] > informed["threshold"]["PanCK"]) > 0.95
    assert alone["uncertain"]["PanCK"] and informed["uncertain"]["PanCK"]


def test_zero_in_every_cell_is_negative_where_negative_cells_are_zeros():
    model = Model(readout="counts", counts=0.05, signal=400)
    values, _ = model.draw(0)
    values[:, 0] = 0
    found = last_of_cohort(values, model).loc["PanCK"]
    assert found["status"] == "cohort"
    assert found["threshold"] > 0 and found["background"] > 0
    # Where negative cells have a background, the same zeros are a dead channel.
    assert last_of_cohort(values).loc["PanCK", "status"] == "failed"


def test_a_twofold_signal_is_not_taken_for_a_gain():
    from benchmarks.paper import _ratios  # it needs matplotlib, which a GPU node may lack

    twofold = _ratios(spill=0).query("true == 2")
    np.testing.assert_allclose(twofold["scaled"], twofold["equation_13"], rtol=0.1)


@pytest.mark.parametrize("signal", [3, 10, 40, 160])
@pytest.mark.parametrize("gain", [0.2, 1])
def test_a_real_difference_in_signal_is_no_gain(signal, gain):
    found = last_of_cohort(gain * Model(signal=signal).draw(0)[0])
    usual = last_of_cohort(Model().draw(0)[0])
    np.testing.assert_allclose(found["background"], gain * usual["background"], rtol=0.1)


def test_a_slide_of_one_cell_changes_no_other_threshold():
    own = [gain * Model(500).draw(seed)[0] for seed, gain in enumerate(GAINS)]
    samples = [Sample(str(i), MARKERS, each, slide="a") for i, each in enumerate(own)]
    alone, beside = (
        find_thresholds(each, {}, Settings(), get_backend("numpy"))[0]["threshold"]
        for each in (samples, [*samples, Sample("scrap", MARKERS, np.ones((1, 3)), slide="b")])
    )
    np.testing.assert_allclose(beside[: len(alone)], alone, rtol=1e-6)
