"""Run by scimap's own Python, whose pins exclude ours: CELLS GATES OUT."""

import sys

import anndata
import pandas as pd
import scimap

cells, gates, out = sys.argv[1:]
for path in cells.split(","):
    if path.endswith(".h5ad"):
        data = anndata.read_h5ad(path)
    else:
        data = scimap.pp.mcmicro_to_scimap(path, drop_markers=["DAPI"])
    data = scimap.pp.rescale(data, gate=pd.read_csv(gates, index_col=0), verbose=False)
    data.to_df().to_csv(f"{out}/{path.rpartition('.')[2]}-rescaled.csv")
