"""Small files that people edit in a spreadsheet, and the CSV files that we write for them."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, product, repeat
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpu_restore.errors import InputError
from gpu_restore.io.atomic import atomic
from gpu_restore.io.paths import local_path
from gpu_restore.io.sheets.delimited import PADDING, FindHeader, Row, Text, find_table
from gpu_restore.io.sheets.numerals import Notation, is_error, is_missing
from gpu_restore.io.sheets.text_files import check_file, read_lines, unreadable
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import key

SheetSource: TypeAlias = str | PathLike[str] | pd.DataFrame

MAX_LINES = 200_000
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_YES = {"1", "1.0", "1,0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero"}
_NO = {"0", "0.0", "0,0", "false", "f", "no", "n", "falsch", "faux", "falso"}


class Line(NamedTuple):
    """One row of a sheet. It is blank in a column that the sheet lacks."""

    where: str
    place: str  # as "line 3"
    cells: dict[str, str]
    notation: Notation

    @property
    def at(self) -> str:
        return f"{self.where}, {self.place}"

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.at}: {cause}")

    def text(self, column: str) -> str:
        if is_error(text := self.cells.get(column, "")):
            raise self.refusal(
                f"{column} holds the spreadsheet error {text}; "
                "correct its formula, or type the value."
            )
        return text

    def note(self, column: str) -> str:
        """For a column that decides no result, where a failed formula counts as a blank."""
        return "" if is_error(self.cells[column]) else self.cells[column]

    def filled(self, column: str) -> str:
        if not self.text(column):
            raise self.refusal(f"{column} is blank; fill it or delete the row.")
        return self.text(column)

    def number(self, column: str) -> float:
        """NaN if it is blank."""
        place = f"{self.at}, column {column}"
        return self.notation.numbers([self.text(column)], lambda _: place).item()

    def flag(self, column: str) -> bool:
        text = self.text(column)
        if text.lower() not in _YES | _NO and not is_missing(text):
            raise self.refusal(f"{column} is {text!r}; write TRUE or FALSE.")
        return text.lower() in _YES


class Sheet(NamedTuple):
    where: str
    columns: list[str]
    lines: list[Line]
    notation: Notation


def read_sheet(
    source: SheetSource,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    aliases: Mapping[str, str] | None = None,
    headed_by: Collection[str] = (),
) -> Sheet:
    """Read a sheet whose header is the first row that has all the `required` columns.

    Required and optional columns are found in any spelling, or by their `aliases`, and get the
    spelling given here. Failing that, the header is the first row that holds one of `headed_by`:
    the sheet is then in another tool's layout, and its columns keep their names.
    """
    spelling = {key(alias): name for alias, name in (aliases or {}).items()}
    spelling |= {key(name): name for name in (*required, *optional)}
    others = {key(form) for name in headed_by for form in (name, parse(name).marker)}

    def ours(cells: list[str]) -> bool:
        return bool(required) and set(required) <= {spelling.get(key(cell)) for cell in cells}

    def header_place(rows: list[Row]) -> int | None:
        seen.extend(row.cells for row in rows[:5])
        if (start := next((i for i, row in enumerate(rows) if ours(row.cells)), None)) is not None:
            return start
        start = next((i for i, row in enumerate(rows) if others & set(map(key, row.cells))), None)
        # A full row just above is no title, but a header that we do not know over the first data.
        if start and sum(map(bool, rows[start - 1].cells)) >= sum(map(bool, rows[start].cells)):
            return None
        return start

    seen: list[list[str]] = [[]]
    if isinstance(source, pd.DataFrame):
        where, unit, found = "The DataFrame", "row", _from_frame(source, header_place)
    else:
        where, unit, found = str(source), "line", _from_file(local_path(source), header_place)
    if found is None:
        widest = ", ".join(max(seen, key=lambda cells: len(cells)))[:100]
        wanted = ", ".join(required) or "one per marker"
        raise InputError(
            f"{where}: needs a header row with the columns {wanted}; found {widest!r}."
        )

    separator, header, body = found
    names = [_unguard(cell) for cell in header.cells]
    if ours(names):
        names = _respell(names, spelling)
    # Files that were joined end to end repeat their header.
    body = [row for row in body if row.cells != header.cells or len(names) == 1]
    columns = _columns(names, body, f"{where}, {unit}", header.line)
    rows = {
        number: dict(zip(columns, chain(map(_unguard, cells), repeat("")), strict=False))
        for number, cells in body
        if any(cells[: len(columns)])
    }
    texts = (cells[name] for cells in rows.values() for name in columns if name != "sample")
    notation = Notation.of(texts, separator)  # a sample called 1.1 is no number
    lines = [Line(where, f"{unit} {number}", cells, notation) for number, cells in rows.items()]
    for line, column in product(lines, optional):
        line.text(column)  # refuses a failed formula, even in a column that goes unused
    return Sheet(where, columns, lines, notation)


def _from_file(path: Path, find_header: FindHeader) -> Text | None:
    lines, _ = read_lines(path, MAX_LINES + 1)
    if len(lines) > MAX_LINES:
        raise InputError(f"{path}: over {MAX_LINES:,} lines, too long for this kind of file.")
    found = find_table(lines, path, find_header)
    if found and sum(line.count('"') for line in lines) % 2:
        end, cells = (found.body or [found.header])[-1]
        if taken_in := cells[-1].count("\n"):
            raise InputError(f"{path}, line {end - taken_in}: a quote is never closed; close it.")
    return found


def _from_frame(frame: pd.DataFrame, find_header: FindHeader) -> Text | None:
    frame = with_index(frame)
    values = [frame.columns, *frame.itertuples(index=False)]
    rows = [Row(i, [as_text(value) for value in each]) for i, each in enumerate(values)]
    rows = [row for row in rows if any(row.cells)]
    start = find_header(rows[:100])
    return None if start is None else Text(",", rows[start], rows[start + 1 :])


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index becomes a column, and rows go by position. No values are copied."""
    frame = frame.copy(deep=False)
    for level, name in reversed(list(enumerate(frame.index.names))):
        if name is not None and name not in frame.columns:
            frame.insert(0, name, frame.index.get_level_values(level))
    frame.index = pd.RangeIndex(len(frame))
    return frame


