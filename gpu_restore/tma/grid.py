"""The rows and columns of a tissue microarray, from the centres of its cores."""

import re
from dataclasses import dataclass

import numpy as np

_ANGLES = np.radians(np.arange(-120, 121) / 10)  # that the rows or the columns may be tilted by


@dataclass(frozen=True)
class Grid:
    """Lines that need not be evenly spaced, with one more beyond the cores on every side."""

    directions: np.ndarray  # 2 x 2: takes (x, y) to (across the columns, down the rows)
    columns: np.ndarray
    rows: np.ndarray
    pitch: float

    def nearest(self, xy: np.ndarray) -> np.ndarray:
        """The (row, column) of the crossing nearest to each point."""
        across, down = self.directions @ xy.T
        row = np.searchsorted((self.rows[1:] + self.rows[:-1]) / 2, down)
        column = np.searchsorted((self.columns[1:] + self.columns[:-1]) / 2, across)
        return np.column_stack([row, column])

    def position(self, sites: np.ndarray) -> np.ndarray:
        """The (x, y) of each (row, column)."""
        tilted = np.stack([self.columns[sites[:, 1]], self.rows[sites[:, 0]]])
        return np.linalg.solve(self.directions, tilted).T

    def is_outside(self, row: int, column: int) -> bool:
        return not (0 < row < len(self.rows) - 1 and 0 < column < len(self.columns) - 1)


def fit_grid(centres: np.ndarray, diameter: float) -> Grid:
    """The grid through (x, y) centres, of which any may be absent and a few may be astray."""
    from scipy.spatial import KDTree

    if len(centres) == 1:
        pitch, steps = 1.5 * diameter, np.empty((0, 2))
    else:
        distances, near = KDTree(centres).query(centres, min(len(centres), 30))
        pitch = float(np.median(distances[:, 1]))
        steps = (centres[near[:, 1:]] - centres[:, None]).reshape(-1, 2)
    # Each candidate turns the slide by one angle; the best brings most pairs into a row or column.
    cos, sin = np.cos(_ANGLES), np.sin(_ANGLES)
    turns = np.moveaxis(np.array([[cos, sin], [-sin, cos]]), 2, 0)
    in_line = np.array([_closeness(turn @ steps.T, pitch).sum(axis=1) for turn in turns])
    # Rows and columns may be sheared a little; where one says nothing, the other sets both.
    score = in_line + 0.2 * in_line[:, ::-1] - abs(_ANGLES)[:, None]
    directions = turns[score.argmax(axis=0), [0, 1]]
    across, down = directions @ centres.T
    return Grid(directions, _lines(across, pitch), _lines(down, pitch), pitch)


def core_name(row: int, column: int) -> str:
    """A1 for (0, 0). Rows go on after Z as AA, AB."""
    letters = ""
    while row >= 0:
        row, letter = row // 26 - 1, row % 26
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{column + 1}"


def core_place(name: str) -> tuple[int, int] | None:
    """The inverse of `core_name`, in any letter case; None for what is no core's name."""
    if not (found := re.fullmatch(r"([A-Z]{1,3})[ _-]?(\d{1,4})(_\d+)?", name.upper())):
        return None
    row = sum((ord(letter) - 64) * 26**i for i, letter in enumerate(reversed(found[1])))
    return row - 1, int(found[2]) - 1


def _closeness(offsets: np.ndarray, pitch: float) -> np.ndarray:
    return np.exp(-((offsets / (0.15 * pitch)) ** 2))


def _lines(places: np.ndarray, pitch: float) -> np.ndarray:
    """Where the rows, or the columns, lie: those that are wholly missing too."""
    found = []
    while len(places):
        best = places[_closeness(places[:, None] - places, pitch).sum(axis=1).argmax()]
        line = np.median(places[abs(places - best) < 0.25 * pitch])
        found.append(line)
        places = places[abs(places - line) > 0.55 * pitch]
    found.sort()
    gaps = np.diff(found)
    is_even = len(gaps) > 1 and gaps.max() < 1.25 * gaps.min()
    single = gaps if is_even else gaps[gaps < 1.7 * pitch]
    step = np.median(single) if len(single) else pitch  # rows may lie further apart than columns
    # A gap of a step and a half is an aisle between blocks, not a missing line.
    numbers = np.cumsum([0, 1, *np.maximum(np.floor(gaps / step + 0.35), 1), 1])
    padded = [found[0] - step, *found, found[-1] + step]
    return np.interp(np.arange(numbers[-1] + 1), numbers, padded)
