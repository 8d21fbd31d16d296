"""The tables of cell types, zones and markers, rolled up from samples to groups of them."""

import pandas as pd

from gpu_restore.errors import InputError

KEYS = ("zone", "cell_type", "marker")  # what a row is about, besides its sample
_OURS = {*KEYS, "samples", "cells", "fraction", "per_mm2", "area_mm2", "how"}
_OURS |= {"positive_fraction", "median_scaled"}


def roll_up(table: pd.DataFrame, groups: pd.DataFrame, how: str) -> pd.DataFrame:
    """`groups` has a row for each sample. A type counts only in the samples that can show it.

    To "pool" gives each cell the same weight, and to "average" each sample.
    """
    if how not in ("pool", "average"):
        raise InputError(f"`how` is 'pool', for cells, or 'average', for samples; not {how!r}.")
    groups = groups.rename(columns=lambda name: f"{name}_metadata" if name in _OURS else name)
    about = groups.reindex(table["sample"]).set_axis(table.index)
    about = about.join(table[[key for key in KEYS if key in table]])
    number = about.groupby(list(about), sort=False, observed=True).ngroup().rename(None)
    sums = table.filter(["cells", "area_mm2"]).groupby(number).sum(min_count=1)
    found = about[~number.duplicated()].set_axis(sums.index).assign(samples=number.value_counts())
    found = found.join(sums)
    for column, weight in _pooling_weights(table).items():
        weight = (weight if how == "pool" else weight * 0 + 1).where(table[column].notna())
        total = weight.groupby(number).sum()
        if column == "median_scaled":
            values = table[column].sort_values()
            so_far = weight[values.index].groupby(number).cumsum()
            # With the middle between two samples, the median lies halfway.
            beyond = so_far - number[values.index].map(total) / 2
            low, high = (values[b].groupby(number).first() for b in (beyond >= 0, beyond > 0))
            found[column] = (low + high) / 2
        else:
            found[column] = (table[column] * weight).groupby(number).sum() / total
    return found.assign(how=how).reset_index(drop=True)


def _pooling_weights(table: pd.DataFrame) -> dict[str, pd.Series]:
    """For each measure, what it was divided by."""
    if "marker" in table:
        return dict.fromkeys(table.filter(["positive_fraction", "median_scaled"]), table["cells"])
    whole = table.groupby(list(table.filter(["sample", "zone"])))[["cells", "per_mm2"]]
    cells, density = (column for _, column in whole.transform("sum").items())
    return {"fraction": cells, "per_mm2": table.get("area_mm2", cells / density)}
