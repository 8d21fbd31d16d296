"""The options of the commands. Each is declared once, and reaches its stage under that name.

A public function's keywords are the fields of its class here, by `api.parameters.takes`.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from gpu_restore.cells.recipe import check_sizes
from gpu_restore.errors import InputError
from gpu_restore.inputs import types
from gpu_restore.inputs.segmenter import load_segmenter
from gpu_restore.limits import check_tile


@dataclass(frozen=True, kw_only=True)
class Machine:
    backend: types.BackendName = "auto"
    workers: int | None = None


@dataclass(frozen=True, kw_only=True)
class Panel:
    markers: types.Markers | None = None
    exclude: types.Names = ()
    keep_artefacts: bool = False


@dataclass(frozen=True, kw_only=True)
class Segmenting:
    nuclear: str | None = None
    nucleus_diameter: float | None = None
    expand: int | None = None
    segmenter: types.Segmenter | str | None = None
    segmenter_channels: types.Names | None = None
    segmenter_finds: types.Finds = "nuclei"
    tile: int | None = None

    def __post_init__(self) -> None:
        check_sizes(self.nucleus_diameter, self.expand)
        check_tile(self.tile)
        model, names, finds = self.segmenter, self.segmenter_channels, self.segmenter_finds
        if finds not in ("nuclei", "cells", "both"):
            raise InputError(f"--segmenter-finds is 'nuclei', 'cells' or 'both', not {finds!r}.")
        if model is None and (finds != "nuclei" or names is not None):
            option = "--segmenter-channels" if finds == "nuclei" else "--segmenter-finds"
            raise InputError(f"{option} describes your own segmenter; give --segmenter too.")
        if model is not None and not callable(model := load_segmenter(model)):
            raise InputError(
                f"--segmenter is a function from pixels to labels, not a {type(model).__name__}."
            )
        if finds != "nuclei" and self.expand:
            raise InputError("No ring is grown round a segmenter's cells; leave out --expand.")
        listed = list(names) if isinstance(names, Iterable) and not isinstance(names, Set) else []
        if names is not None and not (listed and all(isinstance(name, str) for name in listed)):
            raise InputError(
                "--segmenter-channels is a list of channel names, in the order that the segmenter "
                f"wants them, not {names!r}."
            )

    @property
    def segmenting(self) -> "Segmenting":
        """These fields alone, without the inputs of a whole command, to be sent to workers."""
        return Segmenting(**{each.name: getattr(self, each.name) for each in fields(Segmenting)})


@dataclass(frozen=True, kw_only=True)
class Thresholding(Panel):
    pairs: types.Pairs | None = None
    gates: types.Gates | None = None
    method: types.Method = "ssc"
    rule: types.Rule = "background"
    scope: types.Scope = "local"
    levelling: bool = True


@dataclass(frozen=True, kw_only=True)
class Normalizing(Thresholding):
    cell_types: types.Rules | None = None
    clusters: int | None = 10
    report: bool = True


@dataclass(frozen=True)
class Command(Machine):
    """One that writes a folder."""

    out: types.AnyPath | None = None
    _: KW_ONLY
    scheduler: types.Scheduler | None = None
    progress: bool = False


@dataclass(frozen=True, kw_only=True)
class CohortCommand(Command, Panel):
    pixel_size: float | None = None
    tma: bool = False
    regions: types.AnyPath | None = None
    ignore_regions: types.AnyPath | None = None
    metadata: types.Sheet | None = None
    reset_corrections: bool = False


# A dataclass takes its fields from its last base first, so these hold the first argument.
@dataclass(frozen=True)
class _OfImages:
    images: types.Images


@dataclass(frozen=True)
class _OfTables:
    tables: Any  # also results; the overloads of `normalize` have the types


@dataclass(frozen=True)
class _OfPatterns:
    sheet: types.Images | Mapping[str, types.ImageLike | Sequence[types.ImageLike]]


@dataclass(frozen=True, kw_only=True)
class QuantifyOptions(CohortCommand, Segmenting, _OfImages):
    mask: types.ImageLike | None = None
    nuclear_mask: types.ImageLike | None = None


@dataclass(frozen=True, kw_only=True)
class RunOptions(Normalizing, QuantifyOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class NormalizeOptions(CohortCommand, Normalizing, _OfTables):
    sample_column: str | None = None
    layer: str | None = None
    key_added: str = "restore"
    copy: bool = False


@dataclass(frozen=True)
class SegmentOptions(Machine, Segmenting):
    image: types.ImageLike
    _: KW_ONLY
    markers: types.Markers | None = None
    pixel_size: float | None = None


@dataclass(frozen=True)
class ThresholdOptions(Machine, Thresholding):
    table: types.Tables
    _: KW_ONLY
    sample_column: str | None = None


@dataclass(frozen=True, kw_only=True)
class UnmixOptions(Command, _OfPatterns):
    channel: str | None = None
    nuclear: str | None = None
    markers: types.Markers | None = None
    patterns: int | None = None
    method: types.UnmixMethod = "auto"
    per_cell: bool = False
    tile: int | None = None
