"""Share out the page's room for pictures, the squares that need attention first."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.executor.executor import Executor
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.markers.names import some
from gpu_restore.pipeline.report.cut_crops import Pictures, SlideCrops, Square
from gpu_restore.report.attention import Finding, about_slides
from gpu_restore.report.page import UNREAD

_MOST_BYTES = 8e6
_STRIP_BYTES = 13_000  # typically, with their share of the fields
_FIELDS_SHARE, _FIELD_BYTES_PER_PIXEL, _FIELD_SIDES = 0.25, 0.5, (96, 320)
_KEY_BYTES = 16  # the JSON round one picture


def add_pictures(
    results: ResultsFolder,
    rows: list[dict[str, Any]],
    flagged: pd.DataFrame,
    pairs: pd.DataFrame,
    room: float,
    executor: Executor,
) -> list[Finding]:
    """Give each sample of an image its `field` and `strips`, or `noPictures` with the reason."""
    slide_of = {sample: s for sample, s in results.samples.items() if results.record(s).image}
    if not slide_of:
        return []
    room = float(np.clip(room, 0, _MOST_BYTES))
    table = results.thresholds
    table = table[table["sample"].isin(slide_of) & table["threshold"].notna()]
    squares = _by_urgency(table, flagged, pairs)[: int(room / _STRIP_BYTES)]
    side = math.sqrt(room * _FIELDS_SHARE / len(slide_of) / _FIELD_BYTES_PER_PIXEL)
    by_slide: dict[str, list[Square]] = {slide: [] for slide in slide_of.values()}
    for square in squares:
        by_slide[slide_of[square.sample]].append(square)
    cut = partial(_cut, results, executor, int(np.clip(side, *_FIELD_SIDES)))
    outcomes = dict(zip(by_slide, executor.distribute(cut, list(by_slide.items())), strict=True))
    pictures = {key: own[key] for own, _ in outcomes.values() for key in own}
    troubles = {slide: why for slide, (_, why) in outcomes.items() if why}
    if troubles:  # a reason holds a path, so it stays out of the page, which is sent to others
        first = next(iter(troubles.values()))
        message = f"The report has no pictures of {some(list(troubles))}: {first}"
        warnings.warn(message, InputWarning, stacklevel=1)
    row_of = {row["name"]: row for row in rows}
    for sample, slide in slide_of.items():
        if slide in troubles:
            row_of[sample]["noPictures"] = UNREAD
        else:
            row_of[sample]["strips"] = {}
    for key in [*slide_of, *squares]:
        if key in pictures and (room := room - len(pictures[key]) - _KEY_BYTES) > 0:
            if isinstance(key, Square):
                row_of[key.sample]["strips"][results.markers.index(key.markers[0])] = pictures[key]
            else:
                row_of[key]["field"] = pictures[key]
    return about_slides("no pictures", ((slide, UNREAD) for slide in troubles))


def _by_urgency(table: pd.DataFrame, flagged: pd.DataFrame, pairs: pd.DataFrame) -> list[Square]:
    """The flagged squares in their order; then every marker in turn, each in another sample."""
    (row, samples), (column, _) = (table[name].factorize() for name in ("sample", "marker"))
    urgency = pd.Series(range(len(flagged)), flagged.index).reindex(table.index)
    table = table.assign(urgency=urgency, turn=(row + 7 * column) % max(len(samples), 1))
    table = table.sort_values(["urgency", "turn"], kind="stable")
    best = pairs.drop_duplicates(["sample", "marker"]).set_index(["sample", "marker"])
    partner = best["partner"].to_dict()
    levels = table.set_index(["sample", "marker"])["threshold"].to_dict()
    squares = []
    for sample, marker in levels:
        shown = tuple(m for m in (marker, partner.get((sample, marker))) if (sample, m) in levels)
        squares.append(Square(sample, shown, tuple(levels[sample, m] for m in shown)))
    return squares


def _cut(
    results: ResultsFolder, executor: Executor, field_side: int, order: tuple[str, list[Square]]
) -> tuple[Pictures, str]:
    """A slide's pictures, or why it has none: a moved image must not cost the whole report."""
    try:
        return SlideCrops(results, *order).pictures(field_side, executor.map), ""
    except InputError as error:
        return {}, error.with_flags
