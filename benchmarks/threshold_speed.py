"""How fast thresholds are found, on simulated tables. Times are CPU seconds of one thread."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import main
from benchmarks.simulated_tables import simulate_table
from benchmarks.threshold_models import MARKERS, Model
from gpu_restore.backends import get_backend
from gpu_restore.restore import Sample, Settings, find_thresholds
from gpu_restore.simulation.cohort import MAKE_UPS


def textbook_ssc(pair: np.ndarray) -> float:
    """The baseline: orthogonal matching pursuit for each cell, then spectral clustering.

    Returns the mean + 3 SD of the marker in the cluster where it is dimmer.
    """
    from scipy import sparse
    from sklearn.cluster import SpectralClustering
    from sklearn.linear_model import orthogonal_mp

    count = len(pair)
    cells = pair / np.linalg.norm(pair, axis=1, keepdims=True)
    others = np.asfortranarray(cells.T).copy(order="F")
    rows, columns, weights = [], [], []
    with warnings.catch_warnings():
        # Both steps warn, because in the plane the problem is degenerate.
        warnings.simplefilter("ignore")
        for i, cell in enumerate(cells):
            others[:, i] = 0
            found = orthogonal_mp(others, cell, n_nonzero_coefs=2)
            others[:, i] = cell
            used = np.flatnonzero(found)
            rows += [i] * len(used)
            columns += used.tolist()
            weights += np.abs(found[used]).tolist()
        graph = sparse.csr_matrix((weights, (rows, columns)), shape=(count, count))
        labels = SpectralClustering(
            2, affinity="precomputed", eigen_solver="lobpcg", random_state=0
        ).fit_predict(graph + graph.T)
    control = min((pair[labels == k, 0] for k in np.unique(labels)), key=np.mean)
    return float(control.mean() + 3 * control.std())


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def find(samples: list[Sample]) -> None:
    find_thresholds(samples, {}, Settings(), get_backend("numpy"))


def panel_sample(cells: int, seed: int = 0) -> Sample:
    table = simulate_table(cells, MAKE_UPS[seed % 3], channels=41, seed=seed).cells.iloc[:, 2:]
    return Sample(str(seed), list(table), table.to_numpy(np.float32))


def measure(data: Path | None) -> dict:
    with threadpool_limits(1):
        pair = Model(cells=20_000).draw(0)[0][:, :2]
        both_ways = [Sample("", MARKERS[:2], pair)]
        find([*both_ways, panel_sample(1000)])  # compiles, or loads the compiled kernels
        textbook_ssc(pair[:200])
        ours, textbook = seconds(lambda: find(both_ways), 25), seconds(lambda: textbook_ssc(pair))

        by_cells = {}
        for cells in (50_000, 150_000, 500_000):
            sample = panel_sample(cells)
            by_cells[cells] = round(seconds(lambda sample=sample: find([sample]), 3), 3)
        tracemalloc.start()
        find([sample])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

        cores = [panel_sample(3000, seed) for seed in range(200)]
        return {
            "pair_of_20000_cells": {
                "ours_both_markers_s": round(ours, 5),
                "textbook_ssc_s": round(textbook, 2),
                "times_faster": round(textbook / ours),
            },
            "seconds_by_cells_40_markers": by_cells,
            "working_megabytes_500000_cells_40_markers": round(peak / 1e6),
            "seconds_200_samples_3000_cells_40_markers": round(seconds(lambda: find(cores)), 2),
        }


if __name__ == "__main__":
    main(measure)
