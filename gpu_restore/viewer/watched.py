"""The results folder behind a running viewer, which runs and the viewer itself may change."""

import threading
from collections.abc import Callable
from typing import Any

from gpu_restore.errors import InputError
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.pipeline.normalize.again import apply_gates
from gpu_restore.viewer.study import Study


class Watched:
    def __init__(self, results: ResultsFolder) -> None:
        self._given, self._lock = results, threading.RLock()
        self._changed = self._last_change()
        self._study = Study(ResultsFolder(results.path, results.held_images))
        self._notes: list[str] = []

    def study(self, stamp: str | None = None) -> Study:
        """The folder as it is now. A page that shows an earlier state gives another `stamp`."""
        with self._lock:
            if (changed := self._last_change()) != self._changed:
                results = ResultsFolder(self._given.path, self._given.held_images)
                self._study, self._changed = Study(results, self._study), changed
            if stamp not in (None, self._study.stamp):
                raise InputError("The results have changed; reload this page.")
            return self._study

    def page(self) -> str:
        with self._lock:
            notes, self._notes = self._notes, []
            return self.study().page(notes)

    def change(self, what: Callable[[Study, Any], None], given: Any) -> None:
        """Corrections go by names, so those of a page that is out of date still count."""
        with self._lock:
            what(self.study(), given)

    def apply(self) -> None:
        with self._lock:
            notes = apply_gates(self.study().results)
            self._notes = ["The corrections are applied.", *notes]

    def _last_change(self) -> tuple[int, int]:
        found = (self._given.path / "run.json").stat()
        return found.st_mtime_ns, found.st_ino
