"""However the work is split among blocks, threads and processes, the results are the same."""

import itertools
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import gpu_restore
from gpu_restore import InputWarning
from gpu_restore.executor import executor as executors
from gpu_restore.executor import remote
from gpu_restore.io.tables import cell_files
from gpu_restore.phenotype import evidence, resemblance, rules
from gpu_restore.pipeline.report.write import write_report
from gpu_restore.steps import slide_cells, tiling
from tests.pipeline.helpers import assert_same_results, small_slide, small_table, survey_on_the_cpu

SHEETS = ("positivity.csv", "cell_types.csv", "sample_quality.csv", "controls.csv")


def assert_same_sheets(first, second):
    assert_same_results(first, second)
    for name in SHEETS:
        assert (first / name).read_bytes() == (second / name).read_bytes()


@pytest.fixture
def few_are_many(monkeypatch):
    """From when it is called. Gives the list of what is then sent to worker processes."""
    sent, submit = [], remote.Processes.submit

    def start():
        monkeypatch.setattr(executors, "FEWEST_ON_FEW_CORES", 3)
        monkeypatch.setattr(
            remote.Processes, "submit", lambda *task: sent.append(task[1]) or submit(*task)
        )
        return sent

    return start


def test_tables_in_worker_processes(backend, tmp_path, few_are_many):
    tables, options = {f"s{i}": small_table(i) for i in range(5)}, {"backend": backend.name}
    gpu_restore.normalize(tables, tmp_path / "a", workers=2, **options)
    sent = few_are_many()
    gpu_restore.normalize(tables, tmp_path / "b", workers=2, **options)
    assert sent
    assert_same_sheets(tmp_path / "a", tmp_path / "b")


def test_slides_in_worker_processes_and_one_that_fails(slides, tmp_path, few_are_many):
    damaged = small_slide(tmp_path, 3)
    (damaged / "0/c/2/1/1").write_bytes(b"not a chunk")
    gpu_restore.run(slides, tmp_path / "a", workers=2)
    sent = few_are_many()
    with pytest.warns(InputWarning, match="s3 failed: .*damaged"):
        results = gpu_restore.run([*slides, damaged], tmp_path / "b", workers=2)
    assert sum("_measure" in repr(task) for task in sent) == 4 and list(results.failed) == ["s3"]
    assert_same_sheets(tmp_path / "a", tmp_path / "b")
    assert not (tmp_path / "b/.work").exists()


@pytest.mark.parametrize("fatal", [1, 4, 8])
def test_a_dead_worker_costs_no_slide(slides, tmp_path, monkeypatch, fatal):
    gpu_restore.run(slides, tmp_path / "a", workers=2)
    count, submit = itertools.count(1), remote.Processes.submit
    monkeypatch.setattr(executors, "FEWEST_ON_FEW_CORES", 3)
    monkeypatch.setattr(
        remote.Processes,
        "submit",
        lambda pool, task: submit(pool, partial(os._exit, 1) if next(count) == fatal else task),
    )
    gpu_restore.run(slides, tmp_path / "b", workers=2)
    assert next(count) > fatal
    assert_same_sheets(tmp_path / "a", tmp_path / "b")


def test_a_users_segmenter_stays_in_this_process(slides, few_are_many):
    sent, calls = few_are_many(), []

    def nothing(plane):
        calls.append(plane.shape)
        return np.zeros(plane.shape, int)

    with pytest.warns(InputWarning, match="No cells"):
        gpu_restore.quantify(slides, segmenter=nothing, workers=2)
    assert len(calls) >= 3 and not sent


def test_workers_end_with_a_killed_command_and_never_run_its_script(tmp_path):
    (script := tmp_path / "unguarded.py").write_text(
        "import os, time\n"
        "from gpu_restore.executor.opening import open_executor\n"
        "with open_executor('numpy', 2) as executor:\n"
        "    processes = executor.for_small_slides(1000)\n"
        "    print(processes.call(os.getpid), flush=True)\n"
        "    processes.call(time.sleep, 600)\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as command:
        assert int(command.stdout.readline()) != command.pid
        command.kill()
        assert command.communicate(timeout=60)[0] == b""  # once no process holds the pipe


def test_a_large_sample_in_pieces(tmp_path, monkeypatch):
    """A slide with an uneven background, a fold, and means over its nuclei."""
    cells, rng = small_table(1, 4000), np.random.default_rng(0)
    names, (x, y) = list(cells.columns[1:]), rng.uniform(0, 1500, (2, len(cells)))
    cells[names] *= ((1 + x / 1500 + y / 2700) * np.where(np.hypot(x - 400, y - 400) < 90, 20, 1))[
        :, None
    ]
    cells = cells.assign(**{f"{n}_nucleus": cells[n] * rng.uniform(0.2, 1, 4000) for n in names})
    cells = cells.assign(X_centroid=x, Y_centroid=y)
    whole = gpu_restore.normalize({"a": cells}, tmp_path / "a", workers=1)
    found = whole.normalization.slides["a"]
    assert found.levellings and found.excluded["artefact"] and len(whole.cell_types()) > 3
    for module, name, value in [
        (executors, "_WORTH_THREADS", 1),
        (rules, "_BLOCK", 512),
        (resemblance, "_BLOCK", 512),
        (cell_files, "GROUP_ROWS", 300),
        (cell_files, "_READ_VALUES", 700),
        (slide_cells, "_HELD_VALUES", 1000),
        (evidence, "_BLOCK", 100),
    ]:
        monkeypatch.setattr(module, name, value)
    gpu_restore.normalize({"a": cells}, tmp_path / "b", workers=3)
    assert_same_sheets(tmp_path / "a", tmp_path / "b")


def test_the_samples_of_one_table_side_by_side(backend, tmp_path, monkeypatch):
    """Some have an uneven background, and they are read in several batches."""
    cells, rng = small_table(1, 6300), np.random.default_rng(0)
    names, (x, y) = list(cells.columns[1:]), rng.uniform(0, 1500, (2, len(cells)))
    sample = rng.integers(0, 9, len(cells))
    cells[names] *= (1 + sample % 2 * x / 1000)[:, None]
    cells = cells.assign(X_centroid=x, Y_centroid=y, Sample=[f"core{i}" for i in sample])
    monkeypatch.setattr("gpu_restore.pipeline.report.write.write_report", write_report)
    normalize = partial(gpu_restore.normalize, {"a": cells}, backend=backend.name)
    in_turn = normalize(tmp_path / "a", workers=1)
    assert in_turn.normalization.slides["a"].levellings
    monkeypatch.setattr(executors, "_SIDE_BY_SIDE", (1, 10_000))
    monkeypatch.setattr(slide_cells, "_HELD_VALUES", 2000 * len(names))
    normalize(tmp_path / "b", workers=3)
    assert_same_sheets(tmp_path / "a", tmp_path / "b")
    pages = ((tmp_path / out / "report.html").read_text().split("<main>")[1] for out in "ab")
    assert len(set(pages)) == 1


def test_a_tile_of_several_windows(slides, backend, tmp_path, monkeypatch):
    gpu_restore.quantify(slides[0], tmp_path / "a", backend="numpy")
    monkeypatch.setattr(tiling, "_WINDOW", 128)
    survey_on_the_cpu(monkeypatch)
    gpu_restore.quantify(slides[0], tmp_path / "b", tile=300, backend=backend.name)
    assert_same_results(tmp_path / "a", tmp_path / "b")
