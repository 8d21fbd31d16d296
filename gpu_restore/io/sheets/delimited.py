"""Delimited text: its separator, its header and its rows. Sheets and cell tables both start here.

A sheet is read whole. Of a cell table only the first rows are, and Arrow then converts the rest.
"""

import csv
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.numerals import is_number

SEPARATORS = ",\t;|"
# Pasted text brings these along: a soft hyphen, spaces of no width, marks of writing direction.
INVISIBLE = (
    "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
)
# Dropped from a value's ends only, since inside a word some scripts need the last two, the joiners.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + INVISIBLE + "\u200c\u200d"


class Row(NamedTuple):
    line: int  # where it ends, from 1
    cells: list[str]


class Text(NamedTuple):
    separator: str
    header: Row
    body: list[Row]  # without the empty rows


# Given the rows under one separator: the place of the header among them, or None.
FindHeader = Callable[[list[Row]], int | None]
_FOR_HEADER = 200  # lines


def find_table(lines: list[str], path: Path, find_header: FindHeader) -> Text | None:
    """Of the separators that give a header, take the one that gives most numbers, then names."""
    fits = {}
    for separator in SEPARATORS:
        rows = split(lines[:_FOR_HEADER], separator, path)
        if rows and (start := find_header(rows)) is not None:
            numbers = sum(is_number(cell) for row in rows[:40] for cell in row.cells)
            fits[separator] = numbers, len(rows[start].cells), start
    if not fits:
        return None
    separator = max(fits, key=lambda separator: fits[separator][:2])
    header, *body = split(lines, separator, path)[fits[separator][2] :]
    return Text(separator, header, body)


def split(lines: Iterable[str], separator: str, path: Path) -> list[Row]:
    """The rows that are not empty, without stray spaces."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip(PADDING) for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; is a quote open?") from None
    return [row for row in rows if any(row.cells)]
