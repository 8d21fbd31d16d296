"""What `run.json` says of each slide and of the thresholds. `docs/results.md` defines it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from gpu_restore import __version__
from gpu_restore.io.paths import checksum
from gpu_restore.markers.channel import Channel
from gpu_restore.qc.biology import Suspect
from gpu_restore.qc.hot_pixels import HotPixels
from gpu_restore.qc.levelling import Levelling

Json = dict[str, Any]
Record = TypeVar("Record")
FINGERPRINT_KIND = "2-"  # begins every stored one; change it when they are made differently


@dataclass(frozen=True)
class Matching:
    """How well a nuclear mask fits a mask of cells."""

    cells_with_nucleus: int
    cells_with_several: int
    nuclei_without_cell: int
    cell_pixels: int
    nucleus_pixels: int


@dataclass(frozen=True)
class Shift:
    """A later DNA channel lies by `dx` and `dy` beside the first, at a place on the slide."""

    channel: int
    x: int
    y: int
    dx: float
    dy: float


@dataclass(frozen=True, kw_only=True)
class FromImage:
    """The part of a slide's record that only an image has."""

    fingerprint: str  # empty if it is not known
    shape: Sequence[int]
    pixel_size: float | None
    relative_source: str | None = None
    mask: str | None = None
    nuclear_mask: str | None = None
    measure_key: str = ""  # a hash of all that the labels and means depend on
    labels: Sequence[str] = ()
    tile: int = 0
    timings: Mapping[str, float] = field(default_factory=dict)
    # The nuclear channel and the survey's recipe, whose fields differ between releases.
    segmentation: Json | None = None
    matching: Matching | None = None
    absent_channels: Sequence[int] = ()  # those that lack chunks under cells
    scattered_ids: int = 0  # of the mask: those that lie on several distant cells
    label_bytes: int = 0  # of the stored label images, to notice a missing or cut chunk
    hot_pixels: HotPixels = field(default_factory=HotPixels)
    shifts: Sequence[Shift] = ()


@dataclass(frozen=True)
class FromTable:
    """The part of a slide's record that only another tool's cell table has."""

    input_key: str  # a hash of the table and of how it was read
    own_samples: Sequence[str]  # as the table names them
    prefixed: bool  # whether the slide's name was put before those
    in_micrometres: bool = False  # the positions
    pixel_size: float | None = None  # as the user gave it
    relative_source: str | None = None


@dataclass(frozen=True, kw_only=True)
class SlideRecord:
    name: str
    source: str
    cells: int
    samples: list[str]
    channels: list[Channel]
    table_key: str  # a hash of all that the cell table depends on
    parts: Sequence[str] = ()  # the folders that hold a file of this slide
    notes: Sequence[str] = ()
    excluded: Mapping[str, int] = field(default_factory=dict)  # cells, by the reason
    reused: bool = False
    image: FromImage | None = None
    table: FromTable | None = None

    @property
    def markers(self) -> list[str]:
        return [channel.name for channel in self.channels if channel.marker]

    @property
    def task_bytes(self) -> int:
        """What a task holds while it works on the slide's cells: two copies of their values."""
        return 16 * self.cells * len(self.channels)

    @property
    def is_small(self) -> bool:
        """Whether it has so few cells that most of their time goes in Python's own overhead."""
        return self.cells < 200_000

    @property
    def pixel_size(self) -> float | None:
        """In micrometres."""
        source = self.image or self.table
        return source.pixel_size if source else None

    @property
    def pixels_per_unit(self) -> float | None:
        """What turns the cells' positions into pixels; None for micrometres with no pixel size."""
        if self.table and self.table.in_micrometres:
            return self.pixel_size and 1 / self.pixel_size
        return 1.0

    def to_json(self) -> Json:
        own = asdict(self)
        parts = (own.pop("image") or {}) | (own.pop("table") or {})
        return {"status": "done", **own, **parts}

    @classmethod
    def from_json(cls, stored: Json) -> "SlideRecord":
        image = None
        if "labels" in stored:
            matching = stored.get("matching") and Matching(**stored["matching"])
            hot = HotPixels(**stored.get("hot_pixels", {}))
            shifts = [Shift(**shift) for shift in stored.get("shifts", ())]
            image = _read(FromImage, stored, matching=matching, hot_pixels=hot, shifts=shifts)
        table = _read(FromTable, stored) if "input_key" in stored else None
        channels = [Channel(**channel) for channel in stored["channels"]]
        return _read(cls, stored, channels=channels, image=image, table=table)


