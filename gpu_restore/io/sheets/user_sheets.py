"""The user's own choices: pairs, gates, cell-type rules, samples and what is known of them."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from gpu_restore.calls import AUTOMATIC, BACKGROUND, REMOVED
from gpu_restore.errors import InputError
from gpu_restore.io.paths import local_path
from gpu_restore.io.sheets.numerals import is_missing
from gpu_restore.io.sheets.plain_data import as_sheet
from gpu_restore.io.sheets.sheet import Line, Sheet, SheetSource, as_text, read_sheet, write_sheet
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import channel_matches, key, lookup, matches

_SCIMAP_WORDS = ("pos", "neg", "anypos", "anyneg", "allpos", "allneg")
RULE_WORDS = (*_SCIMAP_WORDS, "notpos", "linepos", "withinpos")

_SAMPLE = dict.fromkeys(["samples", "sample_id", "sample_name", "imageid"], "sample")
_MARKER = dict.fromkeys(["markers", "marker_name", "target"], "marker")
_NOTES = {f"{word}{end}" for word in ("note", "comment", "remark") for end in ("", "s")}
_GATE_COLUMNS = {"marker", "threshold", "carry", "inforce", *_NOTES}
_LARGEST_LOG_GATE = 23.0  # above log1p of any 32-bit intensity


def read_pairs(source: Any, markers: Sequence[str]) -> dict[str, list[str]]:
    """Each marker's partners: `marker,partner` rows, or markers as the header, partners below."""
    source, aliases = as_sheet(source, "pairs"), _MARKER | {"partners": "partner"}
    sheet = read_sheet(source, ["marker", "partner"], aliases=aliases, headed_by=markers)
    if {"marker", "partner"} <= set(sheet.columns):
        listed = [(line, line.filled("marker"), line.text("partner")) for line in sheet.lines]
    else:
        listed = [(line, name, line.text(name)) for name in _named(sheet) for line in sheet.lines]
    pairs: dict[str, list[str]] = {}
    for line, first, second in listed:
        marker = lookup(first, markers, line.at)
        for name in _several(second, markers):
            partner = lookup(name, markers, line.at)
            if partner == marker:
                raise line.refusal(
                    f"{marker} is paired with itself; "
                    "a partner is another marker, which the same cells do not carry."
                )
            if partner not in pairs.setdefault(marker, []):
                pairs[marker].append(partner)
    return pairs


def _several(text: str, markers: Sequence[str]) -> list[str]:
    """The names in one cell, which may be a list."""
    # A marker is found among any words, so a list that has one would pass for that marker.
    may_be_list = parse(text).known and not parse(text).is_plain
    if matches(text, markers) or (channel_matches(text, markers) and not may_be_list):
        return [text]
    if is_missing(text):
        return []
    if ";" in text or "," in text:
        return [name.strip() for name in text.replace(",", ";").split(";") if name.strip()]
    return text.split() if any(channel_matches(name, markers) for name in text.split()) else [text]


def read_gates(source: Any, markers: Sequence[str] | None) -> pd.DataFrame:
    """Thresholds in the input's units, from `marker,threshold` rows or scimap's layout.

    The result has `sample`, which is "" for every sample, `marker`, `threshold` and `carry`. A
    report's file adds `is_repeated`, for the gates that it had in force and did not correct, and
    `edit`, the id of each correction.
    """
    required, optional = ["marker", "threshold"], ["sample", "carry", "in_force", "edit"]
    source, aliases = as_sheet(source, "gates"), _SAMPLE | _MARKER
    sheet = read_sheet(source, required, optional, aliases=aliases, headed_by=["markers"])
    found = _listed_gates(sheet) if set(required) <= set(sheet.columns) else _scimap_gates(sheet)
    rows = []
    for line, sample, name, threshold in found:
        if not isinstance(threshold, str) and not 0 < threshold < math.inf:
            raise line.refusal(
                f"the threshold of {name} is {threshold:g}; "
                "write a finite number above 0, or leave it blank."
            )
        is_multiple = not sample and line.text("carry").lower() == BACKGROUND
        if (carry := BACKGROUND if is_multiple else line.flag("carry")) is True and not sample:
            raise line.refusal("a gate is carried from a sample; name that sample.")
        marker = name if markers is None else lookup(name, markers, line.at)
        rows.append((line, (sample, marker), (threshold, not isinstance(threshold, str) and carry)))
    gates = _agreeing(rows)
    for line, (sample, marker), (_, carried) in rows:
        if sample and carried and not isinstance(gates.get(("", marker), [REMOVED])[0], str):
            raise line.refusal(f"{marker} is carried and set for every sample; keep one.")
    frame = pd.DataFrame(
        [(*which, *how) for which, how in gates.items()], columns=["sample", *required, "carry"]
    )
    if "in_force" in sheet.columns:
        same = {place for line, place, _ in rows if line.text("in_force") == line.text("threshold")}
        frame["is_repeated"] = [place in same for place in gates]
        edits = {place: line.text("edit") for line, place, _ in rows}
        frame["edit"] = [edits[place] for place in gates]
    return frame


