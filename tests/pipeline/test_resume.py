import json
import os
import resource
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest

import gpu_restore
from gpu_restore import InputError, InputWarning
from gpu_restore.io.results.folder import claim
from gpu_restore.pipeline.quantify import slide as passes
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.steps import thresholds
from tests.pipeline.helpers import (
    CLI,
    assert_same_results,
    command,
    files,
    small_slide,
    small_table,
    write_zarr,
)


@pytest.fixture
def work_done(monkeypatch):
    """What has been measured and thresholded since the last look."""
    measured, found = [], []
    measure, find = passes._measure, thresholds.estimate_samples
    monkeypatch.setattr(passes, "_measure", lambda s, *a: measured.append(s.name) or measure(s, *a))
    monkeypatch.setattr(
        thresholds,
        "estimate_samples",
        lambda samples, *a: find((found.append(s.name) or s for s in samples), *a),
    )

    def look():
        done = sorted(measured), sorted(found)
        measured.clear()
        found.clear()
        return done

    return look


def test_only_what_a_change_affects_is_redone(slides, tmp_path, work_done):
    out, own = tmp_path / "out", small_slide(tmp_path, 3)
    gates = pd.DataFrame({"sample": ["s0"], "marker": ["CD45"], "threshold": [500]})
    names = ["DAPI", "CK", "CD45", "CD3", "SMA"]
    three = ["s0", "s1", "s3"]
    steps = [
        (slides[:2], {}, (["s0", "s1"], ["s0", "s1"])),
        (slides[:2], {"tile": 128, "workers": 1}, ([], [])),
        ([*slides[:2], own], {}, (["s3"], three)),
        ([*slides[:2], own], {"gates": gates, "clusters": 3}, ([], three)),
        ([*slides[:2], own], {"rule": "p99"}, ([], three)),
        ([*slides[:2], own], {"markers": names, "exclude": ["CD3"]}, ([], three)),
        ([*slides[:2], own], {"expand": 1}, (three, three)),
    ]
    for images, options, expected in steps:
        gpu_restore.run(images, out, **options, reset_corrections=True)
        assert work_done() == expected, options
        clean = gpu_restore.run(images, **options)
        assert_same_results(out, clean.path)
        work_done()
    small_slide(tmp_path, 3, seed=5)
    (out / "cells/s1.parquet").unlink()
    gpu_restore.run([*slides[:2], own], out, expand=1)
    assert work_done() == (["s1", "s3"], three)


def test_names_that_make_other_pixels_hot_have_the_slide_measured_again(tmp_path, work_done):
    slide, out = cohort_slide(0, size=320, channels=3), tmp_path / "out"
    pixels = slide.render()
    pixels[1, 280::8, ::8] = 60_000  # beside the window that is glanced at for fluorescence
    image = write_zarr(tmp_path / "s.ome.zarr", pixels, slide.names)
    assert not gpu_restore.quantify(image, out).record("s").image.hot_pixels.count
    metals = ["DNA1(Ir191)", "PanCK(Nd148)", "CD45(Sm152)"]
    assert gpu_restore.quantify(image, out, markers=metals).record("s").image.hot_pixels.count
    assert_same_results(out, (clean := gpu_restore.quantify(image, markers=metals)).path)
    work_done()
    renamed = gpu_restore.quantify(image, out, markers=[*metals[:2], "CD3(Sm152)"])
    assert work_done() == ([], []) and renamed.cells()["CD3(Sm152)"].size == len(clean.cells())


def test_nothing_stale_is_left_and_nothing_measured_is_lost(slides, tmp_path, work_done):
    out = tmp_path / "out"
    gpu_restore.run(slides[:2], out)
    written = (out / "thresholds.csv").stat().st_mtime_ns
    assert gpu_restore.quantify(slides[:2], out).is_normalized
    gpu_restore.run(slides[:2], out)
    assert (out / "thresholds.csv").stat().st_mtime_ns == written
    with pytest.warns(InputWarning, match="files of s1 stay"):
        results = gpu_restore.run(slides[0], out)
    assert set(results.thresholds["sample"]) == {"s0"}
    assert files(out / "normalized") == ["s0.parquet"]
    work_done()
    assert not gpu_restore.quantify(slides[:2], out).is_normalized
    assert work_done() == ([], []) and not (out / "thresholds.csv").exists()


def test_own_cells_can_be_normalized_in_place(slides, tmp_path, work_done):
    out = tmp_path / "out"
    metadata = pd.DataFrame({"sample": ["s0"], "batch": ["x"]})
    gpu_restore.quantify(slides[:2], out, metadata=metadata)
    tables = sorted((out / "cells").iterdir())
    before = [path.stat().st_mtime_ns for path in tables]
    results = gpu_restore.normalize(tables, out, exclude=["CD3"])
    assert [path.stat().st_mtime_ns for path in tables] == before
    assert list(results.metadata["batch"]) == ["x", ""] and results.image("s0").shape == (
        5,
        320,
        320,
    )
    clean = gpu_restore.run(slides[:2], exclude=["CD3"])
    assert_same_results(out, clean.path)
    with pytest.raises(InputError, match="holds the measured slide 's0'"):
        gpu_restore.normalize({"s0": small_table(0)}, out)


def test_a_changed_table_is_read_again(tmp_path, work_done):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for index, path in enumerate(paths):
        small_table(index).to_csv(path, index=False)
    gpu_restore.normalize(paths, tmp_path / "out")
    work_done()
    small_table(2).to_csv(paths[1], index=False)
    gpu_restore.normalize(paths, tmp_path / "out")
    assert work_done() == ([], ["a", "b"])
    clean = gpu_restore.normalize(paths)
    assert_same_results(tmp_path / "out", clean.path)


