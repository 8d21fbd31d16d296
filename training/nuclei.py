"""Placing and painting simulated nuclei, one row of a table each."""

import math
import random

import numba
import numpy as np

from training.chance import SIDE

NUCLEUS = np.dtype(
    [
        (name, np.float32)
        for name in (
            *("y", "x", "long", "short", "cos", "sin"),  # an ellipse, by its radii and its angle
            *("bend", "taper", "boxy", "three", "five"),  # how its outline departs from that
            *("z", "high", "tilt"),  # its depth in the section, its radius that way, and its lean
            "seed",  # so that its chromatin is alike at every depth
            "lift",  # how far it pushes into its neighbours, in pixels
            "light",
            "soft",  # the width of its edge: more when it is out of focus
            "dome",  # how much it dims towards the edge, where it is thinner
            *("rim", "rim_width"),  # chromatin that lines the envelope
            "slope",  # how much brighter one end is
            *("grain", "grain_index"),
            *("spots", "spot_radius", "spot_light"),  # clumps of chromatin
            *("holes", "hole_radius", "hole_depth"),  # nucleoli, which DNA stains leave dark
        )
    ]
)
FAR = np.float32(-1000)


def cut(nuclei: np.ndarray, z: float, step: float) -> np.ndarray:
    """What a slice `step` thick at depth `z` holds of each nucleus. Those it misses get no size."""
    off = ((z - nuclei["z"]) / nuclei["high"]).clip(-1, 1)
    share, cuts = np.sqrt(1 - off**2), nuclei.copy()
    share[share < 0.3] = 0
    shift = nuclei["tilt"] * off * nuclei["long"]
    cuts["y"] += shift * nuclei["sin"]
    cuts["x"] += shift * nuclei["cos"]
    cuts["long"] *= share
    cuts["short"] *= share
    cuts["spots"] *= share
    cuts["light"] *= np.sqrt(share)
    # Near a pole the slice grazes the envelope, which widens the edge and the rim.
    grazing = 1 / share.clip(0.4)
    cuts["soft"] = np.hypot(nuclei["soft"], 0.5 * step * off * grazing)
    cuts["rim_width"] *= grazing
    return cuts


@numba.njit(fastmath=True, cache=True, inline="always")
def depth_in(n: np.void, row: int, column: int) -> float:
    """About how far a pixel lies inside the outline; negative outside."""
    dy, dx = row - n.y + 1e-3, column - n.x
    u = (dx * n.cos + dy * n.sin) / n.long
    v = (dy * n.cos - dx * n.sin) / n.short - n.bend * (u * u - 0.25)
    v /= max(1 + n.taper * u, 0.3)
    radius = math.sqrt(u * u + v * v) + 1e-6
    c, s = u / radius, v / radius
    edge = 1 + n.boxy * (4 * c * c * s * s - 0.5) + n.three * c * (4 * c * c - 3)
    edge += n.five * s * (5 - s * s * (20 - 16 * s * s))
    return (edge - radius) / math.sqrt((c / n.long) ** 2 + (s / n.short) ** 2)


@numba.njit(fastmath=True, cache=True, inline="always")
def box(n: np.void, side: int, margin: float) -> tuple[int, int, int, int]:
    long, short = 1.2 * n.long + margin, (1.25 + 0.7 * abs(n.bend)) * n.short + margin
    high, wide = math.hypot(long * n.sin, short * n.cos), math.hypot(long * n.cos, short * n.sin)
    top, left = max(int(n.y - high), 0), max(int(n.x - wide), 0)
    if n.short == 0:
        return 0, 0, 0, 0
    bottom, right = min(int(n.y + high) + 2, side), min(int(n.x + wide) + 2, side)
    return top, max(top, bottom), left, max(left, right)


@numba.njit(fastmath=True, cache=True)
def fit_in(slices: np.ndarray, side: int, core: float) -> np.ndarray:
    """Take the nuclei in turn, unless the `core` share of one's radius meets an earlier one's."""
    taken, kept = np.zeros((len(slices), side, side), np.bool_), np.zeros(slices.shape[1], np.bool_)
    for i in range(len(kept)):
        kept[i] = True
        for k in range(len(slices)):
            kept[i] = kept[i] and not _meets(slices[k, i], taken[k], core, False)
        for k in range(len(slices) if kept[i] else 0):
            _meets(slices[k, i], taken[k], core, True)
    return kept


