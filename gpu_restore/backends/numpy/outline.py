"""From seeds to outlines. A nucleus is a star of rays, so it is in one piece and has no holes."""

import numpy as np

from gpu_restore.backends.numpy.jit import inline, kernel
from gpu_restore.backends.numpy.rays import crossing, joined, nearest
from gpu_restore.backends.protocol.segment import DIRECTIONS, ONE, RAYS, Rules
from gpu_restore.window import Window


def outline(
    fine: np.ndarray,
    smooth: np.ndarray,
    basins: np.ndarray,
    seeds: np.ndarray,
    levels: np.ndarray,
    wanted: Window,
    rules: Rules,
) -> np.ndarray:
    shapes = np.zeros((len(seeds), 2 + RAYS), np.int32)
    y, x = seeds.T
    inside = (wanted.y0 <= y) & (y < wanted.y1) & (wanted.x0 <= x) & (x < wanted.x1)
    chosen = np.flatnonzero(inside & (levels[:, 0] > 0))
    verdicts, scratch = np.zeros(len(seeds), np.int64), np.empty((2, RAYS), np.int64)
    _outline(fine, smooth, basins, seeds, levels, chosen, rules, verdicts, scratch, shapes)
    return shapes


@inline
def _finish(radii: np.ndarray, medians: np.ndarray, height: int, rules: Rules) -> bool:
    """Smooth the radii, and say whether they are a nucleus's."""
    for ray in range(RAYS):
        before, own, after = radii[(ray - 1) % RAYS], radii[ray], radii[(ray + 1) % RAYS]
        medians[ray] = max(min(before, own), min(max(before, own), after))
    for ray in range(RAYS):
        radii[ray] = (medians[(ray - 1) % RAYS] + 2 * medians[ray] + medians[(ray + 1) % RAYS]) >> 2
    area = total = bends = 0
    for ray in range(RAYS):
        area += (radii[ray] >> 4) * (radii[ray] >> 4)
        total += radii[ray]
        bends += abs(radii[(ray - 2) % RAYS] - 2 * radii[ray] + radii[(ray + 2) % RAYS])
    shapely = area <= rules.largest and bends * 256 <= total * rules.rough
    return area >= rules.smallest and (height >= rules.faint or shapely)


@kernel
def _outline(
    fine: np.ndarray,
    smooth: np.ndarray,
    basins: np.ndarray,
    seeds: np.ndarray,
    levels: np.ndarray,
    chosen: np.ndarray,
    rules: Rules,
    verdicts: np.ndarray,
    scratch: np.ndarray,
    shapes: np.ndarray,
) -> None:
    """`verdicts[other]` remembers `joined`: 2 * (seed + 1), plus 1 if the two are one nucleus."""
    radii, spare = scratch[0], scratch[1]
    for seed in chosen:
        row, column = seeds[seed, 0], seeds[seed, 1]
        level, base = levels[seed, 0], levels[seed, 1]
        y, x, limit = row * ONE, column * ONE, rules.reach
        cut, lost = base + ((level - base) * rules.first_edge >> 8), False
        # Every other ray finds the nucleus's middle and its mean light; then all find its rim.
        for stride in range(2, 0, -1):
            dark = cut - ((cut - base) * rules.dim >> 8)
            light, weight = level, 1
            for ray in range(0, RAYS, stride):
                dy, dx = DIRECTIONS[ray, 0], DIRECTIONS[ray, 1]
                end, walled = 1, False  # `end` is the step after the last lit one
                for k in range(1, limit + 1):
                    py, px = y + k * dy, x + k * dx
                    value = nearest(fine, py, px)
                    if value < cut and nearest(smooth, py, px) < dark:
                        break
                    other = nearest(basins, py, px) - 1
                    if other != seed and other >= 0 and levels[other, 0] > 0:
                        if verdicts[other] >> 1 != seed + 1:
                            one = joined(fine, smooth, seeds, levels, seed, other, rules, spare)
                            verdicts[other] = 2 * (seed + 1) + one
                        if not verdicts[other] & 1:
                            walled = value >= cut and end == k
                            break
                        own, rival = smooth[row, column], smooth[seeds[other, 0], seeds[other, 1]]
                        lost |= rival > own or (rival == own and other > seed)
                    if value >= cut:
                        end, light, weight = k + 1, light + k * value, weight + k
                if lost:
                    break
                if walled or end > limit:
                    radii[ray] = end * ONE - 3 * ONE // 4
                else:
                    radii[ray] = crossing(fine, y, x, dy, dx, end, cut)
            if lost or stride == 1:
                break
            cut = base + ((light // weight - base) * rules.edge >> 8)
            mass, moment_y, moment_x = 1, 0, 0
            for ray in range(0, RAYS, 2):
                r = radii[ray] >> 4
                mass += r * r
                moment_y += r * r * r * DIRECTIONS[ray, 0]
                moment_x += r * r * r * DIRECTIONS[ray, 1]
            down, across = moment_y // (24 * mass), moment_x // (24 * mass)  # 2/3 of 16ths
            y, x = y + down, x + across
            limit -= (max(abs(down), abs(across)) + ONE - 1) // ONE
        if not lost and _finish(radii, spare, level - base, rules):
            shapes[seed, 0], shapes[seed, 1] = y, x
            for ray in range(RAYS):
                shapes[seed, 2 + ray] = radii[ray]
