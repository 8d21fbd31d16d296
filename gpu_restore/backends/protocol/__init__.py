"""What every backend offers, by family of primitives. `backends.conformance` holds them to it."""

from typing import Any

Array = Any  # a NumPy array on the `numpy` backend, a CuPy array on `cuda`
