"""The user's own choices: pairs, gates, cell-type rules, samples and what is known of them."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from gpu_restore.calls import AUTOMATIC, REMOVED
from gpu_restore.errors import InputError
from gpu_restore.io.paths import local_path
from gpu_restore.io.sheets.numerals import is_missing
from gpu_restore.io.sheets.plain_data import gates_sheet, pairs_sheet, rules_sheet
from gpu_restore.io.sheets.sheet import Sheet, SheetSource, read_sheet, write_sheet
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
    aliases = _MARKER | {"partners": "partner"}
    sheet = read_sheet(
        pairs_sheet(source), ["marker", "partner"], aliases=aliases, headed_by=markers
    )
    pairs: dict[str, list[str]] = {}
    for line, first, second in _listed_pairs(sheet):
        marker = lookup(first, markers, sheet.at(line))
        for name in _several(second, markers):
            partner = lookup(name, markers, sheet.at(line))
            if partner == marker:
                raise InputError(
                    f"{sheet.at(line)}: {marker} is paired with itself; "
                    "a partner is another marker, which the same cells do not carry."
                )
            if partner not in pairs.setdefault(marker, []):
                pairs[marker].append(partner)
    return pairs


def _listed_pairs(sheet: Sheet) -> Iterator[tuple[int, str, str]]:
    if "marker" in sheet and "partner" in sheet:
        partners = sheet.text("partner")
        yield from zip(partners.index, sheet.filled("marker"), partners, strict=True)
    else:
        for column in _named(sheet):
            yield from ((line, column, text) for line, text in sheet.text(column).items())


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
    report's file adds `is_repeated`, for the gates that it had in force and did not correct.
    """
    required = ["marker", "threshold"]
    sheet = read_sheet(
        gates_sheet(source),
        required,
        ["sample", "carry", "in_force"],
        aliases=_SAMPLE | _MARKER,
        headed_by=["markers"],
    )
    is_listed = all(column in sheet for column in required)
    carry = sheet.flags("carry")
    rows = []
    for line, sample, name, threshold in (
        _listed_gates(sheet) if is_listed else _scimap_gates(sheet)
    ):
        if not isinstance(threshold, str) and not 0 < threshold < math.inf:
            raise InputError(
                f"{sheet.at(line)}: the threshold of {name} is {threshold:g}; "
                "write a finite number above 0, or leave it blank."
            )
        if carry[line] and not sample:
            raise InputError(
                f"{sheet.at(line)}: a gate is carried from a sample; name that sample."
            )
        marker = name if markers is None else lookup(name, markers, sheet.at(line))
        rows.append(
            (line, (sample, marker), (threshold, carry[line] and not isinstance(threshold, str)))
        )
    gates = _agreeing(sheet, rows)
    for line, (_, marker), (_, carried) in rows:
        if carried and ("", marker) in gates:
            raise InputError(
                f"{sheet.at(line)}: {marker} is carried and set for every sample; keep one."
            )
    frame = pd.DataFrame(
        [(*which, *how) for which, how in gates.items()], columns=["sample", *required, "carry"]
    )
    if "in_force" in sheet:
        is_same = sheet.text("in_force") == sheet.text("threshold")
        repeated = {place for line, place, _ in rows if is_same[line]}
        frame["is_repeated"] = [place in repeated for place in gates]
    has_words = any(isinstance(threshold, str) for threshold, _ in gates.values())
    return frame.astype({"threshold": object if has_words else float, "carry": bool})


def _listed_gates(sheet: Sheet) -> Iterator[tuple[int, str, str, float | str]]:
    # Taking `slide,marker,threshold` for gates of every sample would be a silent mistake.
    others = [column for column in _named(sheet) if key(column) not in _GATE_COLUMNS]
    if others and "sample" not in sheet:
        raise InputError(
            f"{sheet.where}: has the column {others[0]!r} and none called sample; rename it if it "
            "holds the samples, or else add an empty sample column."
        )
    samples, names = sheet.text("sample"), sheet.filled("marker")
    words = sheet.text("threshold").str.lower()
    is_word = words.isin([AUTOMATIC, REMOVED])
    numbers = replace(sheet, frame=sheet.frame[~is_word]).numbers("threshold").dropna()
    for line, threshold in sorted([*numbers.items(), *words[is_word].items()]):
        yield line, samples[line], names[line], threshold


def _scimap_gates(sheet: Sheet) -> Iterator[tuple[int, str, str, float]]:
    first, *samples = sorted(_named(sheet), key=lambda column: key(column) != "markers")
    if not samples or {"threshold", "gate", "gates", "sample"} & set(map(key, samples)):
        raise InputError(
            f"{sheet.where}: needs the columns marker, threshold and, optionally, sample; "
            "or scimap's: markers, then a column named for each sample."
        )
    names = sheet.filled(first)
    for sample in samples:
        for line, gate in sheet.numbers(sample).dropna().items():
            if gate > _LARGEST_LOG_GATE:
                raise InputError(
                    f"{sheet.at(line)}: {gate:g} is too large for scimap's log1p scale; "
                    "give linear thresholds as sample,marker,threshold rows."
                )
            yield line, sample, names[line], math.expm1(gate)


def read_metadata(source: SheetSource) -> pd.DataFrame:
    """A row per sample. Columns of plain numbers are numeric and the rest are text."""
    sheet = read_sheet(source, ["sample"], aliases=_SAMPLE)
    columns = [column for column in _named(sheet) if column != "sample"]
    values = sheet.frame[columns].to_numpy().tolist()
    rows = _agreeing(sheet, zip(sheet.frame.index, sheet.filled("sample"), values, strict=True))
    frame = pd.DataFrame(list(rows.values()), columns=columns)
    for column in columns:
        if (numbers := sheet.notation.typed(list(frame[column]))) is not None:
            frame[column] = numbers
    frame.insert(0, "sample", list(rows))
    return frame


