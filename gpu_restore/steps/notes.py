"""What deserves a look after a slide was segmented and measured, in words for the user."""

import math
from collections.abc import Iterator, Sequence

from gpu_restore.io.results.records import Matching, Shift
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import counted


def absence_notes(channels: Sequence[Channel], absent: Sequence[int]) -> Iterator[str]:
    if absent:
        yield (
            f"Chunks of {', '.join(channels[i].name for i in absent)} are absent under cells and "
            "were read as the fill value; check that the image was copied whole."
        )


def scatter_notes(count: int) -> Iterator[str]:
    if count:
        ids = counted(count, "id")
        yield f"The mask has {ids} on pieces far apart, which are measured as one cell."


def size_notes(diameter: float, other_diameter: float | None) -> Iterator[str]:
    if other_diameter is not None:
        yield (
            f"Many nuclei are about {other_diameter:.0f} px wide, where the given diameter is "
            f"{diameter:.0f} px, and may be split or missed. Check their outlines, or leave out "
            "--nucleus-diameter to have both sizes found."
        )


def nucleus_notes(without: int, cells: int, where: str = "from the segmenter") -> Iterator[str]:
    if without:
        yield (
            f"{without:,} of {cells:,} cells have no nucleus {where}; they have no "
            "nucleus means, and no call for the markers that are judged there."
        )


def matching_notes(counts: Matching, cells: int) -> Iterator[str]:
    """Where a nuclear mask fits badly with a mask of so many cells."""
    yield from nucleus_notes(cells - counts.cells_with_nucleus, cells, "in the nuclear mask")
    if counts.nucleus_pixels > counts.cell_pixels:
        yield (
            "The nuclei cover more pixels than the cells; "
            "check that --mask and --nuclear-mask are not swapped."
        )


def shift_notes(channels: Sequence[Channel], shifts: Sequence[Shift]) -> Iterator[str]:
    """One for each shifted channel, with its median shift."""
    for index in dict.fromkeys(shift.channel for shift in shifts):
        channel, found = channels[index], [shift for shift in shifts if shift.channel == index]
        usual = sorted(found, key=lambda s: math.hypot(s.dx, s.dy))[len(found) // 2]
        cycle = "A cycle" if channel.cycle is None else f"Cycle {channel.cycle}"
        yield (
            f"{cycle} ({channel.name}) is out of register with the first by "
            f"{math.hypot(usual.dx, usual.dy):.1f} px (x {usual.dx:+z.1f}, y {usual.dy:+z.1f}), "
            f"near x={usual.x}, y={usual.y}; its markers are measured beside their cells there."
        )
