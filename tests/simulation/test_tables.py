import numpy as np
import pytest

from benchmarks.simulated_tables import simulate_table
from gpu_restore.errors import InputError

SHARES = {"Tumour": 0.7, "Cytotoxic T": 0.25, "Fibroblast": 0.05}


def test_shares_are_exact():
    _, truth = simulate_table(1000, SHARES)
    assert truth["Type"].value_counts(normalize=True).to_dict() == SHARES
    assert truth[["PanCK", "CD8", "aSMA", "CD68"]].sum().tolist() == [700, 250, 50, 0]


def test_gains_multiply_their_channels():
    gains = np.arange(1.0, 9)
    plain, scaled = (simulate_table(50, SHARES, gains=g).cells.iloc[:, 1:] for g in (1, gains))
    assert np.allclose(scaled, plain * gains)


@pytest.mark.parametrize("ratio", [2, 30])
def test_signal_to_background(ratio):
    cells, truth = simulate_table(5000, SHARES, signal_to_background=ratio, spill=0)
    medians = cells["PanCK"].groupby(truth["PanCK"]).median()
    assert medians[True] / medians[False] - 1 == pytest.approx(ratio, rel=0.05)


def test_spill_over_brightens_some_negative_cells():
    def brightest_negative(spill):
        cells, truth = simulate_table(2000, SHARES, spill=spill)
        return cells["PanCK"][~truth["PanCK"]].quantile(0.99)

    assert brightest_negative(0.1) > 2 * brightest_negative(0)


@pytest.mark.parametrize("shares", [{"Neuron": 1}, {}, {"Tumour": 2, "B cell": -1}])
def test_impossible_shares_are_refused(shares):
    with pytest.raises(InputError, match="cell type"):
        simulate_table(10, shares)