@numba.njit(fastmath=True, cache=True)
def _meets(n: np.void, taken: np.ndarray, core: float, take: bool) -> bool:
    inset = (1 - core) * n.short
    top, bottom, left, right = box(n, len(taken), max(-inset, 0))
    if not take and top <= n.y < bottom and left <= n.x < right and taken[int(n.y), int(n.x)]:
        return True
    for row in range(top, bottom):
        for column in range(left, right):
            if take:
                taken[row, column] |= depth_in(n, row, column) > inset
            elif taken[row, column] and depth_in(n, row, column) > inset:
                return True
    return False


@numba.njit(fastmath=True, cache=True)
def claims(nuclei: np.ndarray, side: int, margin: float) -> tuple[np.ndarray, ...]:
    """For each pixel: 1 + the index of the nucleus it is deepest in, that depth, and the next."""
    owner = np.zeros((side, side), np.int16)
    first, second = np.full((side, side), FAR), np.full((side, side), FAR)
    for i, n in enumerate(nuclei):
        top, bottom, left, right = box(n, side, margin)
        for row in range(top, bottom):
            for column in range(left, right):
                depth = depth_in(n, row, column) + n.lift
                if depth > first[row, column]:
                    second[row, column] = first[row, column]
                    first[row, column], owner[row, column] = depth, i + 1
                else:
                    second[row, column] = max(second[row, column], depth)
    return owner, first, second


@numba.njit(fastmath=True, cache=True)
def paint(
    nuclei: np.ndarray,
    owner: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    slack: float,
    adding: float,
    grains: np.ndarray,
) -> np.ndarray:
    """The light of one slice.

    Neighbours overlap by `slack`; if it is negative they flatten and leave a dark seam. Where they
    overlap, `adding` of the dimmer one's light shows too: all in a wide field, none in a confocal.
    """
    side = len(owner)
    total, most = np.zeros((side, side), np.float32), np.zeros((side, side), np.float32)
    for i, n in enumerate(nuclei):
        top, bottom, left, right = box(n, side, n.soft)
        random.seed(int(n.seed))
        marks = np.ones((bottom - top, right - left), np.float32)
        _mark(marks, n, top, left, int(n.holes), n.hole_radius, -n.hole_depth, 0.55)
        _mark(marks, n, top, left, int(n.spots), n.spot_radius, n.spot_light, 0.95)
        grain, shift = grains[int(n.grain_index)], int(n.seed) % SIDE
        for row in range(top, bottom):
            for column in range(left, right):
                depth, mine = depth_in(n, row, column), owner[row, column] == i + 1
                rival = second[row, column] if mine else first[row, column]
                depth = min(depth, (depth + n.lift - rival) / 2 + slack)
                if depth <= -n.soft:
                    continue
                cover = min(0.5 + 0.5 * depth / n.soft, 1)
                inward = min(max(depth, 0) / n.short, 1)
                light = 1 - n.dome * (1 - inward) ** 2
                texture = grain[(row + shift) % SIDE, (column + 7 * shift) % SIDE]
                rim = math.exp(-((max(depth, 0) / n.rim_width) ** 2))
                light *= (1 + n.rim * rim * max(1 + 0.3 * texture, 0)) / (1 + 0.45 * n.rim)
                along = ((column - n.x) * n.cos + (row - n.y) * n.sin) / n.long
                light *= math.exp(n.grain * texture + n.slope * along)
                light *= n.light * max(marks[row - top, column - left], 0.03)
                light *= cover * cover * (3 - 2 * cover)
                total[row, column] += light
                most[row, column] = max(most[row, column], light)
    return most + np.float32(adding) * (total - most)


@numba.njit(fastmath=True, cache=True)
def _mark(
    marks: np.ndarray,
    n: np.void,
    top: int,
    left: int,
    count: int,
    radius: float,
    light: float,
    reach: float,
) -> None:
    """Add soft discs to a nucleus, no further out than `reach` of its radius."""
    for _ in range(count):
        angle, out = random.uniform(0, 2 * math.pi), reach * math.sqrt(random.random())
        u, v = out * n.long * math.cos(angle), out * n.short * math.sin(angle)
        y, x = n.y + u * n.sin + v * n.cos - top, n.x + u * n.cos - v * n.sin - left
        size, height = max(radius * random.uniform(0.6, 1.4), 0.6), light * random.uniform(0.6, 1.2)
        far = 1.7 * size
        for row in range(max(int(y - far), 0), min(int(y + far) + 2, marks.shape[0])):
            for column in range(max(int(x - far), 0), min(int(x + far) + 2, marks.shape[1])):
                square = ((row - y) ** 2 + (column - x) ** 2) / size**2
                marks[row, column] += height * math.exp(-square * math.sqrt(square))
