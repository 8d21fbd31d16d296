import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import gpu_restore
from gpu_restore.cli import main
from gpu_restore.cli.arguments import make_parser
from gpu_restore.inputs.naming import name_slides
from gpu_restore.io.paths import public
from tests.pipeline.helpers import command, files, small_slide, small_table

COMMANDS = make_parser()._subparsers._group_actions[0].choices


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_a_keyword_of_its_function(name):
    options = {action.dest for action in COMMANDS[name]._actions} - {
        "help",
        "json",
    }  # Python returns what is printed
    assert options <= set(inspect.signature(getattr(gpu_restore, name)).parameters)


def modules_loaded(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gpu_restore", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_loads_no_heavy_library():
    loaded = modules_loaded("run", "--help")
    assert "argparse" in loaded and not loaded & {"numpy", "dask", "numba", "pandas", "zarr"}


def test_quantify_loads_only_what_it_uses(slides, tmp_path):
    loaded = modules_loaded("quantify", slides[0], "-o", tmp_path / "out", "--backend", "numpy")
    assert "numba" in loaded and not loaded & {"pandas", "sklearn", "distributed", "skimage"}


REFUSALS = {
    "missing file": ("run nothing.tif", "nothing.tif does not exist"),
    "unreadable file": ("run junk.tif", "junk.tif"),
    "second file missing": ("run {0} nothing.tif", "nothing.tif"),
    "missing table": ("normalize nothing.csv", "nothing.csv"),
    "text in a table": ("normalize worded.csv", "worded.csv"),
    "unknown nuclear": ("run {0} --nuclear DAPY", "the nearest are DAPI"),
    "unknown exclude": ("quantify {0} --exclude CD54", "CD45"),
    "unknown partner": ("run {0} --pairs pairs.csv", "unknown marker 'CD54'"),
    "unknown sample": ("run {0} --gates gates.csv", "unknown sample 's9'"),
    "unknown sample of a table": ("normalize cells.csv --gates gates.csv", "unknown sample 's9'"),
    "short marker list": ("run {0} --markers markers.csv", "5 channels"),
    "mask of another shape": ("run {0} --mask mask.tif", "320"),
    "one mask for two": ("run {0} {1} --mask mask.tif", "sample sheet"),
    "the same slide twice": ("run {0} {0}", "given 2 times"),
    "no gpu": ("run {0} --backend cuda", "cuda"),
    "tile": ("run {0} --tile 0", "--tile"),
    "workers": ("run {0} --workers 0", "--workers"),
    "clusters": ("run {0} --clusters 1001", "--clusters"),
    "diameter": ("run {0} --nucleus-diameter -3", "diameter"),
    "ring": ("run {0} --expand -1", "expand"),
    "rule": ("run {0} --rule best", "best"),
}


@pytest.mark.parametrize(("line", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_is_short_and_writes_nothing(
    slides, tmp_path, monkeypatch, capsys, no_gpu, line, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk.tif").write_text("not an image")
    (tmp_path / "pairs.csv").write_text("marker,partner\nCD3,CD54\n")
    (tmp_path / "gates.csv").write_text("sample,marker,threshold\ns9,CD3,4\n")
    (tmp_path / "markers.csv").write_text("marker_name\nDAPI\nCD3\n")
    (tmp_path / "worded.csv").write_text("CD3,CD8\n" + "1,2\n" * 3000 + "high,3\n")
    small_table(0).to_csv(tmp_path / "cells.csv", index=False)
    tifffile.imwrite(tmp_path / "mask.tif", np.arange(100, dtype=np.uint8).reshape(10, 10))
    assert main([*line.format(*slides).split(), "-o", "out", "-q"]) == 2
    message = capsys.readouterr().err
    assert cause in message and message.count("\n") <= 2
    assert not (tmp_path / "out").exists()


def test_only_our_own_folders_are_overwritten(slides, tmp_path, capsys):
    out = tmp_path / "out"
    out.mkdir()
    (out / "run.json").write_text('{"someone": "else"}')
    assert main(["quantify", str(slides[0]), "-o", str(out)]) == 2
    assert files(out) == ["run.json"] and "else" in (out / "run.json").read_text()
    (out / "run.json").unlink()
    assert main(["run", str(slides[0]), "-o", str(out)]) == 0
    assert main(["run", str(slides[0]), "-o", str(out), "--gates", f"{out}/thresholds.csv"]) == 2
    assert main(["run", str(slides[0]), "-o", str(out), "--mask", f"{out}/labels/s0.ome.zarr"]) == 2
    assert main(["run", str(slides[0]), "-o", f"{slides[0]}/out"]) == 2
    assert capsys.readouterr().err.count("would be overwritten") == 2


def test_exit_status_and_summary_name_a_bad_slide(slides, tmp_path):
    bad = small_slide(tmp_path, 4)
    (bad / "0/c/2/1/1").write_bytes(b"not a chunk")
    done = command("run", slides[0], bad, "-o", tmp_path / "out")
    assert done.returncode == 1 and "Traceback" not in done.stderr and "100%" in done.stderr
    assert "1 sample from 1 slide" in done.stdout and "Failed: s4" in done.stdout
    assert "s4" in (tmp_path / "out/report.html").read_text()


def test_inputs_of_one_name_both_survive(slides, tmp_path):
    copies = [shutil.copytree(slides[i], tmp_path / f"p{i}/x/a.ome.zarr") for i in range(2)]
    results = gpu_restore.quantify(copies)
    assert results.slides == ["p0_x_a", "p1_x_a"]
    assert results.cells("p0_x_a")["DAPI"].mean() > 2 * results.cells("p1_x_a")["DAPI"].mean()
    with pytest.raises(gpu_restore.InputError, match="both be called"):
        name_slides(["x.tif", "y.tif"], ["a", "A"])


def test_a_url_is_stored_without_its_secrets():
    assert public("https://me:secret@host:81/a.zarr?token=x") == "https://host:81/a.zarr"


def test_a_newer_folder_is_refused(slides):
    results = gpu_restore.quantify(slides[0])
    (results.path / "run.json").write_text(json.dumps({**results.info, "format_version": 99}))
    with pytest.raises(gpu_restore.InputError, match=r"format version 99.*upgrade"):
        gpu_restore.Results(results.path)
    with pytest.raises(gpu_restore.InputError, match="format version 99"):
        gpu_restore.quantify(slides[0], results.path)


@pytest.mark.parametrize(
    "line",
    [
        "run a.tif -o out --gates a.csv --gates b.csv",
        "run a.tif -o out --ignore-regions a.geojson --ignore-regions b.geojson",
        "quantify a.tif -o out --mask a.png --mask b.png",
        "compare out --by response --by sex",
    ],
)
def test_a_second_file_or_column_does_not_replace_the_first(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert f"{line.split()[-2]} is given twice" in capsys.readouterr().err


def test_artefacts_add_up():
    line = "simulate -o out --artefacts fold shading --artefacts shift"
    assert make_parser().parse_args(line.split()).artefacts == ["fold", "shading", "shift"]


@pytest.mark.parametrize(
    "url",
    [
        *(f"http://me:sec{sign}ret@127.0.0.1/a.zarr" for sign in ("/", "#", "?", "[x]")),
        Path("http://127.0.0.1/a.zarr?token=secret"),
    ],
)
def test_a_malformed_url_is_refused_without_its_secrets(url):
    with pytest.raises(gpu_restore.InputError, match="URL") as refusal:
        gpu_restore.quantify(url)
    assert "sec" not in str(refusal.value)
