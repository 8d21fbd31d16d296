"""What was understood of the inputs, in a few lines for the user to check before the long work."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Protocol

from gpu_restore.markers.channel import Channel
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import counted, key, some

_MOST_NAMES, _MOST_KINDS = 60, 3


class Described(Protocol):
    @property
    def channels(self) -> list[Channel]: ...

    def understood(self) -> str:
        """Its samples and units, in words that slides of the same kind share."""


def understood(slides: Sequence[Described]) -> list[str]:
    kinds = Counter(slide.understood() for slide in slides).most_common()
    lines = [f"{counted(count, 'slide')}: {words}" for words, count in kinds[:_MOST_KINDS]]
    if rest := sum(count for _, count in kinds[_MOST_KINDS:]):
        lines.append(f"{counted(rest, 'slide')} of other kinds")
    uses = Counter(c.name for slide in slides for c in slide.channels if c.marker)
    known = {name: parse(name).known for name in uses}
    shown = [f"{n} = {k.name.upper()}" if k and k.name != key(n) else n for n, k in known.items()]
    lines.append(f"Markers ({len(uses)}): {some(shown, _MOST_NAMES)}")
    if unknown := [name for name in uses if not known[name]]:
        lines.append(f"Not recognised, so judged by values alone: {some(unknown, _MOST_NAMES)}")
    if partial := [name for name, count in uses.items() if count < len(slides)]:
        lines.append(f"Not on every slide: {some(partial, 10)}")
    aside: dict[str, dict[str, None]] = defaultdict(dict)
    for slide in slides:
        backgrounds = {channel.background for channel in slide.channels}
        for channel in slide.channels:
            if channel.name not in uses:
                aside[_why_no_marker(channel, backgrounds)][channel.name] = None
    if aside:
        reasons = (f"{some(list(names))} ({why})" for why, names in aside.items())
        lines.append(f"Measured, but no markers: {'; '.join(reasons)}")
    return lines


def _why_no_marker(channel: Channel, backgrounds: set[str | None]) -> str:
    if channel.dna:
        return "DNA"
    if channel.name in backgrounds:
        return "subtracted as background"
    by_name = {
        "blank": "blank or control",
        "dye": "a dye with no antibody",
        "element": "an element or noise",
    }
    return by_name.get(parse(channel.name).kind, "left out, or used to find the cells")
