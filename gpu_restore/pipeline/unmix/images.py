"""Open and check the images to unmix, and the options, before any work starts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from gpu_restore.errors import InputError
from gpu_restore.inputs.naming import is_path, is_sheet, listed, name_slides
from gpu_restore.inputs.options import UnmixOptions
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.opening import open_mask, open_with_panel
from gpu_restore.io.sheets.panel import join_names, nuclear_channel
from gpu_restore.io.sheets.user_sheets import read_sample_sheet
from gpu_restore.limits import check_tile
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import distinct, key, lookup, some
from gpu_restore.unmixing.space import MOST_PATTERNS

METHODS = ("auto", "lda", "basis", "supervised")
_OWN_COLUMNS = ("sample", "cellid", "objects", "residual", "note")


@dataclass(frozen=True)
class Micrograph:
    """One row of the sheet."""

    name: str  # its sample's, numbered if that has several images
    sample: str
    image: Image
    tagged: int
    nuclear: int | None
    mask: Image | None
    sources: list[Any]  # every file that it was opened from

    def clear_caches(self) -> None:
        for image in filter(None, (self.image, self.mask)):
            image.cache.clear()


@dataclass(frozen=True)
class Experiment:
    micrographs: list[Micrograph]
    method: str
    patterns: int | None
    pure: dict[str, list[str]]  # the samples of each named pattern, if the method is supervised
    per_cell: bool


def open_study(options: UnmixOptions) -> Experiment:
    sheet: Any = options.sheet
    method, patterns, per_cell = options.method, options.patterns, options.per_cell
    check_tile(options.tile)
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}; choose from {', '.join(METHODS)}.")
    if patterns is not None and not (
        isinstance(patterns, Integral) and 1 <= patterns <= MOST_PATTERNS
    ):
        raise InputError(f"--patterns must be from 1 to {MOST_PATTERNS}, not {patterns}.")
    if isinstance(sheet, list | tuple) and len(sheet) == 1:
        (sheet,) = sheet
    where = str(sheet) if is_path(sheet) else "The input"
    rows = _rows(sheet)
    samples = _samples(rows, where, per_cell)

    pure = _pure(rows, samples, where) if method in ("auto", "supervised") else {}
    if pure or method == "supervised":
        if len(pure) < 2:
            raise InputError(
                f"{where}: supervised unmixing needs pure samples of at least two patterns in the "
                f"`pattern` column, not {len(pure)}; add some, or use --method lda."
            )
        if patterns not in (None, len(pure)):
            raise InputError(
                f"{where} names {len(pure)} patterns but --patterns is {patterns}; "
                "drop --patterns, or use --method lda."
            )
        method = "supervised"
    elif patterns and patterns > len(set(samples)) and not per_cell:
        raise InputError(
            f"{where}: {patterns} patterns need as many samples, and it has {len(set(samples))}; "
            "add samples, or lower --patterns."
        )

    repeated, seen = Counter(samples), Counter[str]()
    names = []
    for sample in samples:
        seen[sample] += 1
        names.append(sample if repeated[sample] == 1 else f"{sample} ({seen[sample]})")
    if len(set(names)) < len(names):
        names = distinct(names)
    shared, micrographs = {"markers": options.markers, "channel": options.channel, "mask": None}, []
    for name, sample, row in zip(names, samples, rows, strict=True):
        micrographs.append(_open(name, sample, shared | row, options.nuclear, per_cell))
        micrographs[-1].clear_caches()  # checking a mask may have decoded all of it
    return Experiment(micrographs, "lda" if method == "auto" else method, patterns, pure, per_cell)


def _rows(sheet: Any) -> list[dict[str, Any]]:
    if isinstance(sheet, Mapping):
        return [
            {"image": image, "sample": str(sample)}
            for sample, images in sheet.items()
            for image in (images if isinstance(images, list | tuple) else [images])
        ]
    if not is_sheet(sheet):
        images, _ = listed(sheet)
        if any(map(is_sheet, images)):
            raise InputError("Give either images or one sample sheet that lists them.")
        return [{"image": image} for image in images]
    frame = read_sample_sheet(sheet)
    frame = frame.rename(columns={name: "channel" for name in frame if key(name) == "channel"})
    return [{str(k): v for k, v in row.items() if v} for row in frame.to_dict("records")]


def _samples(rows: list[dict[str, Any]], where: str, per_cell: bool) -> list[str]:
    """Each row's sample. A row that names none is a sample of its own."""
    if not rows:
        raise InputError("No image was given.")
    named = list(dict.fromkeys(row["sample"] for row in rows if row.get("sample")))
    unnamed = [row["image"] for row in rows if not row.get("sample")]
    names = name_slides([None] * len(named) + unnamed, [*named, *[None] * len(unnamed)])
    defaults = iter(names[len(named) :])
    samples = [row.get("sample") or next(defaults) for row in rows]
    uses = Counter(
        (sample, str(row["image"]), row.get("channel"))
        for sample, row in zip(samples, rows, strict=True)
        if is_path(row["image"])
    )
    for (sample, image, _), count in uses.items():
        if count > 1:
            raise InputError(f"{where}: sample {sample!r} lists {image} twice; remove one row.")
    if per_cell:
        if not all("mask" in row for row in rows):
            raise InputError(
                f"{where}: --per-cell needs a `mask` for every image, "
                "such as OUT/labels/<slide>.ome.zarr/cells from `gpu-restore quantify`."
            )
        sample, count = Counter(samples).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{where}: sample {sample!r} has {count} images, whose cell ids would clash; "
                "with --per-cell give each image its own sample."
            )
    return samples


def _pure(rows: list[dict[str, Any]], samples: list[str], where: str) -> dict[str, list[str]]:
    spelling = join_names([[row["pattern"] for row in rows if "pattern" in row]])
    pattern_of: dict[str, str] = {}
    for sample, row in zip(samples, rows, strict=True):
        if "pattern" not in row:
            continue
        pattern = spelling[row["pattern"]]
        if pattern.casefold() in _OWN_COLUMNS:
            raise InputError(f"{where}: the results have a column {pattern!r}; rename the pattern.")
        if pattern_of.setdefault(sample, pattern) != pattern:
            raise InputError(
                f"{where}: sample {sample!r} is both {pattern_of[sample]!r} and {pattern!r}; "
                "leave `pattern` blank for a mixture."
            )
    return {p: [s for s in pattern_of if pattern_of[s] == p] for p in pattern_of.values()}


def _open(
    name: str, sample: str, row: dict[str, Any], nuclear: str | None, per_cell: bool
) -> Micrograph:
    image, channels = open_with_panel(row["image"], row["markers"])
    dna = None
    if nuclear is not None or any(channel.dna for channel in channels):
        dna = nuclear_channel(channels, nuclear, image.source)
    tagged = _tagged(channels, row["channel"], dna, image.source)
    return Micrograph(
        name,
        sample,
        subtract_background(image, channels),
        tagged,
        None if dna == tagged else dna,
        open_mask(row["mask"], image.shape) if per_cell else None,
        [row[column] for column in ("image", "markers", "mask") if is_path(row[column])],
    )


def _tagged(channels: list[Channel], name: str | None, dna: int | None, where: str) -> int:
    names = [channel.name for channel in channels]
    if name is not None:
        return names.index(lookup(str(name), names, f"{where}: --channel", "channel"))
    others = [i for i, channel in enumerate(channels) if channel.marker and i != dna]
    if len(others) == 1 or len(channels) == 1:
        return others[0] if others else 0
    raise InputError(f"{where}: choose the channel to unmix with --channel ({some(names, 8)}).")
