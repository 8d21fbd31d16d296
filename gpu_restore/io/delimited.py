"""Lines and cells of delimited text, for small sheets and for the head of a cell table."""

import csv
import gzip
import zlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpu_restore.errors import InputError

SEPARATORS = ",\t;|"


class Record(NamedTuple):
    line: int  # where it ends, from 1
    cells: list[str]


def check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name the file in it.")
    if not path.exists():
        raise InputError(f"{path}: no such file; check the path.")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def not_text(path: Path) -> InputError:
    return InputError(f"{path}: this is not UTF-8 text; save it as 'CSV UTF-8'.")


def unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, PermissionError):
        return InputError(f"{path}: permission denied; make the file readable.")
    cause = str(error).partition("\n")[0].rstrip(".")[:120]
    return InputError(f"{path}: damaged or cut short ({cause}); copy or export it again.")


def read_lines(path: Path, limit: int) -> list[str]:
    """The first `limit` lines of a text file that has something in it."""
    check_file(path)
    opener = gzip.open if is_gzipped(path) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, limit))
    except UnicodeDecodeError:
        raise not_text(path) from None
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None
    if any("\0" in line for line in lines):
        raise not_text(path)
    if not any(line.strip(SEPARATORS + " \r\n") for line in lines):
        raise InputError(f"{path}: the file is empty; it needs a header row and rows below.")
    return lines


def split(lines: Iterable[str], separator: str, path: Path) -> list[Record]:
    """The rows that are not empty, without stray spaces."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        records = [Record(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; is a quote open?") from None
    return [record for record in records if any(record.cells)]
