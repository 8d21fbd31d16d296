import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_restore
from benchmarks.simulated_tables import simulate_table
from gpu_restore import InputError, InputWarning, evaluate
from gpu_restore.cli import main
from gpu_restore.io.results.folder import claim
from gpu_restore.simulation.cohort import make_up
from gpu_restore.tma.replicates import correlation, number_sections, sample_agreement

GROUPS = ["001", "NA", "=c", "d"]
LISTED = pd.DataFrame(
    [(f"s{section}-{group}", group) for section in range(3) for group in GROUPS],
    columns=["sample", "group"],
)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Three sections of four cores. The last section lacks CD68 and has a core of 20 cells."""
    rng = np.random.default_rng(0)
    shares = {group: make_up(rng) for group in GROUPS}
    slides, truth = {}, {}
    for section, gain in enumerate((0.3, 1, 4)):
        tables = []
        for group in GROUPS:
            cells, known = simulate_table(
                600, shares[group], gains=gain, seed=int(rng.integers(1000))
            )
            tables.append(cells.drop(columns="CellID").assign(Sample=f"s{section}-{group}"))
            truth[f"s{section}-{group}"] = known
        slides[f"s{section}"] = pd.concat(tables, ignore_index=True)
    tiny = slides["s2"][:20].assign(Sample="tiny")
    slides["s2"] = pd.concat([slides["s2"], tiny], ignore_index=True).drop(columns="CD68")
    return gpu_restore.normalize(slides, tmp_path_factory.mktemp("out"), backend="numpy"), truth


@pytest.fixture(scope="module")
def tables(cohort):
    return evaluate(cohort[0].path, LISTED, backend="numpy")


def counts(tables, normalization):
    table = tables["positive_counts"].query("normalization == @normalization")
    return table.pivot(index="sample", columns="marker", values="positive")


def test_counts_are_those_of_the_results_and_near_the_truth(cohort, tables):
    results, truth = cohort
    found = counts(tables, "with").drop(columns="CD68")
    cells = results.normalized()
    expected = (cells[found.columns] > 1).groupby(cells["Sample"]).sum()
    assert np.array_equal(found, expected.loc[found.index])
    for sample, row in found.iterrows():
        assert (row - truth[sample][found.columns].sum()).abs().max() < 0.03 * 600


def test_without_normalization_a_group_shares_its_thresholds(cohort, tables):
    table = tables["positive_counts"].query("normalization == 'without'")
    assert (table.groupby(["group", "marker"])["threshold"].nunique() == 1).all()
    raw = cohort[0].cells()
    for row in table.query("marker == 'PanCK'").itertuples():
        assert row.positive == (raw["PanCK"][raw["Sample"] == row.sample] > row.threshold).sum()


def test_measures_match_scipy(tables):
    found = counts(tables, "with")
    for row in tables["core_correlation"].query("normalization == 'with'").itertuples():
        pair = found.loc[[row.sample_a, row.sample_b]].dropna(axis=1).to_numpy()
        assert row.r == pytest.approx(stats.pearsonr(*pair).statistic)
    known = "normalization == 'with' and marker != 'CD68'"
    by_marker = tables["marker_correlation"].query(known)
    assert len(by_marker) == 6 * 3
    for row in by_marker.itertuples():
        sections = row.section_a, row.section_b
        pair = [found[row.marker][[f"{s}-{group}" for group in GROUPS]] for s in sections]
        assert row.r == pytest.approx(stats.pearsonr(*pair).statistic)
    for row in tables["variation"].query(known).itertuples():
        three = found[row.marker][[f"s{section}-{row.group}" for section in range(3)]]
        assert row.cv == pytest.approx(stats.variation(three, ddof=1))


def test_normalization_brings_replicates_together(tables):
    summary = tables["summary"].set_index("measure")
    assert summary.loc["groups with r above 0.8", "with"] == 4
    assert summary.loc["median cv", "with"] < 0.1 < 0.3 < summary.loc["median cv", "without"]
    for k in (5, 10, 15, 20):
        row = summary.loc[f"median r of {k} clusters"]
        assert row["with"] > row["without"] + 0.5
    # More clusters than cell types split the types by noise, so only few clusters agree closely.
    assert summary.loc["median r of 5 clusters", "with"] > 0.9


def test_a_marker_that_a_slide_lacks_is_unknown_and_not_zero(tables):
    for normalization in ("with", "without"):
        lacking = counts(tables, normalization)["CD68"].isna()
        assert lacking.tolist() == [False] * 8 + [True] * 4


def test_the_tables_are_written(cohort, tables):
    for name, table in tables.items():
        written = pd.read_csv(cohort[0].path / "evaluation" / f"{name}.csv")
        assert list(written) == list(table)
        assert np.allclose(written.iloc[:, -1], table.iloc[:, -1], equal_nan=True)


def test_lone_groups_are_reported_and_a_small_sample_takes_part(cohort, tables, tmp_path):
    sheet = tmp_path / "replicates.csv"
    sheet.write_text("Sample;Group\nS0-d;x\ntiny;x\ns1-d;alone\n")
    with pytest.warns(InputWarning, match="groups of one sample are left out: alone"):
        found = evaluate(cohort[0], sheet, backend="numpy")
    assert found["core_correlation"].query("normalization == 'with'")["r"].notna().tolist() == [
        True
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("s0-d", "x"), ("s1-e", "x")], "unknown sample 's1-e'; the nearest"),
        ([("s0-d", "x"), ("s1-d", "y")], "no group has two samples"),
        ([("s0-d", "x"), ("S0-D", "x")], "no group has two samples"),
        ([("s0-d", "x"), ("S0-D", "y"), ("s1-d", "x")], "in two groups"),
        ([], "no group has two samples"),
    ],
)
def test_bad_replicates_are_refused(cohort, rows, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(cohort[0].path, pd.DataFrame(rows, columns=["sample", "group"]))


def test_a_folder_that_is_absent_or_in_use_is_refused(cohort, tmp_path):
    with pytest.raises(InputError, match="not a gpu_restore folder"):
        evaluate(tmp_path / "absent", LISTED)
    assert not (tmp_path / "absent").exists()
    with claim(cohort[0].path, "results"), pytest.raises(InputError, match="Another run"):
        evaluate(cohort[0].path, LISTED)


def test_sections_are_slides_for_arrays_and_places_otherwise():
    groups = pd.Series(list("aaabbccc"))
    slides = pd.Series(list("xyzyzzyx"))
    assert number_sections(groups, slides).equals(slides)
    for others in ("abcdefgh", "xxxxxxxx"):
        assert "".join(number_sections(groups, pd.Series(list(others)))) == "12312123"


@pytest.mark.parametrize("b", [[1, 1, 1], [1, np.nan, 2]])
def test_an_undefined_correlation_is_nan(b):
    assert np.isnan(correlation(np.array([1.0, 2, 4]), np.array(b)))


def test_a_core_that_turned_to_tumour_is_named(tmp_path, capsys):
    mixed = {"Tumour": 0.6, "Fibroblast": 0.15, "Helper T": 0.15, "Macrophage": 0.1}
    slides = {
        name: simulate_table(800, mixed, seed=i).cells for i, name in enumerate(LISTED["sample"])
    }
    slides["s1-d"] = simulate_table(800, {"Tumour": 1.0}).cells
    gpu_restore.normalize(slides, tmp_path / "out", report=False, backend="numpy")
    LISTED.to_csv(tmp_path / "listed.csv", index=False)
    assert (
        main(["evaluate", str(tmp_path / "out"), "--replicates", str(tmp_path / "listed.csv")]) == 0
    )
    measures, _, printed = capsys.readouterr().out.partition("These disagree")
    assert ["groups", "4", "4"] in [line.split() for line in measures.splitlines()]
    assert printed.count("s1-d") == 2 and "s1-NA" not in printed
    summary = pd.read_csv(tmp_path / "out/evaluation/summary.csv", index_col="measure")
    assert summary.loc["groups that agree", "with"] == 3
    assert "<td>s1-d</td>" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_core_with_no_calls_agrees_with_none():
    samples = pd.DataFrame({"sample": ["a", "b", "c"], "group": "g"})
    counts = pd.DataFrame([[10, 50, 90], [11, 50, 88], [np.nan] * 3], columns=["x", "y", "z"])
    known = np.array([[100] * 3, [100] * 3, [0] * 3])
    assert sample_agreement(counts, known, samples)["agrees"].tolist() == [True, False, False]
