"""What deserves a look after a slide was segmented and measured, in words for the user."""

import math
from collections import defaultdict
from collections.abc import Sequence

from gpu_restore.io.results.records import Matching, Shift
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import counted


def absence_notes(channels: Sequence[Channel], absent: Sequence[int]) -> list[str]:
    if not absent:
        return []
    return [
        f"Chunks of {', '.join(channels[i].name for i in absent)} are absent under cells and were "
        "read as the fill value; check that the image was copied whole."
    ]


def scatter_notes(count: int) -> list[str]:
    note = (
        f"The mask has {counted(count, 'id')} on pieces far apart, which are measured as one cell."
    )
    return [note] if count else []


def size_notes(diameter: float, other_diameter: float | None) -> list[str]:
    if other_diameter is None:
        return []
    return [
        f"Many nuclei are about {other_diameter:.0f} px wide, where the given diameter is "
        f"{diameter:.0f} px, and may be split or missed. Check their outlines, or leave out "
        "--nucleus-diameter to have both sizes found."
    ]


def matching_notes(counts: Matching, cells: int) -> list[str]:
    """What deserves a look in the counts that the pass gave for a slide of so many cells."""
    notes = []
    if without := cells - counts.cells_with_nucleus:
        notes.append(
            f"{without:,} of {cells:,} cells have no nucleus in the nuclear mask; they have no "
            "nucleus means, and no call for the markers that are judged there."
        )
    if counts.nucleus_pixels > counts.cell_pixels:
        notes.append(
            "The nuclei cover more pixels than the cells; "
            "check that --mask and --nuclear-mask are not swapped."
        )
    return notes


def shift_notes(channels: Sequence[Channel], shifts: Sequence[Shift]) -> list[str]:
    by_channel, notes = defaultdict(list), []
    for shift in shifts:
        by_channel[shift.channel].append(shift)
    for index, found in by_channel.items():
        channel = channels[index]
        usual = sorted(found, key=lambda s: math.hypot(s.dx, s.dy))[len(found) // 2]
        cycle = "A cycle" if channel.cycle is None else f"Cycle {channel.cycle}"
        notes.append(
            f"{cycle} ({channel.name}) is out of register with the first by "
            f"{math.hypot(usual.dx, usual.dy):.1f} px (x {usual.dx:+z.1f}, y {usual.dy:+z.1f}), "
            f"near x={usual.x}, y={usual.y}; its markers are measured beside their cells there."
        )
    return notes
