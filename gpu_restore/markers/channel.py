"""One measured channel, as every stage sees it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

# The cell table's column for a channel is its name and one of these.
SUFFIXES = {"cell": "", "nucleus": "_nucleus", "ring": "_ring", "membrane": "_membrane"}
_NOTED = "gpu_restore_channels"  # the key in a DataFrame's `attrs`


@dataclass(frozen=True)
class Channel:
    name: str
    marker: bool = True  # False for DNA, blank, background and excluded channels
    dna: bool = False
    cycle: int | None = None
    compartment: str | None = None  # a key of SUFFIXES, where the user chose one
    background: str | None = None  # the channel whose autofluorescence is subtracted
    background_scale: float = 1.0  # this channel's exposure over that one's

    def column(self, compartment: str) -> str:
        return self.name + SUFFIXES[compartment]


def note_channels(frame: Any, channels: Sequence[Channel]) -> None:
    """Keep with a DataFrame what its names do not tell, such as a marker's compartment."""
    frame.attrs[_NOTED] = list({channel.name: asdict(channel) for channel in channels}.values())


def noted_channels(frame: Any) -> dict[str, Channel]:
    return {fields["name"]: Channel(**fields) for fields in frame.attrs.get(_NOTED, ())}


def renamed_columns(before: Sequence[Channel], after: Sequence[Channel]) -> dict[str, str]:
    """Each intensity column's new name, when a panel's channels are renamed in place."""
    pairs = zip(before, after, strict=True)
    return {old.column(part): new.column(part) for old, new in pairs for part in SUFFIXES}
