"""A cache for answers that several of the page's requests may need at the same moment."""

import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

from gpu_restore.backends.protocol import Result


def made_once(kept: int) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """As `lru_cache`, but threads that ask for the same thing at once wait for one to make it."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        lock, cached = threading.Lock(), lru_cache(kept)(function)
        lock_for = lru_cache(kept)(lambda *_: threading.Lock())

        @wraps(function)
        def once(*key: Any) -> Result:
            with lock:
                making = lock_for(*key)
            with making:
                return cached(*key)

        return once

    return decorate
