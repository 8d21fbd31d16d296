import os
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from gpu_restore.backends import get_backend, select
from tests import emulator
from tests.tools import require

REAL_GPU = select.cuda_problem() is None
if not REAL_GPU:
    emulator.install()


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on the `cuda` backend; set by its fixtures")


def pytest_itemcollected(item):
    if "cuda" in item.fixturenames:
        item.add_marker("gpu")


@pytest.fixture(autouse=True, scope="session")
def one_thread_of_blas():
    """The tests run on every core already, and these libraries' threads would spin against them."""
    os.environ["OMP_NUM_THREADS"] = "1"  # for scikit-learn, which is loaded later
    with threadpool_limits(1):
        yield


@pytest.fixture
def cuda():
    """The `cuda` backend: on a real GPU where there is one, else on the emulator."""
    if REAL_GPU:
        yield get_backend("cuda")
    else:
        require(emulator.missing())
        with emulator.emulated():
            yield get_backend("cuda")


@pytest.fixture(params=["numpy", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else get_backend("numpy")


@pytest.fixture
def card(cuda):
    """The emulated GPU's books, for tests that count its steps or limit its memory."""
    if REAL_GPU:
        pytest.skip("a real GPU takes the emulator's place")
    from tests.emulator.card import card

    return card


@pytest.fixture
def no_gpu(monkeypatch):
    """A machine without a GPU, whatever this one has."""
    monkeypatch.setattr(select, "_has_driver", lambda: False)


@pytest.fixture(scope="session")
def data():
    """The folder of public data."""
    if not os.environ.get("GPU_RESTORE_DATA"):
        pytest.skip("GPU_RESTORE_DATA is not set")
    return Path(os.environ["GPU_RESTORE_DATA"]).resolve()
