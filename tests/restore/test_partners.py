import numpy as np
import pandas as pd
import pytest

from benchmarks.threshold_models import Model
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.lineages import exclusive, recognize
from gpu_restore.restore import compartment_of
from gpu_restore.restore.first_look import first_look
from tests.restore.helpers import NAMELESS, tables


@pytest.mark.parametrize(
    "spellings",
    [
        ["PanCK", "pan-CK", "Cytokeratin", "Pan Cytokeratin", "CK (Opal 690)", "panCK_AF488"],
        ["SMA", "aSMA", "alpha-SMA", "α-SMA", "ACTA2", "141Pr_aSMA", "SMA_2"],
        ["CK19", "KRT19", "Cytokeratin-19", "keratin 19"],
        ["CD3", "CD3e", "anti-CD3", "CD3_1", "CD3 Cy5", "CD3_Er170"],
    ],
)
def test_spellings(spellings):
    assert {recognize(name).name for name in spellings} == {spellings[0].lower()}


def test_what_excludes_what():
    assert exclusive("CD45", "PanCK")
    assert exclusive("CD20", "CD3")
    for marker, partner in [("CD3", "CD45"), ("CD4", "CD68"), ("Ki67", "CD3"), ("ECAD", "CK7")]:
        assert exclusive(marker, partner) is False
    assert exclusive("CD3", "unheard-of") is None
    assert recognize("CD31") != recognize("CD3_1")


def test_our_knowledge_agrees_with_most_of_the_authors_pairs(data):
    table = pd.read_csv(data / "published-pairs.csv")
    lineage = table[[exclusive(name, "unheard-of") is None for name in table["target"]]]
    verdicts = [exclusive(r.target, p) for r in lineage.itertuples() for p in r.partners.split()]
    assert len(verdicts) > 100
    assert np.mean([verdict is True for verdict in verdicts]) > 0.85


def test_compartments():
    every = {"cell", "nucleus", "ring"}
    for name in ("FoxP3", "Ki-67", "MKI67", "ER", "GATA3", "FOXP3 (Opal 570)"):
        assert compartment_of(Channel(name), every) == "nucleus"
    assert compartment_of(Channel("CD3"), every) == "cell"
    assert compartment_of(Channel("Ki67", compartment="ring"), every) == "ring"
    assert compartment_of(Channel("Ki67"), {"cell"}) == "cell"
    assert compartment_of(Channel("CD3"), {"nucleus", "membrane"}) == "membrane"


def test_scores_are_ratios_of_singular_values():
    values, _ = Model(15_000, spill=0.2).draw(0)
    signal = (values - first_look(NAMELESS, values)[0].level.T).clip(0)
    signal /= np.linalg.norm(signal, axis=0)
    for row in tables(values, NAMELESS)[1].itertuples():
        pair = signal[:, [NAMELESS.index(row.marker), NAMELESS.index(row.partner)]]
        large, small = np.linalg.svd(pair, compute_uv=False)
        assert row.svd_ratio == pytest.approx(small / large, abs=1e-6)


def test_the_data_give_the_top_five_that_truly_exclude():
    rng = np.random.default_rng(0)
    kind = rng.integers(8, size=(8000, 1))
    # Eight lineages, then a marker on the first one's cells, then a rare one on any cells.
    positive = np.hstack([kind == np.arange(8), kind == 0, rng.random((8000, 1)) < 0.02])
    values = rng.lognormal(0, 0.2, positive.shape) * (1 + 9 * positive)
    found, scores = tables(values, [f"m{i}" for i in range(10)])
    scores = scores[scores["marker"] == "m0"].set_index("partner")
    best = scores["svd_ratio"].drop(["m8", "m9"]).nlargest(5).index
    assert found["partners"][0].split(";") == list(best)
    assert set(scores.index[scores["used"]]) == set(best)


def test_given_partners_replace_ours_for_that_marker_only():
    found = tables(Model().draw(0)[0], pairs={"PanCK": ["SMA"]})[0]
    assert found["partners"][0] == "SMA"
    assert set(found["partners"][1].split(";")) == {"PanCK", "SMA"}
