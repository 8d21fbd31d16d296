"""Writes that are whole or absent, whenever the process is killed."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

LOCK, PARTIAL, _DRAFT = ".lock", ".partial-", ".gpu_restore-partial-"


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def publish(finished: Path, path: Path) -> None:
    """Move a finished file or folder into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    old = _partial(finished)
    if path.is_dir():
        path.rename(old)
    finished.replace(path)
    remove(old)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A path to write a file or folder to, which becomes `path` if the block succeeds."""
    partial = _partial(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        publish(partial, path)
    finally:
        remove(partial)


@contextmanager
def atomic_anywhere(path: Path) -> Iterator[Path]:
    """As `atomic`, for a folder that is not claimed, so that nothing else would tidy up there.

    The work lies in a hidden folder with a lock. One whose lock is free was left by a killed run.
    """
    for lock_file in path.parent.glob(f"{_DRAFT}*/{LOCK}"):
        with suppress(OSError), FileLock(lock_file, timeout=0):  # Timeout is an OSError
            shutil.rmtree(lock_file.parent)
    work = path.with_name(f"{_DRAFT}{uuid.uuid4().hex}")
    work.mkdir(parents=True)
    try:
        with FileLock(work / LOCK):
            draft = work / f"draft{path.suffix}"
            yield draft
            publish(draft, path)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def write_json(content: Any, path: Path, indent: int | None = 1) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Empty for a file that is missing or cut short."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _partial(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{path.suffix}")
