"""`normalize(adata)`: results go back into the AnnData, as scverse tools do it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pandas as pd

from gpu_restore.calls import calls
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.markers.channel import SUFFIXES

if TYPE_CHECKING:
    from anndata import AnnData


def is_anndata(source: Any) -> TypeGuard[AnnData]:
    return hasattr(source, "obsm") and hasattr(source, "var_names")


def annotate(adata: AnnData, results: ResultsFolder, positions: dict[str, int], key: str) -> None:
    """Variables that are not markers get NaN, and so do markers with no threshold."""
    (slide,) = results.slides
    cells = results.normalized(slide)
    for layer, table in ((key, cells), (f"{key}_scaled", results.scaled(slide))):
        values = np.full(adata.shape, np.nan)
        for marker, compartment in results.normalization.compartments[slide].items():
            values[:, positions[marker + SUFFIXES[compartment]]] = table[marker]
        adata.layers[layer] = values
    adata.layers[f"{key}_positive"] = calls(np.asarray(adata.layers[key]))
    count = results.composition["cluster"].nunique()
    names = [str(cluster) for cluster in range(count)]
    adata.obs[f"{key}_cluster"] = pd.Categorical.from_codes(cells["Cluster"], names)
    for name, column in (("excluded", "Excluded"), ("cell_type", "CellType"), ("zone", "Zone")):
        adata.obs[f"{key}_{name}"] = pd.Categorical(cells[column].to_numpy(object))
    how = results.normalization
    adata.uns[key] = {
        "params": {name: getattr(how, name) for name in ("method", "rule", "scope", "clusters")},
        "thresholds": results.thresholds,
        "pair_scores": results.pair_scores,
        "composition": results.composition,
        "cell_types": results.cell_types(),
    }
