"""Throughput on this machine, beside the floor (only reading) and a scikit-image peer."""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from gpu_restore.api.commands import quantify, run
from gpu_restore.api.parameters import documented
from gpu_restore.backends import Backend, get_backend
from gpu_restore.errors import InputError
from gpu_restore.executor.opening import open_executor
from gpu_restore.executor.progress import bar, timed
from gpu_restore.inputs.types import AnyPath, BackendName, Markers
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.opening import open_image, open_with_panel
from gpu_restore.io.results.layout import slide_path
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.steps.tiling import make_tiling
from gpu_restore.tools.peer import peer_quantify
from gpu_restore.tools.simulate import simulate
from gpu_restore.window import Window

_PEER_SIDE = 4096  # the peer holds its image whole, so it gets at most this much of the slide
_STAGES = {
    "floor": "only reading (the floor)",
    "run": "run",
    "quantify": "  quantify",
    **{stage: f"    {stage}" for stage in ("survey", "label", "measure", "table")},
    **{stage: f"  {stage}" for stage in ("normalize", "report")},
    "given_mask": "quantify --mask",
}
_OTHERS = {
    "times_faster_than_peer": "quantify: times faster than that",
    "times_the_floor": "quantify: times the floor",
    "peak_memory_mb": "quantify: peak memory, MB",
}


