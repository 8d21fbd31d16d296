"""Simulated tissue with known nuclei, before any camera has seen it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from training.chance import Random, pattern, pattern_index, patterns, sometimes, spread
from training.nuclei import NUCLEUS, claims, fit_in, paint


class Scene(NamedTuple):
    light: np.ndarray  # float32: about 0 on glass and 1 in a bright nucleus
    labels: np.ndarray  # int16
    diameter: float  # of a typical nucleus, in pixels
    areas: np.ndarray  # by label
    drawn: bool  # a real image, which has its own blur and noise

    @classmethod
    def of(cls, light: np.ndarray, labels: np.ndarray, drawn: bool = False) -> "Scene":
        areas = np.bincount(labels.ravel())
        return cls(light.astype(np.float32), labels, typical_diameter(labels), areas, drawn)


def typical_diameter(labels: np.ndarray) -> float:
    """The median, with each nucleus counted by its width, so that slivers matter little."""
    areas = np.bincount(labels.ravel())[1:]
    widths = 2 * np.sqrt(areas[areas > 0] / np.pi)
    return float(np.quantile(widths, 0.5, weights=widths, method="inverted_cdf"))


def simulate(rng: Random, side: int, diameter: float) -> Scene:
    """A scene of one of three kinds.

    In a thick section in a wide field, crowded nuclei run into one mass. An optical section is
    sharp and dark, and shows the clumps of chromatin. The third kind is anything between.
    """
    kind = rng.random()
    thick, optical = kind < 0.4, kind > 0.8
    nuclei, tissue = _arrange(rng, side, diameter, thick, optical)
    owner, first, second = claims(nuclei, side, 0.3 * diameter)
    pressed = rng.random() < (0.4 if thick else 0.55)
    slack = diameter * (
        rng.uniform(-0.02 if thick else -0.05, 0.02) if pressed else spread(rng, 0.02, 0.3)
    )
    adding = 1.0 if abs(slack) < 0.02 * diameter else rng.random() ** 1.5
    blur = diameter * (rng.uniform(0.025, 0.08) if thick else spread(rng, 0.018, 0.075))
    blur *= 0.6 if optical else 1
    margin = 0.015 * diameter + 0.4 * blur
    light, labels = paint(nuclei, owner, first, second, slack, adding, margin, patterns(), rng)
    if not labels.any():
        return simulate(rng, side, diameter)
    bright = np.percentile(light[labels > 0][::5], 75)
    light /= max(bright, 1e-3)
    light += (0.4 if optical else 1) * _background(rng, light, tissue, owner, first, diameter)
    if thick:
        light += rng.uniform(0.2, 1.2) * _wide_blur(light, diameter * rng.uniform(0.15, 0.5))
    light = ndimage.gaussian_filter(light, blur, truncate=3)
    bright = np.percentile(light[labels > 0][::5], 75)
    return Scene.of(light / max(bright, 1e-3), labels)


def _arrange(
    rng: Random, side: int, diameter: float, thick: bool, optical: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Nuclei of three kinds, and where there is tissue.

    A smooth landscape lays them out. One kind stands in bands along a contour, like epithelium
    round a gland. The others fill the ground to one side, where long ones lie along the contours.
    """
    land = pattern(rng, side, diameter * rng.uniform(1.3, 3.5))
    land = (land - land.mean()) / land.std()
    down, across = np.gradient(land)
    distance = (land - rng.normal(0, 0.5)) / np.sqrt(np.mean(down**2 + across**2))
    band = diameter * spread(rng, 0.6, 2.5) * (rng.random() < (0.75 if thick else 0.5))
    lumen = rng.random() < (0.7 if band else 0.35)
    places = rng.uniform(0, side - 1, (2, int(22 * (side / diameter) ** 2) + 8))
    at = tuple(places.astype(int))
    banded = np.abs(distance[at]) < band
    density = rng.choice((spread(rng, 0.003, 0.03), spread(rng, 0.03, 0.3), 1), p=(0.15, 0.45, 0.4))
    gathered = np.exp(rng.uniform(0, 1.5) * pattern(rng, side, 2 * diameter)[at])
    loose = (rng.random(len(banded)) < density * gathered) & ~(lumen & (distance[at] > 0))
    loose[0] = True
    kinds = np.where(banded, 0, 1 + (rng.random(len(banded)) < rng.uniform(0, 0.5)))
    nuclei = np.zeros(len(kinds), NUCLEUS)
    nuclei["y"], nuclei["x"] = places
    angles = np.arctan2(down[at], across[at]) + np.pi / 2 * ~banded
    nuclei, kinds, angles = (column[banded | loose] for column in (nuclei, kinds, angles))

    sizes = diameter * np.exp(rng.normal((0.08, -0.05, 0), (0.12, 0.12, 0.35)).clip(-0.75, 0.85))
    aspects = spread(rng, 1.4, 3.8), 1.1 + spread(rng, 0.03, 1), spread(rng, 1.1, 4.5)
    disorder = spread(rng, 0.04, 0.35), spread(rng, 0.3, 5), spread(rng, 0.15, 3)
    look = _look(rng)
    for kind in range(3):
        some = nuclei[kinds == kind]
        turn = angles[kinds == kind] + rng.normal(0, disorder[kind], len(some))
        some["cos"], some["sin"] = np.cos(turn), np.sin(turn)
        size = sizes[kind] * min(1, (2.8 / aspects[kind]) ** 0.5)
        _shape(rng, some, size, aspects[kind])
        own = dict(look if rng.random() < 0.6 else _look(rng))
        if thick:
            own["rim"] = min(own["rim"], 0.8)
            own["unevenness"] *= 0.5 if kind == 0 else 1
        if optical:
            own["spots"], own["spot_light"] = spread(rng, 3, 16), spread(rng, 0.8, 4)
            own["spot_radius"], own["dome"] = rng.uniform(0.035, 0.09), own["dome"] / 2
            own["rim"], own["rim_width"] = spread(rng, 0.15, 2), rng.uniform(0.04, 0.1)
        _stain(rng, some, size, own)
        nuclei[kinds == kind] = some
    # Large ones go first, or they would seldom find room.
    order = np.argsort(-np.log(nuclei["long"] * nuclei["short"]) + rng.normal(0, 0.8, len(nuclei)))
    core = rng.uniform(0.55, 0.9) if rng.random() < 0.8 else rng.uniform(0.9, 1.25)
    core = rng.uniform(0.55, 0.8) if thick else core
    nuclei = nuclei[order][fit_in(nuclei[order], side, core)]
    edge = band + diameter * rng.uniform(0.3, 2) if lumen else np.inf
    tissue = np.clip((edge - distance) / (diameter * spread(rng, 0.05, 1)), 0, 1)
    return nuclei, tissue.astype(np.float32)


