"""The executor's threads: how many work, on what, and what they hold on to."""

import multiprocessing
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from gpu_restore.executor.executor import Executor
from gpu_restore.executor.opening import open_executor
from gpu_restore.executor.progress import ignore
from gpu_restore.executor.remote import Processes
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


def test_a_progress_bar_that_fails_leaves_no_gaps_in_the_results():
    def advance(_):
        raise OSError("the log's disk is full")

    with open_executor("numpy", 2) as executor, pytest.raises(OSError, match="is full"):
        executor.map(abs, range(6), advance)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_a_signal_stops_the_tasks_even_while_they_are_handed_out(stop, monkeypatch):
    offered, done, offer = [], [], Executor.offer

    def interrupted(executor, call):
        if offered:
            raise stop
        offered.append(offer(executor, call))
        return offered[0]

    monkeypatch.setattr(Executor, "offer", interrupted)
    with open_executor("numpy", 2) as executor, pytest.raises(stop):
        executor.map(lambda _: done.append(executor.stopping.wait(0.1)), range(30))
    assert len(done) < 30


def test_a_remote_failure_waits_for_the_tasks_that_may_still_be_writing():
    written = []

    def task(number):
        time.sleep(0.05 / number)
        written.append(number)

    remote = Processes(2)
    with ThreadPoolExecutor(4) as threads, closing(remote):
        remote.submit = threads.submit
        with pytest.raises(ZeroDivisionError):
            remote.map(task, [1, 2, 3, 0], ignore, None, threading.Event())
        assert sorted(written) == [1, 2, 3]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_processes_end_quietly_though_tasks_wait_and_a_result_is_half_sent(tmp_path):
    remote, sign = Processes(1), tmp_path / "half sent"
    stall = (
        "import os, time, multiprocessing.connection as c\n"
        "c.Connection._send = lambda self, data: "
        f"(os.write(self.fileno(), data[:5]), os.mkdir({str(sign)!r}), time.sleep(600))"
    )
    for _ in range(4):  # these fill the pool's queue, so later ones can still be cancelled
        remote.submit(partial(exec, stall, {}))
    while not sign.exists():
        time.sleep(0.01)
    with pytest.raises(CancelledError):
        remote.map(abs, [1], ignore, None, SimpleNamespace(is_set=iter([False, True]).__next__))
    closer = threading.Thread(target=remote.close, daemon=True)
    closer.start()
    closer.join(30)
    assert not closer.is_alive()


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
        "import sys, gpu_restore; from gpu_restore.pipeline.folder import run as r;"
        "real, loaded = r._import_libraries, [];"
        "r._import_libraries = lambda o: real(o) or loaded.extend(sys.modules);"
        "gpu_restore.run(sys.argv[3:], sys.argv[1], report=sys.argv[2] == 'True');"
        "print('plotly.offline' in loaded)"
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


def test_a_pools_process_uses_threads_for_small_slides(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with open_executor("numpy", workers=4) as executor:
        assert executor.for_small_slides(1000) is executor


def test_commands_that_overlap_leave_the_libraries_threads_as_they_were():
    before, first = pa.cpu_count(), ExitStack()
    first.enter_context(open_executor("numpy", workers=before + 1))
    with open_executor("numpy", workers=before + 2):
        first.close()
        assert pa.cpu_count() == before + 2
    assert pa.cpu_count() == before
