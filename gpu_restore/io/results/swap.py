"""Replace a folder's results in one step, however many files they are.

The new files are first made out of sight. Then `run.json` is replaced by the list of renames that
put them in place, and the last rename brings the new `run.json`. Whoever finds that list finishes
it, so after a kill at any moment the old results open, or the new ones.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_restore.io.atomic import publish, remove
from gpu_restore.io.results.folder import NEXT, editing, finish_replacing, write_info


class Swap:
    def __init__(self, out: Path, work: Path) -> None:
        """`work` is the scratch folder that holds the new files, or most of them."""
        self.out, self.work = out, work
        self._moves: dict[Path, Path] = {}  # the target of each source

    def __bool__(self) -> bool:
        return bool(self._moves)

    def move(self, source: Path, target: Path) -> None:
        """No target may be another move's source. A source that does not exist is passed over."""
        if target in self._moves and self._moves[target].is_relative_to(self.work):
            del self._moves[target]  # it was to be dropped
        self._moves[source] = target

    def put(self, name: str | Path) -> Path:
        """Where to write the file that replaces the folder's own of that name."""
        self.move(self.work / name, self.out / name)
        return self.work / name

    def drop(self, path: Path) -> None:
        if path.exists():
            self.move(path, self.work / "old" / path.relative_to(self.out))

    def sources(self) -> dict[Path, Path]:
        """Where each file of the next results is now, if not in its place; absent if it leaves."""
        leaving = dict.fromkeys(self._moves, self.work / "absent")
        return leaving | {target: source for source, target in self._moves.items()}

    def move_now(self) -> None:
        """For a folder that has no finished results to protect."""
        for source, target in self._moves.items():
            if source.exists():
                publish(source, target)
                with suppress(OSError):  # it is not empty
                    source.parent.rmdir()

    def commit(self, kind: str, **info: Any) -> None:
        def named(path: Path) -> str:
            is_work = path.is_relative_to(self.work)
            own = NEXT / path.relative_to(self.work) if is_work else path.relative_to(self.out)
            return own.as_posix()

        write_info(self.put("run.json").parent, kind, **info)
        moves = [[named(source), named(target)] for source, target in self._moves.items()]
        with editing(self.out):
            remove(self.out / NEXT)
            self.work.rename(self.out / NEXT)
            write_info(self.out, kind, state="replacing", moves=moves)
        finish_replacing(self.out)
