"""Paths as users give them, and telling whether a file is the one that was seen before."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from gpu_restore.errors import InputError

_PROBES, _PROBE_BYTES = 16, 1 << 14


def local_path(given: str | os.PathLike) -> Path:
    """`Path` alone would make a folder called `s3:` of a URL, and one called `~` of home."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A {type(given).__name__} is no file; give a path.")
    text = os.fspath(given)
    if "://" in text:
        raise InputError(f"{public(text)}: only OME-Zarr images may be URLs; use a path on disk.")
    if re.match(r"(https?|s3|gs):/", text):  # not shown, since it may hold a token
        raise InputError("A URL was made into a Path, which drops a slash; give it as text.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises at Excel's `~$a.csv`)


def as_utf8(path: str | Path) -> str:
    """For the libraries written in C++, which take no other names."""
    if (shown := os.fsencode(path).decode(errors="backslashreplace")) != str(path):
        raise InputError(f"The name {shown} is not UTF-8; rename it, or give a link to it.")
    return shown


def public(source: str) -> str:
    """Where an input is, fit to be stored and shared: a URL loses its password and token."""
    if "://" in source:
        try:
            url = urlsplit(source)
            _ = url.port  # a password that is cut short at its "/" or "#" is taken for one
        except ValueError:
            raise InputError(
                "A URL is malformed; in a password, write /, #, ?, [ and ] in percent-encoding."
            ) from None
        if url.scheme == "file":  # the checks that guard inputs on disk would not see it
            raise InputError(f"Give {url.path} as a path, without file://.")
        return url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="").geturl()
    path = local_path(source)
    return str(path.absolute()) if path.exists() else source


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_fingerprint(path: Path) -> str:
    """Size, time and some bytes: two files out of one archive can share the first two."""
    status = path.stat()
    digest = hashlib.sha256(f"{status.st_size}-{status.st_mtime_ns}".encode())
    with path.open("rb") as file:
        for start in range(0, status.st_size, max(_PROBE_BYTES, status.st_size // _PROBES)):
            file.seek(start)
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()


def size_of(folder: Path) -> int:
    """The bytes of its files, less what a file browser has left there."""
    return sum(s.st_size for _, name, s in files_below(str(folder)) if name != ".DS_Store")


def files_below(folder: str) -> Iterator[tuple[str, str, os.stat_result]]:
    """The folder, name and status of each file, in the order of their names."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders.sort()
        for name in sorted(names):
            yield parent, name, os.stat(f"{parent}/{name}")  # noqa: PTH116 (Path's is far slower)


def relative_source(source: str, out: Path) -> str | None:
    """The way from a results folder to an input. On Windows there is none to another drive."""
    return os.path.relpath(source, out) if Path(source).drive == out.drive else None
