"""The files of a Zarr hierarchy, in a folder or behind a URL."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpu_restore.errors import InputError
from gpu_restore.io.readers.image import damaged


class Store:
    """Missing files are None. Any other failure raises, so that it is never read as blank."""

    def __init__(self, root: str) -> None:
        self.remote = "://" in root
        # A signed URL's query goes after every key; neither it nor a password is ever shown.
        base, mark, query = root.partition("?") if self.remote else (root, "", "")
        self._base, self._query = base.rstrip("/"), mark + query
        self.root = self._base + self._query
        self.name = re.sub(r"(?<=://)[^/]*@", "", self._base)

    def child(self, name: str) -> "Store":
        if ".." in name.split("/"):
            raise InputError(f"{self.name}: its metadata points outside it, to {name!r}.")
        return Store(f"{self._base}/{name.strip('/')}{self._query}")

    def read(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        try:
            if self.remote:
                return self._download(key, start, length)
            with open(f"{self.root}/{key}", "rb") as file:  # noqa: PTH123 (a Path costs 5 us)
                file.seek(start)
                return file.read(length)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self, key: str) -> int | None:
        try:
            if self.remote:
                with self._connect(key) as (system, path):
                    # A server's fault looks like a missing file to `size`, but not to `cat_file`.
                    with suppress(FileNotFoundError):
                        if (size := system.size(path)) is not None:
                            return size
                    return len(system.cat_file(path))
            return os.stat(f"{self.root}/{key}").st_size  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return None

    def json(self, key: str) -> dict[str, Any] | None:
        text = self.read(key)
        try:
            return None if text is None else json.loads(text)
        except ValueError as error:
            raise damaged(self.name, f"{key} is not JSON") from error

    def files(self) -> Iterator[tuple[str, int, int]]:
        """The name, size and time of change of each file of a local store."""
        for folder, folders, names in os.walk(self.root, followlinks=True):
            folders.sort()
            for name in sorted(names):
                status = Path(folder, name).stat()
                yield f"{folder[len(self.root) :]}/{name}", status.st_size, status.st_mtime_ns

    def _download(self, key: str, start: int, length: int | None) -> bytes:
        with self._connect(key) as (system, path):
            if length is None:
                return system.cat_file(path)
            data = system.cat_file(path, start, start + length)
        # Plain web servers ignore ranges and send the whole file.
        return data[start : start + length] if len(data) > length else data

    @contextmanager
    def _connect(self, key: str) -> Iterator[tuple[Any, str]]:
        import aiohttp
        import fsspec

        try:
            system, path = fsspec.url_to_fs(f"{self._base}/{key}{self._query}")
        except (ImportError, ValueError) as error:
            raise InputError(f"{self.name} cannot be opened: {error}") from error
        try:
            yield system, path
        except FileNotFoundError:
            raise
        except (aiohttp.ClientError, OSError) as error:
            status = getattr(error, "status", None)  # the error's own text has the whole URL
            cause = f"HTTP {status}" if status else getattr(error, "strerror", None)
            raise InputError(
                f"{self.name} cannot be fetched: {cause or type(error).__name__}. "
                "Check the address, or copy the image here."
            ) from error
