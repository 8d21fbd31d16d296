"""Where an export may be written: never over an input, a result or someone else's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_restore.errors import InputError
from gpu_restore.io.atomic import atomic_anywhere, read_json, write_json
from gpu_restore.io.paths import file_fingerprint
from gpu_restore.io.results.folder import read_info
from gpu_restore.io.results.layout import GATES, RESERVED
from gpu_restore.io.results.reader import ResultsFolder

# Lists what an export wrote, so that the next replaces that and nothing added or edited since.
# It lies inside a folder, and hidden beside a file: a lab's own gates look just like ours.
MANIFEST = ".gpu_restore-export.json"


@contextmanager
def destination(results: ResultsFolder, out: Path, to: str, is_folder: bool) -> Iterator[Path]:
    """A path to write to, which becomes `out` if the block succeeds."""
    _check(results, out, to, is_folder)
    try:
        with atomic_anywhere(out) as partial:
            if is_folder:
                partial.mkdir()
            yield partial
            listed = {"to": to, "entries": _entries(partial)}
            if is_folder:
                write_json(listed, _manifest(partial))
            _check(results, out, to, is_folder)  # an export can take long
        if not is_folder:
            write_json(listed, _manifest(out))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}; name another.") from None


def _check(results: ResultsFolder, out: Path, to: str, is_folder: bool) -> None:
    for used in _inputs(results):
        if used.is_relative_to(out) or out.is_relative_to(used):
            raise InputError(f"Writing {out} would change {used}, an input; name another path.")
    for path in (out, *out.parents):
        if path.name in (*RESERVED, GATES) and _is_results(path.parent):
            raise InputError(f"{out} is part of the results in {path.parent}; name another path.")
    if not out.exists():
        return
    if out.is_dir() != is_folder:
        kinds = ("file", "folder") if is_folder else ("folder", "file")
        raise InputError(f"{out} is a {kinds[0]}, and this export is a {kinds[1]}; name another.")
    held = _entries(out)
    if not held or (out.is_file() and not out.stat().st_size):
        return
    listed = read_json(_manifest(out))
    if listed.get("to") != to:
        raise InputError(f"{out} is not empty, nor an earlier {to} export; name another.")
    for name, fingerprint in sorted(held.items()):
        if name not in listed["entries"]:
            raise InputError(f"{out} holds {name}, which no export wrote; name another.")
        if fingerprint != listed["entries"][name]:
            raise InputError(f"{out / name} has changed since it was exported; name another.")


def _manifest(out: Path) -> Path:
    return out / MANIFEST if out.is_dir() else out.with_name(f".{out.name}{MANIFEST}")


def _entries(out: Path) -> dict[str, str]:
    """As deep as a viewer would save a new label image: <slide>.ome.zarr/labels/<name>."""
    inside = [path for depth in ("*", "*/*", "*/*/*") for path in out.glob(depth)]
    return {
        path.relative_to(out).as_posix(): file_fingerprint(path) if path.is_file() else ""
        for path in (inside if out.is_dir() else [out])
        if not path.name.endswith((MANIFEST, ".DS_Store"))
    }


def _inputs(results: ResultsFolder) -> set[Path]:
    named: list[str | None] = [outcome.source for outcome in results.outcomes.values()]
    for image in filter(None, (results.record(slide).image for slide in results.slides)):
        named += [image.mask, image.nuclear_mask]
    named += [place for slide in results.slides for place in results.places(slide)]
    # Of the small inputs, only gates can be an earlier export.
    named.append(results.info["settings"].get("gates"))
    return {Path(name).resolve() for name in named if name}


def _is_results(folder: Path) -> bool:
    try:
        read_info(folder, "results")
    except InputError:
        return False
    return True
