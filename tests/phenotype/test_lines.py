"""A type needs the support of its whole line, as far as the sample's stains allow."""

import numpy as np
import pandas as pd
import pytest

import gpu_restore
from benchmarks.simulated_tables import simulate_crowd
from gpu_restore.phenotype import lines
from gpu_restore.phenotype.built_in import built_in_rules
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.simulation.cohort import MAKE_UPS
from gpu_restore.simulation.staining import BACKGROUND
from tests.phenotype.test_study import OURS, QUICK, crowd

T_CELLS = ["T cell", "CD4 T", "CD8 T", "Treg"]
CELLS, TRUTH = crowd()
MARKERS = list(CELLS.columns[2:-2])
NORMALIZED = CELLS[MARKERS] / (4 * BACKGROUND)  # a positive cell has about 11 times that background


def named(values, rules=None, doubt=0.2):
    naming, ones = (
        Naming(built_in_rules(list(values)) if rules is None else rules),
        np.ones(values.shape[1]),
    )
    xy = CELLS.loc[values.index, ["X_centroid", "Y_centroid"]].to_numpy()
    with np.errstate(invalid="ignore"):
        backgrounds = values.quantile(0.2).to_numpy()
    found = naming.name(list(values), values.to_numpy(), ones, backgrounds, ones * doubt, xy)
    return np.array(naming.names)[found.codes]


def t_share(found):
    return np.isin(found, T_CELLS).mean()


@pytest.mark.parametrize("doubt", [0.1, 1.0, np.nan])
@pytest.mark.parametrize("panel", [["CD3", "FOXP3"], ["CD45", "CD3", "CD4", "CD8", "FOXP3"]])
def test_foxp3_on_other_cells_makes_no_t_cells(panel, doubt):
    values = NORMALIZED[panel].copy()
    clean = t_share(named(values, doubt=doubt))
    values.loc[TRUTH == "Epithelial", "FOXP3"] = 3
    found = named(values, doubt=doubt)
    assert t_share(found) < clean + 0.015
    assert (found[TRUTH == "Treg"] == "Treg").mean() > 0.9


@pytest.mark.parametrize("marker", ["FOXP3", "CD8", "CD4"])
def test_a_gate_within_the_background_makes_no_t_cells(marker):
    values = NORMALIZED[["CD3", "CD4", "CD8", "FOXP3"]].copy()
    clean = t_share(named(values))
    values[marker] /= values[marker].quantile(0.5)
    assert t_share(named(values)) < clean + 0.035


@pytest.mark.parametrize("fault", ["absent", "dead", "weak", "no threshold"])
def test_a_stain_that_failed_takes_no_subtype_away(fault):
    level = {"dead": 0.25, "weak": 0.25 + NORMALIZED["CD3"] / 8}.get(fault, np.nan)
    values = NORMALIZED.drop(columns="CD3") if fault == "absent" else NORMALIZED.assign(CD3=level)
    found = named(values)
    for kind in ("CD4 T", "CD8 T", "Treg"):
        assert (found[kind == TRUTH] == kind).mean() > 0.85


@pytest.mark.parametrize("cd3", [1, 0])
def test_a_sample_that_is_named_in_blocks_gets_the_same_types(monkeypatch, cd3):
    """Sorted by CD3, a block alone would take a sound stain for a dead one."""
    values = NORMALIZED.sort_values("CD3").assign(CD3=lambda table: 0.25 + cd3 * table["CD3"])
    whole = named(values)
    monkeypatch.setattr(lines, "_BLOCK", len(values) // 3)
    assert (named(values) == whole).mean() > 0.999


@pytest.mark.parametrize("seed", range(6))
def test_neither_the_cohorts_panel_nor_any_order_changes_a_type(seed):
    rng, more = np.random.default_rng(seed), NORMALIZED.assign(CD138=NORMALIZED["Ki67"])
    alone = more[rng.permutation(more.columns)[: rng.integers(2, 9)]]
    beside_others = alone.reindex(columns=more.columns).sample(frac=1, random_state=seed)
    assert list(named(beside_others)) == list(named(alone)[beside_others.index])


def test_a_threshold_that_is_too_high_loses_few_cells_but_a_gate_is_obeyed():
    values = NORMALIZED.assign(CD8=NORMALIZED["CD8"] / NORMALIZED["CD8"][TRUTH == "CD8 T"].median())
    assert (named(values)[TRUTH == "CD8 T"] == "CD8 T").mean() > 0.9
    assert (values["CD8"][named(values, doubt=np.nan) == "CD8 T"] > 1).all()


def test_plain_rules_can_be_added_to_the_built_in_ones():
    more = [{"parent": "Epithelial", "name": "Dividing", "Ki67": "pos"}]
    found = named(NORMALIZED, pd.concat([built_in_rules(MARKERS), pd.DataFrame(more)]).fillna(""))
    expected = named(NORMALIZED).astype(object)
    expected[(expected == "Epithelial") & (NORMALIZED["Ki67"] > 1)] = "Dividing"
    assert (found == expected).mean() > 0.995 and "Dividing" in found


def test_odd_values_spoil_no_other_cell():
    values = NORMALIZED.copy()
    values.iloc[:4] = np.c_[[np.inf, -np.inf, np.nan, 1e300]]
    assert (named(values) == TRUTH).mean() > 0.96
    assert list(named(values[:0])) == [] and len(named(values[5:6])) == 1


def test_positivity_leaves_out_spill_over_and_keeps_what_cells_have():
    cells, truth = simulate_crowd(50, MAKE_UPS[2], spill=0.15, seed=1)
    results = gpu_restore.normalize(cells, gates={"CD20": 3.5 * BACKGROUND}, **QUICK)
    shares = results.positivity().set_index(["cell_type", "marker"])["positive_fraction"]
    assert (results.normalized().query("CellType == 'CD4 T'")["CD20"] > 1).mean() > 0.1
    assert shares["CD4 T", "CD20"] < 0.02
    true = truth.iloc[:, 2:].groupby(truth["Type"].replace(OURS)).mean()
    for pair in (("B cell", "CD20"), ("CD4 T", "CD3"), ("Epithelial", "Ki67")):
        assert shares[pair] == pytest.approx(true.loc[pair], abs=0.08)


@pytest.mark.parametrize("above", [0, 0.02, 0.1])
def test_no_t_cell_lies_under_the_users_own_gate(above):
    values = NORMALIZED.assign(CD3=NORMALIZED["CD3"] / NORMALIZED["CD3"].quantile(1 - above))
    assert (values["CD3"][np.isin(named(values, doubt=np.nan), T_CELLS)] > 1).all()


def test_a_gate_on_a_failed_cd45_takes_no_lineage_away():
    found = named(NORMALIZED.assign(CD45=0.25), doubt=np.nan)
    assert (found[TRUTH == "CD8 T"] == "CD8 T").mean() > 0.85


def test_bare_numbers_are_not_taken_for_the_users_gates():
    found = np.asarray(gpu_restore.name_cells(NORMALIZED.assign(CD3=0.25)))
    assert (found[TRUTH == "CD8 T"] == "CD8 T").mean() > 0.7
