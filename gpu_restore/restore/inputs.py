"""What the estimator is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.restore.subsample import evenly, order_by_mix

METHODS = ("ssc", "nmf", "gmm")
RULES = ("background", "max", "mean3sd", "p99")
Pairs = Mapping[str, Sequence[str]]  # some markers' partners; the others get theirs automatically


@dataclass(frozen=True)
class Sample:
    name: str
    markers: Sequence[str]
    values: np.ndarray  # (cells, markers): linear intensities of the usable cells; NaN is allowed
    xy: np.ndarray | None = None
    blanks: np.ndarray | None = None  # (cells, channels with no antibody)
    slide: str = ""  # samples of one slide were stained together

    def representative(self, limit: int) -> np.ndarray:
        """As `subsample.representative`, but the cells are sorted only once."""
        return evenly(self._order, limit)

    @cached_property
    def _order(self) -> np.ndarray:
        return order_by_mix(self.values)


@dataclass(frozen=True)
class Settings:
    method: str = "ssc"  # how a pair's cells are split to find the negative control
    rule: str = "background"  # how the control becomes a threshold

    def __post_init__(self) -> None:
        for kind, value, known in (("method", self.method, METHODS), ("rule", self.rule, RULES)):
            if value not in known:
                raise InputError(f"Unknown {kind} {value!r}; choose from {', '.join(known)}.")
