"""Inputs that change or vanish during a run, and results that are damaged after one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpu_restore
from gpu_restore import InputError, InputWarning, Results
from gpu_restore.io.tables.table import Table
from gpu_restore.steps.measure import MeasurePass
from tests.inputs.planted import NAMES, assert_planted, normalize, run, slide, table, write_tiff
from tests.pipeline.helpers import assert_same_results, files, write_zarr

PIXELS, CELLS, _ = slide()
OTHER = slide(seed=1)[0]


def before(monkeypatch, owner, name, fault):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (fault(), original(*given))[1])


@pytest.mark.parametrize("kind", ["vanishes", "loses chunks", "is replaced", "is overwritten"])
def test_a_slide_that_changes_midway_leaves_nothing(tmp_path, monkeypatch, kind):
    def write():
        if kind.startswith("is"):
            return write_tiff(tmp_path / "a.ome.tif", PIXELS)
        return write_zarr(tmp_path / "a.zarr", PIXELS, NAMES)

    path, out = write(), tmp_path / "out"
    faults = {
        "vanishes": lambda: shutil.rmtree(path),
        "loses chunks": lambda: shutil.rmtree(path / "0/c/1"),
        "is replaced": lambda: write_tiff(tmp_path / "b.ome.tif", OTHER).replace(path),
        "is overwritten": lambda: write_tiff(path, OTHER),
    }
    with monkeypatch.context() as patch:
        before(patch, MeasurePass, "run_on_labels", faults[kind])
        with pytest.warns(InputWarning, match="while it was read"):
            assert list(run(path, out).failed) == ["a"]
    assert not list(out.glob("cells/*")) and not list(out.glob("labels/*"))
    assert_planted(run(write(), out))


def test_a_mask_or_a_table_that_changes_midway(tmp_path, monkeypatch):
    np.save(tmp_path / "m.npy", CELLS)
    before(monkeypatch, MeasurePass, "run_on_mask", lambda: np.save(tmp_path / "m.npy", CELLS.T))
    with pytest.warns(InputWarning, match="m.npy changed while"):
        assert run(PIXELS, markers=NAMES, mask=tmp_path / "m.npy").failed
    table().to_csv(path := tmp_path / "a.csv", index=False)
    before(monkeypatch, Table, "read", lambda: table().iloc[:, ::-1].to_csv(path, index=False))
    with pytest.raises(InputError, match="changed while"):
        normalize(path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    path = write_tiff(folder / "a.ome.tif", PIXELS)
    return path, run(path, folder / "out", report=True).path


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize(
    "pattern",
    [
        "labels/*/cells/0/c/0/0",
        "labels/*/nuclei/zarr.json",
        "report.html",
        "run.json",
        ".resume/*.slide.json",
    ],
)
def test_what_is_missing_or_cut_is_made_again(finished, tmp_path, pattern, is_cut):
    image, sound = finished
    out = shutil.copytree(sound, tmp_path / "out")
    (path,) = out.glob(pattern)
    path.write_bytes(path.read_bytes()[:50]) if is_cut else path.unlink()
    if pattern.startswith(("labels", "run")):
        with pytest.raises(InputError, match="missing or cut short"):
            Results(out).labels("a")
    run(image, out, report=pattern == "report.html")
    assert path.stat().st_size > 50
    assert_same_results(out, sound)


def test_the_next_export_removes_what_a_killed_one_left(finished, tmp_path):
    killed = (
        "import os, sys, gpu_restore; from gpu_restore.pipeline import export;"
        "export.write_cells = lambda *given: (given[3].write_text('half'), os._exit(9));"
        "gpu_restore.export(sys.argv[1], 'csv', sys.argv[2])"
    )
    assert subprocess.call([sys.executable, "-c", killed, finished[1], tmp_path / "a"]) == 9
    assert any("partial" in name for name in files(tmp_path))
    gpu_restore.export(finished[1], "csv", tmp_path / "b")
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_it_runs_where_nothing_can_be_cached(tmp_path):
    """Files where the folders would be stand in for a read-only disk, which root could write to."""
    package = shutil.copytree(
        Path(gpu_restore.__file__).parent,
        tmp_path / "gpu_restore",
        ignore=lambda *_: ["__pycache__"],
    )
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = (
        "import numpy, gpu_restore; from gpu_restore.backends.compiled import CAN_CACHE; "
        "assert not "
        "CAN_CACHE;"
        "ids = numpy.arange(4).reshape(2, 2); print(len(gpu_restore.measure(ids, ids, "
        "backend='numpy')))"
    )
    homeless = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(home))
    homeless.pop("NUMBA_CACHE_DIR", None)
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=homeless) == b"3\n"
    )


@pytest.mark.parametrize("lost", ["0/c/1/0/0", "0/c/1"])
def test_a_link_to_chunks_that_were_never_fetched_is_not_blank_glass(tmp_path, lost):
    path = write_zarr(tmp_path / "a.zarr", PIXELS, NAMES)
    (path / lost).rename(tmp_path / "elsewhere")
    (path / lost).symlink_to(tmp_path / "elsewhere")
    assert_planted(run(path))
    (tmp_path / "elsewhere").rename(tmp_path / "gone")
    with pytest.warns(InputWarning, match=f"{lost} is a link to nothing"):
        assert list(run(path, tmp_path / "out").failed) == ["a"]
    with pytest.raises(InputError, match=f"{lost} is a link to nothing"):
        gpu_restore.measure(path, CELLS, backend="numpy")
