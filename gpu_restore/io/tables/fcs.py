"""Cell tables in FCS, as the CODEX processor and histoCAT write them."""

import struct
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import flowio
import pandas as pd
from flowio.exceptions import FlowIOException

from gpu_restore.io.sheets.text_files import unreadable
from gpu_restore.io.tables.frames import FrameSource
from gpu_restore.io.tables.source import HEAD_ROWS
from gpu_restore.markers.channel_names import parse


class FcsSource(FrameSource):
    """Holds the first rows only, and reads the file again when all are asked for."""

    def __init__(self, path: Path) -> None:
        whole = FrameSource(_read(path))
        super().__init__(whole.frame[:HEAD_ROWS].copy(), path)
        self._measured = set(whole.measured(range(len(self.names))))

    def measured(self, columns: Sequence[int]) -> list[int]:
        return [index for index in columns if index in self._measured]

    def load(self, numbers: Collection[int], texts: Collection[int]) -> dict[int, pd.Series]:
        return FrameSource(_read(self.origin), self.origin).load(numbers, texts)


def _read(path: Path | str) -> pd.DataFrame:
    try:
        # Many programs write an offset one too high. The count of cells shows any worse fault.
        warnings.filterwarnings("ignore", module="flowio")
        data = flowio.FlowData(str(path), ignore_offset_error=True, ignore_offset_discrepancy=True)
        if len(data.events) != data.event_count * data.channel_count:
            raise ValueError(f"it does not hold its {data.event_count} cells")
        names = list(map(_name, data.pnn_labels, data.pns_labels))
        return pd.DataFrame(data.as_array(), columns=names)
    except (FlowIOException, OSError, EOFError, LookupError, ValueError, struct.error) as error:
        raise unreadable(path, error) from None


def _name(detector: str, stain: str) -> str:
    """The stain, where the file names one. A metal is kept: it shows there are no cycles."""
    if not stain.strip():
        return detector
    lacks_metal = parse(detector).is_metal and not parse(stain).is_metal
    return f"{stain} ({detector})" if lacks_metal else stain
