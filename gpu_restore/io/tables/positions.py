"""Which columns of a table say where the cells are."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.tables.bookkeeping import find_column, is_no_place
from gpu_restore.io.tables.source import Source
from gpu_restore.io.tables.spellings import MICROMETRES, POSITIONS
from gpu_restore.markers.channel_names import parse, words
from gpu_restore.markers.names import key, some

Columns = tuple[tuple[int, ...], tuple[int, ...]]  # of x and of y
# How evenly 200 cells fill a grid: a field 0.84, a round core 0.77, two real markers under 0.55.
_GRID, _LEAST_SPREAD, _LEAST_CELLS = 8, 0.68, 100


def named_positions(names: Sequence[str]) -> Columns:
    """The columns of x and of y in a known spelling: none, the centroid, or the sides of a box."""
    keys = [key(name) for name in names]
    for template in POSITIONS:
        template = template.replace("{unit}", f"(?:px|pixels?|{MICROMETRES})")
        x, y = (
            [i for i, text in enumerate(keys) if re.fullmatch(template.format(**axis), text)][:1]
            for axis in (
                {"axis": "x", "index": 1, "line": "column"},
                {"axis": "y", "index": 0, "line": "row"},
            )
        )
        if x and y:
            return tuple(x), tuple(y)
    sides = (find_column([side], names) for side in ("XMin", "XMax", "YMin", "YMax"))
    box = tuple(i for i in sides if i is not None)
    return (box[:2], box[2:]) if len(box) == 4 else ((), ())


def axis_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """Columns whose names differ in x for y. One may have a word more: `Nuc X`, `Nuc Y Inv`."""
    places = {tuple(words(name)[:-1]): i for i, name in enumerate(names) if len(words(name)) > 2}
    places |= {tuple(words(name)): i for i, name in enumerate(names)}
    pairs = []
    for x, text in enumerate(" ".join(words(name)) for name in names):
        for axis in re.finditer(r"x|\bcol(umn)?\b", text):
            other = text[: axis.start()] + ("y" if axis[0] == "x" else "row") + text[axis.end() :]
            if (y := places.get(tuple(other.split()))) is not None:
                pairs.append((x, y))
    return pairs


def plane_of(source: Source, names: Sequence[str], taken: Collection[int]) -> Columns:
    """The pair of columns that spreads the cells over a plane, whatever it is called."""
    free = [i for i, name in enumerate(names) if i not in taken and not is_no_place(name)]
    extents = {}
    for pair in axis_pairs(names):
        points = _points(source, pair)
        # A tile's or a core's place is the same for many cells.
        if set(pair) <= set(free) and 2 * len(np.unique(points, axis=0)) > len(points):
            extents[pair] = round(np.log2(1 + np.ptp(points, axis=0).prod()))
    if extents:  # positions on the slide reach further than those in a tile
        x, y = max(extents, key=extents.__getitem__)
        return (x,), (y,)
    # No names pair up. An even spread counts only if the known markers do not show one too.
    known = [i for i in taken if parse(names[i]).known]
    if len(known) < 2 or any(_is_spread(_points(source, pair)) for pair in pairwise(known)):
        return (), ()
    found = [
        (x, y) for x, y in pairwise(free) if y == x + 1 and _is_spread(_points(source, (x, y)))
    ]
    if len(found) > 1:
        unclear = some(list(dict.fromkeys(names[i] for pair in found for i in pair)))
        raise InputError(
            f"{source.where}: it is unclear which of {unclear} are the cells' positions; "
            "call those X_centroid and Y_centroid."
        )
    return (found[0][:1], found[0][1:]) if found else ((), ())


def repeats_micrometres(source: Source, names: Sequence[str], x: Sequence[int]) -> bool:
    """Our own tables have `X_centroid`, and carry the column that it was copied from."""
    said = (i for i, name in enumerate(names) if re.search(f"{MICROMETRES}$", key(name)))
    return len(x) == 1 and any(
        np.allclose(source.numbers(i), source.numbers(x[0]), equal_nan=True) for i in said
    )


def _points(source: Source, pair: tuple[int, int]) -> np.ndarray:
    points = np.column_stack([source.numbers(i) for i in pair])
    return points[np.isfinite(points).all(axis=1)]


def _is_spread(points: np.ndarray) -> bool:
    steps = np.diff(points, axis=0)
    if len(np.unique(points, axis=0)) < _LEAST_CELLS or (steps == 1).mean(axis=0).max() > 0.5:
        return False  # too few different points, or a column that just numbers the rows
    shares = np.histogramdd(points, _GRID)[0].ravel() / len(points)
    return bool(np.prod(shares**-shares) / _GRID**2 > _LEAST_SPREAD)  # the squares' perplexity
