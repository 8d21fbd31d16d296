"""Before a device is trusted with a slide, it has to give the CPU's answers on a small one."""

import threading
from collections.abc import Iterator

import numpy as np

from gpu_restore.backends import Backend, get_backend
from gpu_restore.backends.protocol.chunks import Encoding
from gpu_restore.errors import BackendError
from gpu_restore.window import Window

_TILE = Window(0, 83, 0, 101)  # odd, so that thread blocks hang over its edges
_DIAMETER = 12
_PIXEL_TYPES = {"deflate": "u2", "lzw": "u1", "blosc": "u4"}  # each has a kernel that places it

_lock = threading.Lock()
_faults: dict[str, str | None] = {}  # by device


def check_backend(backend: Backend) -> None:
    """Raise BackendError if the backend differs from the CPU's. A process checks a device once."""
    reference = get_backend("numpy")
    if backend == reference:
        return
    device = backend.device.describe()
    with _lock:
        if device not in _faults:
            _faults[device] = _fault(backend, reference)
    if _faults[device]:
        raise BackendError(
            f"The GPU ({device}) failed its self-check: {_faults[device]}. "
            "Use --backend numpy, and report this with the output of `gpu-restore doctor`."
        )


def _fault(backend: Backend, reference: Backend) -> str | None:
    try:
        with backend.device.task():
            # Stage by stage, so that wrong labels never reach the next kernel.
            for (what, ours), (_, expected) in zip(
                _answers(backend), _answers(reference), strict=True
            ):
                if ours.shape != expected.shape or not np.allclose(ours, expected, 0, atol=1e-6):
                    return f"its {what} differ from the CPU's"
            for codec in backend.chunks.CODECS:
                if not _decodes(backend, codec):
                    return f"its {codec} decoder does not give back the pixels"
    except BackendError:
        raise
    except RuntimeError as error:  # the base of CUDA's errors
        return str(error).partition("\n")[0]
    return None


def _answers(backend: Backend) -> Iterator[tuple[str, np.ndarray]]:
    from gpu_restore.backends.protocol.ssc import LANDMARKS
    from gpu_restore.cells.measure import measure_tile
    from gpu_restore.cells.segment import segment_tile
    from gpu_restore.cells.survey import survey
    from gpu_restore.restore.ssc import RIDGE, SPARSITY, STEPS

    rng = np.random.default_rng(0)
    image = rng.integers(0, 2**16, (3, *_TILE.shape), np.uint16)
    image[0] = _nuclei(rng)
    recipe = survey(lambda window: image[0][window.slices], _TILE.shape, backend, _DIAMETER)
    codes, seeds = segment_tile(image[0], _TILE, _TILE, recipe, backend)
    seeds = backend.device.to_host(seeds)
    order = np.argsort(seeds)  # a backend may number a tile's cells in any order
    yield "seeds", seeds[order]
    labels = backend.labels.final_labels(codes, np.argsort(order) + 1)
    yield "labels", np.stack([backend.device.to_host(each) for each in labels])

    block = backend.device.host_buffer(image.shape, image.dtype)
    block[:] = image
    for sums in measure_tile(codes, len(seeds), [block], _TILE, backend):
        yield "sums", sums[order]

    angles = np.sort(rng.uniform(0, np.pi / 2, (5, LANDMARKS)))
    points = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    yield "SSC weights", backend.ssc.represent(points, SPARSITY, RIDGE, STEPS)


def _decodes(backend: Backend, codec: str) -> bool:
    """Tissue, long repeats and noise, since each takes another way through a decoder."""
    import imagecodecs

    rng = np.random.default_rng(0)
    light, noise = _nuclei(rng), rng.integers(2**32, size=_TILE.shape)
    pixels = np.stack([light, light >> 10, noise]).astype(_PIXEL_TYPES[codec])
    stored = imagecodecs.delta_encode(pixels).byteswap()
    options = {"compressor": "lz4", "typesize": stored.itemsize} if codec == "blosc" else {}
    chunks = [getattr(imagecodecs, f"{codec}_encode")(plane, **options) for plane in stored]
    starts = np.cumsum([0, *map(len, chunks)])
    table = np.array([[starts[c], len(chunks[c]), stored[c].nbytes, c, 0, 0] for c in range(3)])

    def read(buffer: np.ndarray, first: int) -> None:
        buffer[:] = np.frombuffer(b"".join(chunks) + bytes(len(buffer)), "u1", len(buffer), first)

    out = backend.device.xp.empty(pixels.shape, pixels.dtype)
    is_sound = backend.chunks.decode(Encoding(codec, *_TILE.shape, True, True), table, read, out)
    return is_sound and np.array_equal(backend.device.to_host(out), pixels)


def _nuclei(rng: np.random.Generator) -> np.ndarray:
    """Noisy discs on a shaken grid, some touching and some cut by the edge."""
    y, x = np.mgrid[_TILE.slices]
    pitch = 3 * _DIAMETER // 2
    grid = np.stack([y, x])[:, ::pitch, ::pitch].reshape(2, -1).T
    light = np.zeros(_TILE.shape)
    for centre_y, centre_x in grid + rng.uniform(0, _DIAMETER / 2, grid.shape):
        depth = _DIAMETER / 2 - np.hypot(y - centre_y, x - centre_x)
        light = np.maximum(light, rng.uniform(2000, 6000) / (1 + np.exp(-depth)))
    return rng.poisson(light + 200)
