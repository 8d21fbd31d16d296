"""Pairs, gates and rules given as dicts and lists, in the layout of their files."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.sheet import SheetSource

_GATE_COLUMNS = {
    2: ("marker", "threshold"),
    3: ("sample", "marker", "threshold"),
    4: ("sample", "marker", "threshold", "carry"),
}


def pairs_sheet(pairs: Any) -> SheetSource:
    """`{marker: partner or partners}`, or rows of (marker, partner)."""

    def rows(given: Any) -> list:
        if isinstance(given, Mapping):
            given = [(marker, p) for marker, each in given.items() for p in _several(each)]
        return [_row(row, {2: ("marker", "partner")}) for row in given]

    return _sheet(pairs, rows, "pairs", ["marker", "partner"])


def gates_sheet(gates: Any) -> SheetSource:
    """`{marker: threshold}`, `{sample: {marker: threshold}}`, or rows as the file has them."""

    def flat(given: Mapping) -> list:
        found: list[tuple] = []
        for name, value in given.items():
            if isinstance(value, Mapping):
                found += [(name, *pair) for pair in value.items()]
            else:
                found.append((*_several(name), value))
        return found

    def rows(given: Any) -> list:
        return [
            _row(row, _GATE_COLUMNS)
            for row in (flat(given) if isinstance(given, Mapping) else given)
        ]

    return _sheet(gates, rows, "gates", ["marker", "threshold"])


def rules_sheet(rules: Any) -> SheetSource:
    """`{name: {marker: word, "parent": name}}`, or a list of such dicts, each with its "name"."""

    def rows(given: Any) -> list:
        if isinstance(given, Mapping):
            given = [{"name": name, **rule} for name, rule in given.items()]
        words = {"True": "pos", "False": "neg"}
        return [
            {"parent": "all", "name": ""} | {k: words.get(str(v), v) for k, v in rule.items()}
            for rule in given
        ]

    return _sheet(rules, rows, "cell_types", ["parent", "name"])


def _sheet(
    given: Any, rows: Callable[[Any], list], keyword: str, columns: list[str]
) -> SheetSource:
    if not isinstance(given, Mapping | list | tuple):
        return given
    try:
        return pd.DataFrame(rows(given)) if given else pd.DataFrame(columns=columns)
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"`{keyword}` has a layout that is not understood; help(gpu_restore.run) lists those "
            "that are."
        ) from None


def _row(row: Any, columns: Mapping[int, tuple[str, ...]]) -> dict:
    if isinstance(row, Mapping):
        return dict(row)
    values = _several(row)
    return dict(zip(columns[len(values)], values, strict=True))


def _several(value: Any) -> list:
    return [value] if isinstance(value, str) else list(value)
