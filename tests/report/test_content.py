"""What the page is given, against the results folder and planted faults."""

import re

import numpy as np
import pandas as pd
import pytest

import gpu_restore
from gpu_restore.pipeline.report import gather
from gpu_restore.report import attention, embedding, phenotypes
from gpu_restore.report.distributions import Distribution, density
from gpu_restore.report.squares import Detail
from gpu_restore.report.tissue import tissue_map
from tests.report.helpers import grid, page_data, rewrite_report, table, unpack


def test_the_negative_control_lies_along_the_partners_axis(backend, tmp_path):
    cells = table(1, 2000, channels=3)
    pairs = pd.DataFrame({"marker": ["PanCK"], "partner": ["CD45"]})
    results = gpu_restore.normalize({"s": cells}, tmp_path / "o", pairs=pairs, backend=backend.name)
    (row,) = page_data(results)["samples"]
    (plot,) = unpack(row["pairs"])["plots"][0]
    assert (plot["partner"], plot["used"]) == (1, True)
    squares, codes = unpack(row["squares"])["squares"], grid(plot)
    places = []
    for square in squares:
        cofactor, low, high = square["axis"]
        places.append(
            (np.arcsinh(square["threshold"] / cofactor) - low) / (high - low) * len(codes)
        )
    y, x = np.nonzero(codes > 7)
    assert len(x) > 20
    assert (x < places[0]).mean() > 0.9
    assert (y + 1 > places[1]).mean() > 0.9
    scores = results.pair_scores.set_index(["marker", "partner"])["svd_ratio"]
    assert unpack(row["pairs"])["scores"][0] == [-1, round(100 * scores["PanCK", "CD45"])]


def test_reading_samples_in_batches_changes_nothing(tmp_path, monkeypatch):
    cells = table(0, 900).assign(Sample=np.resize(list("abc"), 900))
    results = gpu_restore.normalize({"s": cells}, tmp_path / "o", clusters=2)
    together = page_data(results)
    monkeypatch.setattr(gather, "_BATCH_VALUES", 4000)
    rewrite_report(results)
    assert page_data(results) == together


def test_a_density_plot_marks_every_occupied_bin():
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(3, 1, (2, 3000))
    x[:5] = np.nan
    axes = [Distribution.of(values, 40.0) for values in (x, y)]
    codes = grid(density(axes[0].bins(x, 32), axes[1].bins(y, 32), np.arange(0), 32))
    places = [
        np.arcsinh(v[5:] / a.cofactor).clip(a.low, a.high)
        for v, a in zip((x, y), axes, strict=True)
    ]
    counts = np.histogram2d(*places, 32, [(a.low, a.high) for a in axes])[0].T
    np.testing.assert_array_equal(codes > 0, counts > 0)
    assert codes.flat[counts.argmax()] == codes.max() == 7


def test_a_row_of_a_large_cohort_fits_its_share_of_the_page(tmp_path, monkeypatch):
    """Markers without structure are the worst to pack; 200 such rows must leave room for crops."""
    detail = Detail.fit(200 * 40)
    monkeypatch.setattr(Detail, "fit", lambda squares: detail)
    cells = pd.DataFrame(np.random.default_rng(0).lognormal(5, 1, (20_000, 40))).add_prefix("M")
    (row,) = page_data(gpu_restore.normalize({"s": cells}, tmp_path / "o", clusters=1))["samples"]
    assert 200 * (len(row["squares"]) + len(row["pairs"])) < 14e6


def thresholds(samples=8, markers=6):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [[f"s{i}" for i in range(samples)], [f"m{i}" for i in range(markers)]],
        names=["sample", "marker"],
    )
    gains = np.repeat(rng.lognormal(0, 0.3, samples), markers)
    columns = {
        "threshold": 100 * gains * rng.lognormal(0, 0.1, len(index)),
        "positive_fraction": rng.uniform(0.1, 0.25, len(index)),
    }
    plain = {
        "status": "paired",
        "uncertain": False,
        "doubt": 0.0,
        "compartment": "cell",
        "note": "",
    }
    return pd.DataFrame(columns | plain, index)


def test_planted_faults_are_flagged_in_order_and_nothing_else_is():
    rows = thresholds()
    assert attention.flag_squares(rows.reset_index()).empty
    assert not list(attention.outlying_samples(rows.reset_index(), dict.fromkeys("abcd", 900)))
    rows.loc["s0", "threshold"] = rows.loc["s0", "threshold"].to_numpy() * 20
    rows.loc["s1", "positive_fraction"] = 0.9
    rows.loc[("s2", "m0"), "status"] = "unpaired"
    rows.loc[("s3", "m1"), "threshold"] *= 8
    rows.loc[("s4", "m2"), ["uncertain", "doubt"]] = True, 0.4
    rows.loc[("s7", "m3"), ["uncertain", "doubt"]] = True, 0.9
    rows.loc[("s5", "m3"), ["status", "threshold"]] = "failed", np.nan
    rows.loc[("s6", "m4"), ["status", "threshold"]] = "manual", 9000.0
    rows.loc[("s7", "m5"), ["status", "threshold", "compartment"]] = "failed", np.nan, ""
    flagged = attention.flag_squares(rows.reset_index())
    expected = {
        "s5": "failed",
        "s7": "uncertain",
        "s4": "uncertain",
        "s3": "outlying",
        "s2": "unpaired",
    }
    assert list(zip(flagged["sample"], flagged["kind"], strict=True)) == list(expected.items())
    cells = {f"s{i}": 5000 for i in range(7)} | {"s7": 200}
    found = list(attention.outlying_samples(rows.reset_index(), cells))
    assert [finding.sample for finding in found] == ["s0", "s1", "s7"]
    assert "times higher" in found[0].text


