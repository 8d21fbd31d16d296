"""The types that need no set-up, against real typed cells and against planted ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

import gpu_restore
from benchmarks.common import main
from benchmarks.labelled_cells import LabelledSet, read_set
from benchmarks.simulated_tables import simulate_crowd
from gpu_restore.simulation.cohort import MAKE_UPS, cohort_slide

QUICK = {"report": False, "clusters": 0}
TYPED_SETS = ("imc-breast", "mibi-tnbc", "vectra-phenoptr-a", "vectra-prostate")
TYPED_SETS += ("imc-pancreas", "imc-spleen", "mibi-tb")
# The type that each scored marker defines. Its subtypes count too.
DEFINES = {
    **dict.fromkeys(["CK", "AMACR", "E-Cadherin", "Pan-Keratin"], "Epithelial"),
    **{"CD45": "Immune", "CD3": "T cell", "CD4": "CD4 T", "CD8": "CD8 T", "FoxP3": "Treg"},
    **{"CD20": "B cell", "CD68": "Macrophage", "vWF": "Endothelial"},
    **{"CD3e": "T cell", "CD8a": "CD8 T", "CD206": "Macrophage", "CD31": "Endothelial"},
}
SIMULATED = {"Tumour": "Epithelial", "Fibroblast": "Stromal", "Helper T": "CD4 T"}
SIMULATED |= {"Cytotoxic T": "CD8 T", "Regulatory T": "Treg"}


def against_labels(each: LabelledSet) -> dict:
    results = each.normalize(**QUICK)
    cells, rules, scores = results.normalized(), results.cell_type_rules, []
    for case in (case for case in each.cases if case.marker in DEFINES):
        own, labelled = cells[cells["Sample"] == case.sample], ~np.isnan(case.truth)
        calls = own["CellType"].isin(_under(rules, DEFINES[case.marker])), own[case.marker] > 1
        theirs = case.truth[labelled] > 0
        ours = [call.to_numpy()[labelled] for call in calls]
        scores.append([2 * (call & theirs).sum() / (call.sum() + theirs.sum()) for call in ours])
    shuffled = each.normalize(cell_types=rules.sample(frac=1, random_state=0), **QUICK).normalized()
    return {
        **dict(zip(("types", "plain_calls"), np.mean(scores, axis=0).round(3), strict=True)),
        "ambiguous": round((cells["CellType"] == "Ambiguous").mean(), 3),
        "t_cells": round(cells["CellType"].isin(_under(rules, "T cell")).mean(), 3),
        "same_in_any_order": shuffled["CellType"].equals(cells["CellType"]),
    }


def cd20_on_helpers(each: LabelledSet) -> dict[str, float]:
    results = each.normalize(**QUICK)
    row = results.positivity().query("cell_type == 'CD4 T' and marker == 'CD20'")
    plain = (results.normalized().query("CellType == 'CD4 T'")["CD20"] > 1).mean()
    return {"positivity": round(row["positive_fraction"].item(), 3), "plain_calls": round(plain, 3)}


def _under(rules: pd.DataFrame, name: str) -> set[str]:
    return {name}.union(*(_under(rules, child) for child in rules["name"][rules["parent"] == name]))


def wrong_types(results: gpu_restore.Results, truth: pd.Series) -> dict[str, float]:
    """By plain rules, a cell goes to the first type for which, or below which, it is positive."""
    cells, true = results.normalized(), truth.replace(SIMULATED).to_numpy()
    plain, rules = np.full(len(cells), "all", object), results.cell_type_rules.set_index("name")
    for name, parent in rules["parent"].items():
        words = rules.loc[list(_under(results.cell_type_rules, name))].iloc[:, 1:]
        markers = words.columns[(words == "linepos").any()]
        plain[(plain == parent) & (cells[markers] > 1).any(axis=1)] = name
    found = {"ours": cells["CellType"].to_numpy(), "plain_rules": plain}
    return {name: round(float((types != true).mean()), 3) for name, types in found.items()}


def crowds() -> dict:
    figures = {}
    for spill in (0.05, 0.1, 0.15):
        tables = [simulate_crowd(60, shares, spill=spill, seed=7) for shares in MAKE_UPS]
        wrong = [wrong_types(gpu_restore.normalize(c, **QUICK), t["Type"]) for c, t in tables]
        figures[f"tables_spill_{spill}"] = pd.DataFrame(wrong).mean().round(3).to_dict()
    wrong = []
    for index in range(3):
        slide = cohort_slide(index, size=1200, channels=12, seed=7)
        blurred = ndimage.gaussian_filter(slide.render(), (0, 4, 4))
        cells, nuclei = (ndimage.shift(labels, (0, 3), order=0) for labels in slide.labels())
        results = gpu_restore.run(
            blurred, markers=slide.names, mask=cells, nuclear_mask=nuclei, **QUICK
        )
        wrong.append(
            wrong_types(results, slide.cells()["Type"].iloc[results.cells()["CellID"] - 1])
        )
    return figures | {"blurred_images": pd.DataFrame(wrong).mean().round(3).to_dict()}


def measure(data: Path | None) -> dict:
    figures = {"wrong_types_in_simulated_crowds": crowds()}
    if data:
        sets = {
            name: against_labels(read_set(next(data.glob(f"labelled-*/{name}"))))
            for name in TYPED_SETS
        }
        means = {
            k: round(np.mean([s[k] for s in sets.values()]), 3) for k in ("types", "plain_calls")
        }
        folder = data / "codex-lymphoid"
        dense = gpu_restore.run(folder / "image.tiff", markers=folder / "markers.csv", **QUICK)
        figures["f1"] = {"mean": means, **sets}
        figures["cd20_on_cd4_t"] = cd20_on_helpers(read_set(data / "labelled-cells/cycif-lymphoid"))
        figures["codex_lymphoid"] = dense.cell_types().set_index("cell_type")["cells"].to_dict()
        figures["codex_lymphoid"] |= (
            dense.sample_quality.iloc[0, 3:].astype(float).round(3).to_dict()
        )
    return figures


if __name__ == "__main__":
    main(measure)
