import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pytest

from gpu_restore.backends import get_backend, select
from gpu_restore.cells.measure import measure_tile
from gpu_restore.errors import BackendError, DeviceMemoryError, InputError
from gpu_restore.executor.opening import open_executor
from gpu_restore.host import on_host
from gpu_restore.io.images.opening import open_image
from gpu_restore.window import Window

CODES = np.arange(40 * 50, dtype=np.uint32).reshape(40, 50) // 9 % 20
WINDOW = Window.whole(CODES.shape)


def measure(backend, channels):
    """As the pipeline does it. Channel `i` is `i` everywhere."""

    def blocks():
        for i in range(channels):
            block = backend.device.host_buffer((1, *CODES.shape), np.uint16)
            block[:] = i
            yield block

    with backend.device.task():
        return measure_tile(CODES, 9, blocks(), WINDOW, backend)


def test_auto_takes_a_gpu(cuda):
    assert get_backend("auto") == cuda


def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_refused(no_gpu):
    assert get_backend("auto").name == "numpy"
    with pytest.raises(BackendError, match=r"no NVIDIA GPU driver.*backend=.numpy"):
        get_backend("cuda")
    with pytest.raises(InputError, match="auto, numpy, cuda"):
        get_backend("opencl")


def test_a_driver_without_a_usable_device_is_refused(cuda, monkeypatch):
    runtime = cuda.device.xp.cuda.runtime

    def no_device():
        raise runtime.CUDARuntimeError(100)

    monkeypatch.setattr(runtime, "getDeviceCount", no_device)
    assert get_backend("auto").name == "numpy"
    with pytest.raises(BackendError, match="cudaErrorNoDevice"):
        get_backend("cuda")


@pytest.mark.parametrize(("driver", "advice"), [(False, "driver"), (True, "gpu-restore[cuda13]")])
def test_a_machine_without_cupy_is_told_what_it_lacks(driver, advice):
    script = (
        "import sys; sys.modules['cupy'] = None\n"
        "from gpu_restore.backends import select\n"
        f"select._has_driver = lambda: {driver}\n"
        "print(select.get_backend().name, select.cuda_problem())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("numpy")
    assert advice in output


def test_the_emulated_gpu_is_gone_after_its_tests():
    assert select._has_driver.__module__ == select.__name__


@pytest.mark.parametrize("family", ["device", "segment", "measure", "ssc", "kmeans", "objects"])
def test_each_backend_matches_the_protocol(backend, family):
    protocols = vars(import_module(f"gpu_restore.backends.protocol.{family}"))
    (protocol,) = (value for name, value in protocols.items() if name.endswith("Ops"))
    for name, method in vars(protocol).items():
        if not name.startswith("_"):
            found = inspect.signature(getattr(getattr(backend, family), name))
            assert list(found.parameters) == list(inspect.signature(method).parameters)[1:]


def test_arrays_reach_the_device_contiguous_and_come_back(backend):
    device = backend.device
    for host in [CODES, CODES.T, CODES[::2, 1:], np.tile(CODES, (20, 20))]:
        array = device.to_device(host)
        assert array.flags.c_contiguous
        assert np.array_equal(device.to_host(device.to_device(array[:, ::2])), host[:, ::2])


def test_the_cpu_backend_takes_device_arrays(cuda):
    array = cuda.device.to_device(CODES)
    assert np.array_equal(get_backend("numpy").device.to_device(array), CODES)


def test_tasks_in_many_threads_keep_apart(backend):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda channels: measure(backend, channels), range(1, 13)))
    for channels, sums in enumerate(results, 1):
        assert np.array_equal(sums.totals[..., 0], sums.area[..., None] * np.arange(channels))


def test_tasks_reuse_their_streams_and_so_their_memory(cuda):
    streams = []
    for _ in range(2):
        with cuda.device.task():
            streams.append(cuda.device.xp.cuda.get_current_stream())
    assert streams[0] is streams[1]
    assert streams[0] is not cuda.device.xp.cuda.get_current_stream()


def test_the_host_waits_only_after_the_last_channel_and_blocks_do_not_pile_up(cuda, card):
    with card.recording() as steps:
        measure(cuda, 30)
        peak = card.peak - card.used
    kinds = [step.kind for step in steps]
    assert kinds.count("kernel") == 31
    assert "kernel" not in kinds[kinds.index("wait") :]
    assert peak < 10 * CODES.size * 2


def test_running_out_of_memory_is_the_backends_own_error_and_passes(cuda, card):
    with card.memory_limit(1000):
        assert cuda.device.free_memory() == 1000
        with pytest.raises(cuda.device.xp.cuda.memory.OutOfMemoryError):
            measure(cuda, 2)
    assert measure(cuda, 2).area.sum() == (CODES > 1).sum()


def test_a_task_that_ran_out_of_memory_holds_none_of_it(cuda, card):
    def greedy():
        held = []
        while True:
            held.append(cuda.device.to_device(CODES))

    with open_executor("cuda", workers=1) as workers:
        before = card.used
        with card.memory_limit(5 * CODES.nbytes), pytest.raises(DeviceMemoryError) as raised:
            workers.call(greedy)
        assert "Out of memory" in str(raised.value)
        assert card.used <= before


def test_tasks_use_the_pool_and_leave_the_callers_allocator_as_it_was(cuda):
    xp = cuda.device.xp
    before, theirs = xp.cuda.get_allocator(), lambda size: None
    xp.cuda.set_allocator(theirs)
    try:
        with cuda.device.task():
            with cuda.device.task():
                pass
            assert xp.cuda.get_allocator() == xp.get_default_memory_pool().malloc
        assert xp.cuda.get_allocator() is theirs
    finally:
        xp.cuda.set_allocator(before)


def test_an_array_is_fetched_with_its_own_gpu_current():
    class Elsewhere:
        current = False

        @property
        @contextmanager
        def device(self):
            self.current = True
            yield

        def get(self):
            return CODES if self.current else None

    assert on_host(Elsewhere()) is CODES


def test_a_strided_array_is_not_launched_on(cuda):
    from gpu_restore.backends.cuda.launch import launch

    with pytest.raises(ValueError, match="strided"):
        launch("measure", "add_moments", (1,), (32, 8), cuda.device.to_device(CODES)[:, ::2])


@pytest.mark.parametrize(
    ("side", "workers", "chosen"),
    [
        (0, 2, "numpy"),
        (2048, 2, "numpy"),
        (8192, 2, "cuda"),
        (8192, 16, "numpy"),
        (40_000, 16, "cuda"),
    ],
)
def test_auto_opens_the_gpu_only_for_work_that_repays_it(cuda, side, workers, chosen):
    images = [open_image(np.broadcast_to(np.uint16(1), (20, side, side)))] if side else []
    with open_executor("auto", workers, local=True, images=images) as executor:
        assert executor.backend.name == chosen


def test_auto_leaves_pixels_on_the_gpu_that_are_there(cuda):
    image = open_image(cuda.device.xp.zeros((3, 64, 64), np.uint16))
    with open_executor("auto", local=True, images=[image]) as executor:
        assert executor.backend == cuda