def _shape(rng: Random, nuclei: np.ndarray, diameter: float, aspect: float) -> None:
    count = len(nuclei)
    radius = diameter / 2 * np.exp(rng.uniform(0.06, 0.22) * rng.normal(size=count).clip(-2, 2.5))
    # The knife leaves only a cap of some nuclei, which is small and dim.
    cap = np.where(rng.random(count) < sometimes(rng, 0.6, 0, 0.15), rng.uniform(0.5, 1, count), 1)
    stretch = np.sqrt(1 + (aspect - 1) * cap * np.exp(rng.normal(0, 0.35, count).clip(-1, 0.6)))
    nuclei["long"], nuclei["short"] = radius * cap * stretch, radius * cap / stretch
    nuclei["light"] = cap
    rough = spread(rng, 0.3, 2)
    nuclei["bend"] = rng.normal(0, 0.2 * rough * (stretch - 0.6)).clip(-1.2, 1.2)
    nuclei["taper"] = rng.normal(0, 0.1 * rough, count).clip(-0.4, 0.4)
    nuclei["boxy"] = rng.normal(0.02, 0.04 * rough, count)
    nuclei["three"] = rng.normal(0, 0.035 * rough, count)
    nuclei["five"] = rng.normal(0, 0.015 * rough, count)


def _look(rng: Random) -> dict[str, float]:
    """How a kind of nucleus takes the stain. Lengths are shares of its diameter."""
    return {
        "dome": sometimes(rng, 0.7, 0, 0.7),
        "rim": spread(rng, 0.15, 4) * (rng.random() < 0.45),
        "rim_width": rng.uniform(0.06, 0.22),
        "grain": spread(rng, 0.05, 0.4),
        "grain_size": spread(rng, 0.035, 0.12),
        "spots": spread(rng, 1.5, 14) * (rng.random() < 0.45),
        "spot_radius": rng.uniform(0.045, 0.12),
        "spot_light": spread(rng, 0.3, 2.5),
        "holes": sometimes(rng, 0.35, 0.3, 2.5),
        "hole_radius": rng.uniform(0.08, 0.24),
        "hole_depth": rng.uniform(0.2, 0.85),
        "unevenness": spread(rng, 0.1, 0.55),
        "defocus": sometimes(rng, 0.5, 0, 0.2),
    }