def as_text(value: Any) -> str:
    """A DataFrame's value as its owner would type it; pandas makes 7.0 of 7 beside a blank."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip(PADDING)


def _respell(names: list[str], spelling: Mapping[str, str]) -> list[str]:
    """An alias stands in for a column only where the column itself is absent."""
    present = {key(name) for name in names}
    result = []
    for name in names:
        ours = spelling.get(key(name), name)
        result.append(ours if key(ours) == key(name) or key(ours) not in present else name)
        present.add(key(ours))
    return result


def _columns(names: list[str], body: list[Row], at: str, header_line: int) -> list[str]:
    """The header, up to its last name. Every row must fit under it."""
    width = max(i for i, name in enumerate(names) if name) + 1
    for line, cells in body:
        # Digits after the last column are the tail of a number with an unquoted comma.
        if any(cells[len(names) :]) or "".join(cells[width : width + 1]).isdigit():
            raise InputError(
                f"{at} {line}: more values than the header has columns; "
                "put quotes round a value that holds a comma."
            )
    names = [name or f"Unnamed: {i}" for i, name in enumerate(names[:width])]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{at} {header_line}: two columns are named {name!r}; keep one.")
    return names


def guard(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else value


def _unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_sheet(frame: pd.DataFrame, path: str | Path) -> None:
    """All its text, and its columns' names, are written as `guard` leaves them."""
    guarded = frame.rename(columns=guard)
    for name, column in guarded.items():
        if column.dtype.kind == "O":
            guarded[name] = pd.Series(map(guard, column), column.index, object)
    with atomic(Path(path)) as temporary:
        guarded.to_csv(temporary, index=False, lineterminator="\r\n", compression=None)


def read_written(path: str | Path, text_columns: Collection[str]) -> pd.DataFrame:
    """The inverse of `write_sheet`. Blank text is "" and a blank number is NaN."""
    check_file(Path(path))
    convert = csv.ConvertOptions(
        column_types={guard(name): pa.string() for name in text_columns}, null_values=[""]
    )
    try:
        table = csv.read_csv(path, None, csv.ParseOptions(newlines_in_values=True), convert)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type):
            column = pc.replace_substring_regex(column, f"^'({_FORMULA.pattern})", r"\1")
        elif pa.types.is_null(column.type):
            column = column.cast(pa.float64())
        columns[_unguard(name)] = column
    return pa.table(columns).to_pandas()
