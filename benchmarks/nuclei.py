"""Drawn nuclei with known outlines, and the score of a segmentation against them."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage


def f1(found: np.ndarray, truth: np.ndarray, overlap: float = 0.5) -> float:
    return pooled_f1([(found, truth)], overlap)


def pooled_f1(pairs: Iterable[tuple[np.ndarray, np.ndarray]], overlap: float = 0.5) -> float:
    """Over several images. Objects match when their intersection is that share of their union."""
    matches = objects = 0
    for pair in pairs:
        found, truth = (labels.ravel().astype(np.int64) for labels in pair)
        areas, true_areas = np.bincount(found), np.bincount(truth)
        both = (found > 0) & (truth > 0)
        met, shared = np.unique(found[both] * len(true_areas) + truth[both], return_counts=True)
        union = areas[met // len(true_areas)] + true_areas[met % len(true_areas)] - shared
        matches += np.count_nonzero(shared > overlap * union)
        objects += np.count_nonzero(areas[1:]) + np.count_nonzero(true_areas[1:])
    return 2 * matches / max(objects, 1)


def draw_nuclei(
    side: int,
    diameters: tuple[float, ...],
    *,
    cover: float = 0.2,
    aspect: tuple[float, float] = (1.0, 1.4),
    overlap: float = -0.15,
    texture: float = 0.08,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """The light (about 1 in a nucleus, 0 outside) and the labels of randomly placed ellipses.

    Two ellipses may share `overlap` of their radius; if it is negative they keep apart.
    """
    rng = np.random.default_rng(seed)
    labels, taken = np.zeros((side, side), np.int32), np.zeros((side, side), bool)
    light, depth = np.zeros((side, side)), np.ones((side, side))
    wanted = cover * side**2 / np.mean(np.square(diameters)) * 4 / np.pi
    sizes = np.sort(np.resize(diameters, round(wanted)))[::-1]
    for label, size in enumerate(sizes * rng.uniform(0.88, 1.12, len(sizes)), start=1):
        stretch = np.sqrt(rng.uniform(*aspect))
        half = int(0.6 * size * stretch) + 1
        dy, dx = np.ogrid[-half : half + 1, -half : half + 1]
        for _ in range(30):
            y, x = rng.integers(half, side - half, 2)
            turn = rng.uniform(0, np.pi)
            along, across = (
                dy * np.sin(turn) + dx * np.cos(turn),
                dy * np.cos(turn) - dx * np.sin(turn),
            )
            radius = np.hypot(along / stretch, across * stretch) * 2 / size
            box = np.s_[y - half : y + half + 1, x - half : x + half + 1]
            if not taken[box][radius < 1 - overlap].any():
                taken[box] |= radius < 1 - overlap
                own = radius < depth[box]
                labels[box][own], depth[box][own] = label, radius[own]
                light[box][own] = rng.uniform(0.7, 1.3) * (1 - 0.25 * radius[own] ** 4)
                break
    grain = ndimage.gaussian_filter(rng.normal(size=light.shape), max(1, min(diameters) / 12))
    light *= np.exp(texture * grain / grain.std())
    return ndimage.gaussian_filter(light, max(0.6, min(diameters) / 25)), labels


def expose(light: np.ndarray, photons: float = 600, dark: float = 100, seed: int = 0) -> np.ndarray:
    """What a camera counts."""
    return np.random.default_rng(seed).poisson(dark + photons * light).astype(np.uint16)