def _listed_gates(sheet: Sheet) -> Iterator[tuple[Line, str, str, float | str]]:
    # Taking `slide,marker,threshold` for gates of every sample would be a silent mistake.
    others = [column for column in _named(sheet) if key(column) not in _GATE_COLUMNS]
    if others and "sample" not in sheet.columns:
        raise InputError(
            f"{sheet.where}: has the column {others[0]!r} and none called sample; rename it if it "
            "holds the samples, or else add an empty sample column."
        )
    for line in sheet.lines:
        sample, marker = line.text("sample"), line.filled("marker")
        if (word := line.text("threshold").lower()) in (AUTOMATIC, REMOVED):
            yield line, sample, marker, word
        elif not math.isnan(threshold := line.number("threshold")):
            yield line, sample, marker, threshold


def _scimap_gates(sheet: Sheet) -> Iterator[tuple[Line, str, str, float]]:
    first, *samples = sorted(_named(sheet), key=lambda column: key(column) != "markers")
    if not samples or {"threshold", "gate", "gates", "sample"} & set(map(key, samples)):
        raise InputError(
            f"{sheet.where}: needs the columns marker, threshold and, optionally, sample; "
            "or scimap's: markers, then a column named for each sample."
        )
    for sample, line in product(samples, sheet.lines):
        marker, gate = line.filled(first), line.number(sample)
        if gate > _LARGEST_LOG_GATE:
            raise line.refusal(
                f"{gate:g} is too large for scimap's log1p scale; "
                "give linear thresholds as sample,marker,threshold rows."
            )
        if not math.isnan(gate):
            yield line, sample, marker, math.expm1(gate)


def read_metadata(source: SheetSource) -> pd.DataFrame:
    """A row per sample, all text: animals 1.1 and 1.10 are two. Numbers get a decimal point."""
    sheet = read_sheet(source, ["sample"], aliases=_SAMPLE)
    columns = [column for column in _named(sheet) if column != "sample"]
    rows = _agreeing(
        (line, line.filled("sample"), [line.note(column) for column in columns])
        for line in sheet.lines
    )
    frame = pd.DataFrame(list(rows.values()), columns=columns)
    for column in columns:
        texts = list(frame[column])
        if (numbers := sheet.notation.typed(texts)) is not None:
            frame[column] = list(map(_with_point, texts, numbers))
    frame.insert(0, "sample", list(rows))
    return frame


def _with_point(text: str, number: float) -> str:
    """The digits as typed, but for thousands marks. `NA` is a blank, and `none` a dose."""
    plain = text.replace(",", ".")
    is_same = text.lower() == "none" or pd.to_numeric(plain, errors="coerce") == number
    return plain if is_same else as_text(number)


def read_replicates(source: SheetSource) -> pd.DataFrame:
    """A sample whose group is blank has no replicate, and is left out."""
    sheet = read_sheet(source, ["sample", "group"], aliases=_SAMPLE)
    spelling: dict[str, str] = {}
    rows = []
    for line in sheet.lines:
        sample, group = line.filled("sample"), line.text("group")
        if group:
            rows.append((line, sample, spelling.setdefault(_plain(group), group)))
    return pd.DataFrame(list(_agreeing(rows).items()), columns=["sample", "group"])


def write_gates(rows: Iterable[Sequence], path: Path) -> None:
    """Rows of sample, marker, threshold and carry, as `read_gates` takes them."""
    table = pd.DataFrame(list(rows), columns=["sample", "marker", "threshold", "carry"])
    # In some locales 1.234 is over a thousand; 1.2340 can be read in only one way.
    texts = table["threshold"].map(lambda x: re.sub(r"^\d{1,3}\.\d{3}$", r"\g<0>0", str(x)))
    carried = table["carry"].map({True: "yes", False: "", BACKGROUND: BACKGROUND})
    write_sheet(table.assign(threshold=texts, carry=carried), path)


