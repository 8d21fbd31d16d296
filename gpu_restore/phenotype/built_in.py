"""Rules for the common cell types, as far as a panel has their markers."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpu_restore.lineages import recognize
from gpu_restore.phenotype.cell_types import ROOT

_TYPES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def built_in_rules(markers: Sequence[str]) -> pd.DataFrame:
    """In scimap's layout. A cell with the markers of two rival types gets neither."""
    known = {marker: found.name for marker in markers if (found := recognize(marker))}

    def children(parent: str) -> list[str]:
        return [name for name, about in _TYPES.items() if about.get("parent", ROOT) == parent]

    def signs(name: str, for_parent: bool = False) -> list[str]:
        """The panel's markers that show a type."""
        about = _TYPES[name]
        own = [marker for marker in known if known[marker] in about["markers"]]
        own = [] if for_parent and about.get("needs_parent") else own
        return own + [marker for child in children(name) for marker in signs(child, True)]

    rows = []
    for name, about in _TYPES.items():
        if signs(name):
            parent = about.get("parent", ROOT)
            against = [
                marker for rival in children(parent) if rival != name for marker in signs(rival)
            ]
            rule = dict.fromkeys(against, "neg") | dict.fromkeys(signs(name), "anypos")
            rows.append({"parent": parent, "name": name, **rule})
    return pd.DataFrame(rows, columns=["parent", "name", *known]).fillna("")
