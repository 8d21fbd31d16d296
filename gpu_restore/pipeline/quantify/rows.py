"""A slide's cell table, from the sums that its windows left in the workspace."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpu_restore.cells.measure import Sums, features, merge
from gpu_restore.io.cell_files import Batch, numbers
from gpu_restore.pipeline.execution.tiling import IdRange, id_ranges
from gpu_restore.pipeline.execution.workspace import Workspace
from gpu_restore.pipeline.quantify.measure import Measured
from gpu_restore.threads import ahead
from gpu_restore.window import Window


@dataclass(frozen=True)
class Rows:
    """Iterating makes a batch for each range of ids, while the ones before it are written."""

    workspace: Workspace
    names: Sequence[str]  # of the channels
    has_nuclei: bool
    id_type: type
    ranges: list[IdRange]

    @classmethod
    def of(
        cls,
        measured: Mapping[Window, Measured],
        workspace: Workspace,
        names: Sequence[str],
        has_nuclei: bool,
    ) -> "Rows":
        ranges = id_ranges({window: each.ids for window, each in measured.items()})
        largest = max((int(each.ids[-1]) for each in measured.values()), default=0)
        return cls(workspace, names, has_nuclei, np.int64 if largest < 2**63 else np.uint64, ranges)

    def shapes(self) -> "Rows":
        """Ids, positions and shapes alone, which take far less time."""
        return replace(self, names=[])

    def __iter__(self) -> Iterator[Batch]:
        return ahead(self._add_up, self.ranges)

    def _add_up(self, ids_in: IdRange) -> Batch:
        ids, parts = [], []
        for window, part in ids_in.parts:
            records = self.workspace.load(("sums", *window))[part]
            totals = records["totals"][:, :, : len(self.names)]
            ids.append(np.array(records["id"]))
            parts.append(Sums(*map(np.array, (records["area"], records["moments"], totals))))
        merged, sums = merge(ids, parts)
        columns = features(sums, self.names, self.has_nuclei)
        columns = {"CellID": merged.astype(self.id_type), **columns}
        return {name: numbers(column) for name, column in columns.items()}
