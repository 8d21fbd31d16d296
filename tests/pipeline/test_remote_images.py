"""Giving a command again, on an image that a server holds."""

from unittest import mock

import pytest

import gpu_restore
from gpu_restore import InputWarning
from gpu_restore.io.images.zarr_array import ZarrImage
from tests.images.server import serving


@pytest.fixture
def served(tmp_path):
    gpu_restore.simulate(tmp_path / "slides", slides=1, size=256, channels=4)
    with serving(tmp_path / "slides") as server:
        server.ranges = True
        yield server, f"{server.url}/slide1.ome.zarr"


def test_one_failed_request_at_opening_costs_no_finished_slide(served, tmp_path):
    server, url = served
    gpu_restore.quantify(url, tmp_path / "out")
    server.once.append("denied")
    again = gpu_restore.quantify(url, tmp_path / "out")
    assert not server.once and again.record("slide1").reused


def test_chunks_that_were_absent_count_once_they_have_come(served, tmp_path):
    server, url = served
    server.refused["/0/c/3/"] = 404
    # The fingerprint looks at some chunks only, and so may miss them.
    with mock.patch.object(ZarrImage, "fingerprint", lambda self: "same"):
        with pytest.warns(InputWarning, match="copied whole"):
            assert not gpu_restore.quantify(url, tmp_path / "out").cells().all(axis=None)
        server.refused.clear()
        again = gpu_restore.quantify(url, tmp_path / "out")
    assert again.cells().equals(gpu_restore.quantify(url).cells())
