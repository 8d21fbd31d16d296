"""Train both networks from one seed: `GPU_RESTORE_DATA=... python -m training`."""

import argparse
import os
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from gpu_restore.backends.protocol import network as stored
from training import outlines, sizes
from training.camera import CURVE
from training.fit import fit
from training.graphs import write_graph
from training.integers import to_integers
from training.network import Network

SHIPPED = Path(__file__).parents[1] / "gpu_restore/cells/network.npz"
TASKS = {"sizes": sizes, "outlines": outlines}
SAVE_EVERY = 5000  # steps


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("--out", type=Path, default=SHIPPED, help="rewritten as training goes on")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--length", type=float, default=1.0, help="times the usual number of steps")
    parser.add_argument("--only", choices=TASKS, help="keep the other network as it is in --out")
    options = parser.parse_args()
    if not (data := os.environ.get("GPU_RESTORE_DATA")):
        parser.error("Set GPU_RESTORE_DATA to the folder that holds drawn-nuclei.")
    torch.set_num_threads(1)  # with more, the order of sums, and so the result, would vary
    torch.set_flush_denormal(True)

    for name in [options.only] if options.only else TASKS:
        task = TASKS[name]
        torch.manual_seed(options.seed)
        network, steps = Network(task.LAYERS), max(1, round(task.STEPS * options.length))
        batches = task.batches(np.random.default_rng(options.seed), Path(data))
        examples = np.concatenate([pixels for pixels, _ in islice(batches, 50)])
        print(f"Training {name}")
        for step in fit(network, batches, task.loss, steps):
            if step % SAVE_EVERY == 0 or step == steps:
                save(options.out, name, to_integers(network, examples, task.GAINS))


def save(path: Path, name: str, layers: dict[str, np.ndarray]) -> None:
    """Replace one network in the file, so that a reader never sees half of it."""
    before = dict(np.load(path)) if path.exists() else {}
    arrays = {key: array for key, array in before.items() if not key.startswith(f"{name}.")}
    arrays |= {"curve": CURVE} | {f"{name}.{key}": array for key, array in layers.items()}
    draft = path.with_suffix(".draft.npz")
    np.savez_compressed(draft, **dict(sorted(arrays.items())))
    draft.replace(path)
    write_graph(stored.Network(path, name))


if __name__ == "__main__":
    main()
