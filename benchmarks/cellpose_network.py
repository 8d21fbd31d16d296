"""The CPU time of Cellpose 3's network alone, beside all of our segmentation, on the same pixels.

Optional: it needs `pip install "cellpose<4"`. The weights are untrained, which costs the same.
Cellpose is spared its resizing of 13 px nuclei to 17, its tiles' overlap and its flow dynamics.
"""

import time
from pathlib import Path

import numpy as np

from benchmarks.common import main
from benchmarks.segmentation import cpu_ns_per_pixel
from gpu_restore.simulation.cohort import cohort_slide

TILE, TILES = 224, 4  # Cellpose's own tile, and how many lie along a side


def network_ns_per_pixel(image: np.ndarray) -> float:
    import torch
    from cellpose.resnet_torch import CPnet

    torch.set_num_threads(1)
    network = CPnet([2, 32, 64, 128, 256], 3, sz=3).eval().to(memory_format=torch.channels_last)
    tiles = image.reshape(TILES, TILE, TILES, TILE).swapaxes(1, 2).reshape(-1, 1, TILE, TILE)
    batch = torch.from_numpy((tiles / image.max()).astype(np.float32).repeat(2, axis=1))
    times = []
    with torch.inference_mode():
        for _ in range(2):
            start = time.thread_time()
            for part in batch.split(TILES):
                network(part)
            times.append(time.thread_time() - start)
    return round(min(times) / image.size * 1e9)


def measure(data: Path | None) -> dict:
    image = cohort_slide(0, size=TILE * TILES, channels=4, seed=100).render()[0]
    theirs, ours = network_ns_per_pixel(image), cpu_ns_per_pixel(image, image)
    return {"cellpose_network": theirs, "ours_whole": ours, "times_faster": round(theirs / ours)}


if __name__ == "__main__":
    main(measure)
