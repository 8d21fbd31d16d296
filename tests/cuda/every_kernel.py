"""A small job that launches every kernel, for the sanitizers.

python -m tests.cuda.every_kernel            on a real GPU, under compute-sanitizer
python -m tests.cuda.every_kernel FILE       on the emulator; pickles its launches and answers
"""

import pickle
import sys
from pathlib import Path
from unittest import mock

import imagecodecs
import numpy as np

from gpu_restore.backends import get_backend
from gpu_restore.cells.measure import measure_tile
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.survey import survey
from gpu_restore.restore.ssc import split_angles
from gpu_restore.unmixing.objects import join_tiles, open_field, tile_objects
from gpu_restore.window import Window
from tests import emulator
from tests.cuda import chunks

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


def answers(backend):
    found = {"small": cells(backend, 9, "u2"), "large": cells(backend, 28, "f4")}
    codes = found["small"].astype(np.uint32)
    for dtype in ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]:
        block = np.random.default_rng(0).integers(0, 99, (5, *TILE.shape)).astype(dtype)
        found[dtype] = measure_tile(codes, int(codes.max()) // 2, [block], TILE, backend)
    angles = np.sort(np.random.default_rng(0).uniform(0, 1.5, (5, 32)))
    found["ssc"] = split_angles(angles, backend)
    tagged, dna = nuclei(6), nuclei(28)
    field = open_field(TILE.shape, lambda w: tagged[w.slices], lambda w: dna[w.slices])
    found["objects"] = join_tiles([tile_objects(field, TILE, backend)]).to_numpy()
    return found


def decode_chunks(cuda, damaged=150):
    """Sound and damaged chunks of every codec. Then labels are compressed."""
    rng = np.random.default_rng(0)
    for codec, dtype in zip(cuda.chunks.CODECS, ["u1", "u2", "u4"], strict=True):
        truth = chunks.planes(rng, dtype)
        packed = [chunks.compressed(codec, plane, rng) for plane in truth]
        np.testing.assert_array_equal(chunks.decoded(cuda, codec, packed, dtype), truth)
        assert sum(found is None for _, found in chunks.fuzz(cuda, codec, 1, damaged))
    for labels in truth:
        for *_, frame in cuda.chunks.encode_labels(labels[:-1, :-1], labels.shape):
            stored = np.frombuffer(imagecodecs.blosc_decode(frame), "u4").reshape(labels.shape)
            np.testing.assert_array_equal(stored, np.pad(labels[:-1, :-1], (0, 1)))


def on_the_emulator(path):
    with emulator.emulated() as card, card.recording() as steps:
        card.seed = 2
        found = answers(get_backend("cuda"))
        decode_chunks(get_backend("cuda"))
    launched = {step.name for step in steps if step.kind == "kernel"}
    path.write_bytes(pickle.dumps((launched, found)))


def on_the_gpu():
    cuda, cpu = get_backend("cuda"), get_backend("numpy")
    runtime = cuda.device.xp.cuda
    runtime.set_allocator(None)  # for good: the pool's large blocks would hide an overrun
    with mock.patch.object(runtime, "set_allocator"), cucim_on_the_cpu(cuda, cpu):
        answers(cuda)
        decode_chunks(cuda, damaged=30)


def cucim_on_the_cpu(cuda, cpu):
    """Its kernels are not ours to check, and it may not be installed."""

    def label(mask):
        labels, count = cpu.objects.label(mask.get())
        return cuda.device.to_device(labels), count

    def thin(mask):
        return cuda.device.to_device(cpu.objects.thin(mask.get()))

    return mock.patch.multiple(cuda.objects, label=label, thin=thin)


if __name__ == "__main__":
    on_the_emulator(Path(sys.argv[1])) if sys.argv[1:] else on_the_gpu()
