"""What the viewer's server answers, to whom, and what it writes."""

import json
import re
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
from imagecodecs import jpeg8_decode
from skimage.transform import downscale_local_mean

import gpu_restore
from gpu_restore import InputError
from gpu_restore.io.images.opening import open_image
from gpu_restore.pipeline.folder.corrections import waiting_gates
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.viewer.pixels import AbandonedError, Pixels, Tile, as_long_as
from gpu_restore.viewer.server import serving
from tests.report.helpers import table
from tests.viewer.helpers import ask

QUICK = {"report": False, "clusters": 2, "backend": "numpy"}


def test_the_command_serves_on_loopback_until_it_is_stopped(array):
    command = [sys.executable, "-m", "gpu_restore", "view", array.path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{32}/", address)
            sockets = psutil.Process(process.pid).net_connections()
            assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
            assert ask(address)[0] == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0


def test_nothing_is_served_without_the_token_or_beyond_the_results(results):
    with serving(results) as address:
        for path in ("/", "/wrong/", "/wrong/scene/0", "//scene/0"):
            assert ask(address, path)[0] == 403
        assert ask(address, "/wrong/corrections", [["slide1_A1", "CD3", 5, False]])[0] == 403
        assert ask(address, host="elsewhere.test")[0] == 403
        assert ask(address, host="localhost:9999")[0] == 200  # the near end of a tunnel
        for path in ("run.json", "../run.json", "%2e%2e/run.json", "scene/-1", "apply"):
            assert ask(address, path)[0] == 404
        for path in ("scene/9", "cell/0/99999", "owners/0/40/0/0", "pixels/0/0/9/0"):
            assert ask(address, path)[0] == 400
        for gate in (["nobody", "CD3", 5], ["slide1_A1", "DAPI", 5], ["slide1_A1", "CD3", -1]):
            assert ask(address, "corrections", [[*gate, False]])[0] == 409
        with pytest.raises(InputError, match="name another"):
            gpu_restore.view(results, port=urlsplit(address).port)
    assert not (results.path / "viewer-gates.csv").exists()


@pytest.mark.parametrize("level", [0, 1])
def test_tiles_are_the_slides_pixels_and_cells(array, level):
    place, step = f"1/{level}/{1 - level}/0", 2**level
    window = np.s_[: 512 * step, 512 * (1 - level) :]
    with serving(array) as address:
        looks = json.dumps([[1, "#00ff00", 100, 1500]])
        shown = jpeg8_decode(ask(address, f"pixels/{place}", looks=looks)[1]).astype(float)
        owners = np.frombuffer(ask(address, f"owners/{place}")[1], "<i4").reshape(512, 512)
    true = downscale_local_mean(np.asarray(array.image("slide2"))[1][window], step)
    assert np.abs(shown[..., 1] - 255 * ((true - 100) / 1400).clip(0, 1)).mean() < 2
    assert shown[..., [0, 2]].mean() < 2
    ids = np.append(array.cells("slide2")["CellID"], 0)
    labels = np.asarray(array.labels("slide2"))[window][level::step, level::step]
    np.testing.assert_array_equal(ids[owners], labels)


@pytest.mark.parametrize("has_pyramid", [False, True])
def test_coarse_tiles_come_from_the_pyramid_or_from_every_pixel(tmp_path, has_pyramid):
    slide = cohort_slide(0, size=200, channels=2)
    image = np.pad(slide.render(), [(0, 0), (0, 0), (4000, 0)], constant_values=3)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        options = {"tile": (128, 128), "compression": "zlib"}
        file.write(image, subifds=int(has_pyramid), metadata={"axes": "CYX"}, **options)
        if has_pyramid:
            file.write(image[:, ::4, ::4] + 1000, subfiletype=1, **options)
    results = gpu_restore.quantify(tmp_path / "a.ome.tif", markers=slide.names, nucleus_diameter=18)
    pixels = Pixels(results, "a", open_image(tmp_path / "a.ome.tif"))
    with as_long_as(lambda: False), pytest.raises(AbandonedError):
        pixels.plane(1, Tile(4, 0, 0))
    true = (
        downscale_local_mean(image[1, ::4, ::4] + 1000, 4)
        if has_pyramid
        else downscale_local_mean(image[1], 16)
    )
    np.testing.assert_allclose(
        pixels.plane(1, Tile(4, 0, 0))[:12, :262], true[:12, :262], rtol=1e-5
    )


def test_applying_gives_what_the_command_gives_and_needs_no_input(tmp_path):
    tables = {name: table(i, gains=1 + i) for i, name in enumerate(["a", "=b", "c"])}
    options = QUICK | {"pairs": {"CD45": "aSMA"}, "rule": "p99", "keep_artefacts": True}
    options |= {"cell_types": {"T": {"CD3": "pos"}}, "report": True}
    options |= {"metadata": pd.DataFrame({"sample": ["a"], "arm": ["01"]})}
    results = gpu_restore.normalize(tables, tmp_path / "out", gates={"c": {"Ki67": 9}}, **options)
    with serving(results) as address:
        corrections = [["=b", "CD3", 1.234, True], ["c", "Ki67", None, False]]
        assert ask(address, "corrections", corrections)[0] == ask(address, "apply", [])[0] == 200
        assert ask(address, "scene/0", stamp="earlier")[0] == 409
    gates = results.path / "viewer-gates.csv"
    ours, theirs = (
        gpu_restore.Results(results.path),
        gpu_restore.normalize(tables, gates=gates, **options),
    )
    assert ours.gates == [["=b", "CD3", 1.234, True]]
    for part in (lambda r: r.thresholds, lambda r: r.normalized(), lambda r: r.cell_types()):
        pd.testing.assert_frame_equal(part(ours), part(theirs))
    assert "1.234" in (ours.path / "report.html").read_text(encoding="utf-8")
    assert not waiting_gates(ours) and not list(ours.path.glob("gates-earlier*"))


@pytest.mark.parametrize("folder", ["tests/format_1", "tests/format_2/out", "tests/format_3"])
def test_an_earlier_releases_results_can_be_corrected_but_not_applied(tmp_path, folder):
    results = gpu_restore.Results(shutil.copytree(folder, tmp_path / "out"))
    with serving(results) as address:
        for path in ("", "scene/0", "evidence/0/0", "cell/0/0", "owners/0/0/0/0"):
            assert ask(address, path)[0] == 200
        gate = [next(iter(results.samples)), results.markers[0], 5, False]
        assert ask(address, "corrections", [gate])[0] == 200
        status, why = ask(address, "apply", [])
    assert status == 409 and b"command again" in why


def test_cells_without_thresholds_are_refused():
    with pytest.raises(InputError, match="no thresholds yet"):
        gpu_restore.view(gpu_restore.quantify(np.zeros((40, 40))))
