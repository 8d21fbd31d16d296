"""How well replicate sections agree, by the measures of the RESTORE paper."""

from itertools import combinations

import numpy as np
import pandas as pd

CLUSTER_COUNTS = (5, 10, 15, 20)
AGREEMENT = 0.8  # the paper's bar for a core's correlation
# A correlation goes by the few largest counts, and can stay high when the tissue is another.
SHARE_GAP, _STANDARD_ERRORS = 0.25, 3


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Pearson's r where both are known; NaN for under three points, or if either is constant."""
    known = np.isfinite(a) & np.isfinite(b)
    a, b = a[known], b[known]
    if len(a) < 3 or np.ptp(a) == 0 or np.ptp(b) == 0:
        return np.nan
    return float(np.corrcoef(a, b)[0, 1])


def number_sections(groups: pd.Series, slides: pd.Series) -> pd.Series:
    """Which section each sample is, so that one section can be set against another.

    For the cores of microarrays that is the slide, whatever cores are missing. Otherwise it is the
    sample's place in its group: 1, 2, 3.
    """
    shares_a_slide = pd.DataFrame({"group": groups, "slide": slides}).duplicated().any()
    if 2 * slides.nunique() <= len(slides) and not shares_a_slide:
        return slides
    return (groups.groupby(groups).cumcount() + 1).astype(str)


def sample_correlations(counts: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """r for each pair of samples in a group, across markers or clusters.

    Here and below `counts` has a row for each row of `samples` (sample, group, section).
    """
    values, names = counts.to_numpy(float), samples["sample"].to_numpy()
    rows = [
        (group, names[a], names[b], correlation(values[a], values[b]))
        for group, members in samples.groupby("group", sort=False).indices.items()
        for a, b in combinations(members, 2)
    ]
    return pd.DataFrame(rows, columns=["group", "sample_a", "sample_b", "r"])


def sample_agreement(
    counts: pd.DataFrame, known: np.ndarray, samples: pd.DataFrame
) -> pd.DataFrame:
    """`sample_correlations` of positive counts, with the marker whose shares differ the most.

    `known` counts the cells that have a call.
    """
    table, names = sample_correlations(counts, samples), pd.Index(samples["sample"])
    a, b = (names.get_indexer(table[column]) for column in ("sample_a", "sample_b"))
    cells = np.maximum(known, 1)
    shares = counts.to_numpy(float) / cells
    both = (shares[a] + shares[b]) / 2
    chance = _STANDARD_ERRORS * np.sqrt(both * (1 - both) * (1 / cells[a] + 1 / cells[b]))
    beyond = np.nan_to_num(np.abs(shares[a] - shares[b]) / np.maximum(chance, SHARE_GAP), nan=-1)
    worst, gap = beyond.argmax(axis=1), beyond.max(axis=1)  # -1 if no marker has calls in both
    return table.assign(
        marker=counts.columns[worst],
        share_a=shares[a, worst],
        share_b=shares[b, worst],
        agrees=(gap >= 0) & (gap <= 1) & ~(table["r"] <= AGREEMENT),
    )


def disagreeing(cores: pd.DataFrame) -> pd.DataFrame:
    """Those rows of `core_correlation` that fail with normalization, the widest gap first."""
    rows = cores[(cores["normalization"] == "with") & ~cores["agrees"].astype(bool)]
    rows = rows.dropna(subset=["share_a", "share_b"])  # those could not be compared
    rows = rows.iloc[np.argsort(-(rows["share_a"] - rows["share_b"]).abs().to_numpy())]
    return rows.drop(columns=["normalization", "agrees"])


def marker_correlations(counts: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """r for each marker and pair of sections, across the groups that have both."""
    values, sections = counts.to_numpy(float), samples["section"].to_numpy()
    pairs: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for members in samples.groupby("group", sort=False).indices.values():
        for a, b in combinations(sorted(members, key=lambda member: sections[member]), 2):
            pairs.setdefault((sections[a], sections[b]), []).append((a, b))
    rows = []
    for column, marker in enumerate(counts.columns):
        for (section_a, section_b), found in pairs.items():
            first, second = values[np.array(found), column].T
            groups = int(np.isfinite(first + second).sum())
            rows.append((marker, section_a, section_b, groups, correlation(first, second)))
    return pd.DataFrame(rows, columns=["marker", "section_a", "section_b", "groups", "r"])


def variation(counts: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Each marker's mean count in each group, and its sample standard deviation over that mean."""
    grouped = counts.astype(float).groupby(samples["group"].to_numpy(), sort=False)
    means = grouped.mean()
    both = pd.concat({"mean": means, "cv": grouped.std() / means}, axis=1)
    return both.stack(future_stack=True).rename_axis(["group", "marker"]).reset_index()


def summarize(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row per measure. A group counts only if all its pairs do."""
    rows = []
    for normalization in tables["core_correlation"]["normalization"].unique():
        own = {name: t[t["normalization"] == normalization] for name, t in tables.items()}
        cores = own["core_correlation"]
        correlate = (cores["r"] > AGREEMENT).groupby(cores["group"]).all()
        measures = {
            "groups": len(correlate),
            f"groups with r above {AGREEMENT}": correlate.sum(),
            "groups that agree": cores.groupby("group")["agrees"].all().sum(),
            "median r by group": _median(cores["r"]),
            "median r by marker": _median(own["marker_correlation"]["r"]),
            "median cv": _median(own["variation"]["cv"]),
            "median r of cell types": _median(own["type_correlation"]["r"]),
        }
        for k, table in own["cluster_correlation"].groupby("clusters"):
            measures[f"median r of {k} clusters"] = _median(table["r"])
        rows.append(pd.Series(measures, name=normalization, dtype=float))
    return pd.concat(rows, axis=1).rename_axis("measure").reset_index()


def _median(values: pd.Series) -> float:
    return values.dropna().median()
