"""Pixels at the camera's ceiling, whatever its units: are they debris, or bright nuclei?"""

import numpy as np

from gpu_restore.cells.networks import LIGHT
from gpu_restore.cells.patches import Patches
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.structure import BIN, ROUNDING, binned, find_structure

FULL_SCALES = [2**bits - 1 for bits in range(8, 17)]


def find_ceiling(seen: Patches) -> float | None:
    """The highest pixel value, if many pixels have exactly it and few are just below; else None.

    That is the mark of saturated debris. Saturated nuclei also have many pixels just below it.
    """
    top = max(patch.pixels.max() for patch in seen.patches)
    near = 0.95 * float(top) + 0.05 * min(float(patch.pixels.min()) for patch in seen.patches)
    if top.dtype.kind != "f" and top > 1:
        near = min(near, float(top) - 1.5)  # among few counts, the next one down is near
    at = sum(np.count_nonzero(patch.pixels == top) for patch in seen.patches)
    below = sum(np.count_nonzero(patch.pixels > near) for patch in seen.patches) - at
    chance = 3 if float(top) in FULL_SCALES else 40  # enlarging repeats the brightest pixel
    return float(top) if at > 16 * below + chance else None


def without(seen: Patches, ceiling: float) -> Patches:
    """The patches with their saturated pixels made dark."""
    patches = []
    for patch in seen.patches:
        full = patch.pixels == ceiling
        sound, pixels = binned(full) == 0, patch.pixels.copy()
        pixels[full] = np.median(patch.bins)
        _, tissue, noise = find_structure(pixels)
        tissue, lit = tissue & sound, patch.lit & sound
        patches.append(patch._replace(pixels=pixels, tissue=tissue, lit=lit, noise=noise))
    # Many saturated specks inflate the noise estimate. Take the new one if it fell by over half.
    before, after = (np.median([patch.noise for patch in kept]) for kept in (seen.patches, patches))
    return seen._replace(patches=patches, noise=float(after) if before > 2 * after else seen.noise)


def is_debris(seen: Patches, ceiling: float, nuclei: np.ndarray, recipe: Recipe) -> bool:
    """Whether the saturated pixels are debris, and not bright nuclei.

    They are if they cover less area than the unsaturated nuclei, and are either far brighter than
    those or mostly of the wrong width. Stretches far longer than any nucleus, such as the white
    fill round a scan, are not counted. `nuclei` has rows of y, x and size. One that touches
    saturated pixels is left out, because it may be only the rim of a speck.
    """
    area = fitting = others = 0.0
    for patch in seen.patches:
        full = patch.pixels == ceiling
        widths = np.maximum(_runs(full), _runs(full.T).T)[full] / recipe.diameter
        area, fitting = area + np.sum(widths < 8), fitting + np.sum((widths > 0.6) & (widths < 2))
        touched, (y0, y1, x0, x1) = binned(full) > 0, patch.window
        for y, x, size in nuclei[:3].T:
            if y0 <= y < y1 and x0 <= x < x1:
                box = (
                    np.s_[max(0, int(at - size)) // BIN : int(at + size) // BIN + 1]
                    for at in (y - y0, x - x0)
                )
                others += size**2 * (not touched[tuple(box)].any())
    glaring = (ceiling - recipe.floor) * recipe.gain > 5 * LIGHT
    return bool(area < others and (glaring or 2 * fitting <= area))


def is_dust(seen: Patches, ceiling: float) -> bool:
    """Whether a noisy image has a few spots (under 2% of it) at a camera's largest value."""
    share = np.mean([np.mean(patch.pixels == ceiling) for patch in seen.patches])
    return bool(ceiling in FULL_SCALES and seen.noise > ROUNDING and share < 0.02)


def _runs(mask: np.ndarray) -> np.ndarray:
    """The length of the run along its row that each pixel of the mask is in."""
    flat = np.pad(mask, ((0, 0), (1, 1))).ravel()
    lengths = np.diff(np.flatnonzero(flat[1:] != flat[:-1]))[::2]
    out = np.zeros(mask.shape, np.int32)
    out[mask] = np.repeat(lengths, lengths)
    return out
