"""One measured channel, as every stage sees it."""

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
