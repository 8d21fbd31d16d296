"""The eleven object features, from the kernels' integer tallies."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

DNA_FEATURES = ("nucleus_distance", "dna_overlap")
FEATURES = (
    "size",
    *DNA_FEATURES,
    "eccentricity",
    "euler",
    "shape_factor",
    "skeleton_length",
    "skeleton_hull_ratio",
    "skeleton_pixel_share",
    "skeleton_intensity_share",
    "branch_ratio",
)

_SMALLEST_NUCLEUS = 100  # pixels; less where even the largest is small


def shape_features(tally: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The nine features that need no nuclear channel."""
    size, skeleton = tally["size"].astype(np.float64), tally["skeleton"]
    y, x = tally["y"] / size, tally["x"] / size
    yy, xx, xy = tally["yy"] / size - y * y, tally["xx"] / size - x * x, tally["xy"] / size - x * y
    gap = np.hypot(yy - xx, 2 * xy)  # between the variances along the two axes
    root = np.sqrt(2)
    perimeter = tally["straight"] + root * tally["diagonal"] + (1 + root) / 2 * tally["bent"]
    return {
        "size": tally["size"],
        "eccentricity": np.sqrt(2 * gap / (yy + xx + gap)),
        "euler": tally["euler"],
        "shape_factor": perimeter**2 / (4 * np.pi * size),
        "skeleton_length": skeleton,
        "skeleton_hull_ratio": skeleton / tally["hull"],
        "skeleton_pixel_share": skeleton / size,
        "skeleton_intensity_share": tally["skeleton_light"] / tally["light"],
        "branch_ratio": tally["branches"] / skeleton,
    }


def nucleus_distance(centres: np.ndarray, nuclei: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From each centre to the nearest nucleus's, ignoring specks of DNA; NaN if there is none."""
    if not len(nuclei):
        return np.full(len(centres), np.nan)
    whole = sizes >= min(_SMALLEST_NUCLEUS, sizes.max() / 10)
    return KDTree(nuclei[whole]).query(centres)[0]
