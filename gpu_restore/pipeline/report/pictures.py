"""Share out the page's room for pictures, the squares that need attention first."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.executor.executor import Executor
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.pipeline.report.cut_crops import Order, Pictures, SlideCrops, Square
from gpu_restore.report.attention import Finding, some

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
    orders = {s: Order(s, {}, [], int(np.clip(side, *_FIELD_SIDES))) for s in slide_of.values()}
    for sample, marker, level in table[["sample", "marker", "threshold"]].itertuples(index=False):
        orders[slide_of[sample]].thresholds[sample, marker] = level
    for square in squares:
        orders[slide_of[square.sample]].squares.append(square)

    pictures: Pictures = {}
    troubles = defaultdict(list)
    row_of = {row["name"]: row for row in rows}
    results_by_slide = executor.distribute(partial(_cut, results, executor), list(orders.values()))
    for slide, found in zip(orders, results_by_slide, strict=True):
        own = [row_of[sample] for sample in results.record(slide).samples]
        if isinstance(found, str):
            troubles[found].append(slide)
            for row in own:
                row["noPictures"] = found
        else:
            pictures |= found
            for row in own:
                row["strips"] = {}

    columns = {marker: column for column, marker in enumerate(results.markers)}
    for key in [*slide_of, *squares]:
        if key in pictures and (room := room - len(pictures[key]) - _KEY_BYTES) > 0:
            if isinstance(key, Square):
                row_of[key.sample]["strips"][columns[key.marker]] = pictures[key]
            else:
                row_of[key]["field"] = pictures[key]
    return [
        Finding("no pictures", some(slides, "slides"), why, amount=len(slides))
        for why, slides in troubles.items()
    ]


def _by_urgency(table: pd.DataFrame, flagged: pd.DataFrame, pairs: pd.DataFrame) -> list[Square]:
    """The flagged squares in their order; then every marker in turn, each in another sample."""
    (row, samples), (column, _) = (table[name].factorize() for name in ("sample", "marker"))
    urgency = pd.Series(range(len(flagged)), flagged.index).reindex(table.index)
    table = table.assign(urgency=urgency, turn=(row + 7 * column) % max(len(samples), 1))
    table = table.sort_values(["urgency", "turn"], kind="stable")
    best = pairs.drop_duplicates(["sample", "marker"]).set_index(["sample", "marker"])
    partner = best["partner"].to_dict()
    keys = zip(table["sample"], table["marker"], strict=True)
    return [Square(*key, partner.get(key)) for key in keys]


def _cut(results: ResultsFolder, executor: Executor, order: Order) -> Pictures | str:
    """A slide's pictures, or why it has none: a moved image must not cost the whole report."""
    try:
        return SlideCrops(results, order).pictures(executor.map)
    except InputError as error:
        return error.with_flags
