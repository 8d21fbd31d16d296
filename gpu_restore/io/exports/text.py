"""Cell tables in mcquant's layout, and gates in scimap's."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpu_restore.errors import InputError
from gpu_restore.io.exports.cohort import Cohort
from gpu_restore.io.results import ResultsFolder
from gpu_restore.io.sheets import guarded, write_sheet


def write_cells(cohort: Cohort, slides: Sequence[str], path: Path) -> None:
    """CellID, raw intensities, position and shape, then the calls and the normalized values.

    Every file of a cohort has the same columns, because scimap joins files by position.
    """
    results = cohort.results
    channels = list(dict.fromkeys(c.name for s in results.slides for c in results.channels(s)))
    markers = cohort.markers if results.is_normalized else []
    scaled = [f"{marker}_normalized" for marker in markers]
    notes = cohort.notes(taken=[*channels, *scaled])
    first, *rest = notes
    header = guarded(pd.DataFrame(columns=[first, *channels, *rest, *scaled])).columns
    with path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, lineterminator="\n").writerow(header)
    with path.open("ab") as file:
        for slide in slides:
            for batch in cohort.batches(slide):
                ids, *others = (cohort.note_in(batch, slide, note) for note in notes.values())
                raw = cohort.intensities(batch["cells"], slide, channels)
                columns = [ids, *(raw[name] for name in channels), *others]
                columns += [batch["normalized"][marker] for marker in markers]
                table = pa.Table.from_arrays(list(map(_arrow, columns)), names=list(header))
                pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def write_gates(results: ResultsFolder, path: Path) -> None:
    """`markers`, then a column per sample, on the log1p scale. A failed threshold is blank."""
    if "markers" in results.samples:
        raise InputError("scimap's gates cannot have a sample called 'markers'; rename it.")
    wide = results.thresholds.pivot(index="marker", columns="sample", values="threshold")
    gates = np.log1p(wide.reindex(index=results.markers, columns=list(results.samples)))
    write_sheet(gates.rename_axis(index="markers", columns=None).reset_index(), path)


def _arrow(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "biuf":
        return pa.array(column)
    text = pd.Categorical(column)
    names = guarded(pd.DataFrame({"text": text.categories.map(str)}, dtype=object))["text"]
    return pa.array(names, pa.string()).take(pa.array(text.codes, mask=text.codes < 0))
