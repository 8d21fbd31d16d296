"""A user's own model, by the name that a command line can give."""

import pkgutil
import sys

from gpu_restore.errors import InputError
from gpu_restore.inputs.types import Segmenter


def load_segmenter(given: Segmenter | str) -> Segmenter:
    """A name travels to a cluster's workers, which then load the model for themselves."""
    if not isinstance(given, str):
        return given
    if "" not in sys.path:  # last, so that no file of the current folder hides a library
        sys.path.append("")
    try:
        return pkgutil.resolve_name(given)
    except (ValueError, ImportError, AttributeError) as error:
        raise InputError(
            f"--segmenter {given} does not load ({error}). Write MODULE:FUNCTION, such as "
            "my_model:find for a function in my_model.py of the current folder."
        ) from error