def start_and_wait_for_a_slide(slides, tmp_path):
    rows = "".join(f"{slides[i % 3]},n{i}\n" for i in range(15))
    (tmp_path / "sheet.csv").write_text("image,sample\n" + rows)
    arguments = ["quantify", tmp_path / "sheet.csv", "-o", tmp_path / "out", "--workers", "1", "-q"]
    process = subprocess.Popen([*CLI, *arguments], stderr=subprocess.PIPE, text=True)
    while process.poll() is None and not any((tmp_path / "out/.resume").glob("*.slide.json")):
        time.sleep(0.005)
    return process


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_goes_on(slides, tmp_path, stop, status):
    process = start_and_wait_for_a_slide(slides, tmp_path)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=20)[1] and process.returncode == status
    with pytest.raises(InputError, match="has not finished"):
        gpu_restore.Results(tmp_path / "out")
    resumed = gpu_restore.quantify(tmp_path / "sheet.csv", tmp_path / "out")
    assert 0 < sum(slide["reused"] for slide in resumed.info["slides"].values()) < 15
    clean = gpu_restore.quantify(tmp_path / "sheet.csv")
    pd.testing.assert_frame_equal(resumed.cells(), clean.cells())
    assert files(resumed.path) == files(clean.path)


@pytest.mark.parametrize("room", [20, 6000, 20_000])
def test_a_full_disk_is_survived(slides, tmp_path, room):
    clean = gpu_restore.quantify(slides)

    def fill():  # writes past this size fail, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    quiet = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    full = command("quantify", *slides, "-o", tmp_path / "out", preexec_fn=fill, env=quiet)
    assert full.returncode == 1 and "Traceback" not in full.stderr and "too large" in full.stderr
    gpu_restore.quantify(slides, tmp_path / "out")
    assert_same_results(tmp_path / "out", clean.path)
    assert files(tmp_path / "out") == files(clean.path)


def test_a_second_run_on_a_folder_is_refused(slides, tmp_path):
    with claim(tmp_path / "out", "results"):
        second = command("quantify", slides[0], "-o", tmp_path / "out")
    assert second.returncode == 2 and "Another run" in second.stderr


def test_a_passing_fault_costs_no_finished_slide(slides, tmp_path, work_done, monkeypatch):
    out = tmp_path / "out"
    before = shutil.copytree(gpu_restore.run(slides[0], out).path, tmp_path / "before")
    with monkeypatch.context() as patch, pytest.warns(InputWarning):
        patch.setattr(passes, "_measure", lambda *_: (tmp_path / "gone").read_bytes())
        assert gpu_restore.run(slides[0], out, expand=1).failed
    work_done()
    gpu_restore.run(slides[0], out)
    assert work_done()[0] == [] and files(out) == files(before)
    assert_same_results(out, before)


def test_a_slide_that_fails_midway_gets_no_rows(slides, tmp_path):
    bad = small_slide(tmp_path, 4)
    earlier = gpu_restore.run([slides[0], bad], tmp_path / "out").cells("s4")
    before = files(tmp_path / "out")
    (bad / "0/c/2/1/1").write_bytes(b"not a chunk")
    for _ in range(2):
        with pytest.warns(InputWarning) as told:
            results = gpu_restore.run([slides[0], bad], tmp_path / "out")
        assert "set aside in" in str(told[0].message) and "damaged" in str(told[1].message)
    assert list(results.failed) == ["s4"] and not list(results.path.glob("[!.]*/s4.*"))
    aside = pd.read_parquet(results.path / ".resume/s4.earlier/s4.parquet")
    pd.testing.assert_frame_equal(aside, earlier)
    assert json.loads((results.path / "run.json").read_text())["slides"]["s4"]["status"] == "failed"
    clean = gpu_restore.run(slides[0])
    assert_same_results(results.path, clean.path)
    gpu_restore.run([slides[0], small_slide(tmp_path, 4)], tmp_path / "out")
    assert files(tmp_path / "out") == before


def test_edited_thresholds_are_not_believed_and_not_lost(tmp_path):
    table, out = small_table(0), tmp_path / "out"
    clean = gpu_restore.normalize(table, out).thresholds
    clean.assign(threshold=777).to_csv(out / "thresholds.csv", index=False, sep=";")
    with pytest.raises(InputError, match=r"has been edited.*`gates`"):
        gpu_restore.export(out, "scimap-gates", tmp_path / "gates.csv")
    with pytest.warns(InputWarning, match="is kept as thresholds-edited-"):
        pd.testing.assert_frame_equal(gpu_restore.normalize(table, out).thresholds, clean)
    (kept,) = out.glob("thresholds-edited-*.csv")
    assert (gpu_restore.normalize(table, out, gates=kept).thresholds["threshold"] == 777).all()


@pytest.mark.parametrize("part", ["cells", "normalized"])
def test_a_table_that_a_copy_cut_short_is_refused_and_made_again(part, tmp_path):
    slide, out = small_slide(tmp_path, 0), tmp_path / "out"
    clean = gpu_restore.run(slide, out).normalized()
    os.truncate(out / part / "s0.parquet", 1000)
    with pytest.raises(InputError, match="cut short; give the run's command again"):
        gpu_restore.export(out, "h5ad", tmp_path / "a.h5ad")
    again = gpu_restore.run(slide, out)
    pd.testing.assert_frame_equal(again.normalized(), clean)
    assert len(again.cells()) == len(clean)
