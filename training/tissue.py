"""Simulated tissue with known nuclei, before any camera has seen it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from training.chance import Random, pattern, pattern_index, patterns, sometimes, spread
from training.nuclei import FAR, NUCLEUS, claims, cut, fit_in, paint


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
    """A section through nuclei in three dimensions, as the sum of a few slices.

    In a thick section in a wide field, nuclei lie over one another and run into one mass. An
    optical section is sharp and dark, and shows the clumps of chromatin. The third kind is anything
    between, down to a flat layer of cells.
    """
    kind = rng.random()
    thick, optical = kind < 0.42, kind > 0.67
    thickness = rng.uniform(0.15, 0.7) if thick else sometimes(rng, 0.6, 0.1, 0.35)
    count = 1 + int(thickness / 0.2)
    step = diameter * thickness / count
    depths = step * (np.arange(count) - (count - 1) / 2)
    nuclei, tissue = _arrange(rng, side, diameter, thick, optical, depths[-1])
    slices = np.stack([cut(nuclei, z, step) for z in depths])
    core = rng.uniform(0.5, 0.8) if thick or rng.random() < 0.8 else rng.uniform(0.85, 1.25)
    if optical:
        core = rng.uniform(0.7, 1.0)
    slices = np.ascontiguousarray(slices[:, fit_in(slices, side, core)])
    # People give the pixels that two nuclei share to the brighter one.
    brightness = np.log((slices["light"] * (slices["short"] > 0)).sum(0).clip(1e-3))
    lift = 0.12 * (brightness - np.median(brightness)) + rng.normal(0, 0.03, len(brightness))
    slices["lift"] = diameter * lift.clip(-0.14, 0.14)

    pressed = rng.random() < (0.75 if thick else 0.6)
    slack = diameter * (rng.uniform(-0.04, 0.03) if pressed else spread(rng, 0.02, 0.3))
    if optical:  # nothing hides the cytoplasm between neighbours
        slack = diameter * rng.uniform(-0.08, 0.01)
    adding = 1.0 if abs(slack) < 0.02 * diameter else rng.random() ** 1.5
    claimed = [claims(each, side, 0.3 * diameter) for each in slices]
    lights = [
        paint(each, *claim, slack, adding, patterns())
        for each, claim in zip(slices, claimed, strict=True)
    ]
    owners, firsts, _ = map(np.stack, zip(*claimed, strict=True))
    labels = _outlines(slices, owners, firsts, np.stack(lights), diameter)
    if not labels.any():
        return simulate(rng, side, diameter)
    defocus = rng.uniform(0, 0.12) * (depths - rng.uniform(depths[0], depths[-1]))
    light = sum(map(ndimage.gaussian_filter, lights, np.abs(defocus)), np.zeros_like(lights[0]))
    light /= max(np.percentile(light[labels > 0][::5], 75), 1e-3)
    glow = _background(rng, light, tissue, owners[count // 2], firsts[count // 2], diameter)
    light += (0.4 if optical else 1) * glow
    if thick:
        light += spread(rng, 0.3, 2.5) * _wide_blur(light, diameter * rng.uniform(0.15, 0.5))
    blur = diameter * (rng.uniform(0.025, 0.07) if thick else spread(rng, 0.018, 0.075))
    light = ndimage.gaussian_filter(light, blur * (0.6 if optical else 1), truncate=3)
    bright = np.percentile(light[labels > 0][::5], 75)
    scene = Scene.of(light / max(bright, 1e-3), labels)
    # The survey misses small nuclei in a mass, so it takes those of a thick section for wider.
    return scene._replace(diameter=scene.diameter * (1.15 if thick else 1))


def _outlines(
    slices: np.ndarray,
    owners: np.ndarray,
    depths: np.ndarray,
    lights: np.ndarray,
    diameter: float,
) -> np.ndarray:
    """Labels as a person would draw them: a little beyond the edge, and of what can be made out."""
    count = slices.shape[1] + 1
    lifts = np.append(0, slices["lift"][0])
    owners = owners * (depths - lifts[owners] > -0.02 * diameter)

    def on_top(owners: np.ndarray) -> np.ndarray:
        best = np.where(owners > 0, depths, FAR).argmax(0)
        return np.take_along_axis(owners, best[None], 0)[0]

    labels = on_top(owners)
    shown = np.bincount(labels.ravel(), None, count)
    widest = np.max([np.bincount(each.ravel(), None, count) for each in owners], 0)
    own = np.bincount(labels.ravel(), (lights * (owners == labels)).sum(0).ravel(), count)
    whole = np.bincount(labels.ravel(), lights.sum(0).ravel(), count)
    is_seen = (shown > 0.5 * widest) & (shown > 0.09 * diameter**2) & (own > 0.3 * whole)
    is_seen[1:] &= shown[1:] > 0.4 * diameter * slices["long"].max(0)  # and is no sliver
    brightness = own / shown.clip(1)
    is_seen &= brightness > 0.12 * np.median(brightness[is_seen] if is_seen.any() else 0)
    return on_top(owners * is_seen[owners])


def _arrange(
    rng: Random, side: int, diameter: float, thick: bool, optical: bool, deepest: float
) -> tuple[np.ndarray, np.ndarray]:
    """Nuclei of three kinds, and where there is tissue.

    A smooth landscape lays them out. One kind stands in bands along a contour, like epithelium
    round a gland. The others fill the ground to one side, where long ones lie along the contours.
    """
    land = pattern(rng, side, diameter * rng.uniform(1.5, 3.5))
    land = (land - land.mean()) / land.std()
    down, across = np.gradient(land)
    distance = (land - rng.normal(0, 0.5)) / np.sqrt(np.mean(down**2 + across**2))
    band = diameter * spread(rng, 0.8, 3) * (rng.random() < (0.75 if thick else 0.5))
    lumen = rng.random() < (0.7 if band else 0.35)
    places = rng.uniform(0, side - 1, (2, int(22 * (side / diameter) ** 2) + 8))
    at = tuple(places.astype(int))
    banded = np.abs(distance[at]) < band
    density = rng.choice((spread(rng, 0.003, 0.03), spread(rng, 0.03, 0.3), 1), p=(0.2, 0.6, 0.2))
    gathered = np.exp(rng.uniform(0, 1.5) * pattern(rng, side, 2 * diameter)[at])
    density = max(density, rng.uniform(0, 0.4)) if optical else density
    loose = (rng.random(len(banded)) < density * gathered) & ~(lumen & (distance[at] > 0))
    loose[0] = True
    kinds = np.where(banded, 0, 1 + (rng.random(len(banded)) < rng.uniform(0, 0.5)))
    nuclei = np.zeros(len(kinds), NUCLEUS)
    nuclei["y"], nuclei["x"] = places
    angles = np.arctan2(down[at], across[at]) + np.pi / 2 * ~banded
    nuclei, kinds, angles = (column[banded | loose] for column in (nuclei, kinds, angles))

    sizes = diameter * np.exp(rng.normal((0.08, -0.05, 0), (0.12, 0.12, 0.35)).clip(-0.75, 0.85))
    aspects = spread(rng, 1.25, 3.0), 1.1 + spread(rng, 0.05, 0.8), spread(rng, 1.1, 4)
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
            for name in ("rim", "grain", "spot_light"):
                own[name] *= rng.uniform(0.3, 0.8)
            own["rim"] = min(own["rim"], 0.8)
            own["unevenness"] *= 0.5 if kind == 0 else 0.8
        if not optical and kind == 0 and rng.random() < 0.5:  # epithelium is often pale within
            own["rim"], own["rim_width"] = spread(rng, 0.3, 1.5), rng.uniform(0.08, 0.18)
            own["holes"], own["dome"] = rng.uniform(0.5, 2.5), own["dome"] / 3
            own["unevenness"] *= 0.7
        if optical:
            own["spots"], own["spot_light"] = spread(rng, 3, 16), spread(rng, 0.8, 4)
            own["spot_radius"], own["dome"] = rng.uniform(0.035, 0.09), own["dome"] / 2
            own["rim"], own["rim_width"] = spread(rng, 0.25, 2.5), rng.uniform(0.04, 0.1)
            own["grain"], own["grain_size"] = spread(rng, 0.12, 0.45), spread(rng, 0.03, 0.08)
            own["defocus"] /= 3
        _stain(rng, some, size, own)
        nuclei[kinds == kind] = some
    # The knife leaves only a cap of some nuclei, which is small and dim.
    reach = rng.uniform(0.75, 0.97) if deepest or rng.random() < 0.5 else 0.3
    nuclei["z"] = rng.uniform(-1, 1, len(nuclei)) * (deepest + reach * nuclei["high"])
    # Large ones go first, or they would seldom find room.
    order = np.argsort(-np.log(nuclei["long"] * nuclei["short"]) + rng.normal(0, 0.8, len(nuclei)))
    edge = band + diameter * rng.uniform(0.3, 2) if lumen else np.inf
    tissue = np.clip((edge - distance) / (diameter * spread(rng, 0.05, 1)), 0, 1)
    return nuclei[order], tissue.astype(np.float32)


def _shape(rng: Random, nuclei: np.ndarray, diameter: float, aspect: float) -> None:
    count = len(nuclei)
    radius = diameter / 2 * np.exp(rng.uniform(0.08, 0.25) * rng.normal(size=count).clip(-2, 2.5))
    stretch = np.sqrt(1 + (aspect - 1) * np.exp(rng.normal(0, 0.35, count).clip(-1, 0.6)))
    nuclei["long"], nuclei["short"] = radius * stretch, radius / stretch
    nuclei["high"] = nuclei["short"] * np.exp(rng.normal(0, 0.2, count))
    nuclei["tilt"] = rng.normal(0, 0.45 * (1 - 1 / stretch**2)).clip(-0.7, 0.7)
    nuclei["light"], nuclei["seed"] = 1, rng.integers(2**20, size=count)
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
    if rng.random() < 0.75:  # the tissue's own fluorescence
        mottle = rng.uniform(0, 0.3) * pattern(rng, side, diameter * spread(rng, 0.08, 0.5))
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
        glow += spread(rng, 0.02, 0.33) * fibres
    if rng.random() < 0.3:  # cytoplasm
        levels = spread(rng, 0.03, 0.25) * rng.uniform(0.3, 1.3, owner.max() + 1)
        glow += levels[owner] * np.clip(depth / diameter * 8 + rng.uniform(1, 2.4), 0, 1)
    glow *= tissue
    if rng.random() < 0.65:  # light that the nuclei scatter
        glow += spread(rng, 0.05, 0.9) * _wide_blur(light, diameter * spread(rng, 0.2, 1.2))
    if rng.random() < 0.3:  # nuclei far out of focus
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
