"""Objects and their features the slow way: scikit-image, one object at a time."""

import numpy as np
import pandas as pd
from scipy import ndimage
from skimage import measure, morphology


def paper_mask(pixels, threshold):
    sums = ndimage.correlate(pixels.astype(float), np.ones((15, 15)), mode="reflect")
    return (pixels > threshold) & (225.0 * pixels > sums)


def reference_features(mask, light, dna_mask=None, dna_light=None):
    """A row for each object of at least 5 pixels, in raster order."""
    if dna_mask is not None:
        nuclei = measure.regionprops(measure.label(dna_mask), dna_light)
        centres = np.array([n.centroid_weighted for n in nuclei if n.area >= 100])
    rows = []
    for region in measure.regionprops(measure.label(mask), light):
        if region.area < 5:
            continue
        skeleton = morphology.thin(region.image)
        length = skeleton.sum()
        neighbours = ndimage.correlate(skeleton.astype(int), np.ones((3, 3), int), mode="constant")
        total = region.image_intensity.sum()
        centre = region.centroid_weighted
        row = {
            "Y_centroid": centre[0],
            "X_centroid": centre[1],
            "size": region.area,
            "eccentricity": region.eccentricity,
            "euler": region.euler_number,
            "shape_factor": region.perimeter**2 / (4 * np.pi * region.area),
            "skeleton_length": length,
            "skeleton_hull_ratio": length / morphology.convex_hull_image(skeleton).sum(),
            "skeleton_pixel_share": length / region.area,
            "skeleton_intensity_share": region.image_intensity[skeleton].sum() / total,
            "branch_ratio": (neighbours[skeleton] > 3).sum() / length,
            "fluorescence": total,
        }
        if dna_mask is not None:
            row["nucleus_distance"] = np.linalg.norm(centres - centre, axis=1).min()
            row["dna_overlap"] = dna_mask[region.slice][region.image].mean()
        rows.append(row)
    return pd.DataFrame(rows)
