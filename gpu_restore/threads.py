"""Threads inside one task, for when there are fewer tasks than cores, as with one large slide."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, wraps
from operator import length_hint
from typing import Any, Protocol, TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")
Made = TypeVar("Made", covariant=True)

_WORTH_A_THREAD = 20_000  # values; with fewer, threads mostly wait for Python's lock
_BLOCK_ROWS = 1 << 16
_MOST_AHEAD = 6  # results that wait in memory; so many threads outrun the one that uses them
_here = threading.local()


@contextmanager
def allowing(threads: int) -> Iterator[None]:
    """Let `each` use that many threads in this block."""
    before, _here.threads = getattr(_here, "threads", 1), threads
    try:
        yield
    finally:
        _here.threads = before


def each(function: Callable[[Item], Result], items: Iterable[Item], size: float) -> list[Result]:
    """`function` of every item, in order. `size` is about how many values one call goes through.

    The function must not use the GPU: only a task's own thread has a stream.
    """
    items, allowed = list(items), getattr(_here, "threads", 1)
    if allowed < 2 or len(items) < 2 or size < _WORTH_A_THREAD:
        return [function(item) for item in items]

    def helper(item: Item) -> Result:
        with allowing(allowed // len(items)):
            return function(item)

    with ThreadPoolExecutor(allowed) as helpers:
        return list(helpers.map(helper, items))


def by_blocks(function: Callable[[slice], Result], rows: int, columns: int = 1) -> list[Result]:
    """`function` of each block of a table's rows. Even a table without rows has one."""
    return each(function, blocks(rows, _BLOCK_ROWS) or [slice(0, 0)], _BLOCK_ROWS * columns)


def together(*calls: Callable[[], Any], size: float) -> list:
    """Unlike calls, side by side. Each may use every thread, to fill in while another uses one."""
    allowed = getattr(_here, "threads", 1)

    def make(call: Callable[[], Any]) -> Any:
        with allowing(allowed):
            return call()

    return each(make, calls, size)


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], size: float = math.inf
) -> Iterator[Result]:
    """As `each`, for large results that are used one by one while the next few are made."""
    allowed = min(getattr(_here, "threads", 1), _MOST_AHEAD)
    if allowed < 2 or length_hint(items, 2) < 2 or size < _WORTH_A_THREAD:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(allowed) as helpers:
        coming: deque[Future[Result]] = deque()
        for item in items:
            coming.append(helpers.submit(function, item))
            if len(coming) > allowed:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


class Remembering(Protocol[Made]):
    def __call__(self, *key: Any) -> Made: ...
    def forget(self) -> None: ...


def made_once(kept: int) -> Callable[[Callable[..., Result]], Remembering[Result]]:
    """As `lru_cache`, but threads that ask for the same thing at once wait for one to make it."""

    def decorate(function: Callable[..., Result]) -> Remembering[Result]:
        lock = threading.Lock()

        @lru_cache(kept)
        def slot(*_: Any) -> tuple[Any, list[Result]]:
            return threading.Lock(), []

        @wraps(function)
        def once(*key: Any) -> Result:
            with lock:
                making, made = slot(*key)
            with making:
                if not made:
                    made.append(function(*key))
            return made[0]

        vars(once)["forget"] = slot.cache_clear
        return cast("Remembering[Result]", once)

    return decorate


def blocks(count: int, size: int) -> list[slice]:
    """Slices of that size that cover so many rows."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
