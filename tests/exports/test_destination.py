import pytest

from gpu_restore import InputError, export, normalize
from gpu_restore.cli import main
from gpu_restore.pipeline import export as export_module
from tests.pipeline.helpers import small_table


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("to", "name"),
    [
        ("scimap-gates", "gates.csv"),
        ("csv", "sheet.csv"),
        ("h5ad", "a.ome.tif"),
        ("h5ad", "b.mask.tif"),
        ("scimap-gates", "regions.geojson"),
        ("scimap-gates", "out/thresholds.csv"),
        ("csv", "out/cells"),
        ("csv", "out/cells/new.csv"),
        ("geojson", "out"),
        ("ome-zarr", "."),
        ("h5ad", "out"),
        ("excel", "new"),
    ],
)
def test_inputs_and_results_are_never_overwritten(cohort, to, name):
    before = contents(cohort.path.parent)
    with pytest.raises(InputError, match=to if name == "new" else "name another"):
        export(cohort, to, cohort.path.parent / name)
    assert contents(cohort.path.parent) == before


def test_only_an_earlier_export_is_replaced(cohort, uneven, tmp_path):
    export(uneven, "csv", tmp_path)
    export(cohort, "csv", tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["a.csv", "b.csv"]
    with pytest.raises(InputError, match="nor an earlier geojson export"):
        export(cohort, "geojson", tmp_path)
    (tmp_path / "mine.csv").write_text("kept")
    with pytest.raises(InputError, match=r"holds mine\.csv"):
        export(cohort, "csv", tmp_path)
    assert (tmp_path / "mine.csv").read_text() == "kept"


@pytest.mark.parametrize("to", ["h5ad", "csv", "scimap-gates"])
def test_an_earlier_file_is_replaced(cohort, uneven, tmp_path, to):
    path = tmp_path / ("a.h5ad" if to == "h5ad" else "a.csv")
    first = export(uneven, to, path).read_bytes()
    assert export(cohort, to, path).read_bytes() != first


def test_exported_gates_that_became_an_input_are_kept(cohort, tmp_path):
    gates = export(cohort, "scimap-gates", tmp_path / "gates.csv")
    again = normalize(sorted(cohort.path.glob("cells/*.parquet")), gates=gates, backend="numpy")
    with pytest.raises(InputError, match="an input"):
        export(again, "scimap-gates", gates)


def test_a_failed_export_leaves_the_earlier_one(cohort, tmp_path, monkeypatch):
    def fail(cohort, notes, slides, path, ahead):
        path.write_text("half")
        raise OSError("No space left on device")

    export(cohort, "csv", tmp_path / "tables")
    before = contents(tmp_path)
    monkeypatch.setattr(export_module, "write_cells", fail)
    with pytest.raises(OSError, match="No space"):
        export(cohort, "csv", tmp_path / "tables")
    assert contents(tmp_path) == before


def test_command_line(cohort, tmp_path, capsys):
    out = tmp_path / "new" / "gates.csv"
    assert main(["export", str(cohort.path), "--to", "scimap-gates", "-o", str(out)]) == 0
    assert out.read_text().startswith("markers,a,")
    assert main(["export", str(tmp_path), "--to", "csv", "-o", str(out)]) == 2
    assert "not a gpu_restore folder" in capsys.readouterr().err


@pytest.mark.parametrize("to", ["h5ad", "csv", "scimap-gates"])
def test_a_file_in_the_same_format_is_not_taken_for_an_export(cohort, tmp_path, to):
    theirs = tmp_path / ("theirs.h5ad" if to == "h5ad" else "theirs.csv")
    theirs.write_bytes(export(cohort, to, theirs.with_stem("ours")).read_bytes())
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"nor an earlier {to} export"):
        export(cohort, to, theirs)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("out", "file"), [("all.csv", "all.csv"), ("tables", "tables/a.csv")])
def test_an_export_that_was_edited_is_kept(cohort, tmp_path, out, file):
    export(cohort, "csv", tmp_path / out)
    with (tmp_path / file).open("a") as edited:
        edited.write("my own row")
    with pytest.raises(InputError, match="has changed since it was exported"):
        export(cohort, "csv", tmp_path / out)
    assert (tmp_path / file).read_text().endswith("my own row")


def test_a_sample_named_as_scimaps_first_column_is_refused(tmp_path):
    results = normalize({"markers": small_table(0)}, backend="numpy")
    with pytest.raises(InputError, match="called 'markers'"):
        export(results, "scimap-gates", tmp_path / "gates.csv")


@pytest.mark.parametrize(
    ("to", "name"),
    [
        *[("csv", "x.csv.gz"), ("csv", "y.TSV"), ("geojson", "z.csv"), ("h5ad", "x.h5ad.gz")],
        *[("h5ad", "x.csv"), ("scimap-gates", "x.h5ad")],
    ],
)
def test_a_name_that_promises_another_format_is_refused(cohort, tmp_path, to, name):
    with pytest.raises(InputError, match="cannot write"):
        export(cohort, to, tmp_path / name)
    assert not contents(tmp_path)
    assert export(cohort, "csv", tmp_path / "run.v2").is_dir()
