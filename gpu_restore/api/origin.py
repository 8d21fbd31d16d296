"""A normalized table remembers the cells and thresholds that it was made from.

`name_cells` weighs its calls by those, so that it gives what `run` gives.
"""

from collections.abc import Callable
from typing import Any, Self

_KEY = "gpu_restore_origin"


class Origin(str):
    """It is text so that pandas can compare, copy and save it as one of a table's `attrs`."""

    cells: Callable[[], Any]
    thresholds: Any

    def __deepcopy__(self, _: dict) -> Self:
        return self

    def __reduce__(self) -> tuple:
        return str, (str(self),)


def remember(normalized: Any, cells: Callable[[], Any], thresholds: Any) -> None:
    normalized.attrs[_KEY] = origin = Origin(f"{id(thresholds):x}")
    origin.cells, origin.thresholds = cells, thresholds


def origin_of(normalized: Any) -> Origin | None:
    found = getattr(normalized, "attrs", {}).get(_KEY)
    return found if isinstance(found, Origin) else None
