"""Progress bars and stage timings."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Advance = Callable[[float], object]  # hears of each share of some work that finishes


def ignore(share: float) -> None:
    """For work that shows no bar."""


def bar(title: str, shown: bool, total: float = 1) -> tqdm:
    """A bar on standard error; `update` takes any share of `total`, from any thread."""
    return tqdm(
        desc=f"{title:<10}",
        total=total,
        disable=not shown,
        bar_format="{desc} {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}",
        mininterval=0.5,
    )


@contextmanager
def timed(timings: dict[str, float], stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    timings[stage] = round(time.perf_counter() - started, 4)
