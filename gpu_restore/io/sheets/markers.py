"""A list of channels: MCMICRO's markers.csv, steinbock's panel.csv, or plain names."""

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_restore.errors import InputError
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import distinct, key, lookup

if TYPE_CHECKING:
    from gpu_restore.io.sheets.sheet import Sheet

# What people and vendors call each compartment, by `names.key`.
COMPARTMENTS = {
    **dict.fromkeys(["cell", "cells", "wholecell", "entirecell"], "cell"),
    **dict.fromkeys(["nucleus", "nuclei", "nuclear", "nuc"], "nucleus"),
    **dict.fromkeys(["ring", "cytoplasm", "cytoplasmic", "cyto", "cyt"], "ring"),
    **dict.fromkeys(["membrane", "mem"], "membrane"),
}
_OPTIONAL = ["keep", "remove", "cycle_number", "compartment", "background", "exposure", "channel"]
_ALIASES = {
    **dict.fromkeys(["name", "marker", "markers", "channel_name", "target"], "marker_name"),
    "cycle": "cycle_number",
    "exposure_time": "exposure",
    "filter": "channel",
    **dict.fromkeys(["dye", "column"], "channel"),
}


class Listing(NamedTuple):
    where: str
    channels: list[Channel]  # only what the list says: DNA and blanks are not yet told apart
    dyes: list[str]  # each channel's dye, metal or name in a table, or ""


def read_markers(source: Any) -> Listing:
    if isinstance(source, Listing):
        return source
    if not isinstance(source, str | PathLike) and not hasattr(source, "columns"):
        channels = [Channel(str(name).strip()) for name in source]
        return Listing("the marker list", channels, [""] * len(channels))

    from gpu_restore.io.sheets.sheet import read_sheet  # pandas is slow to load

    sheet = read_sheet(source, ["marker_name"], [*_OPTIONAL, "channel_number"], aliases=_ALIASES)
    if sheet.text("keep").any():
        sheet = replace(sheet, frame=sheet.frame[sheet.flags("keep")])
    _check_order(sheet)
    given = zip(sheet.text("marker_name"), sheet.text("channel"), strict=True)
    names = [name or dye or f"Channel {i + 1}" for i, (name, dye) in enumerate(given)]
    removed, cycles = sheet.flags("remove"), _cycles(sheet)
    backgrounds = _backgrounds(sheet, distinct(names))
    channels = []
    for line, name in zip(sheet.frame.index, names, strict=True):
        background, scale = backgrounds.get(line, (None, 1.0))
        channels.append(
            Channel(
                name,
                marker=not removed[line],
                cycle=cycles.get(line),
                compartment=_compartment(sheet, line),
                background=background,
                background_scale=scale,
            )
        )
    return Listing(sheet.where, channels, list(sheet.text("channel")))


def _check_order(sheet: "Sheet") -> None:
    """A sheet that was sorted by name in Excel would put every name on the wrong channel."""
    numbers = list(sheet.text("channel_number"))
    if all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(numbers):
        for line, before, after in zip(sheet.frame.index[1:], numbers, numbers[1:], strict=False):
            if int(after) < int(before):
                raise InputError(
                    f"{sheet.at(line)}: channel_number {after} comes after {before}; "
                    "put the rows in the image's order and number them so."
                )


def _cycles(sheet: "Sheet") -> dict[int, int]:
    cycles = sheet.numbers("cycle_number").dropna()
    for line, cycle in cycles.items():
        if not float(cycle).is_integer():
            raise InputError(f"{sheet.at(line)}: cycle_number is {cycle}; write a whole number.")
    return {line: int(cycle) for line, cycle in cycles.items()}


def _compartment(sheet: "Sheet", line: int) -> str | None:
    text = sheet.text("compartment")[line]
    if text and key(text) not in COMPARTMENTS:
        raise InputError(
            f"{sheet.at(line)}: unknown compartment {text!r}; "
            "write cell, nucleus, ring or membrane, or leave it blank."
        )
    return COMPARTMENTS.get(key(text))


def _backgrounds(sheet: "Sheet", names: list[str]) -> dict[int, tuple[str, float]]:
    """For each line that names a background: that channel, and the ratio of the exposures."""
    lines = dict(zip(names, sheet.frame.index, strict=True))
    named = {
        line: text
        for line, text in sheet.text("background").items()
        if key(text) not in ("", "na", "nan") and (key(text) != "none" or text in names)
    }
    if not named:
        return {}
    exposures = sheet.numbers("exposure")
    result = {}
    for line, text in named.items():
        background = lookup(text, names, sheet.at(line), "background channel")
        if lines[background] == line:
            raise InputError(f"{sheet.at(line)}: {background} is its own background; clear it.")
        for needed in (line, lines[background]):
            if not 0 < exposures[needed] < float("inf"):
                raise InputError(
                    f"{sheet.at(needed)}: subtracting {background} needs an exposure above 0 here; "
                    "fill it in, or clear the background column."
                )
        result[line] = background, float(exposures[line] / exposures[lines[background]])
    return result
