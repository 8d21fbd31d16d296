"""Damage that a TIFF's headers show. tifffile only logs it, and reads zeros or fewer planes."""

import logging
import math
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tifffile

from gpu_restore.errors import InputError
from gpu_restore.io.images.image import damaged

_CUT_SHORT = "the file ends early, as a partly copied one does"
_reading = threading.local()


def _not_ours(record: logging.LogRecord) -> bool:
    messages = getattr(_reading, "messages", None)
    if messages is not None:
        messages.append(record.getMessage())
    return messages is None


@contextmanager
def quietly() -> Iterator[list[str]]:
    """Collect what tifffile logs on this thread meanwhile; all else is logged as ever."""
    logging.getLogger("tifffile").addFilter(_not_ours)
    outer, _reading.messages = getattr(_reading, "messages", None), []
    try:
        yield _reading.messages
    finally:
        _reading.messages = outer


def check_file(source: str, file: Any, logged: list[str]) -> None:
    """The chain of pages ends as it should, and no page or tag lies beyond the file."""
    if not len(file.pages):
        raise damaged(source, _CUT_SHORT)
    file.filehandle.seek(file.pages.next_page_offset)
    (following,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    series = file.series
    if following >= file.filehandle.size or any("invalid value offset" in m for m in logged):
        raise damaged(source, _CUT_SHORT)
    for level in (level for one in series for level in one.levels):
        for page in level.pages[:1] if level.is_truncated else level.pages:
            if page is not None:
                _check_extent(source, page)
    for page in series[0].pages[:1]:
        if page is not None and max(page.keyframe.subifds or [0]) >= file.filehandle.size:
            raise damaged(source, _CUT_SHORT)


def _check_extent(source: str, page: Any) -> None:
    starts, lengths = np.array(page.dataoffsets), np.array(page.databytecounts)
    if len(starts) != len(lengths) or not (starts * lengths).any():
        raise damaged(source, "a page has no pixels")
    if (starts + lengths).max() > page.parent.filehandle.size:
        raise damaged(source, _CUT_SHORT)
    # A sparse TIFF's blank tile has no length, and starts at 0 or where another tile does.
    if (halved := (starts == 0) != (lengths == 0)).any():
        places, counts = np.unique(starts, return_counts=True)
        if lengths[halved].any() or np.isin(starts[halved], places[counts == 1]).any():
            raise damaged(source, "a strip or tile has lost its offset or its byte count")
    if page.keyframe.is_final and lengths.sum() < page.keyframe.nbytes:
        raise damaged(source, "a page is shorter than its pixels")


def check_page(source: str, page: Any) -> None:
    """A page that will be read can be decoded."""
    if page.dtype is None or (
        page.compression != 1 and page.compression not in tifffile.TIFF.DECOMPRESSORS
    ):
        raise InputError(
            f"{source}: TIFF compression {int(page.compression)} of {page.bitspersample}-bit "
            "pixels cannot be decoded; save it with zlib, zstd or LZW."
        )
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise damaged(source, "a page lacks some of its strips or tiles")
