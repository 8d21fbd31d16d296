"""The harness has to fail on what would be wrong on a device, or its passes mean nothing."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests import emulator
from tests.tools import require

PLANTED = Path(__file__).with_name("planted.cu")
VALUES = np.arange(1, 65, dtype=np.int32)


@pytest.fixture
def cp():
    require(emulator.missing())
    from tests.emulator.libraries import cupy

    return cupy


@pytest.fixture
def fault(cp):
    from tests.emulator.card import DeviceFault

    return DeviceFault


def kernel(cp, name):
    return cp.RawModule(code=PLANTED.read_text()).get_function(name)


def run(cp, name, rows=1):
    result = cp.zeros((rows, 64), np.int32)
    kernel(cp, name)((1,), (64,), (cp.asarray(VALUES), result))
    return result.get()


def test_a_sound_kernel_is_right_from_many_threads(cp):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: run(cp, "reverse"), range(40)))
    assert (np.array(results) == VALUES[::-1]).all()


@pytest.mark.parametrize("name", ["missing_barrier", "missing_warp_barrier"])
def test_a_missing_barrier_gives_a_wrong_answer(cp, name):
    assert not np.array_equal(np.sort(run(cp, name)[0]), VALUES)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("skipped_barrier", "left without reaching its barrier"),
        ("divergent_barriers", "different barriers"),
        ("divergent_shuffle", "wait for each other"),
        ("lane_outside_mask", "missing from the mask"),
    ],
)
def test_threads_that_do_not_meet_are_a_fault(cp, fault, name, message):
    with pytest.raises(fault, match=message):
        run(cp, name)
    assert np.array_equal(run(cp, "reverse")[0], VALUES[::-1])


def test_unset_memory_is_not_zero(cp):
    assert run(cp, "unset_shared").all()
    assert cp.empty(9, np.int32).get().all()


@pytest.mark.parametrize(
    ("name", "report"),
    [("global_overrun", "heap-buffer-overflow"), ("shared_overrun", "global-buffer-overflow")],
)
def test_the_sanitizer_stops_an_overrun(cp, name, report):
    from tests.emulator.kernels import sanitizer_environment

    done = subprocess.run(
        [sys.executable, "-m", "tests.cuda.planted", name],
        env=sanitizer_environment(),
        cwd=PLANTED.parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert report in done.stderr
    assert name in done.stderr


def test_warp_calls_mean_what_the_cuda_guide_says(cp):
    lane, warps = np.arange(32), VALUES.reshape(2, 32)
    thirds = warps[:, :, None] % 3 == warps[:, None, :] % 3
    expected = [
        warps[:, lane // 8 * 8 + 3],
        warps[:, np.where(lane < 5, lane, lane - 5)],
        warps[:, np.where(lane % 16 < 11, lane + 5, lane)],
        warps[:, lane ^ 6],
        np.repeat((warps % 3 == 0) @ (1 << lane), 32),
        thirds @ (1 << lane),
        (thirds * warps[:, None, :]).sum(axis=2),
        np.full(64, 21),
    ]
    expected = np.stack([row.ravel() for row in expected]).astype(np.int32)
    assert np.array_equal(run(cp, "warp_calls", len(expected)), expected)


def test_launches_are_checked_against_the_signature(cp, fault):
    scale, array = kernel(cp, "scale"), cp.ones(8, np.float32)
    scale((1,), (8,), (array, np.float32(3)))
    assert array.tolist() == [3] * 8
    for arguments in [
        (array, 3.0),
        (array, np.float64(3)),
        (array.astype(np.int32), np.float32(3)),
        (array.get(), np.float32(3)),
        (array,),
    ]:
        with pytest.raises(TypeError):
            scale((1,), (8,), arguments)
    for grid, block in [((1,), (33,)), ((1, 65536), (8,))]:
        with pytest.raises(fault, match="cannot be launched"):
            scale(grid, block, (array, np.float32(3)))


@pytest.mark.parametrize(
    "mix",
    [
        lambda cp, a: a + VALUES,
        lambda cp, a: VALUES + a,
        lambda cp, a: a * [2],
        lambda cp, a: np.asarray(a),
        lambda cp, a: cp.sum(VALUES),
        lambda cp, a: cp.concatenate([a, VALUES]),
        lambda cp, a: a.__setitem__(slice(None), VALUES),
    ],
)
def test_host_and_device_arrays_do_not_mix(cp, mix):
    with pytest.raises(TypeError):
        mix(cp, cp.asarray(VALUES))


def test_only_names_and_keywords_that_cupy_has_exist(cp):
    array = cp.asarray(VALUES)
    assert int(cp.sum(array, axis=0)) == VALUES.sum()
    assert not hasattr(cp, "errstate")
    with pytest.raises(TypeError):
        cp.sum(array, initial=0)
    with pytest.raises(TypeError):
        cp.add(array, array, where=True)


def test_streams_must_wait_for_each_other(cp, fault):
    first, second = cp.cuda.Stream(), cp.cuda.Stream()
    with first:
        array = cp.asarray(VALUES)
    with second, pytest.raises(fault, match="races"):
        array.sum()
    first.synchronize()
    with second:
        array.sum()
        del array
        with pytest.raises(fault, match="freed while"):
            second.synchronize()


def test_pinned_memory_may_not_change_during_its_upload(cp, fault):
    from tests.emulator.libraries import cupyx

    buffer = cupyx.empty_pinned(4, np.int32)
    array = cp.asarray(buffer)
    buffer[:] = 1
    with pytest.raises(fault, match="overwritten"):
        array.get()


def test_other_libraries_never_meet_the_stand_in(cp, cuda, card):
    import cupy

    assert cuda.device.xp is cp
    assert cupy is not cp
    assert hasattr(cupy, "ElementwiseKernel")
