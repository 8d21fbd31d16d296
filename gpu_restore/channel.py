"""One measured channel, as every stage sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

# The cell table's column for a channel is its name and one of these.
SUFFIXES = {"cell": "", "nucleus": "_nucleus", "ring": "_ring", "membrane": "_membrane"}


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


def renamed_columns(before: Sequence[Channel], after: Sequence[Channel]) -> dict[str, str]:
    """Each intensity column's new name, when a panel's channels are renamed in place."""
    pairs = zip(before, after, strict=True)
    return {old.column(part): new.column(part) for old, new in pairs for part in SUFFIXES}
