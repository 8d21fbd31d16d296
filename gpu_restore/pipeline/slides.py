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
from gpu_restore.pipeline.inputs import is_path, join_panels, listed, name_slides
from gpu_restore.pipeline.sampling import Sampling, open_sampling, require_distinct

_ONE_SLIDE = ("mask", "regions", "ignore_regions")
_INPUT_COLUMNS = ("image", "markers", *_ONE_SLIDE)


@dataclass(frozen=True)
class Slide:
    name: str
    image: Image
    mask: Image | None
    channels: list[Channel]
    nuclear: int  # the channel that labels are made from; of a mask, its only one
    sampling: Sampling
    metadata: dict[str, str]
    sources: list[Any]  # every file that it was opened from
    opened: Image  # before backgrounds are subtracted

    @property
    def in_memory(self) -> bool:
        return self.image.in_memory or bool(self.mask and self.mask.in_memory)

    @property
    def held_image(self) -> Image | None:
        """The image, if `run.json` cannot say where to find it again."""
        return self.opened if self.opened.in_memory or "://" in self.opened.source else None

    def files(self, out: Path) -> list[Any]:
        return self.sources


def open_slides(
    images: Any,
    markers: Any,
    nuclear: str | None,
    mask: Any,
    exclude: Sequence[str],
    tma: bool,
    regions: Any,
    ignore_regions: Any,
) -> list[Slide]:
    """Where a sample sheet has a column for an option, the column wins."""
    options = {
        "markers": markers,
        "mask": mask,
        "regions": regions,
        "ignore_regions": ignore_regions,
    }
    rows = _rows(images)
    for option in _ONE_SLIDE:
        if options[option] is not None and len(rows) > 1:
            raise InputError(
                f"--{option.replace('_', '-')} belongs to one slide, and {len(rows)} were given; "
                f"list them in a sample sheet with a `{option}` column."
            )
    names = name_slides([row["image"] for row in rows], [row.get("sample") for row in rows])
    slides = [
        _open(name, {**options, **row}, nuclear, exclude, tma)
        for name, row in zip(names, rows, strict=True)
    ]
    require_distinct(s for slide in slides for s in slide.sampling.known_samples(slide.name))
    panels = join_panels([slide.channels for slide in slides], exclude)
    return [replace(slide, channels=panel) for slide, panel in zip(slides, panels, strict=True)]


def _rows(images: Any) -> list[dict[str, Any]]:
    sources, names = listed(images)
    if not any(map(_is_sheet, sources)):
        return [{"image": s, "sample": name} for s, name in zip(sources, names, strict=True)]
    if len(sources) > 1:
        raise InputError("Give either images or one sample sheet that lists them.")
    from gpu_restore.io.choices import read_sample_sheet

    rows = read_sample_sheet(sources[0]).to_dict("records")
    return [{str(k): v for k, v in row.items() if isinstance(v, str) and v} for row in rows]


def _is_sheet(source: Any) -> bool:
    if is_path(source):
        return str(source).lower().endswith((".csv", ".tsv", ".txt"))
    return hasattr(source, "columns")


def _open(
    name: str, row: dict[str, Any], nuclear: str | None, exclude: Sequence[str], tma: bool
) -> Slide:
    image = open_image(row["image"])
    channels = make_panel(image.channels, row["markers"], exclude, image.source)
    mask = None if row["mask"] is None else open_mask(row["mask"], image.shape)
    index = 0
    if mask is None:
        index = nuclear_channel(channels, nuclear, image.source)
        channels[index] = replace(channels[index], marker=False)
    return Slide(
        name,
        subtract_background(image, channels),
        mask,
        channels,
        index,
        open_sampling(tma, row["regions"], row["ignore_regions"]),
        {k: v for k, v in row.items() if k not in (*_INPUT_COLUMNS, "sample")},
        [row[column] for column in _INPUT_COLUMNS if is_path(row[column])],
        image,
    )
