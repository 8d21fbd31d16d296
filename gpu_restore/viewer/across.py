"""One marker in every sample: its distributions, and pictures of the cells next to a gate."""

from typing import Any

import numpy as np

from gpu_restore.io.images.image import Image
from gpu_restore.io.results.called import nuclear_channel
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import CENTROID, index_in, open_stored, rows_by_index
from gpu_restore.report.distributions import Distribution, rank_steps
from gpu_restore.report.packing import pack
from gpu_restore.viewer.pixels import Look, blend
from gpu_restore.window import Window

_MOST_CELLS = 10_000  # of a sample


class Across:
    def __init__(self, results: ResultsFolder, marker: str) -> None:
        self.results, self.marker = results, marker
        self.levels = results.thresholds.query("marker == @marker").set_index("sample")["threshold"]
        self.cells: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # some usable rows, and values
        for slide in results.slides:
            # One read of this table gives all, which counts in a cohort of hundreds.
            path, texts = results.table_path("normalized", slide), ["Sample", "Excluded"]
            with open_stored(path, read_dictionary=texts) as file:
                table = file.read([*texts, marker], use_threads=False)
            names, is_usable = results.record(slide).samples, index_in([""], table["Excluded"]) == 0
            index = np.where(is_usable, index_in(names, table["Sample"]), -1)
            values = table[marker].to_numpy()
            for name, rows in zip(names, rows_by_index(index, len(names)), strict=True):
                rows = rows[:: 1 + len(rows) // _MOST_CELLS]
                self.cells[name] = rows, values[rows] * self.levels[name]

    def distributions(self) -> dict[str, Any]:
        """As a row of the report has them, but with a square for each sample."""
        found = [Distribution.of(self.cells[s][1], level) for s, level in self.levels.items()]
        ranks = rank_steps(filter(None, found))
        return {"packed": pack({"ranks": ranks, "squares": [d and d.content() for d in found]})}

    def picture(self, sample: str, image: Image, level: float, is_above: bool) -> bytes | None:
        """The outlined cell that is nearest to `level` on one side, in DNA and the marker."""
        results, (rows, values) = self.results, self.cells[sample]
        if not (is_fit := values > level if is_above else values <= level).any():
            return None
        slide = results.samples[sample]
        row = rows[is_fit][[np.abs(values - level)[is_fit].argmin()]]
        x, y, area, cell = results.numbers(slide, [*CENTROID, "Area", "CellID"], row)[0]
        window = Window(int(y), int(y) + 1, int(x), int(x) + 1)
        window = window.grow(int(np.clip(1.5 * area**0.5, 10, 100)), image.shape)
        channel = [each.name for each in results.channels(slide)].index(self.marker)
        dna, stain = image.read([nuclear_channel(results, slide), channel], window)
        is_own = results.open_labels(slide).read([0], window)[0] == cell  # type: ignore[union-attr]
        # Enlarged first, so that the outline is thin.
        dna, stain, is_own = (plane.repeat(3, 0).repeat(3, 1) for plane in (dna, stain, is_own))
        edge = (is_own != np.roll(is_own, 1, 0)) | (is_own != np.roll(is_own, 1, 1))
        planes = [
            (dna, Look(0, (20, 50, 170), *np.nanpercentile(dna, [0, 100]))),
            (stain, Look(0, (0, 255, 60), 0, 3 * level)),  # every sample's gate is equally bright
            (edge, Look(0, (255, 255, 255), 0, 1)),
        ]
        return blend(planes)
