"""What can go wrong, in terms that a user can act on."""


class GpuRestoreError(Exception):
    """A refusal: one or two lines that name the file, the cause and the way out."""


class InputError(GpuRestoreError, ValueError):
    """An input or option is missing, damaged or ambiguous."""


class BackendError(GpuRestoreError, RuntimeError):
    """The backend or cluster that was asked for cannot run, or gives wrong answers."""


class DeviceMemoryError(GpuRestoreError):
    """The GPU ran out of memory; a smaller tile may fit."""


class InputWarning(UserWarning):
    """An input was used, but something about it deserves a look."""
