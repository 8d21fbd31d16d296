"""What the image and table commands share in opening their inputs: names and panels."""

import filecmp
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gpu_restore.errors import InputError
from gpu_restore.io.images.imc import is_imc_text
from gpu_restore.io.images.opening import default_name
from gpu_restore.io.paths import local_path, public, size_of
from gpu_restore.io.results.folder import file_name
from gpu_restore.io.sheets.panel import join_channel_names
from gpu_restore.io.sheets.text_files import WORKBOOKS
from gpu_restore.limits import SAMPLES, require_at_most
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import lookup


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_local(source: Any) -> bool:
    return is_path(source) and "://" not in str(source)


def as_names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def is_sheet(source: Any) -> bool:
    """Whether it lists images, and is none itself."""
    if not is_path(source):
        return hasattr(source, "columns")
    is_text = str(source).lower().endswith((".csv", ".tsv", ".txt", *WORKBOOKS))
    return is_text and not is_imc_text(local_path(source))


def listed(sources: Any) -> tuple[list[Any], list[str | None]]:
    """One source, a list of them or a mapping from names to them, as sources and given names."""
    if isinstance(sources, Mapping):
        return list(sources.values()), [str(name) for name in sources]
    sources = list(sources) if isinstance(sources, list | tuple | Iterator) else [sources]
    return sources, [None] * len(sources)


def name_slides(
    sources: Sequence[Any], given: Sequence[str | None], earlier: Mapping[str, str] | None = None
) -> list[str]:
    """A distinct name for each input. Files of the same name are told apart by their folders.

    A file keeps the name that it had `earlier`, which goes by where files were then.
    """
    if not sources:
        raise InputError("No input was given.")
    require_at_most(len(sources), SAMPLES, "slides", "The cohort")
    unnamed = [i for i, name in enumerate(given) if not name]
    paths = {i: public(str(sources[i])) for i in unnamed if is_path(sources[i])}
    for path, count in Counter(paths.values()).items():
        if count > 1:
            raise InputError(f"{path} is given {count} times; give it once, or name each use.")
    names = [
        name or (_own_name(paths[i]) if i in paths else f"slide{i + 1}")
        for i, name in enumerate(given)
    ]
    folders = {i: list(Path(path).parent.parts[1:]) for i, path in paths.items()}
    for i, name in _kept_names(paths, earlier := earlier or {}).items():
        if name == names[i] or name.endswith(f"_{names[i]}"):  # so no sample sheet gave it
            names[i], folders[i] = name, []
    taken = {name.casefold(): path for path, name in earlier.items()}
    for i, path in paths.items():
        while folders[i] and _is_another(taken.get(names[i].casefold(), path), path):
            names[i] = f"{folders[i].pop()}_{names[i]}"
    while clashing := _clashing(names):
        movable = [i for i in clashing if folders.get(i)]
        if not movable or len({paths.get(i, "").rpartition("/")[0] for i in clashing}) == 1:
            raise InputError(
                f"Two inputs would both be called {names[clashing[0]]!r}; rename one, "
                "or, for images, give them different names in a sample sheet."
            )
        for i in movable:
            names[i] = f"{folders[i].pop()}_{names[i]}"
    for name in names:
        file_name(name)
    return names


def join_panels(panels: Sequence[Sequence[Channel]], exclude: Sequence[str]) -> list[list[Channel]]:
    """Each panel in the cohort's spelling. An excluded name must be in at least one."""
    spelling = join_channel_names([[channel.name for channel in panel] for panel in panels])
    for name in exclude:
        lookup(name, list(dict.fromkeys(spelling.values())), "--exclude", "channel")
    return [
        [
            replace(c, name=spelling[c.name], background=c.background and spelling[c.background])
            for c in panel
        ]
        for panel in panels
    ]


def refuse_overwriting(out: Path, outputs: Sequence[str], sources: Sequence[Any]) -> None:
    """Inputs are never modified, so none may be among the files that a run replaces."""
    ours = [out.resolve() / name for name in outputs]
    for source in filter(is_local, sources):
        path = local_path(source).resolve()
        if any(path.is_relative_to(part) for part in ours):
            raise InputError(f"{source} would be overwritten by this run; copy it elsewhere first.")
        if path.is_dir() and out.resolve().is_relative_to(path):
            raise InputError(f"{out} lies inside the input {source}; write the results elsewhere.")


def _kept_names(paths: Mapping[int, str], earlier: Mapping[str, str]) -> dict[int, str]:
    """A file that is no longer where it was is known by its folder's name and its own."""
    moved = {Path(p).parts[-2:]: name for p, name in earlier.items() if not Path(p).exists()}
    found = {i: earlier.get(p) or moved.get(Path(p).parts[-2:]) for i, p in paths.items()}
    uses = Counter(name.casefold() for name in found.values() if name)
    return {i: name for i, name in found.items() if name and uses[name.casefold()] == 1}


def _is_another(earlier: str, now: str) -> bool:
    """Whether the earlier input is still in another folder, and this one is no copy of it."""
    first, second = Path(earlier), Path(now)
    are_apart = first.parent != second.parent and first.exists() and second.exists()
    if not are_apart or _is_stored(second):
        return False
    if first.is_dir() and second.is_dir():
        return size_of(first) != size_of(second)
    return not filecmp.cmp(first, second)


def _is_stored(path: Path) -> bool:
    """Whether it is a cell table in a results folder."""
    is_table = path.parent.name == "cells" and path.suffix == ".parquet"
    return is_table and (path.parent.parent / "run.json").is_file()


def _own_name(source: str) -> str:
    """A cell table in a results folder is called as its slide was, whatever characters that had."""
    path = Path(source)
    return unquote(path.stem) if _is_stored(path) else default_name(source)


def _clashing(names: Sequence[str]) -> list[int]:
    """The first set of equal names. Case does not count, as on many disks."""
    counts = Counter(name.casefold() for name in names)
    first = next((name for name, count in counts.items() if count > 1), None)
    return [i for i, name in enumerate(names) if name.casefold() == first]
