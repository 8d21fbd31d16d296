"""What the artefact filters take from real tables, whole and cut, and from planted biology."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

import gpu_restore
from benchmarks.common import main
from benchmarks.labelled_cells import read_sets
from gpu_restore.markers.channel_names import parse

QUICK = {"report": False, "clusters": 0, "backend": "numpy"}
_PLACES = ["X_centroid", "Y_centroid"]
# From a table, its DNA channel, its markers and each cell's place from 0 to 1.
Plant = Callable[[pd.DataFrame, str, list[str], np.ndarray, np.random.Generator], pd.DataFrame]


def patch(dna_factor: float, least: float, most: float) -> Plant:
    """A round patch in which every marker is brighter, each by a factor of its own."""

    def plant(
        cells: pd.DataFrame, dna: str, markers: list[str], uv: np.ndarray, rng: np.random.Generator
    ) -> pd.DataFrame:
        distance = np.hypot(*(uv - uv[rng.integers(len(uv))]).T)
        inside = distance < np.quantile(distance, 0.15)
        factors = [dna_factor, *rng.permutation(np.geomspace(least, most, len(markers)))]
        return _times(cells, [dna, *markers], np.where(inside[:, None], factors, 1))

    return plant


def dim_nuclei(
    cells: pd.DataFrame, dna: str, markers: list[str], uv: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    return _times(cells, [dna], np.where(rng.random((len(uv), 1)) < 0.2, 0.1, 1))


def one_gradient(
    cells: pd.DataFrame, dna: str, markers: list[str], uv: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    return _times(cells, [rng.choice(markers)], 1 + 4 * uv[:, :1])


PLANTED: dict[str, Plant] = {
    "follicle": patch(1.7, 2, 35),
    "nest": patch(1, 3, 8),
    "dim_nuclei": dim_nuclei,
    "one_gradient": one_gradient,
}


def with_spots(pixels: np.ndarray, channels: list[int], sigma: float, seed: int = 0) -> np.ndarray:
    """A copy with RNA spots in those channels, ten times as high as their bright pixels."""
    rng, spotted = np.random.default_rng(seed), pixels.astype(np.float32)
    for channel in channels:
        spots = (rng.random(pixels.shape[1:]) < 0.002) * 10 * np.quantile(pixels[channel], 0.999)
        spotted[channel] += ndimage.gaussian_filter(spots, sigma)
    return spotted


def touched(cells: pd.DataFrame) -> dict[str, float]:
    results = gpu_restore.normalize(cells, **QUICK)
    (found,) = results.normalization.slides.values()
    return {
        "artefact": found.excluded.get("artefact", 0) / len(cells),
        "lost": found.excluded.get("lost in a cycle", 0) / len(cells),
        "levelled": len(found.levellings) / len(results.samples),
        "suspect": len(found.suspects) / len(results.samples),
    }


def panels(cells: pd.DataFrame, count: int) -> Iterator[tuple[pd.DataFrame, list[str], list[str]]]:
    """The table cut to four random markers and its first DNA channel, if it has one."""
    channels = gpu_restore.normalize(cells[:200], **QUICK).channels("slide1")
    dna = [c.name for c in channels if parse(c.name).kind == "dna"][:1]
    markers, rng = [c.name for c in channels if c.marker], np.random.default_rng(0)
    others = [name for name in ("Sample", *_PLACES) if name in cells]
    for _ in range(count):
        own = sorted(rng.permutation(markers)[:4].tolist())
        yield cells[[*others, *dna, *own]], dna, own


def planted(cells: pd.DataFrame, plant: Plant, dna: str, markers: list[str], seed: int) -> dict:
    """What is touched in the table's largest sample, beyond what is without the planting."""
    if "Sample" in cells:
        cells = cells[cells["Sample"] == cells["Sample"].mode()[0]]
    uv = ((cells[_PLACES] - cells[_PLACES].min()) / np.ptp(cells[_PLACES], axis=0)).to_numpy()
    before, after = (
        touched(cells),
        touched(plant(cells, dna, markers, uv, np.random.default_rng(seed))),
    )
    return {name: max(0, after[name] - before[name]) for name in after}


def _times(cells: pd.DataFrame, names: list[str], factors: np.ndarray) -> pd.DataFrame:
    return cells.assign(**dict(zip(names, (cells[names].to_numpy() * factors).T, strict=True)))


def measure(data: Path | None) -> dict:
    if data is None:
        return {"skipped": "GPU_RESTORE_DATA is not set"}
    warnings.simplefilter("ignore", gpu_restore.InputWarning)
    tables = {n: t for each in read_sets(data) for n, t in each.tables.items()}
    cut = {name: list(panels(table, 20)) for name, table in tables.items()}
    with_dna = [panel for own in cut.values() for panel in own[:5] if panel[1]]
    clean = gpu_restore.quantify(data / "codex-tile/tile.ome.zarr")
    pixels, channels = np.asarray(clean.image("tile")), clean.channels("tile")
    markers = [i for i, channel in enumerate(channels) if channel.marker]

    def replaced(own: list[int], sigma: float) -> int:
        spotted = with_spots(pixels, own, sigma)
        results = gpu_restore.quantify(spotted, markers=[channel.name for channel in channels])
        return results.record("slide1").image.hot_pixels.count

    return {
        "whole": pd.DataFrame({n: touched(t) for n, t in tables.items()}).round(4).to_dict(),
        "worst_of_20_panels": {
            name: pd.DataFrame([touched(panel[0]) for panel in own]).max().round(4).to_dict()
            for name, own in cut.items()
        },
        "plantings": len(with_dna),
        "planted": {
            kind: pd.DataFrame(
                [planted(t, plant, dna, own, i) for i, (t, (dna,), own) in enumerate(with_dna)]
            )
            .agg(["mean", "max"])
            .round(4)
            .to_dict()
            for kind, plant in PLANTED.items()
        },
        "pixels_replaced_of_rna_spots": {
            f"{len(own)}_channels_sigma_{sigma}": replaced(own, sigma)
            for own in (markers[:1], markers)
            for sigma in (0.3, 0.4, 0.6)
        },
    }


if __name__ == "__main__":
    main(measure)
