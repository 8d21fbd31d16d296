"""Which channels there are, and which of them are markers."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpu_restore.channel import SUFFIXES, Channel
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.markers import Listing, read_markers
from gpu_restore.names import RENAMED, distinct, key, lookup, matches, words

OWN_COLUMNS = (
    *("CellID", "Sample", "X_centroid", "Y_centroid", "Area", "MajorAxisLength"),
    *("MinorAxisLength", "Eccentricity", "Orientation", "Cluster", "CellType", "Excluded"),
)

# These match a name's words, joined by spaces.
_DNA_STAIN = re.compile(
    r"\b(dapi|hoe?chst|hoescht|draq [57]|iridium|intercalator|ir 19[13]|19[13] ir"
    r"|syto \d+|to pro 3|topro 3|propidium)\b"
)
# Alone, or DNA-PKcs and "DNA ligase" would be stains.
_TAG = r"(\d+|[a-z]|ch|cy|cyc|cycle|round|channel|stain|nd|st|rd|th)"
_DNA = re.compile(rf"({_TAG} )*(dna|nuclei|nucleus|nuclear)( {_TAG})*")
_DYES = (
    r"(opal|opal polaris|alexa|alexa fluor|af|a|atto|cf|dylight) \d{3}"
    r"|cy [2357]( 5)?|fitc|tritc|texas red"
)
_DYE = re.compile(rf"({_DYES})( \d{{1,2}})?")
# The second kind are blanks only with no antibody's name: `CD3 background removed` is a marker.
_BESIDE = rf"({_TAG}|{_DYES}|sample|negative|neg|only|anti|goat|rabbit|mouse|rat|donkey|ig ?g)"
_CONTROL = (
    r"(af|autofluo|autofl|background|bckg|bkgd|bkg|bg|bleach|bleached|control|ctrl|secondary)"
)
_BLANK = re.compile(
    r"\b(blank|empty|unused|unstained|autofluorescence|isotype)\b"
    rf"|^({_BESIDE} )*{_CONTROL}( ({_BESIDE}|{_CONTROL}))*$"
    r"|^(none|na|n a|(anti )?(goat|rabbit|mouse|rat|donkey) ig ?g)( \d+)*$"
    r"|^(\d+ )?(ar ?ar|xe)( \d+)?\b"  # a mass cytometer's carrier gas
)


def is_dna(name: str) -> bool:
    text = " ".join(words(name))
    return bool(_DNA_STAIN.search(text) or _DNA.fullmatch(text))


def is_dye(name: str) -> bool:
    return bool(_DYE.fullmatch(" ".join(words(name))))


def is_numbered(name: str) -> bool:
    return bool(re.fullmatch(r"(dye|channel|ch|c)?\d+", key(name)))


def _is_blank(name: str, cyclic: bool) -> bool:
    """In a cyclic panel a bare dye is a cycle with no antibody; elsewhere it is all we know."""
    if is_dye(name):
        return cyclic
    return bool(_BLANK.search(" ".join(words(name)[:12])))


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
    own, listed = [key(name) for name in names], [key(c.name) for c in listing.channels]
    moved = [
        row
        for row, name in enumerate(listed)
        if own.count(name) == listed.count(name) == 1 and own[row] != name and not is_numbered(name)
    ]
    if not moved:
        return list(range(len(names)))
    name, row = listing.channels[moved[0]].name, moved[0]
    conflict = (
        f"{name} is channel {row + 1} in {listing.where} "
        f"but channel {own.index(listed[row]) + 1} in {where}"
    )
    if sorted(own) != sorted(listed) or len(set(own)) < len(own):
        raise InputError(f"{conflict}; list the names in the image's order.")
    warnings.warn(f"{conflict}, so they were joined by name.", InputWarning, stacklevel=3)
    return [listed.index(name) for name in own]


def check_length(listing: Listing, count: int, where: str) -> None:
    if len(listing.channels) != count:
        raise InputError(
            f"{where} has {count} channels but {listing.where} names {len(listing.channels)}; "
            "list one name per channel, in order."
        )


def finish_panel(drafts: Sequence[Channel], exclude: Sequence[str]) -> list[Channel]:
    """Give each channel a usable name, and tell DNA, blanks and cycles from the names."""
    given = [draft.name.strip() or f"Channel {i + 1}" for i, draft in enumerate(drafts)]
    names = distinct(given)
    dna = [draft.dna or is_dna(name) for draft, name in zip(drafts, given, strict=True)]
    cycles = [draft.cycle for draft in drafts]
    if all(cycle is None for cycle in cycles):
        cycles = _cycles(dna)
    antibodies = [name for name, stain in zip(given, dna, strict=True) if not stain]
    cyclic = len(set(cycles)) > 1 and 2 * sum(map(is_dye, antibodies)) < len(antibodies)
    renamed = dict(zip(names, _free_names(names), strict=True))
    backgrounds = {draft.background for draft in drafts}
    channels = [
        replace(
            draft,
            name=renamed[name],
            marker=draft.marker and not (stain or name in backgrounds or _is_blank(name, cyclic)),
            dna=stain,
            cycle=cycle,
            background=renamed.get(draft.background or ""),
        )
        for draft, name, stain, cycle in zip(drafts, names, dna, cycles, strict=True)
    ]
    return without(channels, exclude)


def without(channels: Sequence[Channel], exclude: Sequence[str]) -> list[Channel]:
    """Names that this panel lacks are passed over: another slide of the cohort may have them."""
    names = [channel.name for channel in channels]
    left_out = {lookup(name, names, "--exclude") for name in exclude if matches(name, names)}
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
    shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
    raise InputError(
        f"{where}: no channel is named like DAPI, DNA or Hoechst ({shown}); "
        "choose one with --nuclear, or name the channels with --markers."
    )


def join_names(panels: Sequence[Sequence[str]]) -> dict[str, str]:
    """Each spelling of a name, mapped to the first that the cohort has."""
    first: dict[str, str] = {}
    return {name: first.setdefault(key(name), name) for panel in panels for name in panel}
