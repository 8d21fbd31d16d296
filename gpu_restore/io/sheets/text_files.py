"""A file's text, whether it is plain, gzipped or the one sheet of a workbook."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.delimited import SEPARATORS
from gpu_restore.limits import LINE_BYTES, require_at_most

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ENCODINGS = ["utf-8", "utf-16", "cp1252"]  # tried in order: nearly any bytes pass for the last


def check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name the file in it.")
    if not path.exists():
        raise InputError(f"{path}: no such file; check the path.")


def unreadable(path: Path | str, error: Exception) -> InputError:
    if isinstance(error, PermissionError):
        return InputError(f"{path}: permission denied; make the file readable.")
    cause = str(error).partition("\n")[0].rstrip(".")[:120]
    return InputError(f"{path}: damaged or cut short ({cause}); copy or export it again.")


@contextmanager
def open_bytes(path: Path) -> Iterator[pa.NativeFile]:
    """The bytes of the text. What goes wrong in reading them becomes a refusal."""
    try:
        if path.suffix.lower() in WORKBOOKS:
            yield pa.BufferReader(_as_csv(path).encode())
        else:
            with pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as stream:
                yield stream
    except OSError as error:
        raise unreadable(path, error) from None


def read_lines(path: Path, limit: int) -> tuple[list[str], str]:
    """The first `limit` lines of a text file that has something in it, and its encoding."""
    check_file(path)
    for encoding in _ENCODINGS:
        with suppress(UnicodeError):
            return _head(path, limit, encoding), encoding
    raise not_text(path)


def _head(path: Path, limit: int, encoding: str) -> list[str]:
    lines: list[str] = []
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding, newline="") as file:
        while len(lines) < limit and (line := file.readline(LINE_BYTES + 1)):
            if "\0" in line:
                raise not_text(path)
            require_at_most(len(line), LINE_BYTES, "characters or more in a line", path)
            lines.append(line.removeprefix("\ufeff"))
    if not any(line.strip(SEPARATORS + " \r\n") for line in lines):
        raise InputError(f"{path}: the file is empty; it needs a header row and rows below.")
    return lines


def not_text(path: Path) -> InputError:
    return InputError(
        f"{path}: this is not text in UTF-8, UTF-16 or Windows-1252; save it as 'CSV UTF-8'."
    )


def _as_csv(path: Path) -> str:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise unreadable(path, error) from None
    filled = [name for name, rows in sheets.items() if rows]
    if len(filled) > 1:
        raise InputError(
            f"{path} has the sheets {', '.join(filled)}; save the one to read as its own file."
        )

    def shown(cell: object) -> object:
        if isinstance(cell, CellError):
            return cell.value
        # A workbook keeps every number as a float, so sample 7 would become 7.0.
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(shown, row) for name in filled for row in sheets[name])
    return text.getvalue()
