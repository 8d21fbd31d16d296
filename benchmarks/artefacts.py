"""Artefacts of several strengths, laid on real tables and images: how far positive shares move."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

import gpu_restore
from benchmarks.common import main
from benchmarks.labelled_cells import LabelledSet, read_sets
from gpu_restore.simulation.artefacts import fold, gradient, hot_pixels, shading

QUICK = {"report": False, "clusters": 0}
UNMENDED = {"levelling": False, "keep_artefacts": True}
LIMIT = 0.04
# The factor on every channel, at places from 0 to 1.
FACTORS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "gradient_1.5": lambda u, v: gradient(u, v, 1.5),
    "gradient_2": gradient,
    "gradient_3": lambda u, v: gradient(u, v, 3, 1.2),
    "corners_80": lambda u, v: shading(u, v, 0.8, 5),
    "corners_60": shading,
    "corners_40": lambda u, v: shading(u, v, 0.4, 3),
    "fold_2": lambda u, v: 1.0 + fold(u, v),
    "fold_4": lambda u, v: 1 + 3 * fold(u, v, 0.12),
}
Run = Callable[..., gpu_restore.Results]  # from a kind of artefact, or None, and options


def moved(run: Run, kinds: list[str]) -> pd.DataFrame:
    """A row for each kind and threshold: its share's change, with and without mending."""

    def shares(kind: str | None, **options: bool) -> pd.Series:
        return run(kind, **options).thresholds["positive_fraction"]

    clean, plain = shares(None), shares(None, **UNMENDED)
    changes = (
        {"kind": kind, "ours": shares(kind) - clean, "unmended": shares(kind, **UNMENDED) - plain}
        for kind in kinds
    )
    return pd.concat(map(pd.DataFrame, changes)).dropna().set_index("kind").abs()


def on_table(cells: pd.DataFrame) -> Run:
    channels = [
        channel.name for channel in gpu_restore.normalize(cells, **QUICK).channels("slide1")
    ]
    xy = cells[["X_centroid", "Y_centroid"]]
    by_sample = xy.groupby(cells["Sample"] if "Sample" in cells else np.zeros(len(xy)))
    low, high = by_sample.transform("min"), by_sample.transform("max")
    u, v = ((xy - low) / (high - low)).to_numpy().T
    lit = [column for column in cells if any(column.startswith(name) for name in channels)]

    def run(kind: str | None, **options: bool) -> gpu_restore.Results:
        factor = FACTORS[kind](u, v) if kind else 1
        return gpu_restore.normalize(
            cells.assign(**{c: cells[c] * factor for c in lit}), **QUICK, **options
        )

    return run


def on_image(path: Path, markers: Path | None) -> Run:
    """It is segmented again each time."""
    clean = gpu_restore.quantify(path, markers=markers)
    pixels = np.asarray(clean.image(clean.slides[0])).astype(np.float32)
    names = [channel.name for channel in clean.channels(clean.slides[0])]
    v, u = np.indices(pixels.shape[1:]) / np.reshape(pixels.shape[1:], (2, 1, 1))
    bright = np.quantile(pixels, 0.999, axis=(1, 2), keepdims=True)

    def run(kind: str | None, **options: bool) -> gpu_restore.Results:
        spoilt = pixels * FACTORS[kind](u, v).astype(np.float32) if kind in FACTORS else pixels
        if kind and kind.startswith("hot"):
            spoilt = hot_pixels(pixels, 0.001, float(kind.split("_")[1]) * bright)
        return gpu_restore.run(spoilt, markers=names, **QUICK, **options)

    return run


def summed_up(changes: pd.DataFrame) -> dict:
    return {
        kind: {
            "thresholds": len(own),
            **{f"{k}_within_{LIMIT}": int((own[k] <= LIMIT).sum()) for k in own},
            **{f"{k}_worst": round(own[k].max(), 3) for k in own},
        }
        for kind, own in changes.groupby(level=0, sort=False)
    }


def shifts(path: Path, markers: Path | None) -> dict[str, list[float]]:
    """A second cycle's DNA, dimmer and with noise of its own, and the shifts that are found."""
    first = gpu_restore.quantify(path, markers=markers)
    (slide,) = first.slides
    dna = np.asarray(first.image(slide))[[c.dna for c in first.channels(slide)].index(True)].astype(
        np.float32
    )
    noise, found = np.random.default_rng(0).normal(0, 0.2 * dna.std(), dna.shape), {}
    for dx in (0, 1, 2, 3, 8):
        image = np.stack([dna, 0.7 * ndimage.shift(dna, (0, dx), order=0, mode="nearest") + noise])
        results = gpu_restore.quantify(image, markers=["DNA_1", "DNA_2"])
        found[f"{dx}_px"] = sorted({shift.dx for shift in results.record("slide1").image.shifts})
    return found


def left_alone(sets: list[LabelledSet], data: Path, images: dict[str, tuple]) -> dict:
    runs = {each.name: each.normalize(**QUICK) for each in sets}
    agreement = {
        "ours": np.mean([each.agreement_of(runs[each.name].thresholds) for each in sets]),
        "unmended": np.mean(
            [s.agreement_of(s.normalize(**QUICK, **UNMENDED).thresholds) for s in sets]
        ),
    }
    others = [data / "formats/pathml/core.qptiff", data / "inform/component_data.tif"]
    images = images | {path.parent.name: (path, None) for path in others}
    runs |= {name: gpu_restore.run(p, markers=m, **QUICK) for name, (p, m) in images.items()}
    records = {name: [r.record(slide) for slide in r.slides] for name, r in runs.items()}
    return {
        "agreement": {name: round(score, 3) for name, score in agreement.items()},
        "excluded_as_artefacts": {
            name: round(max(r.excluded.get("artefact", 0) / r.cells for r in own), 4)
            for name, own in records.items()
        },
        "levelled": [
            s
            for r in runs.values()
            for own in r.normalization.slides.values()
            for s in own.levellings
        ],
        "samples": sum(len(results.samples) for results in runs.values()),
        "pixels_replaced": {name: records[name][0].image.hot_pixels.count for name in images},
    }


def measure(data: Path | None) -> dict:
    if data is None:
        return {"skipped": "GPU_RESTORE_DATA is not set"}
    warnings.simplefilter("ignore", gpu_restore.InputWarning)
    sets = read_sets(data, "labelled-cells")
    images = {
        "codex-lymphoid": (data / "codex-lymphoid/image.tiff", data / "codex-lymphoid/markers.csv"),
        "codex-tile": (data / "codex-tile/tile.ome.zarr", None),
    }
    tables = {name: moved(on_table(t), list(FACTORS)) for s in sets for name, t in s.tables.items()}
    kinds = [*FACTORS, "hot_3", "hot_10", "hot_100"]  # times a channel's brightest pixels
    pictures = {name: moved(on_image(*given), kinds) for name, given in images.items()}
    return {
        "exemplar-001": summed_up(tables["exemplar-001"]),
        "all_tables": summed_up(pd.concat(tables.values())),
        "share_within_limit": {
            n: (c <= LIMIT).mean().round(3).to_dict() for n, c in tables.items()
        },
        "images": summed_up(pd.concat(pictures.values())),
        "shifts": {name: shifts(*given) for name, given in images.items()},
        "clean_data": left_alone(sets, data, images),
    }


if __name__ == "__main__":
    main(measure)
