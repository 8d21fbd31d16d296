"""Cell tables in mcquant's layout, and gates in scimap's."""

import csv
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpu_restore.backends.protocol import Map
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.exports.cohort import Cohort, Note, SameRows
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.summary import by_sample_and_marker
from gpu_restore.io.sheets.sheet import guard, write_sheet
from gpu_restore.markers.names import some


def csv_notes(cohort: Cohort) -> dict[str, Note]:
    return cohort.notes([*cohort.channels, *(f"{marker}_normalized" for marker in cohort.markers)])


def write_cells(
    cohort: Cohort, notes: Mapping[str, Note], slides: Sequence[str], path: Path, ahead: Map
) -> None:
    """CellID, raw intensities, position and shape, then the calls and the normalized values.

    Every file of a cohort has the same columns, because scimap joins files by position.
    """
    channels, markers = cohort.channels, cohort.markers if cohort.results.is_normalized else []
    scaled = [f"{marker}_normalized" for marker in markers]
    first, *rest = notes
    header = [guard(name) for name in (first, *channels, *rest, *scaled)]
    with path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, lineterminator="\n").writerow(header)

    def lines(given: tuple[str, SameRows]) -> pa.Buffer:
        slide, batch = given
        ids, *others = (cohort.note_in(batch, slide, note) for note in notes.values())
        values = cohort.intensities(batch, slide, channels)
        values += [batch["normalized"][marker].to_numpy() for marker in markers]
        blanked = [pa.array(column, from_pandas=True) for column in values]
        columns = [_for_sheets(ids), *blanked[: len(channels)], *map(_for_sheets, others)]
        table = pa.Table.from_arrays(columns + blanked[len(channels) :], names=header)
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
        return sink.getvalue()

    batches = ((s, batch) for s in slides for batch in cohort.batches(s, list(notes.values())))
    with path.open("ab") as file:
        file.writelines(ahead(lines, batches))


def write_gates(results: ResultsFolder, path: Path) -> None:
    """`markers`, then a column per sample, on the log1p scale. A failed threshold is blank."""
    if "markers" in results.samples:
        raise InputError("scimap's gates cannot have a sample called 'markers'; rename it.")
    if uneven := [s for own in results.normalization.slides.values() for s in own.levellings]:
        note = (
            f"The gates of {some(uneven)} are for levelled values, and scimap sets them against "
            "the raw ones; take the calls from the h5ad's `positive` layer, or use --no-levelling."
        )
        warnings.warn(note, InputWarning, stacklevel=2)
    gates = np.log1p(by_sample_and_marker(results, "threshold").T)
    write_sheet(gates.rename_axis(index="markers", columns=None).reset_index(), path)


def _for_sheets(column: pa.Array) -> pa.Array:
    """NaN becomes a blank, and text cannot be taken for a formula."""
    if pa.types.is_floating(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column
    encoded = column.dictionary_encode()
    names = pa.array([guard(str(name)) for name in encoded.dictionary.to_pylist()], pa.string())
    return names.take(encoded.indices)
