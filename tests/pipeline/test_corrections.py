"""Gates, rules and ignored regions belong to the folder, and samples keep their names."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import shapely

import gpu_restore
from gpu_restore import InputError, InputWarning, Results
from gpu_restore.pipeline.normalize import cohort
from gpu_restore.pipeline.normalize.again import apply_gates
from gpu_restore.viewer.server import serving
from gpu_restore.viewer.study import Study
from tests.exports.conftest import write_regions
from tests.pipeline.helpers import small_table
from tests.viewer.helpers import ask

pytestmark = pytest.mark.filterwarnings("ignore::gpu_restore.InputWarning")
QUICK = {"report": False, "clusters": 0, "backend": "numpy"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out):
    def normalize(names="ab", **options):
        tables = {name: small_table(ord(name), 300) for name in names}
        return gpu_restore.normalize(tables, out, **QUICK, **options)

    return normalize


def write(path, *rows, header="sample,marker,threshold,carry"):
    path.write_text("\n".join([header, *rows]))
    return path


def in_viewer(out, *rows, apply=False):
    Study(Results(out)).correct([[*row, False][:4] for row in rows])
    if apply:
        apply_gates(Results(out))


def manual(results):
    table = results.thresholds.query("status == 'manual'")
    return {(row.sample, row.marker): row.threshold for row in table.itertuples()}


def test_gates_from_a_file_and_the_viewer_survive_a_new_slide(run, out, tmp_path):
    run(gates=write(tmp_path / "g.csv", "a,CD3,400"))
    in_viewer(out, ["b", "CD3", 500], apply=True)
    in_viewer(out, ["b", "CD45", 600])
    with pytest.warns(InputWarning, match="lacks the corrections for CD45 in b, which are saved"):
        gpu_restore.export(out, "csv", tmp_path / "cells.csv")
    with pytest.warns(InputWarning, match="Applied the corrections .* for CD45 in b[.]"):
        results = run("abc")
    assert manual(results) == {("a", "CD3"): 400, ("b", "CD3"): 500, ("b", "CD45"): 600}
    assert manual(run("abc", gates=out / "viewer-gates.csv")) == manual(results)


@pytest.mark.parametrize("kind", ["file", "moved file", "dict"])
def test_unchanged_gates_undo_no_later_correction(run, out, tmp_path, kind):
    given = write(tmp_path / "g.csv", "a,CD3,400", "b,CD3,300")
    given = {"a": {"CD3": 400}, "b": {"CD3": 300}} if kind == "dict" else given
    run(gates=given)
    in_viewer(out, ["a", "CD3", 500], ["b", "CD3", None], apply=True)
    if kind == "moved file":
        (tmp_path / "there").mkdir()
        given = shutil.move(given, tmp_path / "there")
    with pytest.warns(InputWarning, match="has not changed in CD3 in a, CD3 in b"):
        assert manual(run("abc", gates=given)) == {("a", "CD3"): 500}


def test_an_unchanged_removal_undoes_no_later_correction(run, out, tmp_path):
    run(gates={"CD45": 300, "a": {"CD3": 400}})
    given = write(tmp_path / "g.csv", "a,CD3,removed", ",CD45,removed")
    assert run(gates=given).gates == []
    in_viewer(out, ["a", "CD3", 500], ["", "CD45", 600])
    with pytest.warns(InputWarning, match="has not changed in CD3 in a, CD45 in every sample"):
        assert run(gates=given).gates == [["a", "CD3", 500, False], ["", "CD45", 600, False]]


def test_a_file_counts_for_what_has_changed_in_it(run, out, tmp_path):
    path = write(tmp_path / "g.csv", "a,CD3,400", "a,CD45,400", "b,CD3,400")
    run(gates=path)
    in_viewer(out, ["a", "CD3", 500], ["a", "CD45", 500])
    with pytest.warns(InputWarning, match="changes the gates for"):
        results = run(gates=write(path, "a,CD3,400", "a,CD45,450"))
    assert manual(results) == {("a", "CD3"): 500, ("a", "CD45"): 450}
    (earlier,) = out.glob("gates-earlier-*.csv")
    assert manual(run(gates=earlier)) == {("a", "CD3"): 500, ("a", "CD45"): 500, ("b", "CD3"): 400}


def test_an_old_reports_file_brings_only_its_own_corrections(run, out, tmp_path):
    run(gates={"a": {"CD3": 400, "CD45": 400, "CD68": 400}})
    in_viewer(out, ["a", "CD3", 500], ["a", "CD45", None], apply=True)
    rows = "a,CD3,400,,400", "a,CD45,400,,400", "a,CD68,removed,,", "b,CD3,700,,"
    saved = write(tmp_path / "gates.csv", *rows, header="sample,marker,threshold,carry,in_force")
    assert manual(run(gates=saved)) == {("a", "CD3"): 500, ("b", "CD3"): 700}
    elsewhere = gpu_restore.normalize(Results(out), gates=saved, **QUICK)
    assert manual(elsewhere) == {("a", "CD3"): 400, ("a", "CD45"): 400, ("b", "CD3"): 700}


def test_a_gate_that_a_reports_file_repeats_waits_for_its_sample(run, tmp_path):
    run(gates={"b": {"CD3": 400}})
    rows = "a,CD3,300,,", "b,CD3,400,,400"
    saved = write(tmp_path / "gates.csv", *rows, header="sample,marker,threshold,carry,in_force")
    run(gates=saved)
    with pytest.warns(InputWarning, match="CD3 in b are saved but not applied"):
        run("a", gates=saved)
    assert manual(run(gates=saved)) == {("a", "CD3"): 300, ("b", "CD3"): 400}


def test_a_gate_waits_while_its_sample_or_marker_is_left_out(run):
    run(gates={"a": {"CD3": 400}, "b": {"CD45": 500}})
    with pytest.warns(InputWarning, match="CD3 in a, CD45 in b are saved but not applied"):
        assert manual(run("a", exclude="CD3")) == {}
    assert manual(run()) == {("a", "CD3"): 400, ("b", "CD45"): 500}


def test_the_newer_of_a_carried_gate_and_one_for_all_wins(run):
    run(gates=[("a", "CD3", 400, True)])
    assert run(gates={"CD3": 300}).gates == [["a", "CD3", 400, False], ["", "CD3", 300, False]]
    assert [gate[0] for gate in run(gates=[("b", "CD3", 500, True)]).gates] == ["a", "b"]


def test_a_refused_gate_is_not_kept(run, out):
    run()
    with pytest.raises(InputError, match="unknown sample"):
        run(gates={"a": {"CD3": 400}, "nobody": {"CD3": 400}})
    assert run().gates == [] and not (out / "viewer-gates.csv").exists()


def test_a_spreadsheets_error_is_no_blank_gate(run, tmp_path):
    with pytest.raises(InputError, match=r"line 3.*#DIV/0!"):
        run(gates=write(tmp_path / "g.csv", "a,CD3,automatic", "b,CD3,#DIV/0!"))


def test_a_gate_follows_its_markers_new_spelling(run, out):
    run("a", gates={"a": {"CD3": 400}})
    tables = {"new": small_table(0).rename(columns={"CD3": "cd3"}), "a": small_table(1)}
    assert manual(gpu_restore.normalize(tables, out, **QUICK)) == {("a", "cd3"): 400}


def test_a_correction_made_during_a_run_is_kept(run, out, monkeypatch):
    run()
    divide = cohort.divide
    with monkeypatch.context() as patch:
        patch.setattr(cohort, "divide", lambda *a: in_viewer(out, ["a", "CD3", 9]) or divide(*a))
        assert manual(run(gates={"CD45": 300, "a": {"CD3": 400}}))["a", "CD3"] == 400
    assert manual(run()) == {("a", "CD3"): 9, ("a", "CD45"): 300, ("b", "CD45"): 300}


def test_two_viewers_lose_nothing(run):
    results = run("abc")
    rows = [[s, m, 100.0 + i, False] for i, m in enumerate(results.markers) for s in "abc"]
    with serving(results) as one, serving(results) as two, ThreadPoolExecutor(4) as pool:
        sent = pool.map(
            lambda i: ask([one, two][i % 2], "corrections", [rows[i]]), range(len(rows))
        )
        assert {status for status, _ in sent} == {200}
        assert ask(one, "apply", [])[0] == 200
    assert sorted(Results(results.path).gates) == sorted(rows)


def test_rules_stay_until_newer_ones_come(run, out, tmp_path):
    def names(results):
        return list(results.cell_type_rules["name"])

    first = write(tmp_path / "rules.csv", "all,Mine,pos", header=",,CD3")
    run(cell_types=first)
    assert names(run("abc")) == ["Mine"]
    with pytest.warns(InputWarning, match="rules name CD3, which this run lacks"):
        assert set(run(exclude="CD3").normalized()["CellType"]) == {"Unknown"}
    run(cell_types={"Newer": {"CD45": "pos"}})
    assert names(run(cell_types=first)) == ["Newer"]
    assert names(run(cell_types=write(first, "all,Edited,pos", header=",,CD3"))) == ["Edited"]


def test_rules_with_a_blank_column_for_an_absent_marker_can_be_applied(run, out, tmp_path):
    run(cell_types=write(tmp_path / "rules.csv", "all,Mine,pos,", header=",,CD3,CD68"))
    run(exclude="CD68")
    in_viewer(out, ["a", "CD3", 500], apply=True)
    assert manual(Results(out)) == {("a", "CD3"): 500}
    assert Results(out).cell_type_rules.to_numpy().tolist() == [["all", "Mine", "pos", ""]]


def test_ignored_regions_stay_add_up_and_are_reset_with_a_copy(slides, out, tmp_path):
    def ignored(*images, **options):
        results = gpu_restore.run(images, out, **QUICK, **options)
        return (results.normalized("s0")["Excluded"] == "ignored region").to_numpy()

    left = write_regions(tmp_path / "left.geojson", a=shapely.box(0, 0, 100, 320))
    right = write_regions(tmp_path / "right.geojson", a=shapely.box(200, 0, 320, 320))
    rules = {"Mine": {"CD3": "pos"}}
    first = ignored(slides[0], ignore_regions=left, gates={"CD3": 400}, cell_types=rules)
    x = Results(out).cells("s0")["X_centroid"].to_numpy()
    assert (first == (x < 100)).all() and (ignored(*slides[:2]) == first).all()
    assert (ignored(slides[0], ignore_regions=right) == ((x < 100) | (x > 200))).all()
    write_regions(tmp_path / "left.geojson", a=shapely.box(0, 0, 50, 320))
    assert (ignored(slides[0], ignore_regions=left) == (last := (x < 50) | (x > 200))).all()
    assert not ignored(slides[0], reset_corrections=True).any() and not ignored(slides[0]).any()
    assert Results(out).gates == [] and "Mine" not in set(Results(out).cell_type_rules["name"])
    (copy,) = out.glob("corrections-earlier-*")
    back = {"gates": copy / "gates.csv", "cell_types": copy / "cell_types.csv"}
    assert (ignored(slides[0], ignore_regions=copy / "s0.geojson", **back) == last).all()
    assert Results(out).gates == [["", "CD3", 400, False]]
    assert list(Results(out).cell_type_rules["name"]) == ["Mine"]


def test_dropped_gates_are_not_said_to_be_applied(run):
    run(gates={"a": {"CD3": 400}})
    with pytest.warns(InputWarning, match="corrections are dropped") as told:
        run(reset_corrections=True)
    assert len(told) == 1


def test_an_applied_area_is_counted_among_the_excluded_cells(out):
    cells = small_table(0, 300).assign(X_centroid=range(300), Y_centroid=[0, 9] * 150)
    results = gpu_restore.normalize({"a": cells}, out, **QUICK)
    area = {"id": "1", "slide": "a", "sample": "", "kind": "Left out"}
    Study(results).draw(area | {"geometry": shapely.box(-1, -1, 49.5, 10).__geo_interface__})
    apply_gates(results)
    assert Results(out).info["slides"]["a"]["excluded"] == {"ignored region": 50}
    assert "50 ignored region" in Results(out).summary()


def test_gates_outlast_a_command_that_makes_no_thresholds(slides, out):
    gpu_restore.run(slides[0], out, gates={"CD3": 400}, **QUICK)
    assert not gpu_restore.quantify(slides[:2], out).is_normalized
    assert gpu_restore.normalize(out, out, **QUICK).gates == [["", "CD3", 400, False]]


@pytest.mark.parametrize("order", [1, -1])
def test_samples_keep_their_names_when_a_table_shares_one(out, order):
    def table(*samples):
        return pd.concat(small_table(0, 200).assign(Sample=name) for name in samples)

    tables = {"old": table("A1", "A2"), "new": table("A2", "A3")}
    gpu_restore.normalize({"old": tables["old"]}, out, gates={"A2": {"CD3": 400}}, **QUICK)
    results = gpu_restore.normalize(dict([*tables.items()][::order]), out, **QUICK)
    assert results.samples == {"A1": "old", "A2": "old", "new_A2": "new", "new_A3": "new"}
    assert manual(results) == {("A2", "CD3"): 400}
    alone = gpu_restore.normalize({"new": tables["new"]}, out, **QUICK)
    assert list(alone.samples) == ["new_A2", "new_A3"]


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_slide_keeps_its_name_when_a_file_of_that_name_is_added(tmp_path, is_moved):
    study = tmp_path / "study"
    for i, folder in enumerate(("p1", "p2")):
        (study / folder).mkdir(parents=True)
        small_table(i, 200 + i).to_csv(study / folder / "a.csv", index=False)
    gpu_restore.normalize(study / "p1/a.csv", study / "out", gates={"a": {"CD3": 400}}, **QUICK)
    if is_moved:
        study = study.rename(tmp_path / "moved")
    results = gpu_restore.normalize(
        [study / "p2/a.csv", study / "p1/a.csv"], study / "out", **QUICK
    )
    assert results.slides == ["p2_a", "a"] and results.record("a").cells == 200
    assert manual(results) == {("a", "CD3"): 400}
    assert gpu_restore.normalize(study / "p2/a.csv", study / "out", **QUICK).slides == ["p2_a"]


@pytest.mark.parametrize(
    "names", [("Dox+", "Dox-"), ("Dox", "Dox+"), ("+Dox", "-Dox"), ("p53 +/-", "p53 -/-")]
)
def test_a_left_out_samples_gate_goes_to_none_with_another_sign(out, names):
    tables = {name: small_table(i, 300) for i, name in enumerate(names)}
    gpu_restore.normalize(tables, out, gates={names[1]: {"CD3": 1300}}, **QUICK)
    assert not manual(gpu_restore.normalize({names[0]: tables[names[0]]}, out, **QUICK))
    assert manual(gpu_restore.normalize(tables, out, **QUICK)) == {(names[1], "CD3"): 1300}


def test_another_file_of_an_earlier_ones_name_takes_no_gate_but_a_copy_does(out, tmp_path):
    first, other, copy = (tmp_path / folder / "cells.csv" for folder in ("p1", "p2", "p3"))
    for path, seed in ((first, 0), (other, 1), (copy, 0)):
        path.parent.mkdir()
        small_table(seed, 300).to_csv(path, index=False)
    gpu_restore.normalize(first, out, gates={"cells": {"CD3": 400}}, **QUICK)
    results = gpu_restore.normalize(other, out, **QUICK)
    assert (results.slides, manual(results)) == (["p2_cells"], {})
    assert manual(gpu_restore.normalize(copy, out, **QUICK)) == {("cells", "CD3"): 400}


def test_gates_that_pass_to_another_tables_sample_are_named(out):
    first, second = (small_table(seed, 300).assign(Sample="A-1") for seed in (0, 1))
    gpu_restore.normalize({"tma1": first}, out, gates={"A-1": {"CD3": 400}}, **QUICK)
    with pytest.warns(InputWarning, match="CD3 in A-1 now apply to another table's"):
        gpu_restore.normalize({"tma2": second}, out, **QUICK)


def test_a_rules_file_still_serves_without_the_slide_that_has_one_of_its_markers(out, tmp_path):
    rules = write(tmp_path / "r.csv", "all,Immune,pos,", "Immune,T,,pos", header=",,CD45,CD3")
    tables = {"a": small_table(0, 300), "b": small_table(1, 300).drop(columns="CD3")}
    gpu_restore.normalize(tables, out, cell_types=rules, **QUICK)
    with pytest.warns(InputWarning, match="rules name CD3, which this run lacks"):
        fewer = gpu_restore.normalize({"b": tables["b"]}, out, cell_types=rules, **QUICK)
    assert set(fewer.normalized()["CellType"]) == {"Immune", "Unknown"}


def without_cd3_in_a(out):
    tables = {name: small_table(ord(name), 300) for name in "ab"}
    results = gpu_restore.normalize(tables | {"a": tables["a"].assign(CD3=5.0)}, out, **QUICK)
    return results.thresholds.set_index(["sample", "marker"]).loc["b", "CD3"]


def test_the_line_for_all_samples_hangs_on_none_of_them(run, out, tmp_path):
    run()
    in_viewer(out, ["", "CD3", 2.5, "background"], apply=True)
    assert Results(out).gates == [["", "CD3", 2.5, "background"]]
    for given in (out / "viewer-gates.csv", Results(out).gates):
        elsewhere = gpu_restore.normalize(small_table(0, 300), gates=given, **QUICK)
        assert elsewhere.gates == Results(out).gates
    row = without_cd3_in_a(out)
    assert row["threshold"] == pytest.approx(2.5 * row["background"])


def test_a_gate_that_can_no_longer_be_carried_is_flagged(run, out):
    run(gates=[("a", "CD3", 400, True)])
    row = without_cd3_in_a(out)
    assert row["uncertain"] and "gate of a is not carried" in row["note"]


def test_a_reports_file_may_carry_a_gate_in_place_of_the_line(run, tmp_path):
    run(gates=[("", "CD3", 2.5, "background")])
    saved = write(tmp_path / "g.csv", ",CD3,removed,", "a,CD3,400,yes")
    assert run(gates=saved).gates == [["a", "CD3", 400, True]]


def test_tests_and_evaluations_say_that_corrections_wait(run, out):
    run(metadata=(groups := pd.DataFrame({"sample": ["a", "b"], "group": "x", "arm": [1, 2]})))
    in_viewer(out, ["b", "CD45", 600])
    with pytest.warns(InputWarning, match="comparison lacks the corrections for CD45 in b"):
        gpu_restore.compare(out, "arm")
    with pytest.warns(InputWarning, match="evaluation lacks the corrections for CD45 in b"):
        gpu_restore.evaluate(out, groups[["sample", "group"]])
