"""Segmentation with no options, against drawn masks and beside other tools; also its overlays."""

import time
from itertools import cycle
from pathlib import Path

import numpy as np
import tifffile
from skimage import io, segmentation, transform

from benchmarks.common import main, output_folder
from benchmarks.nuclei import draw_nuclei, expose, f1, pooled_f1
from gpu_restore.backends import get_backend
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.survey import survey
from gpu_restore.io.images.opening import open_image
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.tools.peer import watershed_nuclei
from gpu_restore.window import Window

CPU = get_backend("numpy")
UNSEEN = ("polyp-vectra", "gut-confocal")  # never trained on
TRAINED_ON = ("kromp-tissue", "kromp-cultured", "dsb-fluo")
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
        **{name: cpu_ns_per_pixel(pixels, pixels) for name, pixels in images.items()},
        "tumour enlarged 8 times": cpu_ns_per_pixel(*[transform.rescale(image[:256, :256], 8)] * 2),
        "glass": cpu_ns_per_pixel(image, np.zeros_like(image)),
    }
    if data:
        figures["unseen"] = {name: _pooled(data, name) for name in UNSEEN}
        figures["mixed sizes"] = {name: _mixed(data, name) for name in UNSEEN}
        figures["one survey for a set"] = {name: _one_survey(data, name) for name in UNSEEN}
        figures["trained on"] = {name: _pooled(data, name) for name in TRAINED_ON}
        for name in UNSEEN:
            _overlay(name, drawn_set(data, name)[2][0])
        for name, (image, truth) in public_images(data).items():
            figures[name] = _public(image, truth, whole_cells=name == "codex-tile")
            _overlay(name, image)
        _, truth = public_images(data)["codex-tile"]
        for peer in ("deepcell", "cellpose", "expert2"):
            mask = tifffile.imread(data / f"codex-tile/cells-{peer}.tif")
            figures["codex-tile"][peer] = _f1s([(mask, truth)])
        spleen = spleen_fields(data)
        cells = [(_codes(image, _recipe(image)) >> 1, mask) for image, mask in spleen]
        figures["imc-spleen, against machine-made masks"] = _f1s(cells)
        _overlay("imc-spleen", spleen[0][0])
        _overlay("codex-lymphoid", _channel(data / "codex-lymphoid/image.tiff"))
        _overlay("qptiff-core", _channel(data / "formats/pathml/core.qptiff"))
        _overlay("inform", _channel(data / "inform/component_data.tif", 3))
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


