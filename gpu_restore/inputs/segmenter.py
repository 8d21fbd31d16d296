"""A user's own model, by the name that a command line can give."""

import pkgutil
import sys
from pathlib import Path

from gpu_restore.errors import InputError
from gpu_restore.inputs.types import Segmenter
from gpu_restore.io.paths import checksum

_loaded: dict[str, tuple[object, str]] = {}  # by name: its module's spec, and the version then


def load_segmenter(given: Segmenter | str, version: str = "") -> Segmenter:
    """A name travels to a cluster's workers, which then load the model for themselves.

    A worker keeps a module that it has loaded, so it is told the `version_of` the driver's.
    """
    if not isinstance(given, str):
        return given
    if "" not in sys.path:  # last, so that no file of the current folder hides a library
        sys.path.append("")
    try:
        model = pkgutil.resolve_name(given)
    except (ValueError, ImportError, AttributeError) as error:
        raise InputError(
            f"--segmenter {given} does not load ({error}). Write MODULE:FUNCTION, such as "
            "my_model:find for a function in my_model.py of the current folder."
        ) from error
    if version and version != _as_loaded(given):
        raise InputError(
            f"The cluster's workers hold another version of {given}; give them this one, and "
            "restart them."
        )
    return model


def version_of(given: Segmenter | str) -> str:
    """The checksum of a named model's file, as it is now."""
    file = Path(getattr(_spec_of(given), "origin", "") or "") if isinstance(given, str) else None
    return checksum(file) if file and file.is_file() else ""


def _as_loaded(name: str) -> str:
    """A module has a new spec once it is reloaded, as by Dask's `upload_file`."""
    spec = _spec_of(name)
    if name not in _loaded or _loaded[name][0] is not spec:
        _loaded[name] = spec, version_of(name)
    return _loaded[name][1]


def _spec_of(name: str) -> object:
    module = name.partition(":")[0] if ":" in name else name.rpartition(".")[0]
    return getattr(sys.modules.get(module), "__spec__", None)
