"""What was decided of each cell of a finished slide, as plain arrays for drawing and counting."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import column_names, index_in, open_stored, rows_by_index
from gpu_restore.phenotype.rules import AMBIGUOUS, UNKNOWN
from gpu_restore.phenotype.zones import ZONES


class Coded(NamedTuple):
    """A column of text."""

    names: list[str]
    codes: np.ndarray  # each cell's place in `names`; -1 where it is blank

    @classmethod
    def of(cls, column: pa.ChunkedArray, names: list[str] | None = None) -> "Coded":
        if names is None:
            used = (chunk.unique().to_pylist() for chunk in column.chunks)
            names = sorted(filter(None, set().union(*used)))
        return cls(names, index_in(names, column))

    def counts(self, rows: np.ndarray) -> dict[str, int]:
        counts = np.bincount(self.codes[rows] + 1, minlength=len(self.names) + 1)[1:].tolist()
        return {name: count for name, count in zip(self.names, counts, strict=True) if count}


@dataclass(frozen=True)
class Called:
    samples: Coded
    members: dict[str, np.ndarray]  # each sample's rows
    excluded: Coded
    types: Coded
    zones: Coded
    clusters: np.ndarray
    xy: np.ndarray | None  # None for a table without positions

    @classmethod
    def read(cls, results: ResultsFolder, slide: str, names: list[str] | None = None) -> "Called":
        """`names` are those of the types; by default the slide's own."""
        path = results.table_path("normalized", slide)
        texts = sorted({"Sample", "Excluded", "CellType", "Zone"}.intersection(column_names(path)))
        with open_stored(path, read_dictionary=texts) as file:
            table = file.read([*texts, "Cluster"], use_threads=False)
        for name in {"CellType", "Zone"}.difference(texts):
            table = table.append_column(name, pa.nulls(len(table), pa.string()))
        samples = Coded.of(table["Sample"], results.record(slide).samples)
        return cls(
            samples,
            dict(zip(samples.names, rows_by_index(samples.codes, len(samples.names)), strict=True)),
            Coded.of(table["Excluded"]),
            Coded.of(table["CellType"], names),
            Coded.of(table["Zone"], list(ZONES)),
            table["Cluster"].to_numpy(),
            results.positions(slide),
        )

    def usable(self) -> dict[str, np.ndarray]:
        """Each sample's rows, less the excluded ones."""
        return {name: rows[self.excluded.codes[rows] < 0] for name, rows in self.members.items()}


def type_names(results: ResultsFolder) -> list[str]:
    """Of the types that some cell of the cohort has, in the order of the rules."""
    if (table := results.cell_types()).empty:  # then only the cells themselves can have types
        return sorted({n for s in results.slides for n in Called.read(results, s).types.names})
    present = set(table["cell_type"][table["cells"] > 0])
    names = dict.fromkeys(table["cell_type"])
    return sorted(filter(present.__contains__, names), key=(AMBIGUOUS, UNKNOWN).__contains__)


def zone_names(results: ResultsFolder) -> list[str]:
    return list(ZONES) if len(results.zones()) else []


def nuclear_channel(results: ResultsFolder, slide: str) -> int:
    """The channel that was segmented; for a user's mask, the first DNA channel or the first."""
    image = results.record(slide).image
    if image and image.segmentation:
        return image.segmentation["nuclear"]
    return next((i for i, channel in enumerate(results.channels(slide)) if channel.dna), 0)


def cell_diameter(areas: np.ndarray) -> float:
    return float(2 * np.sqrt(np.median(areas) / np.pi)) if len(areas) else 1.0
