"""`compare`: the study's tables by group and unit, their tests, and their part of the report."""

import warnings

import pandas as pd

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.atomic import atomic, write_json
from gpu_restore.io.results.folder import claim
from gpu_restore.io.results.layout import COMPARED, COMPARISON, REPORT
from gpu_restore.io.results.summary import Summary, by_sample_and_marker
from gpu_restore.io.sheets.sheet import write_sheet
from gpu_restore.markers.names import some
from gpu_restore.phenotype.comparison import ABOUT, compare_groups
from gpu_restore.phenotype.groups import roll_up
from gpu_restore.report.comparison import comparison_section, with_comparison
from gpu_restore.report.page import Html, is_whole_page

_MOST_GROUPS = 12


def compare_results(given: Summary, by: str, unit: str) -> pd.DataFrame:
    with claim(given.path, "results") as out:
        # Opened again, now that no run can change it.
        table, notes, part = compared(Summary(out), by, unit)
        write_sheet(table, out / COMPARISON)
        write_json({"by": by, "unit": unit}, out / COMPARED)
        if is_whole_page(out / REPORT):  # to make it anew would take far longer than the tests
            page = with_comparison((out / REPORT).read_bytes().decode(), part)
            with atomic(out / REPORT) as temporary:
                temporary.write_bytes(page.encode())
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=3)
    return table


def compared(results: Summary, by: str, unit: str) -> tuple[pd.DataFrame, list[str], Html]:
    """The table, the notes on it, and the report's section."""
    groups = pd.concat([results.groups(by), results.groups(unit)], axis=1)
    by, unit = groups.columns
    is_blank = (groups == "").any(axis=1)
    if not 2 <= (count := groups.iloc[:, 0][~is_blank].nunique()) <= _MOST_GROUPS:
        raise InputError(
            f"--by needs 2 to {_MOST_GROUPS} groups, and {by} makes {count}; choose another column."
        )
    values = _values(results, groups[~is_blank].set_axis(["group", "unit"], axis=1))
    if values.index.unique(0).size < 2:
        raise InputError(f"{results.path} has no cell types to compare; give its command again.")
    table, notes = compare_groups(values)
    if is_blank.any():
        notes.append(f"Left out, for a blank {by} or {unit}: {some([*groups.index[is_blank]])}.")
    is_gated = by_sample_and_marker(results, "threshold").loc[groups.index[~is_blank]].notna()
    is_gated = is_gated[is_gated.any(axis=1)]  # a sample with no calls at all has no types either
    rules = results.cell_type_rules.ne("").any()
    if uneven := [m for m in is_gated if rules.get(m) and is_gated[m].nunique() > 1]:
        notes.append(
            f"Some samples have no calls for {some(uneven)}, so their cells get other types, which "
            "can pass for a difference between groups; leave those markers out with --exclude."
        )
    for column, texts in groups.items():  # perhaps a slip, but `Aa` and `aa` are two genotypes
        names = texts.drop_duplicates()
        if alike := sorted(names[names.str.casefold().duplicated(keep=False)]):
            notes.append(f"In {column}, {some(alike)} differ only in letter case, and count apart.")
    return table, notes, comparison_section(values, table, notes, by, unit)


def _values(results: Summary, groups: pd.DataFrame) -> pd.DataFrame:
    """Groups and units by what is measured. The cells of a unit's samples are pooled."""
    parts = []
    for name in ("cell_types.csv", "zones.csv", "positivity.csv"):
        table = results.study_table(name).drop(columns="median_scaled", errors="ignore")
        table = roll_up(table[table["sample"].isin(groups.index)], groups, "pool")
        table = table.assign(zone=table.get("zone", "all"), marker=table.get("marker", ""))
        measures = table.filter(["fraction", "per_mm2", "positive_fraction"]).columns
        table = table.set_index(["group", "unit", *ABOUT[1:]])[measures]
        parts.append(table.rename_axis(columns="measure").unstack(ABOUT[1:]))
    return pd.concat(parts, axis=1).dropna(axis=1, how="all").sort_index()
