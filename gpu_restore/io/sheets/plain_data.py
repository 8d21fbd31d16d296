"""Pairs, gates and rules given as dicts and lists, in the layout of their files."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.sheet import SheetSource

_GATE_COLUMNS = {
    2: ("marker", "threshold"),
    3: ("sample", "marker", "threshold"),
    4: ("sample", "marker", "threshold", "carry"),
}


def as_sheet(given: Any, keyword: str) -> SheetSource:
    """What was given for that keyword, as a DataFrame unless it is a file or one already."""
    if not isinstance(given, Mapping | list | tuple):
        return given
    rows, columns = {
        "pairs": (_pairs, ["marker", "partner"]),
        "gates": (_gates, ["marker", "threshold"]),
        "cell_types": (_rules, ["parent", "name"]),
    }[keyword]
    try:
        return pd.DataFrame(list(rows(given))) if given else pd.DataFrame(columns=columns)
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"`{keyword}` has a layout that is not understood; help(gpu_restore.run) lists those "
            "that are."
        ) from None


def _pairs(given: Any) -> Iterator[dict]:
    """`{marker: partner or partners}`, or rows of (marker, partner)."""
    if isinstance(given, Mapping):
        given = [(marker, p) for marker, each in given.items() for p in _several(each)]
    return (_row(row, {2: ("marker", "partner")}) for row in given)


def _gates(given: Any) -> Iterator[dict]:
    """`{marker: threshold}`, `{sample: {marker: threshold}}`, or rows as the file has them."""
    if not isinstance(given, Mapping):
        yield from (_row(row, _GATE_COLUMNS) for row in given)
        return
    for name, value in given.items():
        if isinstance(value, Mapping):
            yield from _gates((name, *pair) for pair in value.items())
        else:
            yield _row((*_several(name), value), _GATE_COLUMNS)


def _rules(given: Any) -> Iterator[dict]:
    """`{name: {marker: word, "parent": name}}`, or a list of such dicts, each with its "name"."""
    if isinstance(given, Mapping):
        given = [{"name": name, **rule} for name, rule in given.items()]
    words = {"True": "pos", "False": "neg"}
    for rule in given:
        yield {"parent": "all", "name": ""} | {k: words.get(str(v), v) for k, v in rule.items()}


def _row(row: Any, columns: Mapping[int, tuple[str, ...]]) -> dict:
    if isinstance(row, Mapping):
        return dict(row)
    values = _several(row)
    return dict(zip(columns[len(values)], values, strict=True))


def _several(value: Any) -> list:
    return [value] if isinstance(value, str) else list(value)
