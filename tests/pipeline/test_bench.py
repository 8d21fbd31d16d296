import json

import pytest
import tifffile

import gpu_restore
from gpu_restore.cli import main
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.tools.peer import peer_quantify


def test_the_figures_follow_from_the_timings():
    figures = gpu_restore.bench(size=384, channels=4, backend="numpy")
    stages = figures["stages"]
    assert set(stages) == {
        *("floor", "survey", "label", "measure", "quantify", "given_mask", "table", "normalize"),
        *("report", "run"),
    }
    ratio = figures["peer"]["seconds"] / stages["quantify"]["seconds"]
    assert figures["times_faster_than_peer"] == pytest.approx(ratio, rel=0.1, abs=0.1)
    assert figures["slide"]["cells"] > 150 and figures["peak_memory_mb"] > 50


def test_a_table_or_json(capsys):
    arguments = ["bench", "--size", "256", "--channels", "3", "--backend", "numpy", "-q"]
    assert main([*arguments, "--json"]) == 0
    cells = json.loads(capsys.readouterr().out)["slide"]["cells"]
    assert main(arguments) == 0
    assert capsys.readouterr().out.startswith(f"simulated: 3 x 256 x 256, {cells} cells")


def test_the_peer_does_the_same_job():
    slide = cohort_slide(1, size=384, channels=3)
    table = peer_quantify(slide.render(), 0, 14, 3)
    assert len(table["label"]) == pytest.approx(len(slide.cells()), rel=0.2)
    assert "intensity_mean-2" in table


def test_a_stack_whose_planes_are_named(tmp_path):
    slide, path = cohort_slide(1, size=256, channels=3), tmp_path / "a.tif"
    tifffile.imwrite(path, slide.render(), imagej=True, metadata={"axes": "ZYX"})
    figures = gpu_restore.bench(path, markers=slide.names, backend="numpy")
    assert figures["slide"]["shape"] == [3, 256, 256]
