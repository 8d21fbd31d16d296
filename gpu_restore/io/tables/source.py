"""What every kind of stored table offers, and the column types that come out of it."""

from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from gpu_restore.io.sheets.numerals import is_missing, is_number
from gpu_restore.markers.names import key

HEAD_ROWS = 200
_UNDETECTED = {"lod", "loq", "lloq", "bdl", "nd"}  # as in `<LOD` and `n.d.`


class Source(Protocol):
    """Columns go by position, because names may repeat or be blank."""

    where: str
    names: list[str]
    candidates: int  # how many of the columns, from the first, may be channels

    def first(self, column: int) -> str:
        """The column's first value, as text."""

    def numbers(self, column: int) -> np.ndarray:
        """The column's first rows, with NaN for what is no number."""

    def measured(self, columns: Sequence[int]) -> list[int]:
        """Those of `columns` whose values could be intensities."""

    def load(self, numbers: Collection[int], texts: Collection[int]) -> dict[int, pd.Series]:
        """All columns: `numbers` as floats, `texts` unconverted, the rest as what they hold."""

    def at(self, row: int) -> str:
        """Where the row with this index label stands, for a refusal."""

    def fingerprint(self) -> str: ...


def mostly_numbers(texts: Sequence[str]) -> bool:
    """Words among numbers must not make labels of a marker: they are refused when it is read."""
    filled = [text for text in texts if not is_missing(text)]
    numbers = set(filter(is_number, filled))
    words = [text for text in filled if text not in numbers and key(text) not in _UNDETECTED]
    return 2 * len(words) <= len(filled) or len(numbers) > max(10, len(set(words)))


def is_call(values: np.ndarray) -> bool:
    """Only 0 and 1: a class call. A constant column is a dead marker, and is reported as one."""
    zeros, ones = values == 0, values == 1
    return bool(zeros.any() and ones.any() and (zeros | ones | np.isnan(values)).all())
