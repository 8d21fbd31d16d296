"""Open and check every image of a cohort before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpu_restore.channel import Channel
from gpu_restore.errors import InputError
from gpu_restore.io.background import subtract_background
from gpu_restore.io.images import Image, open_image, open_mask
from gpu_restore.io.panel import make_panel, nuclear_channel
from gpu_restore.names import lookup
from gpu_restore.pipeline.inputs import is_path, join_panels, listed, name_slides
from gpu_restore.pipeline.sampling import Sampling, open_sampling, require_distinct

_ONE_SLIDE = ("mask", "nuclear_mask", "regions", "ignore_regions")
_OPTION_COLUMNS = ("markers", *_ONE_SLIDE)
_INPUT_COLUMNS = ("image", *_OPTION_COLUMNS)


@dataclass(frozen=True, kw_only=True)
class SlideOptions:
    """The options that say how to read a slide. A sample sheet may have columns for some."""

    markers: Any
    nuclear: str | None
    segmenter_channels: Sequence[str] | None = None
    mask: Any = None
    nuclear_mask: Any = None
    exclude: Sequence[str] = ()
    tma: bool = False
    regions: Any = None
    ignore_regions: Any = None


@dataclass(frozen=True)
class Slide:
    name: str
    image: Image
    mask: Image | None
    nuclear_mask: Image | None
    channels: list[Channel]
    nuclear: int  # the channel that labels are made from; of a mask, its only one
    segmenter_channels: list[int] | None  # what a user's segmenter gets in place of that one
    sampling: Sampling
    metadata: dict[str, dict[str, str]]  # the sheet's other columns, under the slide's name
    sources: list[Any]  # every file that it was opened from
    opened: Image  # before backgrounds are subtracted

    @property
    def in_memory(self) -> bool:
        return any(
            image and image.in_memory for image in (self.image, self.mask, self.nuclear_mask)
        )

    @property
    def held_image(self) -> Image | None:
        """The image, if `run.json` cannot say where to find it again."""
        return self.opened if self.opened.in_memory or "://" in self.opened.source else None

    def files(self, out: Path) -> list[Any]:
        return self.sources


def open_slides(images: Any, options: SlideOptions) -> list[Slide]:
    rows = _rows(images)
    for option in _ONE_SLIDE:
        if getattr(options, option) is not None and len(rows) > 1:
            raise InputError(
                f"--{option.replace('_', '-')} belongs to one slide, and {len(rows)} were given; "
                f"list them in a sample sheet with a `{option}` column."
            )
    names = name_slides([row["image"] for row in rows], [row.get("sample") for row in rows])
    slides = [_open(name, row, options) for name, row in zip(names, rows, strict=True)]
    require_distinct(s for slide in slides for s in slide.sampling.known_samples(slide.name))
    panels = join_panels([slide.channels for slide in slides], options.exclude)
    return [replace(slide, channels=panel) for slide, panel in zip(slides, panels, strict=True)]


def _rows(images: Any) -> list[dict[str, Any]]:
    sources, names = listed(images)
    if not any(map(_is_sheet, sources)):
        return [{"image": s, "sample": name} for s, name in zip(sources, names, strict=True)]
    if len(sources) > 1:
        raise InputError("Give either images or one sample sheet that lists them.")
    from gpu_restore.io.user_sheets import read_sample_sheet

    rows = read_sample_sheet(sources[0]).to_dict("records")
    return [{str(k): v for k, v in row.items() if isinstance(v, str) and v} for row in rows]


def _is_sheet(source: Any) -> bool:
    if is_path(source):
        return str(source).lower().endswith((".csv", ".tsv", ".txt"))
    return hasattr(source, "columns")


def _open(name: str, listed_as: dict[str, Any], options: SlideOptions) -> Slide:
    row = {column: getattr(options, column) for column in _OPTION_COLUMNS} | listed_as
    if row["mask"] is None and row["nuclear_mask"] is not None:
        raise InputError(
            f"{name}: --nuclear-mask gives nuclei to the cells of --mask, and there is no --mask. "
            "Give both; or give the nuclei as --mask to measure them alone."
        )
    image = open_image(row["image"])
    channels = make_panel(image.channels, row["markers"], options.exclude, image.source)
    mask = None if row["mask"] is None else open_mask(row["mask"], image.shape)
    index, for_segmenter = 0, None
    if mask is None:
        index = nuclear_channel(channels, options.nuclear, image.source)
        channels[index] = replace(channels[index], marker=False)
        if options.segmenter_channels:
            names, where = [c.name for c in channels], f"{image.source}: segmenter_channels"
            for_segmenter = [
                names.index(lookup(n, names, where, "channel")) for n in options.segmenter_channels
            ]
    return Slide(
        name,
        subtract_background(image, channels),
        mask,
        _open_nuclear_mask(row["nuclear_mask"], image.shape),
        channels,
        index,
        for_segmenter,
        open_sampling(options.tma, row["regions"], row["ignore_regions"]),
        {name: {k: v for k, v in row.items() if k not in (*_INPUT_COLUMNS, "sample")}},
        [row[column] for column in _INPUT_COLUMNS if is_path(row[column])],
        image,
    )


def _open_nuclear_mask(source: Any, shape: tuple[int, int]) -> Image | None:
    try:
        return None if source is None else open_mask(source, shape, "nuclei")
    except InputError as error:  # an array has no name to say which of the two masks is meant
        raise InputError(f"--nuclear-mask: {error.with_flags}") from error
