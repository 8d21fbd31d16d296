"""A small job that launches every kernel, for the sanitizers.

python -m tests.cuda.every_kernel            on a real GPU, under compute-sanitizer
python -m tests.cuda.every_kernel FILE       on the emulator; pickles its launches and answers
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from gpu_restore.backends import get_backend
from gpu_restore.cells.measure import measure_tile
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.survey import survey
from gpu_restore.restore.ssc import split_angles
from gpu_restore.window import Window
from tests import emulator

TILE = Window(0, 75, 0, 107)


def nuclei(diameter):
    """Crowded discs, with one on every corner, where an index is likeliest to run over."""
    rng, (y, x) = np.random.default_rng(diameter), np.mgrid[TILE.slices]
    scattered = rng.uniform(0, TILE.shape, (TILE.size // diameter**2 // 2, 2))
    centres = [*scattered, *((row, column) for row in (2, 72) for column in (2, 104))]
    distance = np.min([np.hypot(y - row, x - column) for row, column in centres], axis=0)
    return rng.poisson(100 + 3000 / (1 + np.exp(distance - diameter / 2)))


def cells(backend, diameter, dtype):
    """The labels, numbered by seed."""
    pixels = nuclei(diameter).astype(dtype)
    recipe = survey(lambda window: pixels[window.slices], TILE.shape, backend, diameter)
    codes, seeds = map(backend.device.to_host, segment_tile(pixels, TILE, TILE, recipe, backend))
    return np.append(0, 2 + 2 * np.argsort(np.argsort(seeds)))[codes // 2] + codes % 2


def answers(backend, objects=True):
    found = {"small": cells(backend, 9, "u2"), "large": cells(backend, 28, "f4")}
    codes = found["small"].astype(np.uint32)
    for dtype in ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]:
        block = np.random.default_rng(0).integers(0, 99, (5, *TILE.shape)).astype(dtype)
        found[dtype] = measure_tile(codes, int(codes.max()) // 2, [block], TILE, backend)
    angles = np.sort(np.random.default_rng(0).uniform(0, 1.5, (5, 32)))
    found["ssc"] = split_angles(angles, backend)
    if objects:
        from gpu_restore.unmixing.objects import find_objects

        found["objects"] = find_objects(nuclei(6), nuclei(28), backend).to_numpy()
    return found


if __name__ == "__main__" and sys.argv[1:]:
    with emulator.emulated() as card, card.recording() as steps:
        card.seed = 2
        found = answers(get_backend("cuda"))
    launched = {step.name for step in steps if step.kind == "kernel"}
    Path(sys.argv[1]).write_bytes(pickle.dumps((launched, found)))
elif __name__ == "__main__":
    from importlib.util import find_spec

    import cupy

    cupy.cuda.set_allocator(None)  # the pool's large blocks would hide an overrun
    answers(get_backend("cuda"), objects=bool(find_spec("cucim")))
