"""Real images whose nuclei people outlined, and gave to the public domain."""

from pathlib import Path

import numpy as np
import tifffile
from skimage import transform

from training.tissue import Scene, typical_diameter

SHARES = {"kromp-tissue": 0.5, "kromp-cultured": 0.15, "dsb-fluo": 0.35}  # of the real examples
LEFT_OUT = {("dsb-fluo", "121")}  # the field of view of `dsb-nuclei`, which is for scoring


def read_drawn(data: Path, widest: float) -> tuple[list[Scene], np.ndarray]:
    """The scenes, shrunk until nuclei are at most `widest`, and how often to take each."""
    scenes, chances = [], []
    for name, share in SHARES.items():
        paths = sorted((data / "drawn-nuclei" / name).glob("*-image.tif"))
        if not paths:
            raise SystemExit(f"No images in {data / 'drawn-nuclei' / name}.")
        some = [_read(path, widest) for path in paths if (name, path.name[:3]) not in LEFT_OUT]
        weights = np.sqrt([len(np.unique(scene.labels)) for scene in some])
        scenes += some
        chances += list(share * weights / weights.sum())
    return scenes, np.array(chances)


def _read(path: Path, widest: float) -> Scene:
    image = tifffile.imread(path).astype(np.float32)
    labels = tifffile.imread(path.with_name(path.name.replace("image", "nuclei"))).astype(np.int16)
    if (zoom := widest / typical_diameter(labels)) < 1:
        shape = tuple(round(side * zoom) for side in image.shape)
        image = transform.resize_local_mean(image, shape, preserve_range=True)
        labels = transform.resize(labels, shape, order=0, anti_aliasing=False)
    floor, bright = np.percentile(image, 2), np.percentile(image[labels > 0], 75)
    return Scene.of((image - floor) / (bright - floor), labels, drawn=True)
