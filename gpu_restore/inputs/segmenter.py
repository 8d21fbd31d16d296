"""A user's own model, by the name that a command line can give."""

import pkgutil
import sys
from functools import cache
from pathlib import Path

from gpu_restore.errors import InputError
from gpu_restore.inputs.types import Segmenter
from gpu_restore.io.paths import checksum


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
    if version and version != _as_loaded(given, id(_spec_of(given))):
        raise InputError(
            f"The cluster's workers hold another version of {given}; give them this one, and "
            "restart them."
        )
    return model


def version_of(given: Segmenter | str) -> str:
    """The checksum of a named model's file, as it is now."""
    file = Path(getattr(_spec_of(given), "origin", "") or "") if isinstance(given, str) else None
    return checksum(file) if file and file.is_file() else ""


@cache
def _as_loaded(name: str, loading: int) -> str:
    """`loading` differs once a module is reloaded, as by Dask's `upload_file`."""
    return version_of(name)


def _spec_of(name: str) -> object:
    module = name.partition(":")[0] if ":" in name else name.rpartition(".")[0]
    return getattr(sys.modules.get(module), "__spec__", None)
