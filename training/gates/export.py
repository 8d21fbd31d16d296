"""What software and people do to a study's values before they hand over the table."""

from dataclasses import dataclass

import numpy as np

from training.chance import Random, sometimes, spread
from training.gates.biology import many


@dataclass(frozen=True)
class Export:
    """No step changes the order of the cells, so each marker's true gate calls the same ones."""

    power: float  # of a camera that is not linear, or of an image that was saved for display
    zero_rank: np.ndarray  # by marker: the value at this rank is subtracted, unless the rank is 0
    is_clipped: bool  # at zero, after that
    top_rank: float  # brighter cells get the value at this rank
    levels: int  # whole numbers up to the brightest cells; 0 for no rounding

    @classmethod
    def draw(cls, rng: Random, markers: int, readout: str, is_tidy: bool) -> "Export":
        often = 0.3 * (not is_tidy)
        has_level = readout not in ("subtracted", "clipped", "denoised")
        zero_rank = spread(rng, 0.005, 0.45) * many(rng, 0.7, 1.3, markers)
        return cls(
            1 - sometimes(rng, (0.33 if readout == "raw" else 0.08) * often, 0.1, 0.55),
            zero_rank * (rng.random() < 0.35 * often * has_level),
            rng.random() < 0.45,
            1 - spread(rng, 0.001, 0.03) * (rng.random() < 0.2 * often),
            round(spread(rng, 50, 500)) * (rng.random() < 0.12 * often),
        )

    def apply(self, values: np.ndarray) -> np.ndarray:
        """`values` are cells by markers."""
        if self.power < 1:
            values = np.sign(values) * np.abs(values) ** self.power
        if self.zero_rank.any():
            ranks = (self.zero_rank * len(values)).astype(int)
            values = values - np.sort(values, axis=0)[ranks, range(len(ranks))]
            values = values.clip(0) if self.is_clipped else values
        if self.top_rank < 1:
            values = np.minimum(values, np.quantile(values, self.top_rank, axis=0))
        if self.levels:
            step = np.quantile(values, 0.998, axis=0).clip(1e-9) / self.levels
            values = np.rint(values / step) * step
        return values
