"""A file's text, whether it is plain, gzipped or the one sheet of a workbook."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.delimited import SEPARATORS
from gpu_restore.limits import LINE_BYTES, require_at_most

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets and instruments write
_SAMPLE_BYTES = 1 << 20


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
    """The bytes of the text. What goes wrong in reading or decoding them becomes a refusal."""
    try:
        if path.suffix.lower() in WORKBOOKS:
            yield pa.BufferReader(_as_csv(path).encode())
        else:
            with pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as stream:
                yield stream
    except UnicodeError:
        raise not_text(path) from None
    except OSError as error:
        raise unreadable(path, error) from None


def read_lines(path: Path, limit: int) -> tuple[list[str], str]:
    """The first `limit` lines of a text file that has something in it, and its encoding."""
    import charset_normalizer

    check_file(path)
    with open_bytes(path) as file:
        sample = file.read(_SAMPLE_BYTES)
        if file.read(1):  # end on a whole character, in one byte each or in two
            sample = sample[: (sample.rfind(b"\n") + 1) // 2 * 2]
    fits = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1)
    # Not the likeliest: UTF-8 with an invisible character in it looks likelier as Windows-1252.
    text = min(fits, key=lambda fit: _ENCODINGS.index(fit.encoding), default=None)
    if text is None or "\0" in str(text):
        raise not_text(path)
    with open_bytes(path) as stream, io.TextIOWrapper(stream, text.encoding, newline="") as file:
        found = list(islice(iter(lambda: file.readline(LINE_BYTES + 1), ""), limit))
    lines = [line.removeprefix("\ufeff") for line in found]
    if not any(line.strip(SEPARATORS + " \r\n") for line in lines):
        raise InputError(f"{path}: the file is empty; it needs a header row and rows below.")
    require_at_most(max(map(len, found)), LINE_BYTES, "characters or more in a line", path)
    return lines, text.encoding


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
