"""Compressed chunks, sound and damaged, as the backends' decoders take them."""

import zlib

import imagecodecs
import numpy as np

from gpu_restore.backends.protocol.chunks import Encoding

ROWS, COLUMNS = 48, 80


def planes(rng, dtype="u2", shape=(ROWS, COLUMNS)):
    """Each kind asks for other parts of a codec: long runs, far repeats, rare codes, no gain."""
    top = np.iinfo(dtype).max
    smooth = rng.poisson(20 + 15 * np.sin(np.indices(shape).sum(axis=0) / 9))
    return [
        plane.astype(dtype)
        for plane in (
            smooth,
            rng.integers(0, top, shape, endpoint=True),
            np.full(shape, 7),
            np.resize(rng.integers(0, top, 701), shape),
            np.minimum(rng.geometric(0.3, shape) ** 2, 255),
            smooth * (rng.random(shape) < 0.05),
        )
    ]


def compressed(codec, plane, rng):
    if codec == "lzw":
        return imagecodecs.lzw_encode(plane.tobytes())
    if codec == "blosc":
        return imagecodecs.blosc_encode(
            plane,
            level=int(rng.choice([0, 1, 5, 5, 9])),
            compressor=str(rng.choice(["lz4", "lz4hc"])),
            shuffle=int(rng.integers(2)),
            typesize=plane.itemsize,
            blocksize=int(rng.choice([0, 256, 1000, 4096])),
        )
    way = rng.integers(8)
    if way > 5:
        return imagecodecs.deflate_encode(plane.tobytes(), level=int(rng.integers(1, 13)))
    packer = zlib.compressobj(6 * bool(way), memLevel=int(rng.integers(1, 10)), strategy=way % 5)
    return packer.compress(plane.tobytes()) + packer.flush()


def damaged(chunk, rng):
    """Cut short, or with a bit, a byte or a stretch changed; half of the time near its start."""
    data = np.frombuffer(chunk, np.uint8).copy()
    at = rng.integers(min(len(data), rng.choice([40, len(data)])))
    way = rng.integers(4)
    if way == 0:
        return chunk[: max(at, 1)]
    stretch = data[at : at + (1, 1, 30)[way - 1]]
    stretch ^= (
        rng.integers(1, 256, len(stretch), np.uint8) if way > 1 else 1 << int(rng.integers(8))
    )
    return data.tobytes()


def decoded(backend, codec, chunks, dtype="u2", shape=(ROWS, COLUMNS)):
    """A plane for each chunk, or None if the backend doubts any."""
    table, stream = np.zeros((len(chunks), 6), np.int64), np.frombuffer(b"".join(chunks), np.uint8)
    table[:, 1], table[:, 3] = list(map(len, chunks)), range(len(chunks))
    table[:, 0] = table[:, 1].cumsum() - table[:, 1]
    table[:, 2] = np.prod(shape) * np.dtype(dtype).itemsize

    def read(buffer, first):
        buffer[:] = np.pad(stream[first:], (0, len(buffer)))[: len(buffer)]

    out = backend.device.xp.empty((len(chunks), *shape), dtype)
    is_sound = backend.chunks.decode(Encoding(codec, *shape), table, read, out)
    return backend.device.to_host(out) if is_sound else None


def fuzz(backend, codec, seed, count):
    """Pairs of a damaged chunk and what the backend makes of it."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        chunk = damaged(compressed(codec, planes(rng)[number % 6], rng), rng)
        yield chunk, decoded(backend, codec, [chunk])