@dataclass(frozen=True)
class FailedSlide:
    name: str
    source: str
    error: str
    notes: Sequence[str] = ()

    def to_json(self) -> Json:
        return {"status": "failed", **asdict(self)}


Outcomes = dict[str, SlideRecord | FailedSlide]  # by slide, in the order given


def finished(outcomes: Outcomes) -> list[SlideRecord]:
    return [outcome for outcome in outcomes.values() if isinstance(outcome, SlideRecord)]


def panels_of(outcomes: Outcomes) -> dict[str, list[str]]:
    """The markers of each sample."""
    by_slide = ((record.samples, record.markers) for record in finished(outcomes))
    return {sample: markers for samples, markers in by_slide for sample in samples}


def read_outcomes(info: Json) -> Outcomes:
    return {
        name: _read(FailedSlide, stored) if "error" in stored else SlideRecord.from_json(stored)
        for name, stored in info.get("slides", {}).items()
    }


@dataclass(frozen=True)
class Screening:
    """What a look at a slide's cells found, before any threshold was made."""

    excluded: dict[str, int]  # cells, by the reason
    warnings: list[str]
    levellings: dict[str, Levelling] = field(default_factory=dict)  # of the uneven samples
    suspects: dict[str, list[Suspect]] = field(default_factory=dict)  # by sample

    @classmethod
    def from_json(cls, stored: Json) -> "Screening":
        uneven = {
            name: Levelling.from_json(own) for name, own in stored.get("levellings", {}).items()
        }
        suspects = {
            name: [Suspect(**each) for each in own]
            for name, own in stored.get("suspects", {}).items()
        }
        return _read(cls, stored, levellings=uneven, suspects=suspects)


@dataclass(frozen=True, kw_only=True)
class Normalization:
    method: str
    rule: str
    scope: str
    clusters: int
    kmeans: str  # the library that fitted them
    compartments: dict[str, dict[str, str]]  # by slide and marker: where it is judged
    slides: dict[str, Screening]
    key: str  # a hash of all that the cohort's outputs depend on
    checksums: Mapping[str, str] = field(default_factory=dict)  # of the CSV files and outlines
    release: str = ""
    pairs: dict[str, list[str]] = field(default_factory=dict)  # the user's
    levelling: bool = False
    keep_artefacts: bool = True
    drawn: dict[str, list] = field(default_factory=dict)  # by slide: the viewer's areas
    gates: list[list]  # rows of sample, marker, threshold and carry


def screened(outcomes: Outcomes, normalization: Normalization) -> Outcomes:
    """The slides with the excluded cells and the warnings that this normalization found."""
    updated = dict(outcomes)
    for record in finished(outcomes):
        found = normalization.slides[record.name]
        notes = list(dict.fromkeys([*record.notes, *found.warnings]))
        updated[record.name] = replace(record, excluded=found.excluded, notes=notes)
    return updated


def read_normalization(info: Json) -> Normalization | None:
    if (stored := info.get("normalization")) is None:
        return None
    slides = {name: Screening.from_json(found) for name, found in stored["slides"].items()}
    return _read(Normalization, stored, slides=slides)


def _read(kind: type[Record], stored: Json, **parsed: object) -> Record:
    names = {each.name for each in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in stored.items() if name in names} | parsed)


def is_edited(sheet: Path, normalization: Normalization | None) -> bool:
    """Whether a CSV file is there, but not as the run wrote it."""
    written = normalization and normalization.checksums.get(sheet.name)
    return written is not None and sheet.is_file() and checksum(sheet) != written


def make_key(*inputs: Any) -> str:
    """Names a result by everything that it depends on."""
    text = json.dumps([__version__, *inputs], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
