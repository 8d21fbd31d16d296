"""Centroids of planted tissue microarrays."""

import string

import numpy as np

from gpu_restore.tma.cores import find_cores
from gpu_restore.tma.regions import locate

PITCH = 2000.0
LETTERS = [*string.ascii_uppercase, *("A" + letter for letter in string.ascii_uppercase)]


def disc(rng, cells, radius):
    angle = rng.uniform(0, 2 * np.pi, cells)
    distance = radius * np.sqrt(rng.random(cells))
    return np.column_stack([distance * np.cos(angle), distance * np.sin(angle)])


def plant(
    rng,
    rows,
    columns,
    *,
    cells=(300, 600),
    radius=0.36,
    missing=(),
    torn=(),
    moved=None,
    degrees=0.0,
    debris=0,
    row_pitch=1.0,
    same_density=False,
):
    """Points, the name of each one's core ("" for debris), and the slide's shape."""
    points, names = [], []
    for row in range(rows):
        for column in range(columns):
            name = f"{LETTERS[row]}{column + 1}"
            if name in missing:
                continue
            count = int(np.exp(rng.uniform(*np.log(cells))))
            core = disc(rng, count, radius * (np.sqrt(count / cells[1]) if same_density else 1))
            if name in torn:
                across = disc(rng, 1, 1)[0]
                across /= np.hypot(*across)
                core += 0.06 * np.sign(core @ across - rng.uniform(-0.1, 0.1))[:, None] * across
            core += np.add([column, row * row_pitch], (moved or {}).get(name, 0))
            points.append(core + rng.uniform(-0.02, 0.02, 2))
            names += [name] * count
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    xy = np.concatenate(points) @ np.array([[cos, sin], [-sin, cos]])
    xy += 0.7 - xy.min(axis=0)
    extent = xy.max(axis=0) + 0.7
    xy = np.concatenate([xy, rng.random((debris, 2)) * extent])
    return xy * PITCH, np.array(names + [""] * debris), tuple(int(n) for n in extent[::-1] * PITCH)


def called(xy, shape):
    """The names of the cores found, and the core of each point."""
    cores = find_cores(*xy.T, shape)
    names = [core.name for core in cores]
    return names, np.array([*names, ""])[locate(cores, *xy.T)]


def random_array(rng):
    """An array with every kind of flaw at once."""
    rows, columns = rng.integers(3, 7, 2)
    names = [f"{LETTERS[r]}{c + 1}" for r in range(rows) for c in range(columns)]
    flawed = list(rng.permutation(names[:-1]))
    missing = flawed[: min(len(names) // 6, rows - 1, columns - 1)]
    radius = rng.uniform(0.25, 0.38)
    return plant(
        rng,
        rows,
        columns,
        cells=[(100, 150), (200, 1000), (100, 3000)][rng.integers(3)],
        radius=radius,
        missing=missing,
        torn=flawed[-2:],
        moved={flawed[-3]: disc(rng, 1, 0.8 - 2 * radius)[0]},
        degrees=rng.uniform(-6, 6),
        debris=rng.integers(8 * len(names)),
    )
