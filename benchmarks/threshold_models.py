"""Simulated cell tables from many generative models, for testing thresholds against known truth."""

from dataclasses import dataclass

import numpy as np

MARKERS = ["PanCK", "CD45", "SMA"]
SHAPES = ("lognormal", "gamma", "normal")
READOUTS = ("raw", "subtracted", "clipped", "counts", "count means")


@dataclass(frozen=True)
class Model:
    """Three exclusive markers. The first is on `share` of the cells; the others split the rest."""

    cells: int = 5000
    share: float = 0.3
    shape: str = "lognormal"
    cv: float = 0.2  # of the background, whose mean is 100
    signal: float = 10  # the positive cells' median, in backgrounds
    signal_cv: float = 0.3
    offset: float = 0  # the camera's, in backgrounds
    shared: float = 0  # the share of the background's variance that all markers have in common
    spill: float = 0  # the most signal that a cell takes from each of two neighbours
    readout: str = "raw"
    counts: float = 1  # the background's mean, where the readout counts ions
    partners: tuple[float, float] = (0.5, 0.3)  # the others' shares of the remaining cells

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Intensities and true positives, both (cells, 3)."""
        from scipy import stats

        rng = np.random.default_rng(seed)
        rest = (1 - self.share) * np.array([*self.partners, max(1 - sum(self.partners), 0)])
        positive = rng.choice(4, self.cells, p=[self.share, *rest])[:, None] == np.arange(3)
        scores = np.sqrt(1 - self.shared) * rng.normal(size=positive.shape)
        scores += np.sqrt(self.shared) * rng.normal(size=(self.cells, 1))
        if self.shape == "lognormal":
            sigma = np.sqrt(np.log1p(self.cv**2))
            background = np.exp(sigma * scores - sigma**2 / 2)
        elif self.shape == "gamma":
            grid = np.linspace(-6, 6, 241)
            quantiles = stats.gamma.ppf(stats.norm.cdf(grid), self.cv**-2, scale=self.cv**2)
            background = np.interp(scores, grid, quantiles)
        else:
            background = 1 + self.cv * scores
        signal = positive * (self.signal - 1) * rng.lognormal(0, self.signal_cv, positive.shape)
        values = background + signal + self.offset
        for _ in range(2):
            values += rng.permutation(signal) * rng.uniform(0, self.spill, (self.cells, 1))
        return self._read(values, rng), positive

    def _read(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.readout == "raw":
            return 100 * values
        if self.readout in ("subtracted", "clipped"):
            values = 100 * (values - 1 - self.offset)
            return values if self.readout == "subtracted" else values.clip(0)
        area = rng.integers(40, 120, (self.cells, 1)) if self.readout == "count means" else 80
        counts = rng.poisson(values.clip(0) * self.counts * area / 80)
        return counts / area if self.readout == "count means" else counts.astype(float)


def random_model(rng: np.random.Generator, readout: str) -> Model:
    """A model from the whole range that the thresholds are meant to hold over."""

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    counts = between(0.05, 10)
    counted = readout.startswith("count")
    return Model(
        cells=int(between(300, 30_000)),
        share=float(rng.choice([0, 0.002, 0.01, 0.05, 0.2, 0.5, 0.7, 0.9])),
        shape=str(rng.choice(SHAPES)),
        cv=between(0.05, 0.6),
        signal=between(3, 50) + (10 / counts if counted else 0),
        signal_cv=between(0.15, 0.6),
        offset=0 if counted else float(rng.choice([0, 0, 1, 5])),
        shared=float(rng.choice([0, 0.5, 0.9])),
        spill=float(rng.choice([0, 0, 0.1])),
        readout=readout,
        counts=counts,
    )
