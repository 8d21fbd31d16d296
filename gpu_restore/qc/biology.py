"""What no tissue can do. Data is removed or changed only where it shows such a thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from gpu_restore.markers.channel import Channel
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.lineages import exclusive
from gpu_restore.markers.names import some

MANY_MARKERS = 8  # no panel gives so many of its channels to one kind of cell
# For the console, and for the notes of the thresholds.
_SUSPICIONS = {
    "fold": (
        "{cells:,} cells that may lie in a fold",
        "a patch that is bright in all channels was kept: check whether it is a fold",
    ),
    "zeros": (
        "{cells:,} cells at zero in {markers}",
        "cells at exactly zero were kept: check whether they were lost or never imaged",
    ),
    "gradient": (
        "a gradient in {markers}",
        "it rises across the sample, unlike other channels: check whether the stain is uneven",
    ),
    "spikes": (
        "single bright pixels in {markers}",
        "single bright pixels were kept: check whether they are stain or come from the camera",
    ),
}


@dataclass(frozen=True)
class Suspect:
    """Something in a sample that may be an artefact or may be biology, and so stays as it is."""

    kind: str
    markers: list[str]  # whose thresholds it touches
    cells: int  # that are outlined

    @property
    def note(self) -> str:
        return _SUSPICIONS[self.kind][1]

    def described(self, sample: str) -> str:
        words = _SUSPICIONS[self.kind][0].format(cells=self.cells, markers=some(self.markers, 3))
        return f"{words} ({sample})"


def is_blank(channel: Channel) -> bool:
    return not channel.marker and parse(channel.name).kind == "blank"


def are_unrelated(channels: Sequence[Channel]) -> bool:
    """Whether no kind of cell could change all of these channels together.

    A blank has no antibody to change with, and exclusive lineages never share a cell.
    """
    markers = [channel.name for channel in channels if channel.marker]
    return (
        any(map(is_blank, channels))
        or len(markers) >= MANY_MARKERS
        or any(exclusive(*pair) for pair in permutations(markers, 2))
    )


def is_the_light(showing: Sequence[Channel]) -> bool:
    """Whether a slow change that these channels share must come from the instrument."""
    with_dna = len(showing) > 3 and any(channel.dna for channel in showing)
    return len(showing) >= 3 and (with_dna or are_unrelated(showing))
