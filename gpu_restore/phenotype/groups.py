"""The tables of cell types and their markers, rolled up from samples to groups of them."""

import numpy as np
import pandas as pd

_OURS = {"samples", "cell_type", "cells", "fraction", "per_mm2"}
_OURS |= {"marker", "positive_fraction", "median_scaled"}


def types_by(types: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """`groups` gives each sample's. Cells are pooled, over the samples that can show the type."""
    total = types.groupby("sample")["cells"].transform("sum")
    area = (total / types.groupby("sample")["per_mm2"].transform("sum")).where(
        types["per_mm2"].notna()
    )
    parts = pd.DataFrame({"samples": 1, "cells": types["cells"], "total": total, "area": area})
    parts["placed"] = types["cells"].where(area.notna())
    sums = parts.groupby([_of(types, groups), types["cell_type"]], sort=False).sum(min_count=1)
    shares = {"fraction": sums["cells"] / sums["total"], "per_mm2": sums["placed"] / sums["area"]}
    return sums[["samples", "cells"]].assign(**shares).reset_index()


def positivity_by(positivity: pd.DataFrame, types: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Each sample weighs as its cells of the type do, also in the median of their medians."""
    keys = ["sample", "cell_type"]
    table = positivity.merge(types[[*keys, "cells"]], on=keys)
    table["group"] = table.groupby([_of(table, groups), "cell_type", "marker"], sort=False).ngroup()
    table["positive"] = table["positive_fraction"] * table["cells"]
    sums = table.groupby("group")[["positive", "cells"]].sum()
    table = table.sort_values(["group", "median_scaled"])
    is_past_half = 2 * table.groupby("group")["cells"].cumsum() >= table["group"].map(sums["cells"])
    middle = table[is_past_half].drop_duplicates("group").reset_index(drop=True)
    shares = np.asarray(sums["positive"] / sums["cells"])
    found = middle[["cell_type", "marker"]].assign(
        positive_fraction=shares, median_scaled=middle["median_scaled"]
    )
    return pd.concat([_of(middle, groups), found], axis=1)


def _of(table: pd.DataFrame, groups: pd.Series) -> pd.Series:
    name = f"{groups.name}_metadata" if groups.name in _OURS else groups.name
    return table["sample"].map(groups).rename(name)
