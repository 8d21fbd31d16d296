import shutil
import warnings

import pytest

import gpu_restore
from tests.report.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium(offline=False) as browser:
        yield browser


@pytest.fixture(scope="session")
def array(tmp_path_factory):
    """Two sections of four cores. Tests that change the results use `results`."""
    folder = tmp_path_factory.mktemp("viewer")
    sheet = gpu_restore.simulate(folder / "slides", slides=2, size=1024, channels=5, tma=True)
    with warnings.catch_warnings(action="ignore"):
        return gpu_restore.run(
            sheet, folder / "out", tma=True, report=False, clusters=3, backend="numpy"
        )


@pytest.fixture
def results(array, tmp_path):
    return gpu_restore.Results(shutil.copytree(array.path, tmp_path / "out"))
