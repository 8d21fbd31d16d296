"""What is generally known of common markers: their spellings, lineages and compartments."""

import re
import tomllib
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpu_restore.markers.channel import SUFFIXES, Channel
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import key

TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_ANY = frozenset(cells for group in TABLES["lineages"] for cells in group["cells"])


class Known(NamedTuple):
    name: str
    lineages: frozenset[str]
    defines_control: bool


KNOWN = {
    spelling: Known(spellings.split("|")[0], frozenset(group["cells"]), kind == "controls")
    for group in [*TABLES["lineages"], {"cells": _ANY, "others": TABLES["states"]}]
    for kind in ("controls", "others")
    for spellings in group.get(kind, ())
    for spelling in spellings.split("|")
}


def _spellings(name: str) -> list[str]:
    # A name that a panel repeats ends in its number.
    keys = [key(name), key(parse(re.sub(r"_\d\d?$", "", name)).marker), key(parse(name).marker)]
    # KRT8, Keratin 8 and Cytokeratin-8 are CK8, and CK8/18 is one antibody.
    return [
        "ck" + found[1].replace(" ", "")
        if (found := re.fullmatch(r"(?:cytokeratin|keratin|krt|ck)(\d[\d ]*)", text))
        else text
        for text in keys
    ]


@lru_cache(maxsize=4096)
def recognize(name: str) -> Known | None:
    return next((KNOWN[text] for text in _spellings(name) if text in KNOWN), None)


@lru_cache(maxsize=1 << 16)
def exclusive(marker: str, partner: str) -> bool | None:
    """Whether cells that express `partner` are a negative control for `marker`; None if unknown."""
    first, second = recognize(marker), recognize(partner)
    if (first and first.lineages == _ANY) or (second and second.lineages == _ANY):
        return False
    if first is None or second is None:
        return None
    return second.defines_control and first.lineages.isdisjoint(second.lineages)


def implies(subset: str, marker: str) -> bool:
    """Whether cells that express `subset` are known to be a positive control for `marker`."""
    first, second = recognize(subset), recognize(marker)
    return bool(first and second and first.name in TABLES["subsets"].get(second.name, ()))


class Habits(NamedTuple):
    """What a marker's name says of its stain. Of an unknown name, nothing."""

    is_known: bool = False
    is_state: bool = False  # any lineage can have it
    is_nuclear: bool = False
    is_parenchymal: bool = False  # of whole nests, whose cells have very different amounts
    has_strands: bool = False  # its cells reach far between the others
    usual_share: float = 0.1


@lru_cache(maxsize=4096)
def habits_of(name: str) -> Habits:
    if not (known := recognize(name)):
        return Habits()
    shares, cells = TABLES["usual_shares"], known.lineages
    of_lineages = sum(shares[lineage] for lineage in cells) * (1 if known.defines_control else 0.4)
    usual = shares.get(known.name, shares["states"] if cells == _ANY else of_lineages)
    kinds = cells <= set(TABLES["parenchyma"]), cells <= set(TABLES["with_strands"])
    return Habits(True, cells == _ANY, known.name in TABLES["nuclear"], *kinds, usual)


def compartment_of(channel: Channel, available: Collection[str]) -> str:
    """Where a marker is judged: the user's choice, the nucleus if it lives there, else the cell.

    Where the table lacks that compartment, the nearest that it has.
    """
    known = recognize(channel.name)
    names = [known.name] if known else _spellings(channel.name)
    if any(name in TABLES["nuclear"] for name in names):
        order = ["nucleus", "cell", "ring", "membrane"]
    else:
        order = ["cell", "ring", "membrane", "nucleus"]
    if channel.compartment in SUFFIXES:
        order.insert(0, channel.compartment)
    return next((compartment for compartment in order if compartment in available), "cell")
