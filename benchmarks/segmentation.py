"""Segmentation with no options, against drawn masks and beside other tools; also its overlays."""

import time
from pathlib import Path

import numpy as np
import tifffile
from skimage import io, segmentation, transform

from benchmarks.common import main, output_folder
from benchmarks.nuclei import draw_nuclei, expose, f1
from gpu_restore.backends import get_backend
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.survey import survey
from gpu_restore.io.images import open_image
from gpu_restore.pipeline.peer import watershed_nuclei
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.window import Window

CPU = get_backend("numpy")
DRAWN = {
    "5 px, few counts": (300, (5,), {"cover": 0.3}, (12, 0.3)),
    "120 px": (1400, (120,), {}, ()),
    "11 and 28 px": (800, (11, 28), {}, ()),
    "crowded": (600, (15,), {"cover": 0.65, "overlap": 0.1}, ()),
    "long": (600, (16,), {"cover": 0.15, "aspect": (2, 3.5)}, ()),
    "textured": (1000, (30,), {"texture": 0.3}, ()),
}


def measure(data: Path | None) -> dict:
    figures: dict = {"simulated": {}}
    for name, (side, diameters, kind, camera) in DRAWN.items():
        light, truth = draw_nuclei(side, diameters, seed=100, **kind)
        figures["simulated"][name] = _score(expose(light, *camera), truth, whole_cells=False)
    images = {}
    for name, index in (("tumour", 0), ("lymphocytes", 2)):
        slide = cohort_slide(index, size=2048, channels=4, seed=100)
        images[name] = slide.render()[0]
        figures["simulated"][name] = _score(images[name], slide.labels()[1], whole_cells=False)
    image = images["tumour"]
    figures["cpu_ns_per_pixel"] = {
        **{name: _cost(pixels, pixels) for name, pixels in images.items()},
        "tumour enlarged 8 times": _cost(*[transform.rescale(image[:256, :256], 8)] * 2),
        "glass": _cost(image, np.zeros_like(image)),
    }
    if data:
        for name, (image, truth) in public_images(data).items():
            figures[name] = _public(image, truth, whole_cells=name == "codex-tile")
            _overlay(name, image)
        image, truth = public_images(data)["codex-tile"]
        figures["codex-tile"]["diameter 15, expand 3"] = _score(image, truth, True, 15, 3)
        for peer in ("deepcell", "cellpose", "expert2"):
            mask = tifffile.imread(data / f"codex-tile/cells-{peer}.tif")
            figures["codex-tile"][peer] = {"f1": round(f1(mask, truth), 3)}
        _overlay("codex-lymphoid", _channel(data / "codex-lymphoid/image.tiff"))
        _overlay("qptiff-core", _channel(data / "formats/pathml/core.qptiff"))
        _overlay("hela", _channel(data / "organelles/hela.tif", 2))
    return figures


def public_images(data: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    files = {
        "codex-tile": ("tile.ome.zarr", "cells-expert1.tif"),
        "dsb-nuclei": ("image.tif", "nuclei.tif"),
    }
    return {
        name: (_channel(data / name / image), tifffile.imread(data / name / truth))
        for name, (image, truth) in files.items()
    }


def rescaled(image: np.ndarray, truth: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
    pixels = transform.rescale(image, factor, preserve_range=True).round().astype(image.dtype)
    return pixels, transform.rescale(truth, factor, order=0, anti_aliasing=False)


def _public(image: np.ndarray, truth: np.ndarray, whole_cells: bool) -> dict:
    figures = {"no options": _score(image, truth, whole_cells)}
    for factor in (0.5, 3):
        figures[f"rescaled by {factor}"] = _score(*rescaled(image, truth, factor), whole_cells)
    eight_bit = np.rint(image / image.max() * 255).astype(np.uint8)
    for name, changed in (("gain 0.25", image // 4), ("float", image * 1e-4), ("uint8", eight_bit)):
        figures[name] = _score(changed, truth, whole_cells)

    recipe = _recipe(image)
    alone = _codes(image, recipe) >> 1
    around = [(int(side * 1.3) | 1, int(side * 2.2)) for side in image.shape]  # 95% of the slide
    inside = np.pad(np.ones(image.shape, bool), around)
    noise = np.random.default_rng(0).poisson(np.percentile(image, 3), inside.shape)
    for name, glass in (("zero", 0), ("noisy", noise)):
        slide = np.where(inside, np.pad(image, around), glass).astype(image.dtype)
        score = f1(_codes(slide, _recipe(slide)) >> 1, np.pad(alone, around))
        figures[f"on {name} glass, against the tissue alone"] = {"f1": round(score, 3)}

    peer = watershed_nuclei(image, recipe.diameter)
    peer = segmentation.expand_labels(peer, recipe.expand) if whole_cells else peer
    return figures | {"scikit-image watershed": {"f1": round(f1(peer, truth), 3)}}


def _channel(path: Path, index: int = 0) -> np.ndarray:
    image = open_image(path)
    return image.read([index], Window.whole(image.shape))[0]


def _recipe(image: np.ndarray, diameter: float | None = None, expand: int | None = None) -> Recipe:
    return survey(lambda window: image[window.slices], image.shape, CPU, diameter, expand)


def _codes(image: np.ndarray, recipe: Recipe) -> np.ndarray:
    whole = Window.whole(image.shape)
    return segment_tile(image, whole, whole, recipe, CPU).codes


def _score(image: np.ndarray, truth: np.ndarray, whole_cells: bool, *sizes: int) -> dict:
    recipe = _recipe(image, *sizes)
    codes = _codes(image, recipe)
    found = codes >> 1 if whole_cells else (codes >> 1) * (codes & 1)
    return {"f1": round(f1(found, truth), 3), "diameter": recipe.diameter}


def _cost(surveyed: np.ndarray, image: np.ndarray) -> float:
    recipe, times = _recipe(surveyed), []
    for _ in range(3):
        start = time.thread_time()
        _codes(image, recipe)
        times.append(time.thread_time() - start)
    return round(min(times) / image.size * 1e9, 1)


def _overlay(name: str, image: np.ndarray) -> None:
    codes = _codes(image, _recipe(image))
    zoom = np.ones((2, 2), np.uint8)
    grey = np.kron(np.clip(image / np.percentile(image, 99.7), 0, 1), zoom)
    nuclei = np.kron((codes >> 1) * (codes & 1), zoom)
    picture = segmentation.mark_boundaries(grey, nuclei, color=(1, 0.3, 0), mode="inner")
    io.imsave(output_folder() / f"segmentation-{name}.png", (picture * 255).astype(np.uint8))


if __name__ == "__main__":
    main(measure)
