"""Unmixing: accuracy on simulated and real mixtures, and the speed of the object features."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tifffile
from scipy.optimize import linear_sum_assignment
from scipy.stats import spearmanr

from benchmarks.common import main
from benchmarks.simulated_organelles import PATTERNS, simulate_organelles
from gpu_restore import InputWarning, unmix
from gpu_restore.backends import get_backend
from gpu_restore.unmixing.census import Census, take_census
from gpu_restore.unmixing.object_types import fit_types, most_types, training_set
from gpu_restore.unmixing.objects import MIN_SIZE, Plane, join_tiles, open_field, tile_objects
from gpu_restore.unmixing.patterns import Patterns, find_patterns, known_patterns
from gpu_restore.window import Window
from tests.unmixing.oracle import paper_mask, reference_features

BACKEND = get_backend("numpy")
DESIGN = np.array([(a, b) for a in range(8) for b in range(8)])
TRIANGLE = np.array([(a, b, 6 - a - b) for a in range(7) for b in range(7 - a)])
NO_PURE = DESIGN[DESIGN.min(axis=1) >= 2]
# Objects of each pattern in each image, and the simulator's settings.
SIMULATED: dict[str, tuple[np.ndarray, dict]] = {
    "8x8": (12 * DESIGN, {}),
    "three_patterns": (20 * TRIANGLE, {}),
    "8x8_crowded": (28 * DESIGN, {}),
    "8x8_dim": (12 * DESIGN, {"brightness": 80, "noise": 10}),
    "8x8_bright_cytoplasm": (12 * DESIGN, {"haze": 500}),
    "8x8_large_objects": (7 * DESIGN, {"scale": 1.8}),
    "no_pure_samples": (12 * NO_PURE, {}),
}
SCALES: dict[str, Callable] = {"mean": np.mean, "max": np.max, "p99": partial(np.percentile, q=99)}


def score(shares: np.ndarray, truth: np.ndarray, examples: Sequence[int] = ()) -> dict:
    """The worst pattern's correlation, and the true shares of the samples chosen as purest."""
    with np.errstate(invalid="ignore"):
        truth = truth / truth.sum(axis=1, keepdims=True)
    known = np.isfinite(truth[:, 0]) & np.isfinite(shares[:, 0])
    count = shares.shape[1]
    correlations = np.corrcoef(shares[known].T, truth[known].T)[:count, count:]
    found, true = linear_sum_assignment(-correlations)
    figures = {
        "correlation": round(correlations[found, true].min(), 3),
        "mean_error": round(np.abs(shares[known][:, found] - truth[known][:, true]).mean(), 3),
    }
    if len(examples):
        figures["purity_of_bases"] = truth[np.array(examples)[found], true].round(2).tolist()
    return figures


def compare_methods(census: Census, truth: np.ndarray) -> dict:
    def scored(model: Patterns) -> dict:
        return score(model.unmix(census).shares, truth, model.examples)

    figures = {m: scored(find_patterns(census, truth.shape[1], m)) for m in ("lda", "basis")}
    pure = [np.flatnonzero((own > 0) & (own == truth.sum(axis=1))) for own in truth.T]
    if all(map(len, pure)):
        figures["supervised"] = scored(known_patterns(census, pure))
    return figures


def simulated(design: np.ndarray, settings: dict) -> dict:
    """The whole command with its defaults, from pixels; then each method on its object types."""
    images = {
        str(seed): simulate_organelles(
            dict(zip(PATTERNS, map(int, row), strict=False)), seed=seed, **settings
        ).pixels
        for seed, row in enumerate(design)
    }
    result = unmix(images, markers=["Tag", "DAPI"], backend="numpy")
    shares = result.fractions.drop(columns="sample").to_numpy()
    objects = pd.read_parquet(result.path / "objects.parquet")
    most = most_types(len(objects), objects["sample"].nunique(), None)
    types = fit_types(training_set(objects), BACKEND, most)
    objects["type"] = types.assign(objects)
    census = take_census(objects, objects["sample"].astype(int).to_numpy(), len(design), types)
    examples = result.patterns["example_sample"].astype(int).tolist()
    default = {"patterns": shares.shape[1], **score(shares, design, examples)}
    return {"default": default, **compare_methods(census, design)}