@documented(
    image="Your own slide. By default a simulated one.",
    size="The side of the simulated slide, in pixels.",
    channels="Its channels.",
)
def bench(
    image: AnyPath | None = None,
    *,
    size: int = 4096,
    channels: int = 20,
    markers: Markers | None = None,
    nuclear: str | None = None,
    backend: BackendName = "auto",
    workers: int | None = None,
    tile: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Time each stage on `image`, or on a simulated slide of that size, in this process.

    Kernels are compiled and the slide is read once beforehand, so neither counts. With a GPU,
    the same figures for the CPU are under "numpy".
    """
    chosen = get_backend(backend).name
    with tempfile.TemporaryDirectory() as temporary:
        source, folder = image, Path(temporary)
        if source is None:
            simulate(folder, slides=1, size=size, channels=channels, workers=workers)
            source = folder / "slide1.ome.zarr"
        options = {"markers": markers, "workers": workers, "tile": tile}
        figures = _time(source, nuclear, options | {"backend": chosen}, progress)
        if chosen == "cuda":
            on_cpu = options | {"backend": "numpy"}
            figures["numpy"] = _time(source, nuclear, on_cpu, progress, figures["peer"])
    if image is None:
        figures["slide"]["source"] = "simulated"
    return figures


def _time(
    image: AnyPath,
    nuclear: str | None,
    options: dict[str, Any],
    progress: bool,
    peer: dict[str, Any] | None = None,
) -> dict[str, Any]:
    backend, workers = options["backend"], options["workers"]
    seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as temporary, bar(backend, progress, 6) as shown:
        folder = Path(temporary)
        opened, _ = open_with_panel(image, options["markers"])
        _warm_up(opened, backend=backend, workers=workers)
        if backend == "cuda":  # CuPy compiles more kernels when it meets a slide of several tiles
            quantify(image, nuclear=nuclear, **options)
        shown.update()
        read_floor(opened, workers)
        seconds["floor"] = read_floor(opened, workers)
        shown.update()
        with peak_memory() as peak, timed(seconds, "quantify"):
            results = quantify(image, folder / "out", nuclear=nuclear, **options)
        if results.failed:
            raise InputError(*results.failed.values())
        (slide,) = results.slides
        record = results.record(slide)
        measured = record.image
        assert measured and measured.segmentation
        shown.update()
        mask = slide_path(results.path, "labels", slide) / "cells"
        masked_floor = seconds["floor"] + read_floor(open_image(mask), workers)
        with timed(seconds, "given_mask"):
            quantify(image, folder / "masked", mask=mask, **options)
        shown.update()
        later = run(image, folder / "out", nuclear=nuclear, **options).info["timings"]
        shown.update()
        peer = peer or _peer(opened, measured.segmentation)
        shown.update()

    pixels, cells = opened.shape[0] * opened.shape[1], record.cells
    by_pixel = {"floor": seconds["floor"], **measured.timings, **seconds}
    by_cell = {"table": by_pixel.pop("table"), **{n: later[n] for n in ("normalize", "report")}}
    by_pixel["run"] = seconds["quantify"] + later["normalize"] + later["report"]
    stages = {
        **{n: _stage(s, megapixels_per_second=pixels / 1e6) for n, s in by_pixel.items()},
        **{n: _stage(s, cells_per_second=cells) for n, s in by_cell.items()},
    }
    return {
        "slide": {
            "source": record.source,
            "shape": [len(opened.channels), *opened.shape],
            "cells": cells,
        },
        **{name: results.info[name] for name in ("backend", "device", "workers")},
        "tile": measured.tile,
        "stages": stages,
        "peak_memory_mb": round(max(peak) / 1e6),
        "peer": peer,
        "times_faster_than_peer": round(
            pixels / 1e6 / seconds["quantify"] / peer["megapixels_per_second"], 1
        ),
        "times_the_floor": round(seconds["quantify"] / seconds["floor"], 2),
        "times_the_floor_given_a_mask": round(seconds["given_mask"] / masked_floor, 2),
    }


def as_table(figures: dict[str, Any]) -> str:
    """The figures of `bench`, for a person."""
    sides, slide = [figures, *filter(None, [figures.get("numpy")])], figures["slide"]

    def line(name: str, cells: Iterable[str]) -> str:
        return f"{name:<34}" + "".join(f"{cell:>28}" for cell in cells)

    def timing(stage: dict[str, float]) -> str:
        if "cells_per_second" in stage:
            return f"{stage['seconds']:.2f} s {stage['cells_per_second'] / 1e3:8,.0f} kcells/s"
        return f"{stage['seconds']:.2f} s {stage['megapixels_per_second']:8,.1f} Mpx/s   "

    lines = [f"{slide['source']}: {' x '.join(map(str, slide['shape']))}, {slide['cells']:,} cells"]
    lines += [f"{side['backend']}: {side['device']}, {side['workers']} threads" for side in sides]
    lines.append(line("", (side["backend"] for side in sides)))
    lines += [
        line(words, (timing(s["stages"][stage]) for s in sides)) for stage, words in _STAGES.items()
    ]
    lines.append(line("scikit-image on one core", [timing(figures["peer"])]))
    lines += [line(words, (f"{s[name]:,}" for s in sides)) for name, words in _OTHERS.items()]
    return "\n".join(text.rstrip() for text in lines)


def read_floor(image: Image, workers: int | None = None, backend: str = "numpy") -> float:
    """Seconds to read and decode every chunk once, on the same threads, and do nothing else."""
    seconds: dict[str, float] = {}
    on_gpu = backend == "cuda"
    windows = make_tiling(image.shape, image.chunks[1:], 2048, on_gpu).windows()
    with open_executor(backend, workers) as executor, timed(seconds, "floor"):
        executor.map(partial(_read, image, executor.backend), windows)
    return seconds["floor"]


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """This process's resident bytes, noted every 10 ms while the block runs."""
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            readings.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        done.set()


def _read(image: Image, backend: Backend, window: Window) -> None:
    for _ in image.blocks_for(backend, range(len(image.channels)), window):
        pass


def _warm_up(image: Image, **machine: Any) -> None:
    slide = cohort_slide(1, size=384, channels=3)
    pixels = slide.render()
    pixels = (pixels >> 5 if image.dtype.itemsize == 1 else pixels).astype(image.dtype)
    results = run(pixels, markers=slide.names, **machine)
    quantify(pixels, mask=results.labels(results.slides[0]), **machine)


def _peer(image: Image, recipe: dict[str, Any]) -> dict[str, Any]:
    """The middle of the slide, read and quantified on one core."""
    top, left = (max(0, side - _PEER_SIDE) // 2 for side in image.shape)
    window = Window(top, top + _PEER_SIDE, left, left + _PEER_SIDE).clip(Window.whole(image.shape))
    seconds: dict[str, float] = {}
    with timed(seconds, "peer"):
        pixels = image.read(range(len(image.channels)), window)
        table = peer_quantify(pixels, recipe["nuclear"], recipe["diameter"], recipe["expand"])
    stage = _stage(seconds["peer"], megapixels_per_second=window.size / 1e6)
    return {**stage, "shape": list(window.shape), "cells": len(table["label"]), "cores": 1}


def _stage(seconds: float, **amounts: float) -> dict[str, float]:
    rates = {name: round(amount / max(seconds, 1e-4), 2) for name, amount in amounts.items()}
    return {"seconds": round(seconds, 3), **rates}
