"""The task of the main network: which pixels are nucleus, and where each one's centre lies."""

import math
from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np
import torch
from torch.nn import functional

from training.camera import photograph
from training.chance import Random, spread
from training.drawn import read_drawn
from training.network import Layer
from training.tissue import simulate

LAYERS = (
    *(Layer(16), Layer(48, stride=2), Layer(32)),
    *(Layer(64, stride=2), Layer(64), Layer(128, 1)),
    *(Layer(32, 1, join=2), Layer(48), Layer(64, 1), Layer(64, 1)),
)
# The last layer holds four maps of 4 x 4 pixels: the log odds of lying in a nucleus, the way down
# and across to its centre, and the log odds that this way is right.
STRIDE = 4  # the pixels in one unit of a way
GAINS = np.repeat((16, 8 * STRIDE, 8 * STRIDE, 51), 16)  # so a way is in eighths of a pixel
NOMINAL = 12  # the width of a typical nucleus in the examples
STEPS = 75_000
SIDE, BATCH = 96, 8
REAL = 0.2  # the share of examples that are not simulated
STOCK = 400  # simulated scenes in use at a time; one is replaced every seventh batch or so


def batches(rng: Random, data: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    drawn, chances = read_drawn(data, widest=22)
    stock = [simulate(rng, 208, 16) for _ in range(STOCK)]
    while True:
        if rng.random() < 0.15:
            stock[rng.integers(STOCK)] = simulate(rng, 208, 16)
        images, wanted = [], []
        for _ in range(BATCH):
            real = rng.random() < REAL
            scene = drawn[rng.choice(len(drawn), p=chances)] if real else stock[rng.integers(STOCK)]
            size = (
                math.exp(rng.normal(-0.03, 0.17)) if rng.random() < 0.85 else spread(rng, 0.5, 2.2)
            )
            coarse = rng.uniform(1.1, 2.5) if rng.random() < 0.12 and size > 0.8 else 1.0
            pixels, labels, cover = photograph(rng, scene, SIDE, NOMINAL * size, coarse)
            images.append(pixels)
            wanted.append(targets(labels, cover))
        yield np.stack(images), np.stack(wanted)


@numba.njit(fastmath=True, cache=True)
def targets(labels: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """Maps of the cover, the way down and across to the centre, its weight, and 1 / the radius."""
    side = len(labels)
    sums = np.zeros((labels.max() + 1, 3))
    for y in range(side):
        for x in range(side):
            for k, term in enumerate((1, y, x)):
                sums[labels[y, x], k] += term
    maps = np.zeros((5, side, side), np.float32)
    maps[0] = cover
    for y in range(side):
        for x in range(side):
            label, weight = labels[y, x], 1.0
            if label == 0:  # the ways are interpolated, so they must hold just outside too
                for v in range(max(y - 1, 0), min(y + 2, side)):
                    for u in range(max(x - 1, 0), min(x + 2, side)):
                        label, weight = max(label, labels[v, u]), 0.25
            if label:
                area = sums[label, 0]
                radius = max(math.sqrt(area / math.pi), 3)
                maps[1, y, x], maps[2, y, x] = sums[label, 1] / area - y, sums[label, 2] / area - x
                maps[3, y, x], maps[4, y, x] = weight * NOMINAL / 2 / radius, 1 / radius
    return maps


def loss(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    found = functional.pixel_shuffle(found.contiguous(), 4)
    inside, down, across, sure = found.unbind(1)
    cover, true_down, true_across, weight, scale = wanted.unbind(1)
    squares = (STRIDE * down - true_down).square() + (STRIDE * across - true_across).square()
    miss = (squares + 0.05).sqrt() * scale  # in radii
    hit = torch.sigmoid(20 * (0.35 - miss.detach())) * (cover > 0.5)
    return (
        functional.binary_cross_entropy_with_logits(inside, cover)
        # With the logarithm, a pixel in doubt picks one centre and not a point between two.
        + 2 * (weight * torch.log1p(miss / 0.3)).mean()
        + 0.5 * functional.binary_cross_entropy_with_logits(sure, hit, (weight > 0) + 0.1)
    )
