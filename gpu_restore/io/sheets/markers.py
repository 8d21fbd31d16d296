"""A list of channels: MCMICRO's markers.csv, steinbock's panel.csv, or plain names."""

import math
from itertools import pairwise
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import distinct, key, lookup

if TYPE_CHECKING:
    from gpu_restore.io.sheets.sheet import Line

# What people and vendors call each compartment, by `names.key`.
COMPARTMENTS = {
    **dict.fromkeys(["cell", "cells", "wholecell", "entirecell"], "cell"),
    **dict.fromkeys(["nucleus", "nuclei", "nuclear", "nuc"], "nucleus"),
    **dict.fromkeys(["ring", "cytoplasm", "cytoplasmic", "cyto", "cyt"], "ring"),
    **dict.fromkeys(["membrane", "memb", "mem"], "membrane"),
}
_OPTIONAL = ["keep", "remove", "cycle_number", "compartment", "background", "exposure", "channel"]
_ALIASES = {
    **dict.fromkeys(["name", "marker", "markers", "channel_name", "target"], "marker_name"),
    "cycle": "cycle_number",
    "exposure_time": "exposure",
    **dict.fromkeys(["filter", "dye", "column"], "channel"),
}


class Listing(NamedTuple):
    where: str
    channels: list[Channel]  # only what the list says: DNA and blanks are not yet told apart
    dyes: list[str]  # each channel's dye, metal or name in a table, or ""


def read_markers(source: Any) -> Listing:
    if isinstance(source, Listing):
        return source
    if not isinstance(source, str | PathLike) and not hasattr(source, "columns"):
        plain = np.asarray(source) if hasattr(source, "dtype") else source  # as of an xarray
        channels = [Channel(str(name).strip()) for name in plain]
        return Listing("the marker list", channels, [""] * len(channels))

    from gpu_restore.io.sheets.sheet import read_sheet  # pandas is slow to load

    sheet = read_sheet(source, ["marker_name"], [*_OPTIONAL, "channel_number"], aliases=_ALIASES)
    lines = sheet.lines
    if any(line.text("keep") for line in lines):
        lines = [line for line in lines if line.flag("keep")]
    _check_order(lines)
    names = [
        line.text("marker_name") or line.text("channel") or f"Channel {number}"
        for number, line in enumerate(lines, 1)
    ]
    by_name = dict(zip(distinct(names), lines, strict=True))
    channels = [_channel(name, line, by_name) for name, line in zip(names, lines, strict=True)]
    return Listing(sheet.where, channels, [line.text("channel") for line in lines])


def _check_order(lines: list["Line"]) -> None:
    """A sheet that was sorted by name in Excel would put every name on the wrong channel."""
    numbered = {line.text("channel_number"): line for line in lines}
    if all(map(str.isdecimal, numbered)) and len(numbered) == len(lines):
        for before, after in pairwise(numbered):
            if int(after) < int(before):
                raise numbered[after].refusal(
                    f"channel_number {after} comes after {before}; "
                    "put the rows in the image's order and number them so."
                )


def _channel(name: str, line: "Line", by_name: dict[str, "Line"]) -> Channel:
    cycle, part = line.number("cycle_number"), line.text("compartment")
    if not (math.isnan(cycle) or cycle.is_integer()):
        raise line.refusal(f"cycle_number is {cycle}; write a whole number.")
    if part and key(part) not in COMPARTMENTS:
        raise line.refusal(
            f"unknown compartment {part!r}; "
            "write cell, nucleus, ring or membrane, or leave it blank."
        )
    background, scale = _background(line, by_name)
    return Channel(
        name,
        marker=not line.flag("remove"),
        cycle=None if math.isnan(cycle) else int(cycle),
        compartment=COMPARTMENTS.get(key(part)),
        background=background,
        background_scale=scale,
    )


def _background(line: "Line", by_name: dict[str, "Line"]) -> tuple[str | None, float]:
    """The channel that the line names as its background, and the ratio of their exposures."""
    text = line.text("background")
    if key(text) in ("", "na", "nan") or (key(text) == "none" and text not in by_name):
        return None, 1.0
    name = lookup(text, list(by_name), line.at, "background channel")
    if by_name[name] is line:
        raise line.refusal(f"{name} is its own background; clear it.")
    for needed in (line, by_name[name]):
        if not 0 < needed.number("exposure") < math.inf:
            raise needed.refusal(
                f"subtracting {name} needs an exposure above 0 here; "
                "fill it in, or clear the background column."
            )
    return name, line.number("exposure") / by_name[name].number("exposure")
