"""Cell tables in AnnData, on disk or in memory."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import anndata
import h5py
import numpy as np
import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.text_files import unreadable
from gpu_restore.io.tables.bookkeeping import find_column
from gpu_restore.io.tables.frames import FrameSource, dense
from gpu_restore.io.tables.positions import named_positions
from gpu_restore.io.tables.source import HEAD_ROWS
from gpu_restore.io.tables.spellings import GENERAL


class AnnDataSource(FrameSource):
    """The variables, then `obs`. Only the variables can be markers. Holds the head of `obs`."""

    def __init__(self, source: Path | anndata.AnnData, layer: str | None) -> None:
        self.source, self.layer = source, layer
        self.where = str(source) if isinstance(source, Path) else "The AnnData"
        with self._open() as data:
            self._matrix(data)
            self.variables = list(map(str, data.var_names))
            blank = pd.DataFrame(columns=self.variables, dtype=float)
            head = pd.concat([blank, _annotations(data)[:HEAD_ROWS].copy()], axis=1)
        super().__init__(head, source if isinstance(source, Path) else self.where)
        self.candidates = len(self.variables)

    @contextmanager
    def _open(self) -> Iterator[anndata.AnnData]:
        if not isinstance(self.source, Path):
            yield self.source
            return
        try:
            with h5py.File(self.source) as file:
                if "obs" not in file or "var" not in file:
                    raise InputError(f"{self.where}: holds no AnnData; write it with write_h5ad.")
            data = anndata.read_h5ad(self.source, backed="r")
            try:
                yield data
            finally:
                data.file.close()
        except (OSError, KeyError) as error:
            raise unreadable(self.source, error) from None

    def _matrix(self, data: anndata.AnnData) -> tuple[Any, Any]:
        """The matrix of linear intensities, and the variables' columns in it."""
        if self.layer is not None:
            if self.layer not in data.layers:
                layers = ", ".join(filter(None, data.layers)) or "none"
                raise InputError(f"{self.where}: no layer {self.layer!r}; it has {layers}.")
            return data.layers[self.layer], slice(None)
        # scimap logs or rescales X, and keeps the intensities in `raw`.
        if "all_markers" in data.uns and data.raw is not None:
            if data.raw.var_names.equals(data.var_names):
                return data.raw.X, slice(None)
            if data.raw.var_names.is_unique and data.var_names.isin(data.raw.var_names).all():
                return data.raw.X, data.raw.var_names.get_indexer(data.var_names)
        if "X" not in data.file if data.isbacked else data.X is None:
            raise InputError(f"{self.where}: X is empty; put the intensities there.")
        return data.X, slice(None)

    def _frame(self) -> FrameSource:
        with self._open() as data:
            matrix, columns = self._matrix(data)
            values = pd.DataFrame(dense(matrix)[:, columns], columns=self.variables, copy=False)
            return FrameSource(pd.concat([values, _annotations(data)], axis=1), self.where)

    def measured(self, columns: Sequence[int]) -> list[int]:
        return [index for index in columns if index < self.candidates]

    def load(self, numbers: Collection[int], texts: Collection[int]) -> dict[int, pd.Series]:
        return self._frame().load(numbers, texts)

    def fingerprint(self) -> str:
        if isinstance(self.source, Path):
            return f"{super().fingerprint()}-{self.layer}"
        return self._frame().fingerprint()


def _annotations(data: anndata.AnnData) -> pd.DataFrame:
    obs = cast(pd.DataFrame, data.obs).reset_index(drop=True)
    names = [str(name) for name in obs.columns]
    if find_column(GENERAL.id, names) is None:
        obs["CellID"] = data.obs_names.to_numpy()
    if not named_positions(names)[0] and "spatial" in data.obsm:
        points: np.ndarray = np.asarray(data.obsm["spatial"])
        if points.ndim == 2 and points.shape[1] >= 2:
            obs["X_centroid"], obs["Y_centroid"] = points[:, 0], points[:, 1]
    return obs