def read_sample_sheet(source: SheetSource) -> pd.DataFrame:
    """All text, "" where blank. Paths in a file are relative to that file."""
    paths = ["mask", "nuclear_mask", "markers", "regions", "ignore_regions"]
    sheet = read_sheet(source, ["image"], ["sample", "pattern", *paths], aliases=_SAMPLE)
    if not [line.filled("image") for line in sheet.lines]:
        raise InputError(f"{sheet.where}: lists no images; add a row for each.")
    folder = Path() if isinstance(source, pd.DataFrame) else local_path(source).parent
    frame = pd.DataFrame({name: line.note(name) for name in _named(sheet)} for line in sheet.lines)
    for column in frame.columns.intersection(["image", *paths]):
        frame[column] = [_locate(text, folder) for text in frame[column]]
    return frame


def _locate(text: str, folder: Path) -> str:
    if not text or "://" in text:
        return text
    path = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (Path's raises on "~x.tif")
    return str((folder / path).absolute())


def read_rules(source: Any, markers: Sequence[str]) -> pd.DataFrame:
    """scimap's phenotype workflow: parent, name, then "" or one of RULE_WORDS per marker."""
    sheet = read_sheet(as_sheet(source, "cell_types"), [], headed_by=markers)
    if len(sheet.columns) < 3 or any(channel_matches(name, markers) for name in sheet.columns[:2]):
        raise InputError(
            f"{sheet.where}: needs two columns, the parent and the cell type, before the markers."
        )
    if not sheet.lines:
        raise InputError(f"{sheet.where}: lists no cell types; add a row for each.")
    lines = sheet.lines
    for line in lines:  # the first two columns go by their place, whatever their headings
        parent, name, *_ = line.cells.values()
        line.cells.update(parent=parent, name=name)
    rules = {"parent": _parents(lines), "name": [line.filled("name") for line in lines]}
    for column in sheet.columns[2:]:
        said = [_rule_word(line, column) for line in lines]
        if any(said) or channel_matches(column, markers):
            marker = lookup(column, markers, sheet.where)
            if marker in rules:
                raise InputError(f"{sheet.where}: two columns are for {marker}; keep one.")
            rules[marker] = said
    rows = []
    for line, parent, name, *said in zip(lines, *rules.values(), strict=True):
        if not any(said):
            raise line.refusal(f"{name} has no rule; write pos under a marker.")
        rows.append((line, (parent, name), said))
    _agreeing(rows)
    return pd.DataFrame(rules).drop_duplicates(ignore_index=True)


def _rule_word(line: Line, column: str) -> str:
    if key(text := line.text(column)) in RULE_WORDS:
        return key(text)
    if is_missing(text):
        return ""
    raise line.refusal(f"{text!r} is not a rule; write one of {', '.join(RULE_WORDS)}.")


def _parents(lines: list[Line]) -> list[str]:
    """Each row's parent, spelt as the row that defines it. `CD4+` and `CD4-` are two types."""
    named = {line.filled("name"): line for line in lines}
    spelling = {_plain(name): name for name in named} | {"all": "all"}
    parents, family = [], TopologicalSorter[str]()
    for line in lines:
        typed = line.filled("parent")
        parent = typed if typed in named else spelling.get(_plain(typed))
        if parent is None:
            raise line.refusal(
                f"the parent {typed!r} is no cell type here; "
                "write all, or a name from the second column."
            )
        parents.append(parent)
        family.add(line.text("name"), parent)
    try:
        family.prepare()
    except CycleError as error:
        name = error.args[1][0]
        raise named[name].refusal(f"{name} descends from itself; break the loop.") from None
    return parents


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _named(sheet: Sheet) -> list[str]:
    return [column for column in sheet.columns if not column.startswith("Unnamed: ")]


def _agreeing(rows: Iterable[tuple[Line, Any, Any]]) -> dict[Any, Any]:
    """Rows of (line, subject, value), where a subject may repeat only with the same value."""
    first: dict[Any, tuple[Line, Any]] = {}
    for line, subject, value in rows:
        earlier, known = first.setdefault(subject, (line, value))
        if known != value:
            shown = subject if isinstance(subject, str) else ", ".join(filter(None, subject))
            raise line.refusal(f"{shown} conflicts with {earlier.place}; keep one.")
    return {subject: value for subject, (_, value) in first.items()}