def _stain(rng: Random, nuclei: np.ndarray, diameter: float, look: dict[str, float]) -> None:
    count = len(nuclei)
    for name in ("dome", "rim", "grain", "spot_light", "hole_depth"):
        nuclei[name] = look[name] * rng.uniform(0.5, 1.3, count)
    for name in ("rim_width", "spot_radius", "hole_radius"):
        nuclei[name] = look[name] * diameter * rng.uniform(0.8, 1.2, count)
    for name in ("spots", "holes"):
        nuclei[name] = rng.poisson(look[name], count)
    nuclei["grain_index"] = pattern_index(look["grain_size"] * diameter)
    nuclei["slope"] = rng.normal(0, 0.12, count)
    blur = look["defocus"] * rng.random(count) ** 2
    nuclei["soft"] = 0.6 + diameter * blur
    for name in ("rim", "grain", "spot_light", "hole_depth", "light"):
        nuclei[name] /= 1 + (4 if name == "light" else 12) * blur
    brightness = look["unevenness"] * rng.normal(size=count).clip(-2.2, 2.5)
    nuclei["light"] *= np.exp(brightness + rng.normal(0, 0.25))
    # People give the pixels that two nuclei share to the brighter one.
    nuclei["lift"] = diameter * (0.12 * brightness + rng.normal(0, 0.03, count)).clip(-0.12, 0.12)


def _background(
    rng: Random,
    light: np.ndarray,
    tissue: np.ndarray,
    owner: np.ndarray,
    depth: np.ndarray,
    diameter: float,
) -> np.ndarray:
    """All that glows and is no nucleus in focus."""
    side = len(light)
    glow = np.zeros_like(light)
    if rng.random() < 0.65:  # the tissue's own fluorescence
        mottle = rng.uniform(0, 0.3) * pattern(rng, side, diameter * spread(rng, 0.06, 0.4))
        mottle += rng.uniform(0, 0.35) * pattern(rng, side, diameter * spread(rng, 0.7, 3))
        glow += spread(rng, 0.02, 0.35) * np.exp(mottle)
    if rng.random() < 0.35:  # fibres
        if rng.random() < 0.5:
            waves = pattern(rng, side, diameter * spread(rng, 0.3, 1.5))
            fibres = np.exp(-spread(rng, 4, 40) * waves**2)
        else:
            streaks = pattern(rng, side, diameter * spread(rng, 0.06, 0.25))
            streaks = ndimage.uniform_filter1d(streaks, int(diameter * rng.uniform(1, 4)) + 1)
            fibres = np.maximum(streaks / (2 * streaks.std()), 0)
        glow += spread(rng, 0.02, 0.22) * fibres
    if rng.random() < 0.3:  # cytoplasm
        levels = spread(rng, 0.03, 0.25) * rng.uniform(0.3, 1.3, owner.max() + 1)
        glow += levels[owner] * np.clip(depth / diameter * 8 + rng.uniform(1, 2.4), 0, 1)
    glow *= tissue
    if rng.random() < 0.65:  # light that the nuclei scatter
        glow += spread(rng, 0.05, 0.9) * _wide_blur(light, diameter * spread(rng, 0.2, 1.2))
    if rng.random() < 0.5:  # nuclei far out of focus
        ghosts = _wide_blur(np.minimum(np.rot90(light), 1.5), diameter * rng.uniform(0.17, 0.45))
        glow += spread(rng, 0.08, 0.45) * ghosts * tissue
    if rng.random() < 0.25:  # specks of dye and debris
        specks = np.zeros_like(light)
        count = int((side / diameter) ** 2 * spread(rng, 0.02, 0.6)) + 1
        radius = diameter * rng.uniform(0.03, 0.075)
        specks[tuple(rng.integers(side, size=(2, count)))] = rng.lognormal(-0.5, 0.8, count)
        glow += 2 * np.pi * radius**2 * ndimage.gaussian_filter(specks, radius, truncate=3)
    return glow


def _wide_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Two box filters, whose cost does not grow with their width."""
    width = int(2.45 * sigma) | 1
    return ndimage.uniform_filter(ndimage.uniform_filter(image, width), width)
