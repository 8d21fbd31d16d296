"""Which channels there are, and which of them are markers."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.sheets.markers import Listing, read_markers
from gpu_restore.markers.channel import SUFFIXES, Channel
from gpu_restore.markers.channel_names import ChannelName, antibody_of, is_by_mass, label_of, parse
from gpu_restore.markers.names import RENAMED, channel_matches, distinct, key, lookup, signed_key
from gpu_restore.markers.search import CHANGES_NEXT, KNOWN

OWN_COLUMNS = (
    *("CellID", "Sample", "X_centroid", "Y_centroid", "Area", "MajorAxisLength"),
    *("MinorAxisLength", "Eccentricity", "Orientation", "Cluster", "CellType", "Zone", "Excluded"),
)


def is_dna(name: str) -> bool:
    return parse(name).kind == "dna"


def is_numbered(name: str) -> bool:
    return bool(re.fullmatch(r"(dye|channel|ch|c)?\d+", key(name)))


def make_panel(
    names: Sequence[str], markers: Any = None, exclude: Sequence[str] = (), where: str = "image"
) -> list[Channel]:
    """An image's channels. `markers` (a path, DataFrame or list) renames them, in order."""
    if markers is None:
        return finish_panel([Channel(name) for name in names], exclude)
    listing = read_markers(markers)
    check_length(listing, len(names), where)
    channels = finish_panel(listing.channels, exclude)
    return [channels[row] for row in _rows(listing, names, where)]


def _rows(listing: Listing, names: Sequence[str], where: str) -> list[int]:
    """Each channel's row in the list: its own place, unless the image has the names elsewhere."""
    given, conflict = [channel.name for channel in listing.channels], ""
    dyes = [  # a row whose marker fits its place needs no dye to find it
        there if _stain(there) == _stain(name) else dye or label_of(name)
        for there, name, dye in zip(names, given, listing.dyes, strict=True)
    ]
    for same, typed in ((key, given), (_stain, given), (key, dyes)):
        own, listed = [*map(same, names)], [*map(same, typed)]
        once = (i for i, n in enumerate(listed) if own.count(n) == listed.count(n) == 1)
        if moved := [i for i in once if own[i] != listed[i] and not is_numbered(typed[i])]:
            conflict = (
                f"{typed[moved[0]]} is channel {moved[0] + 1} in {listing.where} "
                f"but channel {own.index(listed[moved[0]]) + 1} in {where}"
            )
            if sorted(own) == sorted(listed) and len(set(own)) == len(own):
                message = f"{conflict}, so they were joined by name."
                warnings.warn(message, InputWarning, stacklevel=3)
                return [listed.index(name) for name in own]
    if conflict:
        raise InputError(f"{conflict}; list the names in the image's order.")
    return list(range(len(names)))


def _stain(name: str) -> str:
    """The same for `CD3`, `CD3_AF647` and `CD3(Er170Di)`."""
    return key(antibody_of(name))


def check_length(listing: Listing, count: int, where: str) -> None:
    if len(listing.channels) != count:
        raise InputError(
            f"{where} has {count} channels but {listing.where} names {len(listing.channels)}; "
            "list one name per channel, in order."
        )


def finish_panel(drafts: Sequence[Channel], exclude: Sequence[str]) -> list[Channel]:
    """Give each channel a usable name, and tell DNA, blanks and cycles from the names."""
    typed = [draft.name.strip() or f"Channel {i + 1}" for i, draft in enumerate(drafts)]
    given = _without_decoration(tuple(typed))
    names, parsed = distinct(given), [parse(name) for name in given]
    dna = [draft.dna or each.kind == "dna" for draft, each in zip(drafts, parsed, strict=True)]
    cycles = [draft.cycle for draft in drafts]
    if all(cycle is None for cycle in cycles):
        cycles = [each.cycle for each in parsed]
    if all(cycle is None for cycle in cycles) and not is_by_mass(given):
        cycles = _cycles(dna)
    renamed = dict(zip(distinct(typed), _free_names(names), strict=True))
    backgrounds = {draft.background for draft in drafts}
    channels = [
        replace(
            draft,
            name=renamed[name],
            marker=draft.marker and gated and not (stain or name in backgrounds),
            dna=stain,
            cycle=cycle,
            background=renamed.get(draft.background or ""),
        )
        for draft, name, gated, stain, cycle in zip(
            drafts, renamed, _are_antibodies(parsed), dna, cycles, strict=True
        )
    ]
    return without(channels, exclude)


def _are_antibodies(names: list[ChannelName]) -> list[bool]:
    """A bare dye or metal is no marker among antibodies, but is one in a panel of such names."""
    kinds, has_known = Counter(each.kind for each in names), any(each.known for each in names)
    # C, P and K are elements only beside the likes of Au.
    by_mass = has_known and any(each.kind == "element" and each.marker[1:] for each in names)
    gated = {"marker": True, "element": not by_mass, "dye": kinds["marker"] <= kinds["dye"]}
    return [
        gated.get(each.kind, False) and not (has_known and each.is_metal and each.kind == "dye")
        for each in names
    ]