def test_lost_cells_are_listed(tmp_path):
    cells = table(0, 1000).rename(columns={"DAPI": "DNA1"})
    cells.insert(4, "DNA2", cells["DNA1"] * 0.9)
    cells.iloc[:150, 4:] = 0
    results = gpu_restore.normalize({"s": cells}, tmp_path / "o")
    text = (results.path / "report.html").read_text(encoding="utf-8")
    assert "150 of 1,000 cells (15%): lost in a cycle." in text
    assert "150 cells left out" in text


def test_clusters_are_named_by_what_most_of_their_cells_have():
    clusters = np.repeat([0, 1, 2, -1], 10)
    values = np.full((3, 40), 0.4)
    values[0, :16] = values[1, :10] = 3  # A in clusters 0 and most of 1; B in 0
    values[2] = np.nan
    values[2, 20:22] = 5  # the only cells of cluster 2 that have C measured
    sums = np.array([phenotypes.profile_sums(column, clusters, 3) for column in values])
    sizes, lacking = np.array([10, 10, 10]), np.zeros((3, 3), bool)
    names = phenotypes.cluster_names(sums, "ABC", sizes, lacking)
    assert names == ["0 · A+ B+", "1 · A+", "2 · no marker"]
    lacking[0, 1] = True
    assert phenotypes.cluster_names(sums, "ABC", sizes, lacking)[0] == "0 · A+"


def test_the_map_puts_each_cluster_where_its_cells_are():
    xy = np.array([[-100.0, 50.0], [300.0, 60.0], [np.nan, 0.0], [100.0, 250.0]])
    content = unpack(tissue_map(xy, {"clusters": np.array([0, 4, 2, -1])}, 1.0, diameter=10))
    codes, (left, top, width, _) = grid(content["clusters"]), content["box"]
    x, y = ((xy[[0, 1, 3]] - [left, top]) * codes.shape[1] / width).astype(int).T
    assert list(codes[y, x]) == [2, 6, 1]
    assert tissue_map(xy[2:3], {"clusters": np.array([0])}, 1.0) is None


def test_samples_mix_in_the_embedding_only_after_normalization(tmp_path, monkeypatch):
    drawn, draw = [], embedding.embedding_section
    monkeypatch.setattr(embedding, "_CELLS", (200, 200))
    monkeypatch.setattr(embedding, "embedding_section", lambda *a: drawn.extend(a) or draw(*a))
    gpu_restore.normalize({"dim": table(0), "bright": table(3, gains=6)}, tmp_path / "o")
    before, after, sample_of = drawn[:3]

    def neighbours_of_own_sample(points):
        nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1:6]
        return (sample_of[nearest] == sample_of[:, None]).mean()

    assert neighbours_of_own_sample(before) > 0.95
    assert neighbours_of_own_sample(after) == pytest.approx(0.5, abs=0.25)


def test_every_count_and_reason_that_needs_attention_is_that_of_the_table(data):
    cells = data / "labelled-cells/mibi-tnbc/cells.csv.gz"
    table = gpu_restore.normalize(cells, clusters=0, report=False).thresholds
    found = [f for f in attention.threshold_findings(table) if f.kind != "outlying"]
    chosen = {kind: table["status"] == kind for kind in ("failed", "cohort", "unpaired")}
    chosen["uncertain"] = table["uncertain"]
    for kind, is_chosen in chosen.items():
        counts = {f.subject: f.amount for f in found if f.kind == kind}
        assert counts == table["marker"][is_chosen].value_counts().to_dict()
    for finding in (f for f in found if f.kind != "unpaired"):
        notes = table[chosen[finding.kind]].query("marker == @finding.subject")
        said = re.findall(
            r"In (.+?)(?: and (\d+) more samples)?: (.+?)\.(?= In | For |$)", finding.text
        )
        rest = re.findall(r"For (\d+) more", finding.text)
        total = sum(map(int, rest))
        for names, more, why in said:
            own = notes["sample"][notes["note"] == why].astype(str)
            assert set(names.split(", ")) <= set(own)
            assert len(own) == len(names.split(", ")) + int(more or 0)
            total += len(own)
        assert total == len(notes)
