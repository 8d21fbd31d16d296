"""The GPU benchmarks' code runs. Their times mean nothing here."""

import json
import sys

import numpy as np
import pytest

from benchmarks import gpu, gpu_check, kernel_budget, scanner_slides
from gpu_restore.io.images.opening import open_image
from gpu_restore.tools.bench import as_table
from gpu_restore.window import Window


def test_both_sides_of_the_comparison_find_the_cells(card):
    figures = json.loads(json.dumps(gpu.on_device(side=128, tile=128, repeats=1)))
    assert 15 < figures["ours"]["cells"] < 40  # about 25 are simulated
    assert 15 < figures["cucim"]["cells"] < 40


def test_the_benchmark_runs_without_cucim(cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "cucim", None)
    assert gpu.on_device(side=64, tile=64, repeats=1)["cucim"] == "not installed"


def test_the_end_to_end_benchmark_runs_on_the_gpu(cuda):
    figures = gpu.end_to_end(side=128)
    assert figures["times_the_floor"] > 1 and figures["run_times_faster_than_numpy"] > 0
    assert figures["numpy"]["slide"]["cells"] == figures["slide"]["cells"]
    assert as_table(figures).splitlines()[3].split() == ["cuda", "numpy"]


@pytest.mark.parametrize("codec", scanner_slides.CODECS)
def test_the_benchmarks_slides_hold_the_tissue(codec, data, tmp_path, monkeypatch):
    monkeypatch.setattr(scanner_slides, "CHANNELS", 9)
    truth, names = scanner_slides.tissue(data)
    image = open_image(*scanner_slides.write_slides(data, tmp_path, codec, 1, 2048))
    assert (image.channels, image.pixel_size) == (names, 0.377)
    np.testing.assert_array_equal(image.read(range(9), Window(1024, 2048, 0, 1024)), truth)


def test_our_figures_are_kept_if_cucim_fails(card, monkeypatch):
    monkeypatch.setattr(gpu, "with_cucim", lambda *_: 1 / 0)
    figures = gpu.on_device(side=64, tile=64, repeats=1)
    assert "ZeroDivisionError" in figures["cucim"] and figures["ours"]["cells"]


def test_no_gpu_gives_no_figure(no_gpu, capsys):
    assert list(gpu.measure(None)) == ["not_measured"]
    assert gpu_check.main() == 2
    assert "no NVIDIA GPU driver" in capsys.readouterr().err


def test_a_tiles_launches_do_not_grow_with_its_cells(card):
    small, large = (kernel_budget.traffic(side)["counted"] for side in (80, 160))
    assert large["cells"] > 2 * small["cells"]
    assert (small["launches"], small["host_waits"]) == (large["launches"], large["host_waits"])
    assert large["steps"]["kernel add_uint16"]["calls"] == 1


def test_a_step_of_the_gpu_check_reports_whatever_happens_to_it():
    python = [sys.executable, "-c"]
    assert gpu_check.evaluate("sys", "getrecursionlimit", 60)["result"] == 1000
    failed = gpu_check.run([*python, "raise SystemExit('broken')"], 60)
    assert (failed["status"], failed["output"]) == ("failed", ["broken"])
    assert gpu_check.run([*python, "import time; time.sleep(60)"], 0.1)["status"] == "timed out"
    assert gpu_check.run(["no-such-sanitizer"], 60)["status"] == "skipped"


def test_the_gpu_check_runs_every_step_and_fails_if_one_does(cuda, monkeypatch, tmp_path):
    def run(command, limit):
        return {"status": "failed" if "--tool=racecheck" in command else "passed"}

    monkeypatch.setattr(gpu_check, "run", run)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPU_RESTORE_DATA", "data")
    assert gpu_check.main() == 1
    steps = json.loads((tmp_path / "benchmark-results" / "gpu_check.json").read_text())
    assert list(steps) == [
        "doctor",
        "warm_up",
        "on_device",
        "end_to_end",
        *gpu_check.SANITIZERS,
        "tests",
        *["decoders", "zlib", "lzw", "blosc"],
        "many_slides",
    ]


def test_the_gpu_check_fails_if_the_backends_disagree(monkeypatch):
    def evaluate(module, function, limit, *given):
        result = {"ok": True, "same_cells": given != ("lzw",)}
        result["as_one_slide"] = {"same_thresholds": function != "many_slides"}
        return {"status": "passed", "result": result}

    monkeypatch.setenv("GPU_RESTORE_DATA", "data")
    monkeypatch.setattr(gpu_check, "evaluate", evaluate)
    monkeypatch.setattr(gpu_check, "run", lambda *_: {"status": "passed"})
    failed = [name for name, step in gpu_check.check().items() if step["status"] == "failed"]
    assert failed == ["lzw", "many_slides"]


def test_the_gpu_tests_are_collected_with_only_pytest_installed():
    script = (
        "import sys, pytest\n"
        "sys.modules.update(playwright=None, yaozarrs=None, matplotlib=None)\n"
        "sys.modules.update(flowio=None, readimc=None, python_calamine=None, openpyxl=None)\n"
        "sys.modules.update(marionette_driver=None, onnx=None, sklearn=None)\n"
        "sys.exit(pytest.main(['--collect-only', '-q', '-m', 'gpu']))"
    )
    outcome = gpu_check.run([sys.executable, "-c", script], 300)
    assert outcome["status"] == "passed", outcome["output"]
