"""Cell tables in delimited text."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpu_restore.errors import InputError
from gpu_restore.io.images.imc import IMC_HEADER
from gpu_restore.io.paths import file_fingerprint
from gpu_restore.io.sheets import delimited, text_files
from gpu_restore.io.sheets.delimited import PADDING, Row
from gpu_restore.io.sheets.numerals import MISSING, Notation, is_error, is_missing, is_number
from gpu_restore.io.tables.source import HEAD_ROWS, is_call, mostly_numbers
from gpu_restore.limits import COLUMNS, require_at_most

_NULLS = sorted({form for text in MISSING for form in (text, text.upper())} | {"NaN", "None"})
_SUMMARY = re.compile(
    r"(grand )?totals?|sum|mean|average|median|s\.?d\.?|sem|std?\.? ?(dev)?|min(imum)?|max(imum)?"
    r"|count",
    re.IGNORECASE,
)
_MOST_SUMMARIES = 12
# Labels repeat: HALO writes kilobytes of settings on every row.
_LABEL = pa.dictionary(pa.int32(), pa.string())


class TextSource:
    def __init__(self, path: Path) -> None:
        self.path, self.where = path, str(path)
        lines, self.encoding = text_files.read_lines(path, HEAD_ROWS)
        if lines[0].startswith(IMC_HEADER):
            raise InputError(
                f"{path} is an IMC image, with a row for each pixel; give it to `run`."
            )
        require_at_most(max(map(lines[0].count, delimited.SEPARATORS)), COLUMNS, "columns", path)
        found = delimited.find_table(lines, path, _header_place)
        assert found is not None  # every reading has some first row
        self.separator, header, body = found
        header, body = _joined_headers(header, body)
        _check_header(header, path)
        self.header_line = header.line
        self.is_empty = not body and len(lines) < HEAD_ROWS
        self.names = _names(header, body)
        self.candidates = len(self.names)
        rows = [row.cells for row in body if len(row.cells) == len(self.names)]
        if body and not rows:
            raise self._uneven(body[0].line, len(body[0].cells))
        head = [{row[i] for row in rows} for i in range(len(self.names))]
        self.notation = Notation.of(set().union(*head), self.separator)
        # Arrow knows one decimal mark, and no thousands marks.
        self._suits_arrow = len(self.notation.decimal) == 1 and not self.notation.thousands
        self._first = rows[0] if rows else [""] * len(self.names)
        self._numeric = [mostly_numbers([row[i] for row in rows]) for i in range(len(head))]
        self._unclear = [all(is_missing(t) or _is_bit(t) for t in texts) for texts in head]
        self._head = np.full((len(head), len(rows)), np.nan)
        for i, column in enumerate(zip(*rows, strict=True)):
            if (values := self.notation.typed(column)) is not None:
                self._head[i] = np.where(np.isfinite(values), values, np.nan)
        self._fractional = (self._head % 1 > 0).any(axis=1)

    def numbers(self, column: int) -> np.ndarray:
        return self._head[column]

    def first(self, column: int) -> str:
        return self._first[column]

    def at(self, row: int) -> str:
        return f"{self.where}, line {row}"

    def fingerprint(self) -> str:
        return file_fingerprint(self.path)

    def measured(self, columns: Sequence[int]) -> list[int]:
        # Blanks, zeros and ones at the top say too little, so those columns are read to the end.
        unclear = [i for i in columns if self._unclear[i]]
        rejected = {i for i in columns if not self._numeric[i]}
        if unclear:
            table = self._read(dict.fromkeys(unclear, _LABEL))
            for i, column in zip(unclear, table.columns, strict=True):
                texts = _levels(column)[0]
                values = self.notation.typed(texts)
                if not mostly_numbers(texts) or (values is not None and is_call(values)):
                    rejected.add(i)
        return [i for i in columns if i not in rejected]

    def load(self, numbers: Collection[int], texts: Collection[int]) -> dict[int, pd.Series]:
        types = {i: pa.string() if i in texts else _LABEL for i in range(len(self.names))}
        floats = {i for i in types if i in numbers or (self._fractional[i] and i not in texts)}
        types |= dict.fromkeys(floats, pa.string())
        table = self._read(types, floats if self._suits_arrow else ())
        columns = dict(enumerate(table.columns))
        filled = _cell_rows(table, self._numeric[0] and 0 in texts)
        lines = pd.Index(self.header_line + 1 + np.flatnonzero(filled))
        del table  # so that each column is freed as it is converted
        result = {}
        for i in types:
            column = columns.pop(i)
            if len(lines) < len(column):
                column = column.filter(filled)
            if pa.types.is_floating(column.type):
                values = column.to_numpy()
            elif i in numbers:
                values = self._numbers(column, i, lines)
            elif i in texts:
                values = pd.arrays.ArrowExtensionArray(pc.utf8_trim(column, PADDING))
            elif i not in floats or (values := self._cast(column)) is None:
                values = self._carried(column)
            result[i] = pd.Series(values, lines, copy=False)
            pa.default_memory_pool().release_unused()
        return result

    def _numbers(self, column: pa.ChunkedArray, index: int, lines: pd.Index) -> np.ndarray:
        if (values := self._cast(column)) is not None:
            return values
        texts, codes = _levels(column)

        def place(level: int) -> str:
            return f"{self.at(lines[np.argmax(codes == level)])}, column {self.names[index]}"

        return self.notation.numbers(texts, place)[codes]

    def _cast(self, column: pa.ChunkedArray) -> np.ndarray | None:
        """The quick way for a column of ordinary numbers."""
        if not self._suits_arrow:
            return None
        texts = pc.utf8_trim_whitespace(column)
        if self.notation.decimal == {","}:
            if pc.any(pc.match_substring(texts, ".")).as_py():
                return None
            texts = pc.replace_substring(texts, ",", ".")
        try:
            missing = pc.is_in(texts, pa.array(_NULLS))
            return pc.if_else(missing, None, texts).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None

    def _carried(self, column: pa.ChunkedArray) -> np.ndarray | pd.Categorical:
        texts, codes = _levels(column)
        if (values := self.notation.typed(texts)) is not None:
            return values[codes]
        return pd.Categorical([None if is_error(text) else text or None for text in texts])[codes]

    def _read(self, types: dict[int, pa.DataType], floats: Collection[int] = ()) -> pa.Table:
        """Those columns as text, read in order so that a fault can be given its line.

        Given `floats`, it first tries the quick way: on all cores, and those straight to numbers.
        """
        if self.is_empty:
            return pa.table({str(i): pa.array([], kind) for i, kind in types.items()})
        uneven = []

        def judge(row: csv.InvalidRow) -> str:
            if not row.text.strip(self.separator + " \t"):
                return "skip"
            uneven.append(row)
            return "error"

        read = csv.ReadOptions(
            use_threads=bool(floats),
            encoding=self.encoding,
            skip_rows=self.header_line,
            column_names=[str(i) for i in range(len(self.names))],
        )
        parse = csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False)
        if not floats:
            parse.newlines_in_values, parse.invalid_row_handler = True, judge
        convert = csv.ConvertOptions(
            column_types={str(i): pa.float64() if i in floats else types[i] for i in types},
            include_columns=[str(i) for i in types],
            null_values=_NULLS,
            decimal_point=max(self.notation.decimal, default="."),
        )
        try:
            with text_files.open_bytes(self.path) as stream:
                return csv.read_csv(stream, read, parse, convert)
        except UnicodeError:
            raise text_files.not_text(self.path) from None
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error) and self.encoding == "utf-8":  # the first lines did not show it
                self.encoding = "cp1252"
                return self._read(types, floats)
            if floats:
                return self._read(types)
            if uneven:
                raise self._uneven(uneven[0].number, uneven[0].actual_columns) from None
            raise text_files.unreadable(self.path, error) from None

    def _uneven(self, line: int, count: int) -> InputError:
        if count < len(self.names):
            advice = "if the file is cut short, copy it again, or else correct the line"
        else:
            advice = "name every column, row names too, and quote values that hold a comma"
        return InputError(
            f"{self.at(line)}: {count} values under {len(self.names)} columns; {advice}."
        )


def _header_place(rows: list[Row]) -> int:
    """Pass over a title: rows that are half empty, or emptier than a row of names below them."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    start = next(i for i, count in enumerate(filled) if 2 * count > max(filled))
    while (
        start + 1 < len(rows)
        and filled[start + 1] > filled[start]
        and not any(map(is_number, rows[start + 1].cells))
    ):
        start += 1
    return start


