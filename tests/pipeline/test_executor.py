"""The executor's threads: how many work, on what, and what they hold on to."""

import subprocess
import sys
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from gpu_restore.executor.opening import open_executor
from gpu_restore.io.images.chunked import context


def test_no_more_tasks_run_than_asked_and_none_after_a_failure():
    running, counts, lock = set(), [], threading.Lock()

    def task(number):
        with lock:
            running.add(number)
            counts.append(len(running))
        time.sleep(0.005)
        running.remove(number)
        return 1 / (20 - number)

    with open_executor("numpy", 6) as executor:
        assert executor.map(task, range(12), at_once=2) == [1 / (20 - n) for n in range(12)]
        assert max(counts) <= 2
        with pytest.raises(ZeroDivisionError):
            executor.map(task, range(1000))
        assert not running and len(counts) < 500


@pytest.mark.parametrize(("workers", "memory", "most"), [(2, 1e9, 1), (2, 1e8, 2), (16, 2e9, 2)])
def test_large_tasks_take_turns_however_much_memory_the_machine_has(
    workers, memory, most, monkeypatch
):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1e12))
    monkeypatch.setattr("gpu_restore.executor.executor._CONTAINER_LIMITS", ())
    seen, met = set(), threading.Barrier(most, timeout=30)

    def task(_):
        seen.add(threading.get_ident())
        met.wait()

    with open_executor("numpy", workers) as executor:
        executor.distribute(task, range(32), memory=memory)
    assert len(seen) == most


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_tasks_within_tasks_share_the_same_threads(workers):
    seen = set()

    def square(number):
        seen.add(threading.get_ident())
        time.sleep(0.001)
        return number**2

    with open_executor("numpy", workers) as executor:
        sums = executor.map(lambda n: sum(executor.map(square, range(n))), [30, 0, 7])
        late = executor.call(lambda: list(executor.ahead(square, iter(range(40)))))
    assert sums == [8555, 0, 91] and late == [n**2 for n in range(40)]
    assert len(seen) <= workers


def test_idle_threads_join_the_only_task():
    met = threading.Barrier(3, timeout=30)
    with open_executor("numpy", 3) as executor:
        assert sorted(executor.call(executor.map, lambda _: met.wait(), range(3))) == [0, 1, 2]


def test_busy_threads_leave_no_arrays_in_the_queue():
    both = threading.Barrier(2, timeout=30)

    def slide(_):
        both.wait()  # neither thread is free to help the other
        made = [weakref.ref(a) for a in executor.map(np.ones, [3, 4])]
        made += [weakref.ref(a) for a in executor.ahead(np.asarray, map(np.ones, [3, 4, 5, 6]))]
        alive = sum(each() is not None for each in made)
        both.wait()
        return alive

    with open_executor("numpy", 2) as executor:
        assert executor.map(slide, range(2)) == [0, 0]


def test_workers_bounds_the_threads_of_tensorstore():
    with open_executor("numpy", 3):
        for settings in context(), context(1000):
            assert settings["data_copy_concurrency"].to_json() == {"limit": 3}
            assert settings["file_io_concurrency"].to_json() == {"limit": 3}


def test_libraries_are_imported_ahead_only_for_steps_that_will_run(slides, tmp_path):
    code = (
        "import sys, gpu_restore; from gpu_restore.pipeline.normalize import cohort as c;"
        "real = c.normalize_cohort;"
        "c.normalize_cohort = lambda *a: print('plotly.offline' in sys.modules) or real(*a);"
        "gpu_restore.run(sys.argv[3:], sys.argv[1], report=sys.argv[2] == 'True')"
    )

    def is_loaded(out, report):
        command = [sys.executable, "-c", code, tmp_path / out, str(report), slides[0]]
        return subprocess.check_output(command, text=True).strip()

    found = [is_loaded("a", True), is_loaded("a", True), is_loaded("b", False)]
    assert found == ["True", "False", "False"]


def test_a_run_without_a_cluster_does_not_load_dask(slides):
    code = (
        "import sys, gpu_restore; gpu_restore.run(sys.argv[1:], report=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, *slides], capture_output=True, text=True)
    assert "tensorstore" in done.stdout.split() and not {"dask", "distributed"} & {
        *done.stdout.split()
    }
