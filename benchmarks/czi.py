"""A large CZI of tiles that overlap, read in a run's windows and by its library's one call."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
from pylibCZIrw import czi

from benchmarks.common import main
from gpu_restore.io.images.opening import open_image
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.steps.tiling import make_tiling
from tests.images.makers import write_czi

CHANNELS, SHAPES = 3, [(8192, 16384), (8192, 40960)]


def measure(data: Path | None) -> dict:
    part, figures = cohort_slide(0, size=1024).render()[:CHANNELS], {}
    for height, width in SHAPES:
        pixels = np.tile(part, (1, height // 1024, width // 1024))
        for name, compression in (("uncompressed", None), ("zstd", "zstd1:ExplicitLevel=1")):
            with tempfile.TemporaryDirectory() as folder:
                path = write_czi(Path(folder, "a.czi"), [pixels], "abc", 2048, 1843, compression)
                # A new process for each, so that its peak memory is its own.
                with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                    ours, theirs = (pool.apply(_read, (path, own)) for own in (True, False))
            figures[f"{name}, {pixels.nbytes / 1e9:.1f} GB"] = {"ours": ours, "library": theirs}
    return figures


def _read(path: Path, is_ours: bool) -> dict[str, float]:
    started = time.process_time()
    if is_ours:
        image = open_image(path)
        for window in make_tiling(image.shape, image.chunks[1:], 2048).windows():
            image.read(range(CHANNELS), window)
    else:
        with czi.open_czi(str(path)) as file:
            for channel in range(CHANNELS):
                file.read(plane={"C": channel})
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"cpu_s": round(time.process_time() - started, 2), "peak_mb": int(peak) // 1024}


if __name__ == "__main__":
    main(measure)
