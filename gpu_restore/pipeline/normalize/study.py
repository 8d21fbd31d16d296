"""The cohort's tables of counts, which go into a paper."""

import numpy as np
import pandas as pd

from gpu_restore.io.results.layout import STUDY_SHEETS
from gpu_restore.io.results.records import SlideRecord
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.phenotype.rules import AMBIGUOUS
from gpu_restore.phenotype.tally import impossible_pairs
from gpu_restore.phenotype.zones import ZONES
from gpu_restore.steps.divide import Counted


def study_tables(
    records: list[SlideRecord],
    thresholds: pd.DataFrame,
    naming: Naming,
    counted: list[Counted],
) -> dict[str, pd.DataFrame]:
    """By file name. `counted` is by sample, and `thresholds` by sample and marker."""
    samples = np.array([sample for record in records for sample in record.samples], object)
    markers, names = thresholds["marker"].unique().astype(object), np.array(naming.names, object)
    scales = (thresholds["threshold"] / thresholds["background"]).to_numpy(float)
    scales = scales.reshape(len(samples), len(markers))
    by_zone = np.reshape([each.types for each in counted], (len(samples), 3, len(names)))
    units = [[_square_millimetres(record)] for record in records for _ in record.samples]
    areas = np.reshape([each.areas for each in counted], (-1, 3)) * np.reshape(units, (-1, 1))
    sizes, totals = by_zone[:, 0], by_zone.sum(axis=2).astype(float)
    has_zones, totals[totals == 0] = totals[:, 1:].any(axis=1), np.nan
    # A type that a sample's panel cannot show gets no row: a count of 0 would be a finding.
    possible = [np.isin(names, naming.possible(set(markers[np.isfinite(own)]))) for own in scales]
    is_listed = np.reshape(np.array(possible, bool), sizes.shape) | (sizes > 0)
    is_listed = is_listed[:, None] & (has_zones[:, None] | [True, False, False])[..., None]
    sample, zone, kind = np.nonzero(is_listed)
    counts = pd.DataFrame({"sample": samples[sample], "zone": np.array(["", *ZONES], object)[zone]})
    counts = counts.assign(cell_type=names[kind], cells=by_zone[is_listed])
    counts["fraction"] = counts["cells"] / totals[sample, zone]
    counts["per_mm2"] = counts["cells"] / areas[sample, zone]
    counts["area_mm2"], totals = areas[sample, zone], totals[:, 0]

    found = np.reshape([each.positivity for each in counted], (*sizes.shape, len(markers), 2))
    sample, kind, marker = np.nonzero(np.isfinite(found[..., 0]))
    share, median = found[sample, kind, marker].T
    positivity = {"sample": samples[sample], "cell_type": names[kind], "marker": markers[marker]}
    positivity |= {"positive_fraction": share, "median_scaled": median * scales[sample, marker]}

    pairs = impossible_pairs(tuple(markers))
    can_tell = [pairs[np.ix_(gated, gated)].any() for gated in np.isfinite(scales)]
    quality = {
        "sample": samples,
        "cells": sizes.sum(axis=1),
        "area_mm2": areas[:, 0],
        "double_positive_fraction": np.where(
            can_tell, [each.impossible for each in counted] / totals, np.nan
        ),
        "ambiguous_fraction": sizes[:, naming.names.index(AMBIGUOUS)] / totals,
    }
    tables = {"cell_types.csv": counts[zone == 0], "zones.csv": counts[zone > 0]}
    tables |= {
        "positivity.csv": pd.DataFrame(positivity),
        "sample_quality.csv": pd.DataFrame(quality),
    }
    return {name: table[STUDY_SHEETS[name]] for name, table in tables.items()}


def composition(samples: list[str], sizes: np.ndarray) -> pd.DataFrame:
    """`sizes` is samples by clusters."""
    totals = sizes.sum(axis=1, keepdims=True)
    fractions = np.divide(sizes, totals, out=np.full(sizes.shape, np.nan), where=totals > 0)
    return pd.DataFrame(
        {
            "sample": np.repeat(np.array(samples, object), sizes.shape[1]),
            "cluster": np.tile(np.arange(sizes.shape[1]), len(samples)),
            "cells": sizes.ravel(),
            "fraction": fractions.ravel(),
        }
    )


def _square_millimetres(record: SlideRecord) -> float:
    """In a square of the unit that the cells' positions have; NaN if that is not known."""
    is_in_micrometres = record.table and record.table.in_micrometres
    return (1 if is_in_micrometres else record.pixel_size or np.nan) ** 2 / 1e6
