"""Import slow libraries while the process waits for something else, such as the disk."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module


@contextmanager
def loading(*modules: str) -> Iterator[Callable[[], object]]:
    """Gives a function that starts the imports. They are over when the block ends.

    One that fails is not reported here, but where the library is needed.
    """
    with ThreadPoolExecutor(1) as loader:
        yield cache(lambda: [loader.submit(import_module, name) for name in modules])
