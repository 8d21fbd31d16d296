"""Open and check every image of a cohort before any work starts."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.inputs.naming import (
    as_names,
    is_local,
    is_path,
    is_sheet,
    join_panels,
    listed,
    name_slides,
)
from gpu_restore.inputs.options import QuantifyOptions
from gpu_restore.inputs.sampling import Sampling, open_sampling, require_distinct
from gpu_restore.io.images.axes import NoSlide
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.mask import Mask
from gpu_restore.io.images.opening import (
    default_name,
    nuclei_beside,
    open_image,
    open_mask,
    open_with_panel,
)
from gpu_restore.io.images.scenes import scene_places
from gpu_restore.io.images.stack import Stack
from gpu_restore.io.paths import local_path
from gpu_restore.io.sheets.markers import read_markers
from gpu_restore.io.sheets.panel import nuclear_channel
from gpu_restore.limits import check_pixel_size
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import lookup

_ONE_SLIDE = ("mask", "nuclear_mask", "regions", "ignore_regions")
_INPUT_COLUMNS = ("image", "markers", *_ONE_SLIDE)


@dataclass(frozen=True)
class Slide:
    name: str
    image: Image
    mask: Mask | None
    nuclear_mask: Mask | None
    channels: list[Channel]
    nuclear: int  # the channel to segment; 0 if there is a mask
    segmenter_channels: list[int] | None  # what a user's segmenter gets in place of that one
    sampling: Sampling
    metadata: dict[str, dict[str, str]]  # the sheet's other columns, under the slide's name
    sources: list[Any]  # every file that it was opened from
    opened: Image  # before backgrounds are subtracted
    fingerprints: list[str]  # of that and of the masks, when they were opened
    keep_artefacts: bool

    @property
    def inputs(self) -> list[Image]:
        return [each for each in (self.opened, self.mask, self.nuclear_mask) if each]

    @property
    def in_memory(self) -> bool:
        return any(image.in_memory for image in self.inputs)

    def clear_caches(self) -> None:
        for image in self.inputs:
            image.cache.clear()

    @property
    def held_image(self) -> Image | None:
        """The image, if `run.json` cannot say where to find it again."""
        return self.opened if self.opened.in_memory or "://" in self.opened.source else None

    def files(self, out: Path) -> list[Any]:
        return self.sources

    def understood(self) -> str:
        size = self.image.pixel_size
        pixels = f"pixels of {size:.3g} \u00b5m" if size else "pixels of unknown size"
        cells = f"nuclei from {self.channels[self.nuclear].name}"
        if self.mask:
            cells = f"cells {'and nuclei ' if self.nuclear_mask else ''}from a mask"
        return f"{self.sampling.understood()}; {cells}; {pixels}"

    def require_unchanged(self) -> None:
        """Results count only if the input was the same from the first read to the last."""
        for image, before in zip(self.inputs, self.fingerprints, strict=True):
            if image.fingerprint() != before:
                raise InputError(f"{image.source} changed while it was read; run again.")


def open_slides(options: QuantifyOptions, earlier: Mapping[str, str] | None = None) -> list[Slide]:
    """A file keeps the name that it had `earlier`."""
    check_pixel_size(options.pixel_size)
    rows = _rows(options.images)
    files = {local_path(row["image"]).resolve() for row in rows if is_local(row["image"])}
    rows = [each for row in rows for each in _by_scene(row, options.markers, files)]
    # The options that a sample sheet may have as columns.
    shared = {option: getattr(options, option) for option in _ONE_SLIDE}
    for option, value in shared.items():
        if value is not None and len(rows) > 1:
            raise InputError(
                f"--{option.replace('_', '-')} belongs to one slide, and {len(rows)} were given; "
                f"list them in a sample sheet with a `{option}` column."
            )
    names = name_slides([row["image"] for row in rows], [r.get("sample") for r in rows], earlier)
    slides = []
    for name, row in zip(names, rows, strict=True):
        slides.append(_open(name, {**shared, "markers": options.markers, **row}, options))
        if len(rows) > 1:  # checking a mask may have decoded all of it
            slides[-1].clear_caches()
    require_distinct(s for slide in slides for s in slide.sampling.known_samples(slide.name))
    panels = join_panels([slide.channels for slide in slides], as_names(options.exclude))
    return [replace(slide, channels=panel) for slide, panel in zip(slides, panels, strict=True)]


def _rows(images: Any) -> list[dict[str, Any]]:
    sources, names = listed(images)
    if not any(map(is_sheet, sources)):
        return [{"image": s, "sample": name} for s, name in zip(sources, names, strict=True)]
    if len(sources) > 1:
        raise InputError("Give either images or one sample sheet that lists them.")
    from gpu_restore.io.sheets.user_sheets import read_sample_sheet

    rows = read_sample_sheet(sources[0]).to_dict("records")
    return [{str(k): v for k, v in row.items() if isinstance(v, str) and v} for row in rows]


def _by_scene(row: dict[str, Any], markers: Any, files: set[Path]) -> list[dict[str, Any]]:
    """Each scene of a file is a slide. A stack among them is left out, with a warning."""
    source = row["image"]
    if not is_local(source) or any(column in row for column in _ONE_SLIDE):
        return [row]
    if (places := scene_places(path := local_path(source), files)) == [path]:
        return [row]
    markers, name = row.get("markers", markers), row.get("sample") or default_name(path)
    planes, rows = None if markers is None else len(read_markers(markers).channels), []
    for place in places:
        try:
            open_image(place, planes)
            rows.append(row | {"image": place, "sample": f"{name}_{place.name}"})
        except NoSlide as error:
            if place == places[-1] and not rows:
                raise
            warnings.warn(f"Left out: {error.with_flags}", InputWarning, stacklevel=2)
    return rows


def _open(name: str, row: dict[str, Any], options: QuantifyOptions) -> Slide:
    if row["mask"] is None and row["nuclear_mask"] is not None:
        raise InputError(
            f"{name}: --nuclear-mask gives nuclei to the cells of --mask, and there is no --mask. "
            "Give both; or give the nuclei as --mask to measure them alone."
        )
    image, channels = open_with_panel(row["image"], row["markers"], as_names(options.exclude))
    mask, nuclear_mask = open_masks(row["mask"], row["nuclear_mask"], image.shape)
    masks = [each for each in (mask, nuclear_mask) if each]
    if isinstance(image, Stack) and Path(image.source).is_dir():  # it may hold the masks too
        mask_files = {local_path(m.source).resolve() for m in masks if "://" not in m.source}
        for i, (part, _) in enumerate(image.places):
            if getattr(part, "path", None) in mask_files:
                channels[i] = replace(channels[i], marker=False)
    index, for_segmenter = 0, None
    if mask is None:
        index = nuclear_channel(channels, options.nuclear, image.source)
        channels[index] = replace(channels[index], marker=False)
        if wanted := as_names(options.segmenter_channels):
            names, where = [c.name for c in channels], f"{image.source}: --segmenter-channels"
            for_segmenter = [names.index(lookup(n, names, where, "channel")) for n in wanted]
    pixels = copy.copy(subtract_background(image, channels))
    pixels.pixel_size = float(options.pixel_size or 0) or image.pixel_size
    return Slide(
        name,
        pixels,
        mask,
        nuclear_mask,
        channels,
        index,
        for_segmenter,
        open_sampling(options.tma, row["regions"], row["ignore_regions"]),
        {name: {k: v for k, v in row.items() if k not in (*_INPUT_COLUMNS, "sample")}},
        [row[column] for column in _INPUT_COLUMNS if is_path(row[column])],
        image,
        [_fingerprint(each) for each in (image, *masks)],
        bool(options.keep_artefacts),
    )


def open_masks(
    cells: Any, nuclei: Any, shape: tuple[int, int], option: str = "--nuclear-mask"
) -> tuple[Mask | None, Mask | None]:
    if cells is None:
        return None, None
    mask = open_mask(cells, shape)
    try:
        return mask, nuclei_beside(mask) if nuclei is None else open_mask(nuclei, shape, "nuclei")
    except InputError as error:  # an array has no name to say which of the two masks is meant
        raise InputError(f"{option}: {error.with_flags}") from error


def _fingerprint(image: Image) -> str:
    try:
        return image.fingerprint()
    except InputError:  # a remote chunk is damaged: that fails its own slide, not the cohort
        return ""
