import itertools

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated_tables import simulate_table
from gpu_restore.errors import InputError
from gpu_restore.io.sheets.user_sheets import read_rules
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.phenotype.rules import deepest, lines_for
from gpu_restore.simulation.cohort import MAKE_UPS


def rules(*rows):
    rows = [{"parent": parent, "name": name, **words} for parent, name, words in rows]
    return pd.DataFrame(rows).fillna("")


def apply_rules(strengths, markers, tree):
    naming = Naming(tree)
    codes = deepest([line[-1] for line in lines_for(tree, markers)], naming.names, strengths, map)
    return [naming.names[code] for code in codes]


def named(calls, *rows):
    return apply_rules(np.array(calls, float), ["a", "b"], rules(*rows))


@pytest.mark.parametrize(
    ("word", "fits"),
    [
        ("pos", lambda a, b: a == 1 and b == 1),
        ("allpos", lambda a, b: a == 1 and b == 1),
        ("neg", lambda a, b: a == 0 and b == 0),
        ("allneg", lambda a, b: a == 0 and b == 0),
        ("anypos", lambda a, b: a == 1 or b == 1),
        ("anyneg", lambda a, b: a == 0 or b == 0),
    ],
)
def test_each_word_on_every_pair_of_calls(word, fits):
    calls = list(itertools.product([0, 1, np.nan], repeat=2))
    expected = ["X" if fits(*pair) else "Unknown" for pair in calls]
    assert named(calls, ("all", "X", {"a": word, "b": word})) == expected


def test_a_child_needs_its_parent_wherever_its_row_stands():
    tree = ("A", "AB", {"b": "pos"}), ("all", "A", {"a": "pos"})
    assert named([[1, 1], [1, 0], [0, 1]], *tree) == ["AB", "A", "Unknown"]


def test_the_stricter_sibling_wins_and_then_the_clearly_stronger():
    a, b = ("all", "A", {"a": "pos"}), ("all", "B", {"b": "pos"})
    cells = [[1, 0.2], [0.2, 1], [0.2, 0.2], [1, 0.8]]
    assert named(cells, a, b) == named(cells, b, a) == ["A", "B", "Ambiguous", "Ambiguous"]
    assert named([[1, 1]], a, b, ("all", "AB", {"a": "pos", "b": "pos"})) == ["AB"]


def test_simulated_types_are_recovered():
    _, truth = simulate_table(2000, MAKE_UPS[1], channels=12)
    tree = rules(
        ("all", "Tumour", {"PanCK": "pos"}),
        ("all", "Immune", {"CD45": "pos"}),
        ("all", "Fibroblast", {"aSMA": "pos"}),
        ("all", "Endothelial", {"CD31": "pos"}),
        ("Immune", "T", {"CD4": "anypos", "CD8": "anypos"}),
        ("Immune", "B cell", {"CD20": "pos"}),
        ("Immune", "Macrophage", {"CD3": "neg", "CD20": "neg"}),
        ("T", "Helper T", {"CD4": "pos"}),
        ("T", "Regulatory T", {"CD4": "allpos", "FOXP3": "allpos"}),
        ("T", "Cytotoxic T", {"CD8": "pos"}),
    )
    calls = truth.iloc[:, 2:]
    assert list(apply_rules(calls.to_numpy(float), list(calls), tree)) == list(truth["Type"])


def test_scimaps_own_workflow(data):
    markers = ["ELANE", "CD57", "CD45", "CD11B", "SMA", "CD16", "ECAD", "FOXP3", "NCAM"]
    tree = read_rules(data / "formats/scimap/phenotype_workflow.csv", markers)
    cells = {
        "ECAD+": ["ECAD"],
        "Immune": ["CD45", "CD57"],
        "NK cells": ["CD45", "CD57", "CD16"],
        "Other myeloid cells": ["CD45", "CD11B", "CD57", "CD16"],
        "Dendritic cells": ["CD45", "CD11B"],
        "Treg": ["CD45", "FOXP3"],
        "Unknown": ["FOXP3"],
    }
    calls = np.array([np.isin(markers, positive) for positive in cells.values()], float)
    assert list(apply_rules(calls, markers, tree)) == list(cells)


def test_a_loop_is_refused():
    with pytest.raises(InputError, match="descends from itself"):
        named([[1, 1]], ("all", "A", {"a": "pos"}), ("A", "A", {"b": "pos"}))
