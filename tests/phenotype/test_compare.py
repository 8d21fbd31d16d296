"""Groups of patients, against a planted difference and against SciPy."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_restore
from benchmarks.simulated_nests import simulate_nests
from gpu_restore.cli import main
from gpu_restore.phenotype.comparison import ABOUT, compare_groups

HOT = "=<b>hot</main>"
ROW = "measure == 'fraction' and cell_type == 'CD8 T'"
SAMPLES = [f"s{i}" for i in range(16)]
METADATA = pd.DataFrame(
    {
        "sample": SAMPLES,
        "group": np.repeat(["01", HOT], 8),
        "patient": np.repeat(range(8), 2),
        "donor": [*range(8)] * 2,
        "site": np.repeat(range(4), 4),
        "some": ["", "a", "b", "c"] * 4,
    }
)
OPTIONS = {"pixel_size": 1, "clusters": 0, "backend": "numpy"}
SHARES = np.random.default_rng(0).lognormal(0, 0.15, 8) * 0.2
TABLES = {
    name: simulate_nests(i, side=550, t_cells=(0.15 if i >= 8 else 0.05, SHARES[i % 8])).cells
    for i, name in enumerate(SAMPLES)
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    out = tmp_path_factory.mktemp("compare") / "out"
    return gpu_restore.normalize(TABLES, out, metadata=METADATA, **OPTIONS)


@pytest.fixture
def results(made, tmp_path):
    return gpu_restore.Results(shutil.copytree(made.path, tmp_path / "out"))


def report(results):
    return (results.path / "report.html").read_text(encoding="utf-8")


def test_a_difference_inside_the_nests_is_found_there_alone(results):
    table = gpu_restore.compare(results, "group")
    assert list(table) == [
        *("measure", "zone", "cell_type", "marker", "group_a", "group_b", "n_a", "n_b"),
        *("median_a", "median_b", "difference", "lower", "upper", "p", "q"),
    ]
    assert set(table["measure"]) == {"fraction", "per_mm2", "positive_fraction"}
    inside, outside = (
        table.query(f"{ROW} and zone == '{z}'").iloc[0] for z in ("parenchyma", "stroma")
    )
    assert inside["q"] < 0.05 and 0 < inside["lower"] < 0.1 < inside["upper"] + 0.02
    assert outside["p"] > 0.05 and outside["lower"] < 0 < outside["upper"]
    tested = table.dropna(subset="p")
    assert list(tested["q"]) == pytest.approx(stats.false_discovery_control(tested["p"]))
    written = pd.read_csv(results.path / "comparison.csv", dtype={"group_a": str})
    assert set(written["group_a"] + written["group_b"]) == {f"01'{HOT}"}
    assert list(written["p"]) == pytest.approx(list(table["p"]), nan_ok=True)


def test_a_patients_samples_are_one_unit(results):
    row = gpu_restore.compare(results, "group", "patient").query(f"{ROW} and zone == 'all'").iloc[0]
    cells = results.normalized(metadata=True).query("Excluded == ''")
    shares = (cells["CellType"] == "CD8 T").groupby([cells["group"], cells["patient"]]).mean()
    a, b = shares["01"], shares[HOT]
    expected = 4, 4, a.median(), b.median() - a.median(), stats.mannwhitneyu(a, b).pvalue
    assert list(row[["n_a", "n_b", "median_a", "difference", "p"]]) == pytest.approx(expected)


def test_units_that_are_in_both_groups_are_paired(results):
    with pytest.warns(gpu_restore.InputWarning, match="compared within 8 units"):
        table = gpu_restore.compare(results, "group", "donor")
    a, b = results.cell_types().query("cell_type == 'CD8 T'")["fraction"].to_numpy().reshape(2, 8)
    row = table.query(f"{ROW} and zone == 'all'").iloc[0]
    assert (row["difference"], row["p"]) == pytest.approx(
        (np.median(b - a), stats.wilcoxon(a, b).pvalue)
    )


def test_too_few_units_get_a_message_and_no_p(results, capsys):
    assert main(["compare", str(results.path), "--by", "group", "--unit", "site"]) == 0
    assert "Too few units for a p-value: 01 has 2" in capsys.readouterr().err
    table = pd.read_csv(results.path / "comparison.csv")
    assert table[["p", "q", "lower"]].isna().all(axis=None) and table["median_a"].notna().any()
    assert "Too few units" in report(results)


def test_blanks_several_groups_and_refusals(results):
    with pytest.warns(gpu_restore.InputWarning, match="blank some or sample: s0, s4"):
        table = gpu_restore.compare(results, "some")
    assert set(table["group_a"] + table["group_b"]) == {"ab", "ac", "bc"}
    for by, message in (("sample", "2 to 12 groups"), ("grop", "the nearest are group")):
        with pytest.raises(gpu_restore.InputError, match=message):
            gpu_restore.compare(results, by)


def test_the_report_has_the_last_comparison_while_it_holds(results):
    gpu_restore.compare(results, "site")
    gpu_restore.compare(results, "group")
    text = report(results)
    assert text.count("<h2>Comparison") == 1 and "Groups by group" in text and HOT not in text
    (results.path / "report.html").unlink()
    gpu_restore.normalize(TABLES, results.path, metadata=METADATA, **OPTIONS)
    assert (
        report(results).partition("<h2>Comparison")[2][:9000]
        == text.partition("<h2>Comparison")[2][:9000]
    )
    with pytest.warns(gpu_restore.InputWarning, match="comparison-earlier"):
        gpu_restore.normalize(
            TABLES, results.path, metadata=METADATA[["sample", "site"]], **OPTIONS
        )
    assert [path.name for path in results.path.glob("comparison*")] == ["comparison-earlier.csv"]
    assert "<h2>Comparison" not in report(results)


@pytest.mark.parametrize("units", [5, 12, 40])
def test_without_a_difference_the_test_and_the_interval_keep_their_word(units):
    columns = pd.MultiIndex.from_product([["fraction"], ["all"], range(600), [""]], names=ABOUT)
    index = pd.MultiIndex.from_arrays([np.repeat(["a", "b"], units), range(2 * units)])
    values = np.random.default_rng(units).lognormal(0, 0.7, (2 * units, 600))
    table, _ = compare_groups(pd.DataFrame(values, index, columns))
    assert 0.02 < (table["p"] < 0.05).mean() < 0.075
    assert 0.925 < ((table["lower"] < 0) & (table["upper"] > 0)).mean() < 0.995


@pytest.mark.parametrize("changes", [[1] * 15 + [-1] * 5, [1] * 6 + [-1, 0.5]])
def test_tied_changes_get_scipys_p(changes):
    """A rare type's positive share is 0 or 1 in most units."""
    index = pd.MultiIndex.from_product([["before", "after"], range(len(changes))])
    columns = pd.MultiIndex.from_tuples([("positive_fraction", "all", "NK", "Ki67")], names=ABOUT)
    before = np.less(changes, 0).astype(float)
    table, _ = compare_groups(pd.DataFrame(np.r_[before, before + changes], index, columns))
    assert table["p"].item() == pytest.approx(stats.wilcoxon(changes).pvalue)


@pytest.mark.parametrize(
    ("a", "b"), [([0] * 3, [1] * 3), ([0, 0, 0, 0.2], [0, 0.5, 1, 1, 1]), ([0, 1, 1], [1, 0, 1])]
)
def test_few_tied_units_get_the_exact_p(a, b):
    index = pd.MultiIndex.from_arrays([["a"] * len(a) + ["b"] * len(b), range(len(a + b))])
    columns = pd.MultiIndex.from_tuples([("positive_fraction", "all", "NK", "Ki67")], names=ABOUT)
    row = compare_groups(pd.DataFrame(a + b, index, columns))[0].iloc[0]
    exact = stats.mannwhitneyu(a, b, method=stats.PermutationMethod()).pvalue
    assert row["p"] == pytest.approx(exact) and row["lower"] != row["upper"]


def test_a_marker_that_one_group_lacks_is_named():
    tables = {"s0": TABLES["s0"], "s8": TABLES["s8"].drop(columns="CD8")}
    results = gpu_restore.normalize(tables, report=False, **OPTIONS)
    with pytest.warns(gpu_restore.InputWarning, match="no calls for CD8, so their cells get other"):
        gpu_restore.compare(results, "sample")
