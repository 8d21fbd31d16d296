"""Rules for the common cell types, as far as a panel has their markers."""

import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import warn_of_unknown
from gpu_restore.phenotype.cell_types import ROOT

_TYPES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def built_in_rules(markers: Sequence[str], in_all: Collection[str]) -> pd.DataFrame:
    """In scimap's layout. `in_all` are the markers that every slide has.

    A slide that lacks a marker which speaks against a type still has that type, as it would alone.
    """
    known = {m: found.name for m in markers if (found := parse(m).known)}

    def listed(name: str, under: str) -> list[str]:
        return [marker for marker in known if known[marker] in _TYPES[name].get(under, ())]

    def signs(name: str, is_for_ancestor: bool = False) -> list[str]:
        """The panel's markers that show a type: its own, and those of the types below it."""
        found = listed(name, "markers")
        if not is_for_ancestor:
            found += listed(name, "within_parent")
        for child in (child for child, about in _TYPES.items() if about.get("parent") == name):
            found += signs(child, True)
            # With no marker for the parent, the child's own have to stand for both.
            if not listed(name, "markers") and _TYPES[child].get("may_stand_alone"):
                found += listed(child, "within_parent")
        return found

    rows: list[dict[str, str]] = []
    for name, about in _TYPES.items():
        parent = about.get("parent", ROOT)
        if (own := signs(name)) and parent in {ROOT, *(row["name"] for row in rows)}:
            rule = dict.fromkeys(own, "anypos" if len(set(own)) > 1 else "pos")
            rule |= {m: "neg" if m in in_all else "notpos" for m in listed(name, "unless")}
            rows.append({"parent": parent, "name": name} | rule)
    warn_of_unknown(markers, has_types=bool(rows))
    used = [marker for marker in markers if any(marker in row for row in rows)]
    return pd.DataFrame(rows, columns=["parent", "name", *used]).fillna("")
