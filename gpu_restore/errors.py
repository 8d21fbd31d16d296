"""What can go wrong, in terms that a user can act on."""

import re

# An option in a message, as the command line spells it, and its value if that is a plain one.
_FLAG = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)*)(?: (\d+|numpy|lda))?(?=[ ,;:]|\.?$|\. )")


def in_keywords(message: str) -> str:
    """A message with Python's keywords for its flags: --tile 512 becomes `tile=512`."""

    def keyword(flag: re.Match) -> str:
        name, value = flag[1].replace("-", "_"), flag[2] or ""
        if name.startswith("no_"):
            return f"`{name[3:]}=False`"
        shown = f'"{value}"' if value.isalpha() else value
        return f"`{name}={shown}`" if value else f"`{name}`"

    return _FLAG.sub(keyword, message)


class _Message(Exception):
    """Messages are written with flags. Python shows them with keywords."""

    @property
    def with_flags(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return in_keywords(self.with_flags)


class GpuRestoreError(_Message):
    """A refusal: one or two lines that name the file, the cause and the way out."""


class InputError(GpuRestoreError, ValueError):
    """An input or option is missing, damaged or ambiguous."""


class BackendError(GpuRestoreError, RuntimeError):
    """The backend or cluster that was asked for cannot run, or gives wrong answers."""


class DeviceMemoryError(GpuRestoreError):
    """The GPU ran out of memory; a smaller tile may fit."""


class InputWarning(_Message, UserWarning):
    """An input was used, but something about it deserves a look."""