def drawn_set(data: Path, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    paths = sorted((data / "drawn-nuclei" / name).glob("*-image.tif"))
    return [
        (tifffile.imread(path), tifffile.imread(path.with_name(f"{path.name[:3]}-nuclei.tif")))
        for path in paths
    ]


def spleen_fields(data: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (_channel(path), tifffile.imread(path.with_name(path.name.replace("image", "mask"))))
        for path in sorted((data / "imc-spleen").glob("*-image.tif"))
    ]


def rescaled(image: np.ndarray, truth: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
    pixels = transform.rescale(image, factor, preserve_range=True).round().astype(image.dtype)
    return pixels, transform.rescale(truth, factor, order=0, anti_aliasing=False)


def beside_larger(image: np.ndarray, truth: np.ndarray) -> dict[str, tuple[np.ndarray, ...]]:
    """Labels and truth of an image and of a part of it enlarged threefold, alone and together."""
    side = min(*image.shape, 384)
    small = image[:side, :side], truth[:side, :side]
    large = rescaled(*(each[: side // 2, : side // 2] for each in small), 3)
    both = np.hstack([np.pad(small[0], ((0, len(large[0]) - side), (0, 0)), "reflect"), large[0]])
    together = _nuclei(both, _recipe(both))
    return {
        "small alone": (_nuclei(small[0], _recipe(small[0])), small[1]),
        "small together": (together[:side, :side], small[1]),
        "large alone": (_nuclei(large[0], _recipe(large[0])), large[1]),
        "large together": (together[:, side:], large[1]),
    }


def _mixed(data: Path, name: str) -> dict[str, float]:
    found = [beside_larger(*pair) for pair in drawn_set(data, name)]
    return {how: round(pooled_f1(each[how] for each in found), 3) for how in found[0]}


def _one_survey(data: Path, name: str) -> dict[str, float]:
    """F1 if each image's survey in turn served for all: the lowest and the mean."""
    images, figures = drawn_set(data, name), {}
    for how, gains in {"as they are": [1], "gains of 0.25 to 4": [0.25, 4, 0.5, 2, 1]}.items():
        lit = [
            (image * np.float32(gain), truth) for (image, truth), gain in zip(images, cycle(gains))
        ]
        recipes = [_recipe(image) for image, _ in lit]
        scores = [pooled_f1((_nuclei(image, r), truth) for image, truth in lit) for r in recipes]
        own = pooled_f1((_nuclei(i, r), truth) for (i, truth), r in zip(lit, recipes, strict=True))
        found = {"own": own, "lowest": min(scores), "mean": np.mean(scores)}
        figures |= {f"{how}, {name}": round(float(score), 3) for name, score in found.items()}
    return figures


def _pooled(data: Path, name: str) -> dict:
    images = drawn_set(data, name)
    recipes = [_recipe(image) for image, _ in images]
    ours = [(_nuclei(image, r), truth) for (image, truth), r in zip(images, recipes, strict=True)]
    peer = [
        (watershed_nuclei(image, recipe.diameter), truth)
        for (image, truth), recipe in zip(images, recipes, strict=True)
    ]
    ratios = [r.diameter / _width(truth) for r, (_, truth) in zip(recipes, images, strict=True)]
    return _f1s(ours) | {
        "images": len(images),
        "worst image": round(min(f1(*pair) for pair in ours), 3),
        "found over drawn": round(
            sum(len(np.unique(found)) - 1 for found, _ in ours)
            / sum(len(np.unique(truth)) - 1 for _, truth in ours),
            2,
        ),
        "size over drawn, least and most": [round(min(ratios), 2), round(max(ratios), 2)],
        "with a coarse pass": sum(recipe.wide_diameter is not None for recipe in recipes),
        "scikit-image watershed": _f1s(peer),
    }


def _width(labels: np.ndarray) -> float:
    areas = np.bincount(labels.ravel())[1:]
    return float(np.median(2 * np.sqrt(areas[areas > 0] / np.pi)))


def _f1s(pairs: list[tuple[np.ndarray, np.ndarray]]) -> dict:
    return {"f1": round(pooled_f1(pairs), 3), "f1 at 0.7": round(pooled_f1(pairs, 0.7), 3)}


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
    return figures | {"scikit-image watershed": _f1s([(peer, truth)])}


def _channel(path: Path, index: int = 0) -> np.ndarray:
    image = open_image(path)
    return image.read([index], Window.whole(image.shape))[0]


def _recipe(image: np.ndarray) -> Recipe:
    return survey(lambda window: image[window.slices], image.shape, CPU)


def _codes(image: np.ndarray, recipe: Recipe) -> np.ndarray:
    whole = Window.whole(image.shape)
    return segment_tile(image, whole, whole, recipe, CPU).codes


def _nuclei(image: np.ndarray, recipe: Recipe) -> np.ndarray:
    codes = _codes(image, recipe)
    return (codes >> 1) * (codes & 1)


def _score(image: np.ndarray, truth: np.ndarray, whole_cells: bool) -> dict:
    recipe = _recipe(image)
    found = _codes(image, recipe) >> 1 if whole_cells else _nuclei(image, recipe)
    return _f1s([(found, truth)]) | {"diameter": recipe.diameter}


def cpu_ns_per_pixel(surveyed: np.ndarray, image: np.ndarray) -> float:
    recipe, times = _recipe(surveyed), []
    for _ in range(3):
        start = time.thread_time()
        _codes(image, recipe)
        times.append(time.thread_time() - start)
    return round(min(times) / image.size * 1e9, 1)


def _overlay(name: str, image: np.ndarray) -> None:
    zoom = np.ones((2, 2), np.uint8)
    grey = np.kron(np.clip(image / np.percentile(image, 99.7), 0, 1), zoom)
    nuclei = np.kron(_nuclei(image, _recipe(image)), zoom)
    picture = segmentation.mark_boundaries(grey, nuclei, color=(1, 0.3, 0), mode="inner")
    io.imsave(output_folder() / f"segmentation-{name}.png", (picture * 255).astype(np.uint8))


if __name__ == "__main__":
    main(measure)
