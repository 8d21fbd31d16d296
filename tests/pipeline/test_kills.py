"""Whenever a command is killed, the old results open or the new ones, whole.

A copy of the folder before a rename or a deletion is what `kill -9` would have left there.
`benchmarks/kills.py` kills real processes.
"""

import json
import os
import shutil
import threading

import pytest

import gpu_restore
from benchmarks.kills import state_of
from gpu_restore import InputError, Results
from gpu_restore.pipeline.normalize.again import apply_gates
from gpu_restore.pipeline.report import write
from gpu_restore.viewer.study import Study
from tests.pipeline.helpers import assert_same_results, files, small_table

pytestmark = pytest.mark.filterwarnings("ignore::gpu_restore.InputWarning")
OLD, NEW = {"expand": 1, "clusters": 2}, {"expand": 3, "clusters": 3}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """In place of the report, a page that tells which results it is of."""

    def short(results, _):
        page = f"{results.normalization.key} {len(results.normalized())}</html>"
        results.file(results.path / "report.html").write_text(page)

    monkeypatch.setattr(write, "write_report", short)
    monkeypatch.setattr("gpu_restore.pipeline.normalize.again.write_report", short)


def moments_of(work, out, monkeypatch):
    moments, lock = [], threading.RLock()

    def watched(change):
        def wrapper(*paths, **options):
            with lock:
                if str(out) in str(paths[-1]) and ".work" not in str(paths[-1]):
                    copy = out.with_name(f"moment{len(moments)}")
                    moments.append(shutil.copytree(out, copy, ignore=lambda *_: [".work"]))
                return change(*paths, **options)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        work()
    return moments


def assert_old_or_new(moments, old, new):
    states = [state_of(moment) for moment in moments]
    switch = states.index(new)
    assert old != new and switch > 0 and states == [old] * switch + [new] * (len(states) - switch)


def test_a_second_run(slides, tmp_path, monkeypatch):
    out = tmp_path / "out"
    before = shutil.copytree(gpu_restore.run(slides[:2], out, **OLD).path, tmp_path / "before")
    moments = moments_of(lambda: gpu_restore.run(slides[::2], out, **NEW), out, monkeypatch)
    assert len(moments) >= 30
    assert_old_or_new(moments, state_of(before), state_of(out))
    for number, moment in enumerate(moments[::4]):
        # The user may go on with the new settings, or go back to the old.
        if number % 2:
            gpu_restore.run(slides[::2], moment, **NEW)
            assert files(moment) == files(out)
        else:
            gpu_restore.run(slides[:2], moment, **OLD)
        assert_same_results(moment, out if number % 2 else before)


def test_no_half_written_file_outlives_the_next_run(slides, tmp_path, monkeypatch):
    out = gpu_restore.run(slides[:1], tmp_path / "out", **OLD).path
    moments = moments_of(lambda: gpu_restore.run(slides[:1], out, **NEW), out, monkeypatch)
    littered = [moment for moment in moments if any(moment.glob(".resume/*/.partial-*"))]
    assert littered
    for moment in littered:
        gpu_restore.run(slides[:1], moment, **NEW)
        assert files(moment) == files(out)


def test_an_apply(tmp_path, monkeypatch):
    out = tmp_path / "out"
    results = gpu_restore.normalize({"a": small_table(0), "b": small_table(1)}, out, clusters=2)
    Study(results).correct([["a", "CD3", 500, True]])
    old, moments = state_of(out), moments_of(lambda: apply_gates(results), out, monkeypatch)
    assert_old_or_new(moments, old, new := state_of(out))
    for moment in moments[::3]:
        apply_gates(Results(moment))
        assert state_of(moment) == new


def test_slides_that_a_killed_run_finished_are_not_measured_again(slides, tmp_path, monkeypatch):
    out = tmp_path / "out"
    old = state_of(gpu_restore.run(slides[:2], out, **OLD).path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(write, "write_report", lambda *_: 1 / 0)
        gpu_restore.run(slides, out, **NEW)
    assert state_of(out) == old
    Study(Results(out)).correct([["s0", "CD3", 500, False]])
    apply_gates(Results(out))
    assert state_of(out)["cells/s0.parquet"] == old["cells/s0.parquet"]
    results = gpu_restore.run(slides, out, **NEW)
    assert all(results.record(slide).reused for slide in results.slides)
    assert_same_results(
        out, gpu_restore.run(slides, tmp_path / "b", **NEW, gates=results.gates).path
    )


@pytest.mark.parametrize("target", ["../mine.txt", "link/mine.txt"])
def test_a_folder_from_elsewhere_moves_no_file_outside_itself(tmp_path, target):
    out = gpu_restore.normalize(small_table(0), tmp_path / "out").path
    (tmp_path / "mine.txt").write_text("mine")
    (out / "link").symlink_to(tmp_path)
    (out / ".next").mkdir()
    info = json.loads(shutil.copy(out / "run.json", out / ".next/run.json").read_text())
    moves = [["thresholds.csv", target], [".next/run.json", "run.json"]]
    (out / "run.json").write_text(json.dumps(info | {"state": "replacing", "moves": moves}))
    with pytest.raises(InputError, match="damaged"):
        Results(out)
    assert (tmp_path / "mine.txt").read_text() == "mine"
