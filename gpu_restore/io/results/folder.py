"""Output folders: whether they are ours, and who is writing to them."""

import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gpu_restore.errors import InputError
from gpu_restore.io.atomic import LOCK, PARTIAL, read_json, remove, write_json
from gpu_restore.io.paths import local_path

FORMAT_VERSION = 4
NEXT, _WORK, _EDIT_LOCK = Path(".next"), ".work", ".edit-lock"
HIDDEN = (LOCK, _WORK, NEXT.name, _EDIT_LOCK)
_LONGEST_NAME = 200  # bytes; leaves room for suffixes within the usual limit of 255


class TemporaryFolder:
    """Output that was given no place: it lasts while something refers to this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="gpu_restore-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def file_name(slide: str) -> str:
    """A slide's name as one harmless path component, different for different names."""
    name = "".join(f"%{ord(c):02X}" if c in '%/\\:*?"<>|' or c < " " else c for c in slide)
    if name.startswith("."):
        name = "%2E" + name[1:]
    if name != name.encode(errors="replace").decode():
        raise InputError(f"The name {slide!r} is not UTF-8; rename the file.")
    if not 0 < len(name.encode()) <= _LONGEST_NAME:
        raise InputError(f"The name {slide[:40]!r} must have 1 to {_LONGEST_NAME} bytes.")
    return name


def write_info(out: Path, kind: str, **fields: Any) -> None:
    """Write `run.json`. Unless its `state` is "done", the other files do not go with it."""
    header = {"format": "gpu_restore", "format_version": FORMAT_VERSION, "kind": kind}
    write_json({**header, "state": "done", **fields}, out / "run.json")


def read_info(out: Path, kind: str) -> dict[str, Any]:
    """`run.json` of a folder of ours that holds this kind of output."""
    info = read_json(out / "run.json")
    if info.get("state") == "replacing" and info.get("format_version") == FORMAT_VERSION:
        finish_replacing(out)
        return read_info(out, kind)
    if _has_lost_info(out):
        raise InputError(f"{out}/run.json is missing or cut short; give the run's command again.")
    if info.get("format") != "gpu_restore":
        raise InputError(f"{out} is not a gpu_restore folder (no run.json of ours); name another.")
    if info["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{out} has format version {info['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade gpu_restore."
        )
    if info["kind"] != kind:
        raise InputError(f"{out} holds {info['kind']}, not {kind}; name another folder.")
    return info


def editing(out: Path) -> FileLock:
    """A lock for a moment's change to a folder that a command may hold: others wait for it."""
    return FileLock(out / _EDIT_LOCK)


def finish_replacing(out: Path) -> None:
    """Make the renames that `Swap.commit` has listed. Each can be repeated without harm."""
    with editing(out):
        info = read_json(out / "run.json")
        if info.get("state") != "replacing":  # another process was first
            return
        moves = [(out / source, out / target) for source, target in info["moves"]]
        folders = {path.parent for move in moves for path in move}
        if not all(folder.resolve().is_relative_to(out.resolve()) for folder in folders) or (
            any(path.name == ".." for move in moves for path in move)
            or moves[-1] != (out / NEXT / "run.json", out / "run.json")
            or not moves[-1][0].is_file()
        ):
            raise InputError(f"{out}/run.json is damaged; delete it, and give the command again.")
        for number, (source, target) in enumerate(moves):
            if source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                if target.is_dir():
                    target.rename(out / NEXT / f"old-{number}")
                source.replace(target)
                with suppress(OSError):  # it is not empty
                    source.parent.rmdir()
        shutil.rmtree(out / NEXT, ignore_errors=True)


@contextmanager
def claim(out: str | PathLike[str], kind: str) -> Iterator[Path]:
    """Hold a folder for writing: a new one, an empty one, or an earlier one of this kind."""
    out = local_path(out).absolute()
    # The system drops this lock when its process dies, so a killed run blocks nothing.
    lock = FileLock(out / LOCK, timeout=0)
    try:
        made = [folder for folder in (out, *out.parents) if not folder.exists()]
        if not made and (not out.is_dir() or _contents(out)) and not _has_lost_info(out, kind):
            read_info(out, kind)
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {out}; wait, or name another.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}; name another.") from None
    try:
        for leftover in [p for at in ("", "*/", ".resume/*/") for p in out.glob(f"{at}{PARTIAL}*")]:
            remove(leftover)
        finish_replacing(out)
        for leftover in (out / _WORK, out / NEXT):
            shutil.rmtree(leftover, ignore_errors=True)
        if not _contents(out) or _has_lost_info(out):
            write_info(out, kind, state="new")
        yield out
    finally:
        shutil.rmtree(out / _WORK, ignore_errors=True)
        if _contents(out) == {"run.json"} and read_info(out, kind)["state"] == "new":
            remove(out / "run.json")
            with suppress(OSError):  # something else has been put there since
                remove(out / LOCK)
                remove(out / _EDIT_LOCK)
                for folder in made:
                    folder.rmdir()
        lock.release()


@contextmanager
def scratch(out: Path) -> Iterator[Path]:
    """A work folder inside a claimed one, where every worker of a cluster can reach it.

    Its name is new each time, so the workers of a killed run cannot write into it.
    """
    folder = out / _WORK / uuid.uuid4().hex
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _has_lost_info(out: Path, kind: str | None = None) -> bool:
    """Whether a folder is plainly ours, and of that kind, though its `run.json` does not say so."""
    if read_json(out / "run.json") or not (out / LOCK).is_file():
        return False
    signs = {"results": ".resume/*.slide.json", "unmixing": "object_types.csv"}
    return any(any(out.glob(sign)) for each, sign in signs.items() if kind in (each, None))


def _contents(out: Path) -> set[str]:
    names = {path.name for path in out.iterdir() if not path.name.startswith(PARTIAL)}
    return names - {LOCK, _EDIT_LOCK, ".DS_Store"}
