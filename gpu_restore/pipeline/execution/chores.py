"""What a command does on the side while it waits for something else, such as the disk."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from importlib import import_module


class Chores(ThreadPoolExecutor):
    """One at a time. All are done when its `with` block ends."""

    def __init__(self) -> None:
        super().__init__(1)
        self._modules: Sequence[str] = ()
        self._loading: list[Future] = []

    @contextmanager
    def loading(self, modules: Sequence[str]) -> Iterator[None]:
        """Import slow libraries within the block, from its first `idle` on.

        One that fails is not reported here, but where it is needed.
        """
        self._modules = modules
        yield
        wait(self._loading)  # two threads that import one package may see half of it

    def idle(self) -> None:
        """Say that this process is about to have little Python to run."""
        modules, self._modules = self._modules, ()
        self._loading += [self.submit(import_module, name) for name in modules]