@lru_cache(maxsize=64)  # the slides of a cohort have the same names
def _without_decoration(names: tuple[str, ...]) -> list[str]:
    """Drop the beginning and the ending that most antibodies share round their markers."""
    sides = [name.lower().partition(text) for name in names for text in KNOWN]
    antibodies = [name.lower() for name in names if parse(name).kind == "marker"] or [
        name.lower() for name in names
    ]
    starts, ends = (
        [
            text
            for text, _ in Counter(each[side] for each in sides if each[1]).most_common(4)
            if 2 * sum(has(name, text) for name in antibodies) > len(antibodies)
            and not CHANGES_NEXT.search(text)
        ]
        for side, has in ((0, str.startswith), (2, str.endswith))
    )

    def cut(start: str, end: str) -> list[str]:
        ends = re.compile(rf"^{re.escape(start)}[ _:.-]*|[ _:.-]*{re.escape(end)}$", re.IGNORECASE)
        rests = ((name, ends.sub("", name) or name) for name in names)
        # `Hoechst` keeps its first letter beside `hCD3` and `hCD8`.
        return [name if _is_clear(name) and not _is_clear(rest) else rest for name, rest in rests]

    def plain(panel: Sequence[str]) -> int:
        """Each marker counts once, or `Marker_1` and `Marker_2` would be two cycles of ER."""
        return len({parse(name).known for name in panel if parse(name).is_plain})

    panels = [cut(*each) for each in product(["", *starts], ["", *ends])]
    best = max(panels, key=lambda panel: plain(panel) * (len(set(panel)) == len(set(names))))
    # One more recognised name may be chance.
    return best if plain(best) >= plain(names) + 2 else list(names)


def _is_clear(name: str) -> bool:
    return parse(name).is_plain or parse(name).kind in ("dna", "blank")


def without(channels: Sequence[Channel], exclude: Sequence[str]) -> list[Channel]:
    """Names that this panel lacks are passed over: another slide of the cohort may have them."""
    names = [channel.name for channel in channels]
    left_out = {
        lookup(name, names, "--exclude") for name in exclude if channel_matches(name, names)
    }
    return [replace(c, marker=False) if c.name in left_out else c for c in channels]


def _free_names(names: list[str]) -> list[str]:
    """Rename channels whose columns would clash with ours, or with another channel's."""
    taken = {column.casefold() for column in OWN_COLUMNS}
    taken |= {(name + end).casefold() for name in names for end in SUFFIXES.values() if end}
    return distinct([name + RENAMED if name.casefold() in taken else name for name in names])


def _cycles(dna: list[bool]) -> list[int | None]:
    """Each cycle has one DNA channel. Neighbours, as IMC's two iridium isotopes, make no cycles."""
    stains = [i for i, stain in enumerate(dna) if stain]
    if not stains or stains[-1] - stains[0] < len(stains):
        return [None] * len(dna)
    if dna[-1] and not dna[0]:  # DNA is imaged last in each cycle
        return [1 + sum(dna[:i]) for i in range(len(dna))]
    return [sum(dna[: i + 1]) or None for i in range(len(dna))]


def nuclear_channel(channels: Sequence[Channel], name: str | None, where: str) -> int:
    names = [channel.name for channel in channels]
    if name is not None:
        return names.index(lookup(name, names, f"{where}: --nuclear", "channel"))
    for index, channel in enumerate(channels):
        if channel.dna or len(channels) == 1:
            return index
    for index, channel in enumerate(channels):
        if key(parse(channel.name).marker) == "dsdna":  # MIBI has this antibody, and no stain
            return index
    shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
    raise InputError(
        f"{where}: no channel is named like DAPI, DNA or Hoechst ({shown}); "
        "choose one with --nuclear, or name the channels with --markers."
    )


def join_names(panels: Sequence[Sequence[str]]) -> dict[str, str]:
    """Each spelling of a name, mapped to the first that the cohort has.

    Signs count only where one panel has both forms, as `LC3+` and `LC3-`.
    """
    first: dict[str, str] = {}
    both = {k for panel in panels for k, n in Counter(map(key, set(panel))).items() if n > 1}
    return {
        name: first.setdefault(signed_key(name) if key(name) in both else key(name), name)
        for panel in panels
        for name in panel
    }


def join_channel_names(panels: Sequence[Sequence[str]]) -> dict[str, str]:
    """As `join_names`. A marker that slides decorate in different ways gets its bare name.

    That is so unless some slide has the marker twice, when the decorations tell the two apart.
    """
    spelling = join_names(panels)
    bare = {name: antibody_of(name) for name in spelling}
    twice = {
        m for panel in panels for m, n in Counter(key(bare[x]) for x in panel).items() if n > 1
    }
    forms = Counter(key(bare[name]) for name in set(spelling.values()))
    joined = join_names([[m] for m in bare.values() if forms[key(m)] > 1 and key(m) not in twice])
    return {name: joined.get(bare[name], spelling[name]) for name in spelling}
