"""The three gated CyCIF slides of the public data, and the two scores that are defined on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gpu_restore.markers.channel import Channel
from gpu_restore.qc.loss import lost_cells

DRIFT_MARKERS = {
    "exemplar-001": ["ECAD", "CD45", "SMA", "CD16"],
    "LSP11060": ["PanCK", "alpha-SMA"],
    "LSP11064": ["PanCK", "alpha-SMA"],
}


@dataclass(frozen=True)
class GatedSlide:
    name: str
    markers: list[str]
    values: np.ndarray  # all cells, on which thresholds are scored
    usable: np.ndarray  # the rows of those that were not lost in a cycle
    gates: dict[str, float]
    pairs: dict[str, list[str]]

    def f1(self, marker: str, threshold: float) -> float:
        column = self.values[:, self.markers.index(marker)]
        ours, theirs = column > threshold, column > self.gates[marker]
        return float(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))

    def agreement(self, thresholds: Mapping[str, float]) -> float:
        return float(np.mean([self.f1(marker, thresholds[marker]) for marker in self.gates]))

    def draw(self, marker: str, cells: int, share: float, rng: np.random.Generator) -> np.ndarray:
        """Cells drawn with replacement, so that `share` of them are above the marker's gate."""
        above = self.usable[:, self.markers.index(marker)] > self.gates[marker]
        count = round(share * cells)
        return np.concatenate(
            [rng.choice(self.usable[above], count), rng.choice(self.usable[~above], cells - count)]
        )


def read_slides(data: Path) -> list[GatedSlide]:
    folder = data / "gated-cycif"
    gates = pd.read_csv(folder / "gates.csv").query("scored")
    slides = []
    for name in DRIFT_MARKERS:
        table = pd.read_csv(next(folder.glob(f"{name}.csv*"))).loc[:, :"X_centroid"].iloc[:, 1:-1]
        channels = [Channel(column, dna=column.startswith("DNA")) for column in table]
        markers = [channel.name for channel in channels if not channel.dna]
        values = table[markers].to_numpy()
        own = gates[gates["sample"] == name]
        pairs = pd.read_csv(folder / f"{name}.pairs.csv").groupby("marker")["partner"].agg(list)
        slides.append(
            GatedSlide(
                name,
                markers,
                values,
                values[~lost_cells(table.to_numpy(), channels).lost],
                dict(zip(own["marker"], own["threshold"], strict=True)),
                pairs.to_dict(),
            )
        )
    return slides


def drift_cases(
    slides: list[GatedSlide],
    seeds: int,
    cells: int = 4000,
    shares: tuple[float, float] = (0.05, 0.7),
) -> Iterator[tuple[GatedSlide, str, list[np.ndarray]]]:
    """Two draws of one slide that differ only in the share of cells positive for one marker."""
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        for slide in slides:
            for marker in DRIFT_MARKERS[slide.name]:
                yield slide, marker, [slide.draw(marker, cells, share, rng) for share in shares]
