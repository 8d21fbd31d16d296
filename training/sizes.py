"""The task of the survey's network: how wide the nuclei in each square of 8 x 8 pixels are.

The survey shows it a slide at ever coarser scales. So it must also know speckles inside a huge
nucleus for what they are, and must not take a clump of tiny nuclei for one.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from training.camera import photograph
from training.chance import Random, spread
from training.drawn import read_drawn
from training.network import Layer
from training.tissue import Scene, simulate

# The last channel is for no nucleus, or one too small to see. The one before is for any wider.
WIDTHS = 4 * 2 ** (np.arange(8) / 2)
LAYERS = (
    *(Layer(16), Layer(32, stride=2), Layer(48, stride=2)),
    *(Layer(48), Layer(48), Layer(48), Layer(len(WIDTHS) + 1, 1)),
)
GAINS = np.full(len(WIDTHS) + 1, 8)
STEPS = 24_000
SIDE, BATCH = 96, 8
REAL = 0.3
# Stocks of simulated scenes: side, nucleus width, and the widest nuclei that they are shown as.
STOCKS = ((384, 6, 6), (224, 16, 24), (288, 44, np.inf))
COUNTS = (60, 500, 500)


def batches(rng: Random, data: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    (small, chances), (large, _) = read_drawn(data, widest=16), read_drawn(data, widest=80)
    stocks = [
        [simulate(rng, side, width) for _ in range(count)]
        for (side, width, _), count in zip(STOCKS, COUNTS, strict=True)
    ]

    def choose() -> tuple[Scene, float]:
        size = spread(rng, 1.2, 140) if rng.random() < 0.5 else spread(rng, 4, 40)
        if rng.random() < REAL:
            scene = (small if size < 18 else large)[rng.choice(len(chances), p=chances)]
            fills = scene.diameter * SIDE / (2 * max(scene.light.shape))
            return scene, float(np.clip(size, fills, 4 * scene.diameter))
        stock = next(s for s, kind in zip(stocks, STOCKS, strict=True) if size < kind[2])
        return stock[rng.integers(len(stock))], size

    while True:
        images, wanted = [], []
        for _ in range(BATCH):
            scene, size = choose()
            # An enlarged image has blobs of noise, which look much like small nuclei.
            coarse = spread(rng, 1.1, min(size / 8, 8)) if size > 15 and rng.random() < 0.3 else 1.0
            pixels, labels, _ = photograph(rng, scene, SIDE, size, coarse)
            images.append(pixels)
            wanted.append(targets(scene, labels, size))
        yield np.stack(images), np.stack(wanted)


def targets(scene: Scene, labels: np.ndarray, size: float) -> np.ndarray:
    """The share of each square that nuclei of each width cover, and the share that is left."""
    widths = 2 * np.sqrt(scene.areas / np.pi) * size / scene.diameter
    place = np.minimum(2 * np.log2(np.maximum(widths, 1) / WIDTHS[0]), len(WIDTHS) - 1)
    shares = np.maximum(1 - np.abs(place[:, None] - np.arange(len(WIDTHS))), 0)
    shares[0] = 0
    shares = np.column_stack([shares, 1 - shares.sum(1)]).astype(np.float32)
    squares = labels[::2, ::2].reshape(SIDE // 8, 4, SIDE // 8, 4).transpose(1, 3, 0, 2)
    return shares[squares].mean((0, 1)).transpose(2, 0, 1)


def loss(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    # Only differences between the outputs count. The second term keeps them in a byte's range.
    return functional.cross_entropy(found, wanted) + 1e-3 * (found.logsumexp(1) - 4).square().mean()
