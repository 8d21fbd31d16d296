import importlib
import os
import signal
import socket
import sys
import threading
import time
import types

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import gpu_restore
from gpu_restore import BackendError, InputError
from gpu_restore.backends.numpy import device
from gpu_restore.executor import dask_cluster as cluster_module
from gpu_restore.executor.opening import open_executor
from gpu_restore.pipeline.quantify import slide as slide_module
from gpu_restore.steps import measure, tiling
from tests.pipeline.helpers import assert_same_results, small_table

LOOPBACK = {"host": "127.0.0.1", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0", **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def listening(process):
    family = [process, *process.children(recursive=True)]
    found = (c for member in family for c in member.net_connections("inet"))
    return {c.laddr for c in found if c.status == psutil.CONN_LISTEN}


def test_a_cluster_gives_the_embedded_result(client, slides):
    embedded = gpu_restore.run(slides, backend="numpy")
    remote = gpu_restore.run(slides, scheduler=client.scheduler.address, tile=128, backend="numpy")
    assert_same_results(embedded.path, remote.path)
    assert remote.info["workers"] == 2


def test_one_slide_spreads_and_no_pixels_return(client, slides):
    client.get_task_stream()
    started = time.time()
    gpu_restore.quantify(slides[0], scheduler=client, tile=64)
    tasks = client.get_task_stream(start=started)
    assert len(tasks) > 15 and len({task["worker"] for task in tasks}) == 2
    assert max(task["nbytes"] for task in tasks) < 128 * 128
    assert client.status == "running"


def test_a_dead_worker_changes_nothing(client, slides, tmp_path):
    victim = next(iter(client.run(os.getpid).values()))
    out = tmp_path / "out"

    def kill_midway():
        while not any(out.glob(".work/*/codes-*")) and not (out / "cells").exists():
            time.sleep(0.002)
        os.kill(victim, signal.SIGKILL)

    killer = threading.Thread(target=kill_midway, daemon=True)
    killer.start()
    gpu_restore.quantify(slides, out, scheduler=client, tile=32)
    killer.join()
    clean = gpu_restore.quantify(slides)
    assert_same_results(out, clean.path)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()


def test_a_task_that_kills_its_workers_is_explained():
    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, dashboard_address="127.0.0.1:0", **LOOPBACK) as cluster,
        open_executor("numpy", scheduler=cluster) as workers,
        pytest.raises(ChildProcessError, match="give them more memory"),
    ):
        workers.call(die)


def test_refusals(client, slides, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="in memory cannot go to a cluster"):
        gpu_restore.quantify(np.zeros((50, 50)), scheduler=client)
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.2)
    with LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0", **LOOPBACK) as closed:
        address = closed.scheduler_address
    with pytest.raises(BackendError, match="No Dask scheduler answers"):
        gpu_restore.quantify(slides[0], tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


def test_the_embedded_scheduler_opens_no_port(slides, monkeypatch):
    before, during = listening(psutil.Process()), set()
    real = measure.load_window

    def looking(*arguments):
        during.update(listening(psutil.Process()))
        return real(*arguments)

    monkeypatch.setattr(measure, "load_window", looking)
    assert len(gpu_restore.quantify(slides[0], backend="numpy").cells()) and during == before


def test_several_gpus_get_a_worker_each_on_loopback(slides, monkeypatch):
    """dask-cuda needs GPUs, so the class that it extends stands in for it."""
    before, opened = listening(psutil.Process()), set()

    def local_cuda_cluster(**options):
        cluster = LocalCluster(n_workers=2, **options)
        opened.update(listening(psutil.Process()) - before)
        return cluster

    stand_in = types.ModuleType("dask_cuda")
    stand_in.LocalCUDACluster = local_cuda_cluster
    monkeypatch.setitem(sys.modules, "dask_cuda", stand_in)
    monkeypatch.setattr(device, "count", lambda: 2)
    results = gpu_restore.quantify(slides[0], backend="numpy", workers=4)
    assert results.info["workers"] == 4 and len(results.cells()) > 100
    assert opened and {address.ip for address in opened} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("dying", "message"), [("workers", "no worker for"), ("scheduler", "is gone")]
)
def test_a_cluster_that_dies_is_told_of(slides, tmp_path, monkeypatch, dying, message):
    monkeypatch.setattr(cluster_module, "_PATIENCE_SECONDS", 1)
    options = {
        "n_workers": 1,
        "processes": False,
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
    }
    quick = {"distributed.comm.timeouts.connect": "1s"}
    with dask.config.set(quick), LocalCluster(**options, **LOOPBACK) as cluster:

        def die(*_):
            cluster.scale(0) if dying == "workers" else cluster.sync(cluster.scheduler.close)
            while cluster.scheduler.workers and dying == "workers":
                time.sleep(0.01)
            return 128

        monkeypatch.setattr(
            slide_module, "make_tiling", lambda *given: tiling.make_tiling(*given[:2], die())
        )
        with pytest.raises(BackendError, match=message):
            gpu_restore.quantify(slides[0], tmp_path, scheduler=cluster.scheduler_address)


def test_tables_by_relative_paths_reach_workers_that_started_elsewhere(
    client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    small_table(0, 300).to_csv("a.csv", index=False)
    results = gpu_restore.normalize("a.csv", scheduler=client, report=False, clusters=0)
    assert len(results.cells()) == 300


def test_workers_never_run_an_earlier_version_of_a_model(client, slides, tmp_path, monkeypatch):
    model = tmp_path / "edited_model.py"
    code = "from scipy import ndimage\ndef find(x): return ndimage.label(x > {} * x.max())[0]\n"
    model.write_text(code.format(0.5))
    monkeypatch.syspath_prepend(tmp_path)
    client.run(lambda: sys.path.append(str(model.parent)))

    def quantify():
        return gpu_restore.quantify(slides[0], scheduler=client, segmenter="edited_model:find")

    first = len(quantify().cells())
    model.write_text(code.format(0.85))
    with pytest.warns(gpu_restore.InputWarning, match="another version of edited_model:find"):
        assert quantify().failed
    client.run(lambda: importlib.reload(importlib.import_module("edited_model")) and None)
    assert 0 < len(quantify().cells()) != first


def test_a_port_that_is_open_and_no_schedulers_is_given_up(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.3)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(BackendError, match="dash"),
    ):
        cluster_module.DaskWorkers(f"127.0.0.1:{silent.getsockname()[1]}", "numpy")
