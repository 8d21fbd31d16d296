"""Pixels at the camera's ceiling, whatever its units: are they debris, or bright nuclei?"""

import numpy as np

from gpu_restore.cells.networks import LIGHT
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.sample import Sample
from gpu_restore.cells.structure import BIN, ROUNDING, binned, find_structure

FULL_SCALES = [2**bits - 1 for bits in range(8, 17)]


def find_ceiling(sample: Sample) -> float | None:
    """The top value, if many pixels have it and few come near. Bright nuclei run up to it."""
    top = max(piece.pixels.max() for piece in sample.pieces)
    near = 0.95 * float(top) + 0.05 * min(float(piece.pixels.min()) for piece in sample.pieces)
    if top.dtype.kind != "f" and top > 1:
        near = min(near, float(top) - 1.5)  # among few counts, the next one down is near
    at = sum(np.count_nonzero(piece.pixels == top) for piece in sample.pieces)
    below = sum(np.count_nonzero(piece.pixels > near) for piece in sample.pieces) - at
    chance = 3 if top in FULL_SCALES else 40  # enlarging an image repeats its brightest pixel
    return float(top) if at > 16 * below + chance else None


def without(sample: Sample, ceiling: float) -> Sample:
    """The sample with its saturated pixels dark."""
    pieces = []
    for piece in sample.pieces:
        full = piece.pixels == ceiling
        sound, pixels = binned(full) == 0, piece.pixels.copy()
        pixels[full] = np.median(piece.bins)
        _, tissue, noise = find_structure(pixels)
        tissue, lit = tissue & sound, piece.lit & sound
        pieces.append(piece._replace(pixels=pixels, tissue=tissue, lit=lit, noise=noise))
    # Many specks look like noise.
    before, after = (np.median([piece.noise for piece in kept]) for kept in (sample.pieces, pieces))
    return sample._replace(
        pieces=pieces, noise=float(after) if before > 2 * after else sample.noise
    )


def is_debris(sample: Sample, ceiling: float, nuclei: np.ndarray, recipe: Recipe) -> bool:
    """Whether what saturates is less than the other nuclei, and unlike them in size or light.

    `nuclei` has rows of y, x and size. Those that touch saturation may be only its rim.
    """
    area = fitting = others = 0.0
    for piece in sample.pieces:
        full = piece.pixels == ceiling
        widths = np.maximum(_runs(full), _runs(full.T).T)[full] / recipe.diameter
        area, fitting = area + len(widths), fitting + np.sum((widths > 0.6) & (widths < 2))
        touched, (y0, y1, x0, x1) = binned(full) > 0, piece.window
        for y, x, size in nuclei.T:
            if y0 <= y < y1 and x0 <= x < x1:
                box = (
                    np.s_[max(0, int(at - size)) // BIN : int(at + size) // BIN + 1]
                    for at in (y - y0, x - x0)
                )
                others += size**2 * (not touched[tuple(box)].any())
    glaring = (ceiling - recipe.floor) * recipe.gain > 5 * LIGHT
    return bool(area < others and (glaring or 2 * fitting < area))


def is_dust(sample: Sample, ceiling: float) -> bool:
    """Whether a camera's noise holds a few spots at the top of its range."""
    share = np.mean([np.mean(piece.pixels == ceiling) for piece in sample.pieces])
    return bool(ceiling in FULL_SCALES and sample.noise > ROUNDING and share < 0.02)


def _runs(mask: np.ndarray) -> np.ndarray:
    """The length of the run along its row that each pixel of the mask is in."""
    flat = np.pad(mask, ((0, 0), (1, 1))).ravel()
    lengths = np.diff(np.flatnonzero(flat[1:] != flat[:-1]))[::2]
    out = np.zeros(mask.shape, np.int32)
    out[mask] = np.repeat(lengths, lengths)
    return out