def per_cell() -> dict:
    """256 cells with 4 to 20 objects each."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(4, 21, 256)
    spots = rng.binomial(sizes, rng.random(256))
    counts = {"spots": spots.tolist(), "filaments": (sizes - spots).tolist()}
    slide = simulate_organelles(counts, grid=16)
    truth, figures = np.column_stack([spots, sizes - spots]), {}
    with TemporaryDirectory() as folder:
        sheet = pd.DataFrame({"image": [f"{folder}/slide.tif"], "mask": [f"{folder}/mask.tif"]})
        tifffile.imwrite(sheet["image"][0], slide.pixels[0])
        tifffile.imwrite(sheet["mask"][0], slide.cells)
        for method in ("lda", "basis"):
            cells = unmix(sheet, per_cell=True, method=method, backend="numpy").cells
            shares = cells.filter(like="pattern_").to_numpy()
            figures[method] = {"patterns": shares.shape[1], **score(shares, truth)}
    return figures


def real_objects(data: Path) -> dict:
    """Odd images train the types; an 8 x 8 design of 0 to 700 objects is drawn from even ones."""
    objects = pd.read_csv(data / "organelles" / "objects.csv.gz").query(f"size >= {MIN_SIZE}")
    types = fit_types(training_set(objects[objects["image"] % 2 == 1]), BACKEND)
    held_out = objects[objects["image"] % 2 == 0]
    pools = [pool.assign(type=types.assign(pool)) for _, pool in held_out.groupby("pattern")]
    rng, design = np.random.default_rng(0), 100 * DESIGN
    drawn = pd.concat(
        pool.sample(size, replace=True, random_state=rng).assign(row=row)
        for row, sizes in enumerate(design)
        for pool, size in zip(pools, sizes, strict=True)
    )
    census = take_census(drawn, drawn["row"].to_numpy(), len(design), types)
    estimated = len(find_patterns(census).profiles)
    return {"types": len(types.centres), "patterns": estimated, **compare_methods(census, design)}


def _hela(data: Path) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(tifffile.imread(data / "organelles/hela.tif"), 2, 0))


def hela_blend(data: Path, scale: Callable = np.mean, steps: int = 11, method: str = "lda") -> dict:
    """The lysosome pattern's share as its channel's weight goes from 0 to 1."""
    lysosomes, mitochondria, dna = (channel / scale(channel) for channel in _hela(data))
    weights = np.linspace(0, 1, steps)
    images = {f"{w:.2f}": np.stack([w * lysosomes + (1 - w) * mitochondria, dna]) for w in weights}
    result = unmix(images, markers=["Tag", "DAPI"], method=method, backend="numpy")
    shares = result.fractions.drop(columns="sample").to_numpy()
    rising = shares[:, np.argmax(shares[-1] - shares[0])]
    return {
        "patterns": shares.shape[1],
        "shares": rising.round(2).tolist(),
        "rank_correlation": round(spearmanr(weights, rising)[0], 3),
        "largest_fall": round(max(-np.diff(rising).min(), 0), 3),
        "bases": result.patterns["example_sample"].tolist(),
    }


def hela_blends(data: Path) -> dict:
    """Whatever the channels are divided by, and however many steps there are."""
    return {
        f"{name}_{steps}": hela_blend(data, scale, steps)
        for name, scale in SCALES.items()
        for steps in (5, 7, 11)
    } | {"basis": hela_blend(data, method="basis")}


def features(pixels: np.ndarray, dna: np.ndarray) -> dict:
    """CPU seconds from pixels and their two global thresholds to the table of features."""
    field = open_field(pixels.shape, lambda w: pixels[w.slices], lambda w: dna[w.slices])
    tag, stain = replace(field.tagged.levels, contrast=0), field.nuclear.levels
    field = replace(field, tagged=Plane(field.tagged.read, tag))  # the loop drops no faint object
    whole = Window.whole(pixels.shape)
    ours, our_time = _fastest(lambda: join_tiles([tile_objects(field, whole, BACKEND)]))
    arrays = paper_mask(pixels, tag.threshold), pixels - tag.background
    arrays += dna > stain.threshold, dna - stain.background
    theirs, their_time = _fastest(lambda: reference_features(*arrays))
    return {
        "objects": len(ours),
        "largest_difference": float((ours - theirs).abs().max(axis=None, skipna=False)),
        "seconds": round(our_time, 4),
        "scikit_image_seconds": round(their_time, 4),
        "speed_up": round(their_time / our_time, 1),
    }


def _fastest(work: Callable[[], pd.DataFrame]) -> tuple[pd.DataFrame, float]:
    times = []
    for _ in range(3):
        started = time.process_time()
        table = work()
        times.append(time.process_time() - started)
    return table, min(times)


def measure(data: Path | None) -> dict:
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        figures = {name: simulated(*case) for name, case in SIMULATED.items()}
        crowd = simulate_organelles(dict.fromkeys(PATTERNS, 450), grid=8).pixels
        figures |= {"per_cell": per_cell(), "features": features(*crowd)}
        if data:
            figures |= {"real_objects": real_objects(data), "hela_blends": hela_blends(data)}
            figures["features_hela"] = features(*_hela(data)[1:])
    return figures


if __name__ == "__main__":
    main(measure)
