"""What every backend offers, by family of primitives. `backends.conformance` holds them to it."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Array = Any  # a NumPy array on the `numpy` backend, a CuPy array on `cuda`
Item = TypeVar("Item")
Result = TypeVar("Result")
# The built-in `map`, or an executor's, which spreads the items over its threads.
Map = Callable[[Callable, Iterable], Iterable]
