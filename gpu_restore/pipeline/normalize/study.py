"""The cohort's tables of counts, which go into a paper."""

from collections.abc import Iterator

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
    samples, markers = _samples(records), thresholds["marker"].unique().astype(object)
    names = np.array(naming.names, object)
    units = [_square_millimetres(record) for record in records for _ in record.samples]
    scales = (thresholds["threshold"] / thresholds["background"]).to_numpy(float)
    scales = scales.reshape(len(samples), len(markers))
    types, zones, quality, pairs = [], [], [], impossible_pairs(tuple(markers))
    for sample, unit, own, gated in zip(samples, units, counted, np.isfinite(scales), strict=True):
        sizes, area = own.types[0], own.areas[0] * unit
        gated &= np.isfinite(own.shares)  # a sample with no values may have the cohort's threshold
        # A type that a sample's panel cannot show gets no row: a count of 0 would be a finding.
        listed = np.isin(names, naming.possible(set(markers[gated]))) | (sizes > 0)
        types += [(sample, *row) for row in _counts(names[listed], sizes[listed], area)]
        for zone, inside, room in zip(ZONES, own.types[1:], own.areas[1:] * unit, strict=True):
            if own.types[1:].any():
                rows = _counts(names[listed], inside[listed], room)
                zones += [(sample, zone, *row, room) for row in rows]
        impossible = own.impossible if pairs[np.ix_(gated, gated)].any() else np.nan
        doubtful = np.array([impossible, sizes[naming.names.index(AMBIGUOUS)]])
        quality.append((sample, sizes.sum(), area, *doubtful / (sizes.sum() or np.nan)))
    tables = {"cell_types.csv": types, "zones.csv": zones, "sample_quality.csv": quality}
    sheets = {name: pd.DataFrame(rows, columns=STUDY_SHEETS[name]) for name, rows in tables.items()}

    # This table has too many rows for a loop.
    shape = len(samples), len(names), len(markers), 2
    found = np.reshape([each.positivity for each in counted], shape)
    sample, kind, marker = np.nonzero(np.isfinite(found[..., 0]))
    share, median = found[sample, kind, marker].T
    positivity = {"sample": samples[sample], "cell_type": names[kind], "marker": markers[marker]}
    positivity |= {"positive_fraction": share, "median_scaled": median * scales[sample, marker]}
    return sheets | {"positivity.csv": pd.DataFrame(positivity)}


def composition(records: list[SlideRecord], sizes: np.ndarray) -> pd.DataFrame:
    """`sizes` is samples by clusters."""
    sample, cluster = np.indices(sizes.shape).reshape(2, -1)
    table = pd.DataFrame({"sample": _samples(records)[sample], "cluster": cluster})
    table["cells"] = sizes.ravel()
    return table.assign(fraction=table["cells"] / sizes.sum(axis=1)[sample])


def _samples(records: list[SlideRecord]) -> np.ndarray:
    return np.array([sample for record in records for sample in record.samples], object)


def _counts(names: np.ndarray, sizes: np.ndarray, area: float) -> Iterator[tuple]:
    """Each type's name, cells, share of the cells and density."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return zip(names, sizes, sizes / sizes.sum(), sizes / area, strict=True)


def _square_millimetres(record: SlideRecord) -> float:
    """In a square of the unit that the cells' positions have; NaN if that is not known."""
    is_in_micrometres = record.table and record.table.in_micrometres
    return (1 if is_in_micrometres else record.pixel_size or np.nan) ** 2 / 1e6
