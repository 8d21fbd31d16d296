"""Speed on a GPU: 20 channels already on the device, the same steps in cuCIM, and end to end."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gpu_restore
from benchmarks.common import data_folder, main
from benchmarks.scanned import cohort, compared, timed_run
from benchmarks.scanner_slides import CODECS, write_slides
from gpu_restore.backends import Backend, get_backend
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.select import cuda_problem
from gpu_restore.cells.measure import measure_tile
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.survey import survey
from gpu_restore.executor.self_check import check_backend
from gpu_restore.io.images.opening import open_image
from gpu_restore.simulation.cohort import section
from gpu_restore.simulation.slide import DIAMETER, SimulatedSlide
from gpu_restore.tools.bench import read_floor
from gpu_restore.window import Window, tiles

CHANNELS = 20
_RENDERED = 2048  # a larger slide repeats this much tissue
_THREADS = 4
_PROPERTIES = (
    *("label", "area", "centroid", "intensity_mean"),
    *("axis_major_length", "axis_minor_length", "eccentricity", "orientation"),
)


def simulated(side: int, backend: Backend) -> tuple[Array, Recipe]:
    """A slide on the device, tissue from edge to edge, and how to segment it."""
    shape = (min(side, _RENDERED),) * 2
    pixels = SimulatedSlide(shape, section(shape), channels=CHANNELS).render()
    recipe = survey(lambda window: pixels[0][window.slices], shape, backend, DIAMETER)
    repeats = side // shape[0]
    return backend.device.xp.tile(backend.device.to_device(pixels), (1, repeats, repeats)), recipe


def ours(image: Array, recipe: Recipe, backend: Backend, tile: int) -> int:
    """Every tile's labels on the device and its sums on the host. Returns the number of cells."""
    shape = image.shape[1:]

    def one_tile(core: Window) -> int:
        with backend.device.task():
            window = core.grow(recipe.halo, shape)
            codes, seeds = segment_tile(image[0][window.slices], window, core, recipe, backend)
            measure_tile(codes, len(seeds), [image[:, *core.slices]], core, backend)
            return len(seeds)

    with ThreadPoolExecutor(_THREADS) as pool:
        return sum(pool.map(one_tile, tiles(shape, (tile, tile))))


def with_cucim(image: Array, channels_last: Array, recipe: Recipe, backend: Backend) -> int:
    """The usual steps, on the whole slide at once. Returns the number of cells.

    cuCIM has no watershed, so each pixel of a nucleus goes to the nearest peak. It measures whole
    cells only, and leaves its table on the device.
    """
    from cucim.core.operations.morphology import distance_transform_edt
    from cucim.skimage import feature, filters, measure, segmentation

    xp = backend.device.xp
    with backend.device.task():
        smooth = filters.gaussian(image[0], sigma=recipe.diameter / 10)
        nuclear = smooth > filters.threshold_otsu(smooth)
        # With `min_distance` in place of a footprint, cuCIM would thin the peaks on the CPU.
        footprint = xp.ones((int(recipe.diameter / 3) * 2 + 1,) * 2, bool)
        depth = distance_transform_edt(nuclear)
        peaks = feature.peak_local_max(depth, footprint=footprint, exclude_border=False)
        seeds = xp.zeros(nuclear.shape, bool)
        seeds[peaks[:, 0], peaks[:, 1]] = True
        nuclei = segmentation.expand_labels(measure.label(seeds), distance=recipe.diameter)
        cells = segmentation.expand_labels(nuclei * nuclear, distance=recipe.expand)
        return len(measure.regionprops_table(cells, channels_last, properties=_PROPERTIES)["label"])


def _timed(work: Callable[[], int], pixels: int, repeats: int) -> dict:
    """The median time, after a run that compiles the kernels and fills the memory pools."""
    cells, seconds = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    median = sorted(seconds)[repeats // 2]
    return {"cells": cells, "seconds": median, "gigapixels_per_second": pixels / median / 1e9}


def on_device(side: int = 8192, tile: int = 4096, repeats: int = 5) -> dict:
    backend = get_backend("cuda")
    check_backend(backend)
    image, recipe = simulated(side, backend)
    figures = {"device": backend.device.describe(), "side": side, "channels": CHANNELS}
    timed = partial(_timed, pixels=side**2, repeats=repeats)
    figures["ours"] = {"tile": tile, **timed(partial(ours, image, recipe, backend, tile))}
    try:
        import cucim  # noqa: F401
    except ModuleNotFoundError:
        return figures | {"cucim": "not installed"}
    try:
        channels_last = backend.device.to_device(image.transpose(1, 2, 0))
        figures["cucim"] = timed(partial(with_cucim, image, channels_last, recipe, backend))
    except Exception as error:  # whatever goes wrong with the peer, our own figures stand
        return figures | {"cucim": f"failed: {error!r}"}
    figures["times_faster_than_cucim"] = figures["cucim"]["seconds"] / figures["ours"]["seconds"]
    return figures


def warm_up() -> None:
    """Compile both backends' kernels into their caches, so that no timed step waits for that."""
    gpu_restore.bench(size=256, channels=3, backend="cuda")


def end_to_end(side: int = 8192) -> dict:
    """From a compressed slide on disk, against the CPU backend and against only decoding it."""
    figures = gpu_restore.bench(size=side, channels=CHANNELS, backend="cuda")
    on_gpu, on_cpu = (side["stages"]["run"]["seconds"] for side in (figures, figures["numpy"]))
    return figures | {
        "run_times_faster_than_numpy": round(on_cpu / on_gpu, 2),
        "run_times_the_floor": round(on_gpu / max(figures["stages"]["floor"]["seconds"], 1e-3), 2),
    }


def decoders(side: int = 8192, repeats: int = 3) -> dict:
    """GB of pixels a second from a cached file to each backend's memory, on all threads."""
    figures: dict[str, dict] = {codec: {} for codec in CODECS}
    for codec in CODECS:
        with tempfile.TemporaryDirectory() as folder:
            image = open_image(*write_slides(data_folder(), Path(folder), codec, 1, side))
            size = len(image.channels) * side**2 * image.dtype.itemsize
            for name in ("cuda", "numpy"):
                seconds = min(read_floor(image, backend=name) for _ in range(repeats))
                figures[codec][name] = round(size / seconds / 1e9, 1)
    return figures


def scanned_cohort(codec: str, side: int = 8192) -> dict:
    return cohort(data_folder(), codec, 4, side, ["cuda", "numpy"], repeats=1, cold=False)


def many_slides(slides: int = 196, side: int = 512) -> dict:
    with tempfile.TemporaryDirectory() as temporary:
        folder, figures = Path(temporary), {}
        shapes = {"as_one_slide": (1, round(side * slides**0.5)), "many": (slides, side)}
        for shape, (count, size) in shapes.items():
            sheet = gpu_restore.simulate(folder / shape, slides=count, size=size)
            runs = {name: timed_run([sheet], name, folder / name) for name in ("cuda", "numpy")}
            figures[shape] = runs | compared(folder, runs)
        return figures.pop("many") | figures


def measure(data: Path | None) -> dict:
    if problem := cuda_problem():
        return {"not_measured": problem}
    figures = {part.__name__: part() for part in (on_device, end_to_end, many_slides)}
    return figures | (
        {"decoders": decoders()} | {c: scanned_cohort(c) for c in CODECS} if data else {}
    )


if __name__ == "__main__":
    main(measure)
