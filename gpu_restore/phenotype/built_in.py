"""Rules for the common cell types, as far as a panel has their markers."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import warn_of_unknown
from gpu_restore.phenotype.rules import ROOT

_TYPES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_WORDS = {"markers": "linepos", "within_parent": "withinpos", "unless": "notpos"}


def built_in_rules(markers: Sequence[str]) -> pd.DataFrame:
    """In scimap's layout. Each word means the same for a slide, whatever other slides have."""
    known = {m: found.name for m in markers if (found := parse(m).known)}

    def words(name: str) -> dict[str, str]:
        about = _TYPES[name]
        own = {m: w for kind, w in _WORDS.items() for m in known if known[m] in about.get(kind, ())}
        if set(own.values()) - {"notpos"}:
            return own
        # A row needs a rule, so a type with no marker of its own lists those below it.
        below = (words(child) for child in _TYPES if _TYPES[child].get("parent") == name)
        return {m: word for rule in below for m, word in rule.items() if word != "notpos"}

    rows = [
        {"parent": about.get("parent", ROOT), "name": name} | rule
        for name, about in _TYPES.items()
        if (rule := words(name))
    ]
    warn_of_unknown(markers, has_types=bool(rows))
    used = [marker for marker in markers if any(marker in row for row in rows)]
    return pd.DataFrame(rows, columns=["parent", "name", *used]).fillna("")


def is_parenchymal(marker: str) -> bool:
    """Whether it shows epithelial or melanocytic cells."""
    known = parse(marker).known
    lineages = (_TYPES[name]["markers"] for name in ("Epithelial", "Melanocytic"))
    return known is not None and any(known.name in markers for markers in lineages)
