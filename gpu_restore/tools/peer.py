"""The same job as a lean scikit-image pipeline: what `bench` compares us with."""

import numpy as np
from scipy import ndimage
from skimage import filters, measure, segmentation

_PROPERTIES = (
    *("label", "intensity_mean", "centroid", "area", "axis_major_length", "axis_minor_length"),
    *("eccentricity", "orientation"),
)


def watershed_nuclei(nuclear: np.ndarray, diameter: float) -> np.ndarray:
    smooth = filters.gaussian(nuclear.astype(np.float32), diameter / 10)
    foreground = smooth > filters.threshold_otsu(smooth)
    distance = ndimage.distance_transform_edt(foreground)
    # A maximum filter alone: `peak_local_max`'s spacing step is slow for this many peaks.
    tops = distance == ndimage.maximum_filter(distance, 2 * round(diameter / 3) + 1)
    seeds = measure.label(tops & foreground)
    return segmentation.watershed(-distance, seeds, mask=foreground)


def peer_quantify(pixels: np.ndarray, nuclear: int, diameter: float, expand: int) -> dict:
    """Whole-cell means and shapes of (channels, rows, columns); no nucleus or ring means."""
    cells = segmentation.expand_labels(watershed_nuclei(pixels[nuclear], diameter), expand)
    return measure.regionprops_table(cells, np.moveaxis(pixels, 0, -1), _PROPERTIES)
