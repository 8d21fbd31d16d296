"""A first look at all markers of a sample, each alone, and the scores of all their pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpu_restore.restore.curves import Controls, Curves, curve_of
from gpu_restore.restore.gate import find_gate
from gpu_restore.threads import blocks, each

_CHUNK = 1 << 13  # cells whose markers are held in float64 at one time
_MOST_PARTS = 32


@dataclass(frozen=True)
class FirstLook:
    unusable: dict[str, Curves]  # markers that are constant, or have no value above zero
    markers: list[str]  # the others, which index the rest
    columns: list[np.ndarray]
    curves: Curves
    levels: np.ndarray  # of the background
    spans: np.ndarray  # from there to the first threshold
    bright: list[np.ndarray]  # the rows above that threshold
    ratios: np.ndarray  # [i, j]: the smaller singular value of the pair over the larger

    @property
    def usual_bright(self) -> float:
        """The mean number of a marker's bright cells, which is what its pairs cost."""
        return sum(map(len, self.bright)) / max(1, len(self.bright))


def first_look(names: Sequence[str], values: np.ndarray) -> FirstLook:
    markers, columns, found, unusable = [], [], [], {}
    by_marker = _transpose(values)
    for name, column, curve in zip(
        names, by_marker, each(curve_of, by_marker, len(values)), strict=True
    ):
        if curve.values[0, -1] > max(curve.values[0, 0], 0):
            markers.append(name)
            columns.append(column)
            found.append(curve)
        else:
            unusable[name] = curve
    curves = Curves.join(found)
    first = find_gate(curves, Controls(*np.zeros((3, len(markers), 1, curves.values.shape[1]))))
    levels, thresholds = first.background.level[:, 0], first.threshold[:, 0]

    def bright_rows(i: int) -> np.ndarray:
        return np.flatnonzero((columns[i] > thresholds[i]) & (columns[i] < np.inf)).astype(
            np.uint32
        )

    bright = each(bright_rows, range(len(columns)), len(values))
    spans, places = thresholds - levels, [i for i, name in enumerate(names) if name not in unusable]
    ratios = _singular_ratios(by_marker, places, levels, spans)
    return FirstLook(unusable, markers, columns, curves, levels, spans, bright, ratios)


def _transpose(values: np.ndarray) -> np.ndarray:
    """A row for each marker. Copied in pieces, so that both sides stay in the cache."""
    if values.flags.f_contiguous and values.flags.writeable and values.dtype == float:
        return values.T
    columns = np.empty(values.shape[::-1], np.float32 if values.dtype == np.float32 else float)
    for start in range(0, len(values), 1024):
        columns[:, start : start + 1024] = values[start : start + 1024].T
    return columns


def _singular_ratios(
    by_marker: np.ndarray, columns: list[int], levels: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """Score all pairs with one product, on signal above background: free of gain and offset."""
    count = by_marker.shape[1] if columns else 0

    def products(rows: slice) -> np.ndarray:
        total = np.zeros((len(columns), len(columns)))
        for some in blocks(rows.stop - rows.start, _CHUNK):
            signal = np.asarray(by_marker[:, rows][columns, some], np.float64)
            signal -= levels[:, None]
            signal /= spans[:, None]
            np.fmax(signal, 0, out=signal)
            signal[signal == np.inf] = 0
            total += signal @ signal.T
        return total

    share = max(_CHUNK, count // _MOST_PARTS + 1)
    gram = sum(
        each(products, blocks(count, share), share * len(columns)), np.zeros((len(columns),) * 2)
    )
    lengths = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    cosine = np.minimum(gram / lengths / lengths[:, None], 1)
    # Two columns of unit length have the squared singular values 1 + cosine and 1 - cosine.
    # Rounding hides the order in which the rows were summed.
    return np.sqrt((1 - cosine) / (1 + cosine)).round(6)
