import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpu_restore.backends import get_backend
from gpu_restore.errors import BackendError
from gpu_restore.executor import self_check
from gpu_restore.tools.doctor import doctor


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.setattr(self_check, "_faults", {})


@pytest.fixture
def plant(cuda, monkeypatch):
    """Compile a kernel's source with a mistake in it."""
    from gpu_restore.backends.cuda import launch, sources

    def planting(right, wrong):
        assert any(right in sources.source_text(name) for name in sources.source_names())
        monkeypatch.setattr(
            launch, "source_text", lambda name: sources.source_text(name).replace(right, wrong)
        )
        launch._kernel.cache_clear()

    yield planting
    launch._kernel.cache_clear()


def test_the_check_has_cells_to_compare():
    answers = dict(self_check._answers(get_backend("numpy")))
    assert len(answers["seeds"]) >= 20


def test_a_device_is_checked_once_however_many_threads_ask(cuda, card):
    with card.recording() as steps, ThreadPoolExecutor(4) as pool:
        list(pool.map(self_check.check_backend, [cuda] * 8))
    assert [step.name for step in steps].count("add_moments") == 1


def test_a_wrong_kernel_stops_every_task_and_shows_in_doctor(cuda, plant):
    plant("step <= before", "step < before")
    for _ in range(2):
        with pytest.raises(BackendError, match=r"sums differ from the CPU's.*backend=.numpy"):
            self_check.check_backend(cuda)
    report = doctor()
    assert not report["ok"]
    assert "sums differ" in report["self_check"]


@pytest.mark.parametrize(
    ("family", "function", "spoil", "what"),
    [
        ("segment", "resample", lambda image: image[::-1].copy(), "seeds"),
        ("network", "infer", lambda maps: maps[::-1].copy(), "seeds"),
        ("ssc", "represent", lambda weights: weights * 1.01, "SSC weights"),
        ("ssc", "represent", lambda weights: weights * np.nan, "SSC weights"),
    ],
)
def test_every_stage_is_compared(cuda, monkeypatch, family, function, spoil, what):
    sound = getattr(getattr(cuda, family), function)
    monkeypatch.setattr(getattr(cuda, family), function, lambda *args: spoil(sound(*args)))
    with pytest.raises(BackendError, match=f"its {what} differ"):
        self_check.check_backend(cuda)


@pytest.mark.parametrize(
    ("codec", "right", "wrong"),
    [
        ("deflate", "255 + (back +=", "256 + (back +="),  # its own checksum refuses these pixels
        ("deflate", "value += before;", "value -= before;"),  # the predictor, after the checksum
        ("lzw", "out[to] = code;", "out[to] = code ^ 1;"),
        ("blosc", "i % distance)]", "i % distance)] ^ 1"),
    ],
)
def test_a_wrong_decoder_is_found(cuda, plant, monkeypatch, codec, right, wrong):
    monkeypatch.setattr(self_check, "_answers", lambda _: [])  # only to save time
    plant(right, wrong)
    with pytest.raises(BackendError, match=f"its {codec} decoder"):
        self_check.check_backend(cuda)


def test_a_cuda_error_is_a_refusal(cuda, monkeypatch):
    def crash(*args):
        raise cuda.device.xp.cuda.runtime.CUDARuntimeError(700)

    monkeypatch.setattr(cuda.measure, "code_sums", crash)
    with pytest.raises(BackendError, match="cudaErrorIllegalAddress"):
        self_check.check_backend(cuda)


def test_doctor_on_a_gpu(cuda):
    report = json.loads(json.dumps(doctor()))
    assert (report["ok"], report["backend"], report["self_check"]) == (True, "cuda", "passed")
    assert {"cupy", "nvrtc", "numba"} <= set(report["versions"])


def test_doctor_without_a_gpu(no_gpu):
    report = doctor()
    assert (report["ok"], report["backend"]) == (True, "numpy")
    assert "no NVIDIA GPU driver" in report["cuda"]
    assert "measure" in report["kernels"]
    assert report["versions"]["numpy"] == np.__version__