def read_replicates(source: SheetSource) -> pd.DataFrame:
    """A sample whose group is blank has no replicate, and is left out."""
    sheet = read_sheet(source, ["sample", "group"], aliases=_SAMPLE)
    spelling: dict[str, str] = {}
    names = [spelling.setdefault(_plain(name), name) for name in sheet.text("group")]
    rows = zip(sheet.frame.index, sheet.filled("sample"), names, strict=True)
    groups = _agreeing(sheet, (row for row in rows if row[2]))
    return pd.DataFrame(list(groups.items()), columns=["sample", "group"])


def write_gates(rows: Iterable[Sequence], path: Path) -> None:
    """Rows of sample, marker, threshold and carry, as `read_gates` takes them."""
    table = pd.DataFrame(list(rows), columns=["sample", "marker", "threshold", "carry"])
    # In some locales 1.234 is over a thousand; 1.2340 can be read in only one way.
    texts = table["threshold"].map(lambda x: re.sub(r"^\d{1,3}\.\d{3}$", r"\g<0>0", str(x)))
    write_sheet(
        table.assign(threshold=texts, carry=table["carry"].map({True: "yes", False: ""})), path
    )


def read_sample_sheet(source: SheetSource) -> pd.DataFrame:
    """All text, "" where blank. Paths in a file are relative to that file."""
    paths = ["mask", "nuclear_mask", "markers", "regions", "ignore_regions"]
    sheet = read_sheet(source, ["image"], ["sample", "pattern", *paths], aliases=_SAMPLE)
    if sheet.filled("image").empty:
        raise InputError(f"{sheet.where}: lists no images; add a row for each.")
    folder = Path() if isinstance(source, pd.DataFrame) else local_path(source).parent
    frame = sheet.frame[_named(sheet)].reset_index(drop=True)
    for column in ("image", *paths):
        if column in sheet:
            frame[column] = [_locate(text, folder) for text in frame[column]]
    return frame


def _locate(text: str, folder: Path) -> str:
    if not text or "://" in text:
        return text
    path = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (Path's raises on "~x.tif")
    return str((folder / path).absolute())


def read_rules(source: Any, markers: Sequence[str]) -> pd.DataFrame:
    """scimap's phenotype workflow: parent, name, then "" or one of RULE_WORDS per marker."""
    sheet = read_sheet(rules_sheet(source), [], headed_by=markers)
    columns = list(sheet.frame.columns)
    if len(columns) < 3 or any(channel_matches(column, markers) for column in columns[:2]):
        raise InputError(
            f"{sheet.where}: needs two columns, the parent and the cell type, before the markers."
        )
    frame = sheet.frame.rename(columns={columns[0]: "parent", columns[1]: "name"})
    sheet = replace(sheet, frame=frame)
    rules = pd.DataFrame({"parent": _parents(sheet), "name": sheet.filled("name")})
    for column in columns[2:]:
        said = [_rule_word(text, sheet.at(line)) for line, text in sheet.text(column).items()]
        if any(said) or channel_matches(column, markers):
            marker = lookup(column, markers, sheet.where)
            if marker in rules:
                raise InputError(f"{sheet.where}: two columns are for {marker}; keep one.")
            rules[marker] = said
    for line, (_, name, *said) in rules.iterrows():
        if not any(said):
            raise InputError(f"{sheet.at(line)}: {name} has no rule; write pos under a marker.")
    if rules.empty:
        raise InputError(f"{sheet.where}: lists no cell types; add a row for each.")
    _agreeing(sheet, ((line, tuple(row[:2]), row[2:]) for line, *row in rules.itertuples()))
    return rules.drop_duplicates().reset_index(drop=True)


def _rule_word(text: str, at: str) -> str:
    if key(text) in RULE_WORDS:
        return key(text)
    if is_missing(text):
        return ""
    raise InputError(f"{at}: {text!r} is not a rule; write one of {', '.join(RULE_WORDS)}.")


def _parents(sheet: Sheet) -> pd.Series:
    """Each row's parent, spelt as the row that defines it. `CD4+` and `CD4-` are two types."""
    names = sheet.filled("name")
    spelling = {_plain(name): name for name in names} | {"all": "all"}
    parents = sheet.filled("parent").copy()
    for line, parent in parents.items():
        if parent not in set(names):
            if _plain(parent) not in spelling:
                raise InputError(
                    f"{sheet.at(line)}: the parent {parent!r} is no cell type here; "
                    "write all, or a name from the second column."
                )
            parents[line] = spelling[_plain(parent)]
    # Peel off the types that are no one's parent; whatever remains is a loop.
    left = names.index
    while len(leaves := left[~names[left].isin(set(parents[left]))]):
        left = left.difference(leaves)
    if len(left):
        line = left[-1]
        raise InputError(f"{sheet.at(line)}: {names[line]} descends from itself; break the loop.")
    return parents


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _named(sheet: Sheet) -> list[str]:
    return [column for column in sheet.frame.columns if not column.startswith("Unnamed: ")]


def _agreeing(sheet: Sheet, rows: Iterable[tuple[int, Any, Any]]) -> dict[Any, Any]:
    """Rows of (line, subject, value), where a subject may repeat only with the same value."""
    first: dict[Any, tuple[int, Any]] = {}
    for line, subject, value in rows:
        earlier, known = first.setdefault(subject, (line, value))
        if known != value:
            shown = subject if isinstance(subject, str) else ", ".join(filter(None, subject))
            raise InputError(
                f"{sheet.at(line)}: {shown} conflicts with {sheet.unit} {earlier}; keep one."
            )
    return {subject: value for subject, (_, value) in first.items()}
