"""All markers of a sample side by side: what one marker cannot tell of itself, and pair scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpu_restore.restore.zeros import lost_zeros
from gpu_restore.restore.profile import MIN_GROUP, Profile, profile

_CHUNK = 1 << 13  # cells whose markers are held in float64 at one time


@dataclass(frozen=True)
class Survey:
    failures: dict[str, str]  # marker -> why it has no threshold
    markers: list[str]  # the others, which index everything below
    columns: list[np.ndarray]
    profiles: list[Profile]
    doubts: list[dict[str, float]]  # for each marker: another reading of it -> its threshold
    ratios: np.ndarray  # [i, j]: the smaller singular value of the pair over the larger
    bright: np.ndarray  # [i, j]: cells bright in both
    dim: np.ndarray  # [i, j]: cells far below the background of i, and bright in j


def survey(markers: Sequence[str], values: np.ndarray) -> Survey:
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    names, columns, profiles, failures = [], [], [], {}
    table = _transpose(values, dtype)
    for i, rows in lost_zeros(table).items():
        table[i, rows] = np.nan
    for name, column in zip(markers, table, strict=True):
        found = profile(column)
        if isinstance(found, str):
            failures[name] = found
        else:
            names.append(name)
            columns.append(column)
            profiles.append(found)
    doubts: list[dict[str, float]] = [{} for _ in names]
    _read_floors(columns, profiles, doubts)
    _ignore_debris(columns, profiles, doubts)
    return Survey(failures, names, columns, profiles, doubts, *_compare(columns, profiles))


def _transpose(values: np.ndarray, dtype: type) -> np.ndarray:
    """A private copy with a row per marker. In pieces, so that both sides stay in the cache."""
    columns: np.ndarray = np.empty(values.shape[::-1], dtype)
    for start in range(0, len(values), 1024):
        columns[:, start : start + 1024] = values[start : start + 1024].T
    return columns


def _read_floors(
    columns: list[np.ndarray], profiles: list[Profile], doubts: list[dict[str, float]]
) -> None:
    """Decide, where many cells are at zero and the rest well above, which are the background.

    The lowest mode may be positive cells, single counts, or the background of cells that were not
    lost. Only positive cells are shunned by the cells of another marker.
    """
    readings = {}
    for i, found in enumerate(profiles):
        if found.detached and found.on_floor >= max(MIN_GROUP, 0.02 * found.cells):
            other = profile(columns[i], floor_is_background=True)
            if isinstance(other, Profile):
                readings[i] = other
    groups = [
        (j, found.bright)
        for j, found in [*enumerate(profiles), *readings.items()]
        if readings and found.present
    ]
    positive = set()
    for i in readings:
        on_floor = columns[i] == profiles[i].grain.floor
        in_mode = ~on_floor & (columns[i] <= np.float64(profiles[i].threshold))
        if any(
            j != i and _avoids(rows, in_mode, on_floor) and on_floor[rows].mean() > 0.8
            for j, rows in groups
        ):
            positive.add(i)
    # Zeros, a background and positive cells in one marker show that this sample has noise.
    noisy = any(
        found.on_floor > 0.02 * found.cells and found.present and i not in positive
        for i, found in enumerate(profiles)
    )
    for i, other in readings.items():
        found = profiles[i]
        if i in positive:
            profiles[i] = other
        elif not found.present and found.on_floor > found.cells / 2:
            if not noisy:
                profiles[i], other = other, found
            doubts[i]["the cells above zero may be positive or may be noise"] = other.threshold


def shunned(in_group: tuple[int, int], in_all: tuple[int, int]) -> bool:
    """Given counts of two kinds of cell: are the odds of the first clearly lower in the group?

    Clearly means under a quarter of those in the other cells, beyond chance.
    """
    (hits, misses), (all_hits, all_misses) = in_group, in_all
    elsewhere = (all_hits - hits) / (all_misses - misses + 1)
    return misses >= MIN_GROUP / 2 and hits + 2 * hits**0.5 + 2 < misses * elsewhere / 4


def _avoids(rows: np.ndarray, cells: np.ndarray, others: np.ndarray) -> bool:
    count = np.count_nonzero
    return shunned((count(cells[rows]), count(others[rows])), (count(cells), count(others)))


def _ignore_debris(
    columns: list[np.ndarray], profiles: list[Profile], doubts: list[dict[str, float]]
) -> None:
    """Blank out a minority that is dim in several markers and stands out in none.

    Such cells are debris or were lost in a cycle. Taken for the background, they would make
    nearly every cell positive. True negative cells are positive for something else.
    """
    suspects = [i for i, found in enumerate(profiles) if len(found.bright) > 0.65 * found.cells]
    needed = max(2, min(3, len(profiles)))
    if len(suspects) < needed:
        return
    low = {i: columns[i] <= np.float64(profiles[i].threshold) for i in suspects}
    shared = np.sum(list(low.values()), axis=0, dtype=np.int16) >= needed
    for i in suspects:
        debris = low[i] & shared
        if debris.sum() < 0.7 * low[i].sum() or any(
            j != i and found.present and _avoids(found.bright, ~debris, debris)
            for j, found in enumerate(profiles)
        ):
            continue
        column = np.where(debris, np.nan, columns[i])
        if isinstance(found := profile(column), Profile):
            if not found.present:
                doubts[i]["cells dim in several markers were taken for debris"] = profiles[
                    i
                ].threshold
            columns[i], profiles[i] = column, found


def _compare(
    columns: list[np.ndarray], profiles: list[Profile]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Score all pairs with one product, on signal above background: free of gain and offset."""
    count = len(profiles)
    levels = np.array([found.background.level for found in profiles])[:, None]
    spans = np.array([found.span for found in profiles])[:, None]
    limits = np.array([found.dim for found in profiles])[:, None]
    gram, bright, dim = np.zeros((3, count, count))
    for start in range(0, len(columns[0]) if columns else 0, _CHUNK):
        signal = np.array([column[start : start + _CHUNK] for column in columns], np.float64)
        below = ((signal < limits) & (signal != 0)).astype(np.float32)
        signal -= levels
        signal /= spans
        np.fmax(signal, 0, out=signal)
        signal[signal == np.inf] = 0
        above = (signal > 1).astype(np.float32)
        gram += signal @ signal.T
        bright += above @ above.T
        dim += below @ above.T
    lengths = np.sqrt(np.maximum(np.diag(gram), np.finfo(float).tiny))
    cosine = np.minimum(gram / lengths / lengths[:, None], 1)
    # Two columns of unit length have the squared singular values 1 + cosine and 1 - cosine.
    # Rounding hides the order in which the rows were summed.
    return np.sqrt((1 - cosine) / (1 + cosine)).round(6), bright, dim