def _joined_headers(header: Row, body: list[Row]) -> tuple[Row, list[Row]]:
    """CellProfiler can write each column's object in one row, and its measurement in the next."""
    if body and len(body[0].cells) == len(header.cells) > len(set(header.cells)):
        line, below = body[0]
        if all(below) and not any(map(is_number, below)):
            return Row(line, list(map("{}_{}".format, header.cells, below))), body[1:]
    return header, body


def _check_header(header: Row, path: Path) -> None:
    numbers = [cell for cell in header.cells if is_number(cell)]
    # Channels may be named by whole numbers, beside a column or two with real names.
    if len(numbers) == sum(map(bool, header.cells)) or not all(map(str.isdigit, numbers)):
        raise InputError(
            f"{path}, line {header.line}: numbers where names should be; add a header row."
        )


def _names(header: Row, body: list[Row]) -> list[str]:
    """The header, as wide as the rows where only one of them ends in empty cells."""
    width = len(body[0].cells) if body else len(header.cells)
    if body and not any(header.cells[width:]) and not any(body[0].cells[len(header.cells) :]):
        return (header.cells + [""] * width)[:width]
    return header.cells


def _is_bit(text: str) -> bool:
    return text.rstrip("0").rstrip(".,") in ("", "0", "1")


def _levels(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """A text column's distinct values, in the order met, and each row's index among them."""
    if not len(column):
        return [], np.empty(0, np.int32)
    encoded = pc.dictionary_encode(column).combine_chunks()
    codes, used = pd.factorize(encoded.indices.to_numpy())
    return [text.strip(PADDING) for text in encoded.dictionary.take(used).to_pylist()], codes


def _cell_rows(table: pa.Table, is_numbered: bool) -> np.ndarray:
    """Which rows are cells: not the empty ones, nor totals that a spreadsheet added below.

    Below a first column that `is_numbered`, a word in any language marks such a row.
    """
    filled = np.zeros(len(table), bool)
    for column in sorted(table.columns, key=lambda column: not pa.types.is_floating(column.type)):
        if filled.all():
            break
        if pa.types.is_floating(column.type):
            filled |= column.is_valid().to_numpy()
        else:
            texts, codes = _levels(column)
            filled |= np.array([bool(text) and not is_error(text) for text in texts])[codes]
    for row in np.flatnonzero(filled)[::-1][:_MOST_SUMMARIES]:
        label = str(table.column(0)[row]).strip(" :")
        is_word = is_numbered and re.fullmatch(r"[^\W\d]{2}\D*", label) and not is_missing(label)
        if not (is_word or _SUMMARY.fullmatch(label)):
            break
        codes = _levels(table.column(0))[1]
        if np.count_nonzero(codes == codes[row]) > 1 and "total" not in label.lower():
            break  # a sample or a group, as SD is for a response
        filled[row] = False
    return filled
