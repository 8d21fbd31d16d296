"""The RESTORE paper's experiments, repeated on simulated cell tables. No figure here is real data.

Run `python -m benchmarks.paper`; the pictures go to the output folder as paper-*.png.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import gpu_restore
from benchmarks import paper_figures
from benchmarks.common import main, output_folder
from benchmarks.simulated_tables import SimulatedTable, simulate_table
from gpu_restore.simulation.cohort import MAKE_UPS, make_up


def measure(data: Path | None) -> dict:
    folder = output_folder()
    return {
        "data": "simulated",
        "adjacent_sections": adjacent_sections(folder),
        "two_biopsies": two_biopsies(folder),
        "signal_ratios": signal_ratios(folder),
    }


def _normalize(samples: dict[str, SimulatedTable]) -> gpu_restore.Results:
    return gpu_restore.normalize({name: sample.cells for name, sample in samples.items()})


def adjacent_sections(folder: Path, cores: int = 59, markers: int = 18, seed: int = 0) -> dict:
    """Figures 2 to 5: three sections of an array, stained on different days.

    Unlike the paper's, these sections have no torn or badly segmented cores.
    """
    rng = np.random.default_rng(seed)
    staining = rng.lognormal(0, 0.7, (3, markers + 1))
    slides: dict[str, list[pd.DataFrame]] = {f"section{n}": [] for n in (1, 2, 3)}
    listed, true_shares = [], []
    for core in range(1, cores + 1):
        shares, size = make_up(rng), rng.uniform(1000, 5000)
        fixation = rng.lognormal(0, 0.3, markers + 1)
        contrast = rng.lognormal(np.log(8), 0.4, markers)
        for (section, tables), gains in zip(slides.items(), staining, strict=True):
            # Five micrometres on, the cells are others and their mix has moved a little.
            cells, truth = simulate_table(
                int(size * rng.lognormal(0, 0.05)),
                {kind: share * rng.lognormal(0, 0.1) for kind, share in shares.items()},
                channels=markers + 1,
                gains=gains * fixation * rng.lognormal(0, 0.15, markers + 1),
                signal_to_background=contrast,
                seed=int(rng.integers(2**31)),
            )
            name = f"{section}_core{core}"
            tables.append(cells.drop(columns="CellID").assign(Sample=name))
            listed.append((name, f"core{core}"))
            true_shares.append(truth.drop(columns=["CellID", "Type"]).mean().rename(name))
    results = gpu_restore.normalize({s: pd.concat(t, ignore_index=True) for s, t in slides.items()})
    found = gpu_restore.evaluate(results, pd.DataFrame(listed, columns=["sample", "group"]))
    paper_figures.adjacent_sections(found, folder / "paper-sections.png")

    figures = found["summary"].set_index("measure").round(3).to_dict("index")
    counts = found["positive_counts"].join(
        pd.DataFrame(true_shares).stack().rename("true"), on=["sample", "marker"]
    )
    errors = (counts["positive"] / counts["cells"] - counts["true"]).abs()
    close = (errors < 0.03).groupby(counts["normalization"]).mean()
    return {**figures, "positive shares within 0.03 of the truth": close.round(3).to_dict()}


def two_biopsies(folder: Path, cells: int = 10_000, seed: int = 0) -> dict:
    """Figure 6: the tumour all but goes between two biopsies, and the staining changes too."""
    rng = np.random.default_rng(seed)
    make_ups = {"before": MAKE_UPS[0], "after": {**MAKE_UPS[2], "Tumour": 0.02}}
    samples = {
        name: simulate_table(
            cells, shares, channels=24, gains=gain * rng.lognormal(0, 0.3, 24), seed=[seed, gain]
        )
        for (name, shares), gain in zip(make_ups.items(), (1, 3), strict=True)
    }
    results = _normalize(samples)
    markers = results.markers
    raw = [sample.cells[markers] for sample in samples.values()]
    positive = [sample.truth[markers] for sample in samples.values()]
    methods = {
        "raw": raw,
        "1st to 99th percentile": _align_percentiles(raw),
        "quantile normalization": _align_quantiles(raw),
        "gpu_restore, scaled": [results.scaled(name)[markers] for name in samples],
        "gpu_restore": [results.normalized(name, markers) for name in samples],
    }
    paper_figures.two_biopsies(methods, positive, folder / "paper-biopsies.png")

    figures = {}
    for method, (before, after) in methods.items():
        # The best gate for the first biopsy, carried over to the second.
        gates = pd.Series({m: before[m].quantile(1 - positive[0][m].mean()) for m in markers})
        errors = ((after > gates).mean() - positive[1].mean()).abs()
        shifts = np.log2(after[~positive[1]].median() / before[~positive[0]].median()).abs()
        figures[method] = {
            "error in the positive share, median": round(errors.median(), 3),
            "error in the positive share, worst": round(errors.max(), 3),
            "log2 shift of negative cells, median": round(shifts.median(), 3),
            "log2 shift of negative cells, worst": round(shifts.max(), 3),
        }
    return figures


def _align_percentiles(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """What the paper calls quantile normalization: the 1st and 99th percentiles are made equal."""
    ends = [table.quantile([0.01, 0.99]).to_numpy() for table in tables]
    low, high = np.mean(ends, axis=0)
    return [low + (t - a) * (high - low) / (b - a) for t, (a, b) in zip(tables, ends, strict=True)]


def _align_quantiles(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Tables of one length, each given their mean distribution."""
    mean = np.mean([np.sort(table, axis=0) for table in tables], axis=0)
    ranks = [table.rank(method="first").to_numpy(int) - 1 for table in tables]
    return [pd.DataFrame(np.take_along_axis(mean, r, 0), columns=tables[0].columns) for r in ranks]


def signal_ratios(folder: Path) -> dict:
    """Equation 13: two samples with different gains, one with a multiple of the other's signal.

    The paper's model has no spill-over. With it, negative cells brighten with the signal too.
    """
    table = _ratios(spill=0)
    table["scaled_with_spill"] = _ratios(spill=0.04)["scaled"]
    paper_figures.signal_ratios(table, folder / "paper-ratios.png")
    return table.round(2).to_dict("list")


def _ratios(spill: float, cells: int = 5000, seed: int = 0) -> pd.DataFrame:
    contrasts, ratios, marker = (1, 2, 4, 8, 16, 32, 64), (2, 4), "PanCK"
    samples = {
        f"contrast{contrast}_times{ratio}": simulate_table(
            cells,
            MAKE_UPS[1],
            gains=3 if ratio == 1 else 0.5,
            signal_to_background=np.array([contrast * ratio] + [10] * 6),
            spill=spill,
            seed=[seed, contrast, ratio],
        )
        for contrast in contrasts
        for ratio in (1, *ratios)
    }
    results = _normalize(samples)

    def level(contrast: int, ratio: int) -> np.ndarray:
        """The truly positive cells' median, raw and scaled."""
        name = f"contrast{contrast}_times{ratio}"
        raw, truth = samples[name]
        tables = raw, results.scaled(name)
        return np.array([table[marker][truth[marker]].median() for table in tables])

    return pd.DataFrame(
        [
            (c, ratio, *level(c, ratio) / level(c, 1), (1 + ratio * c) / (1 + c))
            for ratio in ratios
            for c in contrasts
        ],
        columns=["signal_to_background", "true", "raw", "scaled", "equation_13"],
    )


if __name__ == "__main__":
    main(measure)
