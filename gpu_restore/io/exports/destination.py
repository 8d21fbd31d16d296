"""Where an export may be written: never over an input, a result or someone else's folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_restore.errors import InputError
from gpu_restore.io.exports.geojson import HEAD as GEOJSON_HEAD
from gpu_restore.io.folder import atomic, read_info
from gpu_restore.io.layout import RESERVED
from gpu_restore.io.results import Results

# Lists what an export put in a folder, so that the next replaces that and nothing added since.
MANIFEST = ".gpu_restore-export.json"
# How each format's file begins. A file that begins otherwise is not replaced.
_BEGINNINGS = {
    "h5ad": b"\x89HDF",
    "csv": b"CellID,",
    "scimap-gates": b"markers,",
    "geojson": GEOJSON_HEAD.encode(),
}


@contextmanager
def destination(results: Results, out: Path, to: str, is_folder: bool) -> Iterator[Path]:
    """A path to write to, which becomes `out` if the block succeeds."""
    _check(results, out, to, is_folder)
    try:
        with atomic(out) as partial:
            if is_folder:
                partial.mkdir()
            yield partial
            if is_folder:
                listed = {"to": to, "entries": sorted(_entries(partial))}
                (partial / MANIFEST).write_text(json.dumps(listed), encoding="utf-8")
            _check(results, out, to, is_folder)  # an export can take long
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}; name another.") from None


def _check(results: Results, out: Path, to: str, is_folder: bool) -> None:
    for used in _inputs(results):
        if used.is_relative_to(out) or out.is_relative_to(used):
            raise InputError(f"Writing {out} would change {used}, an input; name another path.")
    for path in (out, *out.parents):
        if path.name in RESERVED and _is_results(path.parent):
            raise InputError(f"{out} is part of the results in {path.parent}; name another path.")
    if not out.exists():
        return
    if out.is_dir() != is_folder:
        kinds = ("file", "folder") if is_folder else ("folder", "file")
        raise InputError(f"{out} is a {kinds[0]}, and this export is a {kinds[1]}; name another.")
    if not is_folder:
        if not out.is_file() or _beginning(out, len(_BEGINNINGS[to])) not in (b"", _BEGINNINGS[to]):
            raise InputError(f"{out} exists and is not an earlier {to} export; name another.")
    elif held := _entries(out):
        try:
            listed = json.loads((out / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            listed = {}
        if listed.get("to") != to:
            raise InputError(f"{out} is not empty, nor an earlier {to} export; name another.")
        if added := held - set(listed["entries"]):
            raise InputError(f"{out} holds {min(added)}, which no export wrote; name another.")


def _beginning(path: Path, length: int) -> bytes:
    with path.open("rb") as file:
        return file.read(length)


def _entries(folder: Path) -> set[str]:
    """As deep as a viewer would save a new label image: <slide>.ome.zarr/labels/<name>."""
    paths = (path for depth in ("*", "*/*", "*/*/*") for path in folder.glob(depth))
    return {
        p.relative_to(folder).as_posix() for p in paths if p.name not in (MANIFEST, ".DS_Store")
    }


def _inputs(results: Results) -> set[Path]:
    records = results.info["slides"].values()
    named = [record.get(key) for record in records for key in ("source", "mask")]
    named += [place for slide in results.slides for place in results.places(slide)]
    # The other small inputs begin unlike any export, but gates may be an edited one.
    named.append(results.info["settings"].get("gates"))
    return {Path(name).resolve() for name in named if name}


def _is_results(folder: Path) -> bool:
    try:
        read_info(folder, "results")
    except InputError:
        return False
    return True
