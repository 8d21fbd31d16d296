"""Small files that people edit in a spreadsheet, and the CSV files that we write for them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from gpu_restore.errors import InputError
from gpu_restore.io.atomic import atomic
from gpu_restore.io.paths import local_path
from gpu_restore.io.sheets.delimited import (
    PADDING,
    FindHeader,
    Row,
    Text,
    check_file,
    find_table,
    read_lines,
    unreadable,
)
from gpu_restore.io.sheets.numerals import Notation, is_error, is_missing
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import key

SheetSource: TypeAlias = str | PathLike[str] | pd.DataFrame

MAX_LINES = 200_000
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_YES = {"1", "1.0", "1,0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero"}
_NO = {"0", "0.0", "0,0", "false", "f", "no", "n", "falsch", "faux", "falso"}


@dataclass(frozen=True)
class Sheet:
    where: str
    frame: pd.DataFrame  # text, "" where blank; the index is the line number
    notation: Notation
    unit: str
    errors: Mapping[tuple[int, int], str]  # such as #REF!, by line and column; blank in `frame`

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def at(self, line: int) -> str:
        return f"{self.where}, {self.unit} {line}"

    def text(self, column: str) -> pd.Series:
        """All blank for a column that the sheet lacks. A failed formula is refused."""
        for (line, place), error in self.errors.items():
            if self.frame.columns[place] == column and line in self.frame.index:
                raise InputError(
                    f"{self.at(line)}: {column} holds the spreadsheet error {error}; "
                    "correct its formula, or type the value."
                )
        return self.frame[column] if column in self else pd.Series("", self.frame.index)

    def filled(self, column: str) -> pd.Series:
        for line, text in self.text(column).items():
            if not text:
                raise InputError(f"{self.at(line)}: {column} is blank; fill it or delete the row.")
        return self.text(column)

    def numbers(self, column: str) -> pd.Series:
        """NaN where blank."""
        lines = self.frame.index
        values = self.notation.numbers(
            list(self.text(column)), lambda i: f"{self.at(lines[i])}, column {column}"
        )
        return pd.Series(values, lines)

    def flags(self, column: str) -> pd.Series:
        """False where blank."""
        for line, text in self.text(column).items():
            if text.lower() not in _YES | _NO and not is_missing(text):
                raise InputError(f"{self.at(line)}: {column} is {text!r}; write TRUE or FALSE.")
        return self.text(column).map(lambda text: text.lower() in _YES).astype(bool)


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
    frame = _frame(names, body, f"{where}, {unit}", header.line)
    cells = frame.to_numpy()
    failed = np.vectorize(is_error, [bool])(cells)
    errors = {(frame.index[row], place): cells[row, place] for row, place in np.argwhere(failed)}
    sheet = Sheet(
        where, frame.mask(failed, ""), Notation.of(cells.ravel(), separator), unit, errors
    )
    for column in optional:  # in `frame`, a failed path would pass for one that was left out
        sheet.text(column)
    return sheet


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
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    values = [frame.columns, *frame.itertuples(index=False)]
    rows = [Row(i, [as_text(value) for value in each]) for i, each in enumerate(values)]
    rows = [row for row in rows if any(row.cells)]
    start = find_header(rows[:100])
    return None if start is None else Text(",", rows[start], rows[start + 1 :])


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


def _frame(names: list[str], body: list[Row], at: str, header_line: int) -> pd.DataFrame:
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
    rows = {
        line: [_unguard(cell) for cell in cells[:width]] + [""] * (width - len(cells))
        for line, cells in body
        if any(cells[:width])
    }
    return pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)


def guard(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else value


def _unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def guarded(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with all its text, and its columns' names, as `guard` leaves them."""
    result = frame.copy(deep=False)
    for name in frame.columns:
        if frame[name].dtype.kind == "O":
            column = frame[name].astype(object)
            if any(guard(value) is not value for value in column.unique()):
                result[name] = column.map(guard)
    return result.rename(columns=guard)


def write_sheet(frame: pd.DataFrame, path: str | Path) -> None:
    with atomic(Path(path)) as temporary:
        guarded(frame).to_csv(temporary, index=False, lineterminator="\r\n", compression=None)


def read_written(path: str | Path, text_columns: Collection[str]) -> pd.DataFrame:
    """The inverse of `write_sheet`. Blank text is "" and a blank number is NaN."""
    check_file(Path(path))
    convert = csv.ConvertOptions(
        column_types={guard(name): pa.string() for name in text_columns}, null_values=[""]
    )
    try:
        table = csv.read_csv(path, None, csv.ParseOptions(newlines_in_values=True), convert)
    except (OSError, ValueError) as error:
        raise unreadable(Path(path), error) from None
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type):
            encoded = column.combine_chunks().dictionary_encode()
            texts = pa.array(map(_unguard, encoded.dictionary.to_pylist()), pa.string())
            column = texts.take(encoded.indices)
        elif pa.types.is_null(column.type):
            column = column.cast(pa.float64())
        columns[_unguard(name)] = column
    return pa.table(columns).to_pandas()
