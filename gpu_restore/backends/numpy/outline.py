"""From seeds to outlines, by casting rays. `kernels/outline.cu` is its twin, line for line."""

import numpy as np
from numba import njit

from gpu_restore.backends.protocol.segment import DIRECTIONS, ONE, RAYS, Rules
from gpu_restore.window import Window

# Without reference counts, which would cost more than the work in the small functions.
kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
PROBES = RAYS // 2


def probe(fine: np.ndarray, seeds: np.ndarray, rules: Rules) -> np.ndarray:
    levels = np.zeros((len(seeds), 2), np.int32)
    _probe(fine, seeds, rules, np.empty(PROBES, np.int32), levels)
    return levels


def outline(
    images: tuple[np.ndarray, np.ndarray, np.ndarray],
    basins: np.ndarray,
    seeds: np.ndarray,
    levels: np.ndarray,
    wanted: Window,
    rules: Rules,
) -> np.ndarray:
    shapes = np.zeros((len(seeds), 2 + RAYS), np.int32)
    verdicts = np.zeros(len(seeds), np.int64)
    radii = np.empty((2, RAYS), np.int64)
    _outline(
        *images, basins, seeds, levels, Window(*map(int, wanted)), rules, verdicts, radii, shapes
    )
    return shapes


@kernel
def _nearest(image: np.ndarray, y: int, x: int) -> int:
    row = min(max((y + ONE // 2) >> 8, 0), image.shape[0] - 1)
    column = min(max((x + ONE // 2) >> 8, 0), image.shape[1] - 1)
    return np.int64(image[np.uint64(row), np.uint64(column)])


@kernel
def _between(image: np.ndarray, y: int, x: int) -> int:
    """Bilinear interpolation."""
    y = min(max(y, 0), (image.shape[0] - 1) * ONE - 1)
    x = min(max(x, 0), (image.shape[1] - 1) * ONE - 1)
    y0, y1, down = np.uint64(y >> 8), np.uint64((y >> 8) + 1), y & 255
    x0, x1, right = np.uint64(x >> 8), np.uint64((x >> 8) + 1), x & 255
    upper = image[y0, x0] * (ONE - right) + image[y0, x1] * right
    lower = image[y1, x0] * (ONE - right) + image[y1, x1] * right
    return (upper * (ONE - down) + lower * down) >> 16


@kernel
def _probe(
    fine: np.ndarray, seeds: np.ndarray, rules: Rules, lows: np.ndarray, levels: np.ndarray
) -> None:
    for seed in range(len(seeds)):
        y, x = seeds[seed, 0] * ONE, seeds[seed, 1] * ONE
        total = 0
        for ray in range(PROBES):
            dy, dx = DIRECTIONS[2 * ray, 0], DIRECTIONS[2 * ray, 1]
            high, low = 0, 1 << 16
            for k in range(rules.inside + 1):
                high = max(high, _nearest(fine, y + k * dy, x + k * dx))
            for k in range(rules.around, rules.inside, -2):
                low = min(low, _nearest(fine, y + k * dy, x + k * dx))
            total += high
            lows[ray] = low
        level = total // PROBES
        # A nucleus falls away on most sides; the rim of a bright area does not.
        sides, background = 0, 1 << 16
        for ray in range(PROBES):
            sides += level - lows[ray] >= rules.contrast
            rank = 0
            for other in range(PROBES):
                rank += lows[other] <= lows[ray]
            background = min(background, lows[ray] if rank >= PROBES // 2 else background)
        if sides >= PROBES - 3:
            levels[seed, 0], levels[seed, 1] = level, background


@kernel
def _width(fine: np.ndarray, y: int, x: int, dy: int, dx: int, cut: int, limit: int) -> int:
    """How far the light stays above `cut`, both ways along a line."""
    total = 0
    for sign in range(-1, 2, 2):
        length, last = limit * ONE, _between(fine, y, x)
        if last < cut:
            return 0
        for k in range(1, limit + 1):
            value = _between(fine, y + sign * k * dy, x + sign * k * dx)
            if value < cut:
                length = (k - 1) * ONE + (last - cut) * ONE // (last - value)
                break
            last = value
        total += length
    return total


@kernel
def _joined(
    fine: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    seeds: np.ndarray,
    levels: np.ndarray,
    a: int,
    b: int,
    rules: Rules,
) -> bool:
    """Whether two seeds lie in one nucleus: neither a dark line nor a waist parts them."""
    y, x = seeds[a, 0] * ONE, seeds[a, 1] * ONE
    dy, dx = seeds[b, 0] * ONE - y, seeds[b, 1] * ONE - x
    steps = max(abs(dy), abs(dx)) // ONE
    if steps > rules.reach:
        return False
    base = min(levels[a, 1], levels[b, 1])
    height = min(levels[a, 0], levels[b, 0]) - base
    if 2 * height < max(levels[a, 0], levels[b, 0]) - base:
        return False
    darkest = 1 << 16
    saddle = 1 << 16
    for k in range(steps // 4, steps - steps // 4 + 1):
        py, px = (y * steps + dy * k) // steps, (x * steps + dx * k) // steps
        darkest = min(darkest, _between(fine, py, px))
        saddle = min(saddle, _between(inner, py, px) - _between(outer, py, px))
    peak = min(
        _nearest(inner, y, x) - _nearest(outer, y, x),
        _nearest(inner, y + dy, x + dx) - _nearest(outer, y + dy, x + dx),
    )
    if saddle * 256 >= peak * rules.saddle:
        return True
    if (darkest - base) * 256 < height * rules.dip:
        return False
    cut = base + (height * rules.edge >> 8)
    ny, nx = (dx + steps * ONE) // steps - ONE, (steps * ONE - dy) // steps - ONE
    ends = _width(fine, y, x, ny, nx, cut, rules.around)
    ends += _width(fine, y + dy, x + dx, ny, nx, cut, rules.around)
    middle = _width(fine, y + dy // 2, x + dx // 2, ny, nx, cut, rules.around)
    return 2 * middle * 256 >= ends * rules.waist


@kernel
def _outline(
    fine: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    basins: np.ndarray,
    seeds: np.ndarray,
    levels: np.ndarray,
    wanted: Window,
    rules: Rules,
    verdicts: np.ndarray,
    radii: np.ndarray,
    shapes: np.ndarray,
) -> None:
    for seed in range(len(seeds)):
        row, column = seeds[seed, 0], seeds[seed, 1]
        level, base = levels[seed, 0], levels[seed, 1]
        if level == 0 or not (wanted.y0 <= row < wanted.y1 and wanted.x0 <= column < wanted.x1):
            continue
        cut = base + ((level - base) * rules.edge >> 8)
        strength = np.int64(inner[row, column]) - np.int64(outer[row, column])
        y, x = row * ONE, column * ONE
        lost = False
        # The first cast finds the middle of the nucleus, and the second its outline from there.
        for stride in range(2, 0, -1):
            limit = rules.reach - (max(abs(y - row * ONE), abs(x - column * ONE)) + ONE - 1) // ONE
            for ray in range(0, RAYS, stride):
                dy, dx = DIRECTIONS[ray, 0], DIRECTIONS[ray, 1]
                radius, last = 0, _between(fine, y, x)
                for k in range(1, limit + 1):
                    py, px = y + k * dy, x + k * dx
                    value = _between(fine, py, px)
                    if value < cut:
                        if last >= cut:
                            radius = (k - 1) * ONE + (last - cut) * ONE // (last - value)
                        if _nearest(inner, py, px) < cut:
                            break
                    other = _nearest(basins, py, px) - 1
                    if other != seed and other >= 0 and levels[other, 0] > 0:
                        if verdicts[other] >> 1 != seed + 1:
                            a, b = min(seed, other), max(seed, other)
                            one = _joined(fine, inner, outer, seeds, levels, a, b, rules)
                            verdicts[other] = 2 * (seed + 1) + one
                        if not verdicts[other] & 1:
                            if value >= cut and last >= cut:
                                radius = k * ONE - ONE // 2
                            break
                        oy, ox = seeds[other, 0], seeds[other, 1]
                        rival = np.int64(inner[oy, ox]) - np.int64(outer[oy, ox])
                        lost |= rival > strength or (rival == strength and other > seed)
                    if value >= cut:
                        radius = k * ONE
                    last = value
                radii[0, ray] = radius
            if stride == 1 or lost:
                break
            mass, my, mx = 1, 0, 0
            for ray in range(0, RAYS, 2):
                r = radii[0, ray] >> 4
                mass += r * r
                my += r * r * r * DIRECTIONS[ray, 0]
                mx += r * r * r * DIRECTIONS[ray, 1]
            y += my // (24 * mass)
            x += mx // (24 * mass)
        if lost:
            continue
        for ray in range(RAYS):
            r0, r1, r2 = radii[0, (ray - 1) % RAYS], radii[0, ray], radii[0, (ray + 1) % RAYS]
            radii[1, ray] = max(min(r0, r1), min(max(r0, r1), r2))
        area = 0
        for ray in range(RAYS):
            r0, r1, r2 = radii[1, (ray - 1) % RAYS], radii[1, ray], radii[1, (ray + 1) % RAYS]
            radii[0, ray] = (r0 + 2 * r1 + r2) >> 2
            area += (radii[0, ray] >> 4) ** 2
        if area >= rules.area:
            shapes[seed, 0], shapes[seed, 1] = y, x
            for ray in range(RAYS):
                shapes[seed, 2 + ray] = radii[0, ray]
