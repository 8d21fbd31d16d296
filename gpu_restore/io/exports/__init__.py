"""Results in the formats of other tools."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anndata import AnnData

    from gpu_restore.io.results import Results


def to_anndata(results: Results) -> AnnData:
    """The whole cohort in memory, laid out as the h5ad export is."""
    from gpu_restore.io.exports.h5ad import in_memory

    return in_memory(results)
