"""Reading the working images along rays, and what that says about a seed or a pair of seeds."""

import numpy as np

from gpu_restore.backends.numpy.jit import inline, kernel
from gpu_restore.backends.protocol.segment import BRIGHTEST, DEBRIS, DIRECTIONS, ONE, RAYS, Rules

PROBES = RAYS // 2  # every other ray is enough for all but the outline itself


def probe(fine: np.ndarray, smooth: np.ndarray, seeds: np.ndarray, rules: Rules) -> np.ndarray:
    levels = np.zeros((len(seeds), 2), np.int32)
    _probe(fine, smooth, seeds, rules, np.empty(PROBES, np.int32), levels)
    return levels


@inline
def nearest(image: np.ndarray, y: int, x: int) -> np.int64:
    row = min(max((y + ONE // 2) >> 8, 0), image.shape[0] - 1)
    column = min(max((x + ONE // 2) >> 8, 0), image.shape[1] - 1)
    return np.int64(image[np.uint64(row), np.uint64(column)])


@inline
def _between(image: np.ndarray, y: int, x: int) -> int:
    """Bilinear interpolation."""
    y = min(max(y, 0), (image.shape[0] - 1) * ONE - 1)
    x = min(max(x, 0), (image.shape[1] - 1) * ONE - 1)
    y0, y1, down = np.uint64(y >> 8), np.uint64((y >> 8) + 1), y & 255
    x0, x1, right = np.uint64(x >> 8), np.uint64((x >> 8) + 1), x & 255
    upper = image[y0, x0] * (ONE - right) + image[y0, x1] * right
    lower = image[y1, x0] * (ONE - right) + image[y1, x1] * right
    return (upper * (ONE - down) + lower * down) >> 16


@inline
def crossing(fine: np.ndarray, y: int, x: int, dy: int, dx: int, k: int, cut: int) -> int:
    """How far along a ray the light falls to `cut`, given that it does so near step `k`."""
    before = _between(fine, y + (k - 1) * dy, x + (k - 1) * dx)
    after = _between(fine, y + k * dy, x + k * dx)
    part = np.uint32(max(before - cut, 0) * ONE) // np.uint32(max(before - after, 1))
    return (k - 1) * ONE + int(np.minimum(np.int64(part), 3 * ONE // 2))


@kernel
def _probe(
    fine: np.ndarray,
    smooth: np.ndarray,
    seeds: np.ndarray,
    rules: Rules,
    lows: np.ndarray,
    levels: np.ndarray,
) -> None:
    for seed in range(len(seeds)):
        y, x = seeds[seed, 0] * ONE, seeds[seed, 1] * ONE
        total = 0
        for ray in range(PROBES):
            dy, dx = DIRECTIONS[2 * ray, 0], DIRECTIONS[2 * ray, 1]
            high, low = 0, BRIGHTEST
            for k in range(rules.inside + 1):
                high = max(high, nearest(fine, y + k * dy, x + k * dx))
            for k in range(rules.around, rules.inside, -2):
                low = min(low, nearest(fine, y + k * dy, x + k * dx))
            total += high
            lows[ray] = low
        level = total // PROBES
        darkest = background = shallowest = BRIGHTEST  # the 3rd, 8th and 12th of the lows
        for ray in range(PROBES):
            low, rank = lows[ray], 0
            for other in range(PROBES):
                rank += lows[other] <= low
            darkest = min(darkest, low if rank >= 3 else BRIGHTEST)
            background = min(background, low if rank >= 8 else BRIGHTEST)
            shallowest = min(shallowest, low if rank >= 12 else BRIGHTEST)
        needed = min(rules.contrast + (darkest * rules.haze >> 8), rules.clear)
        fall = max(rules.contrast, (level - darkest) >> 3)
        if (
            level - shallowest >= fall  # not the rim of a bright area
            and nearest(smooth, y, x) - darkest >= needed  # not a thickening of the haze
            and level < DEBRIS
        ):
            levels[seed, 0], levels[seed, 1] = level, background


@inline
def _march(fine: np.ndarray, y: int, x: int, ray: int, cut: int, limit: int) -> int:
    """The first step of a ray that is darker than `cut`, or the one after `limit`."""
    dy, dx, k = DIRECTIONS[2 * ray, 0], DIRECTIONS[2 * ray, 1], 1
    while k <= limit and nearest(fine, y + k * dy, x + k * dx) >= cut:
        k += 1
    return k


@kernel
def _notches(fine: np.ndarray, y: int, x: int, cut: int, out: np.ndarray) -> None:
    """Turn the steps in `out[:PROBES]` into notches: how far the rim falls short, on each ray, of
    the chord between the rays 45 degrees to either side."""
    radii = out[PROBES:]
    for ray in range(PROBES):
        dy, dx = DIRECTIONS[2 * ray, 0], DIRECTIONS[2 * ray, 1]
        radii[ray] = max(crossing(fine, y, x, dy, dx, out[ray], cut), ONE) >> 2
    for ray in range(PROBES):
        before, after = radii[(ray - 2) % PROBES], radii[(ray + 2) % PROBES]
        chord = 362 * before * after  # 362 is 2 cos 45 degrees
        out[ray] = np.uint32(chord) // np.uint32((before + after) * radii[ray])
    for ray in range(PROBES):
        out[ray] = max(out[ray] - 256, 0)


@kernel
def joined(
    fine: np.ndarray,
    smooth: np.ndarray,
    seeds: np.ndarray,
    levels: np.ndarray,
    a: int,
    b: int,
    rules: Rules,
    notches: np.ndarray,
) -> bool:
    """Whether two seeds lie in one nucleus; see `Rules`."""
    ay, ax, by, bx = seeds[a, 0], seeds[a, 1], seeds[b, 0], seeds[b, 1]
    y, x, dy, dx = (ay + by) * (ONE // 2), (ax + bx) * (ONE // 2), ay - by, ax - bx
    base = min(levels[a, 1], levels[b, 1])
    ends = np.int64(smooth[ay, ax]) + np.int64(smooth[by, bx]) - 2 * base
    sag = 256 - 512 * max(_between(smooth, y, x) - base, 0) // max(ends, 1)
    if sag > rules.hollow or max(abs(dy), abs(dx)) > rules.reach:
        return False
    lower, upper = min(levels[a, 0], levels[b, 0]) - base, max(levels[a, 0], levels[b, 0]) - base
    apart = dy * dy + dx * dx
    doubt = sag + rules.unlike * (upper - lower) // upper + rules.far * apart // rules.reach**2
    if doubt <= rules.doubt or sag <= rules.flat:
        cut, closed = base + (lower * rules.high >> 8), True
        for ray in range(PROBES):
            notches[ray] = _march(fine, y, x, ray, cut, rules.around)
            closed &= notches[ray] <= rules.around
        _notches(fine, y, x, cut, notches)
        left = right = 0  # a waist lies across the line between the seeds
        for ray in range(PROBES):
            side = DIRECTIONS[2 * ray, 0] * dx - DIRECTIONS[2 * ray, 1] * dy
            if 2 * side * side >= ONE * ONE * apart:
                left = max(left, notches[ray] * (side > 0))
                right = max(right, notches[ray] * (side < 0))
        waist = max(left, right) - abs(left - right) // 4
        if closed and waist <= rules.no_waist and sag <= rules.flat:
            return True
        if doubt + (min(waist, 128) * rules.waist >> 8) <= rules.doubt:
            return True
    cut, convex = base + (lower * rules.low >> 8), True
    for ray in range(PROBES):
        notches[ray] = _march(fine, y, x, ray, cut, rules.around)
        if notches[ray] > rules.around:
            return False
    _notches(fine, y, x, cut, notches)
    for ray in range(PROBES):
        convex &= notches[ray] <= rules.convex
    return convex
