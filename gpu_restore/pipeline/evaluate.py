"""Agreement between replicate sections, with and without normalization, a slide at a time."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from gpu_restore.calls import is_positive
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.opening import open_executor
from gpu_restore.inputs.naming import refuse_overwriting
from gpu_restore.inputs.sampling import may_belong
from gpu_restore.io.atomic import remove
from gpu_restore.io.results.called import Called
from gpu_restore.io.results.folder import claim
from gpu_restore.io.results.layout import EVALUATION_TABLES
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.summary import by_sample_and_marker
from gpu_restore.io.sheets.sheet import SheetSource, write_sheet
from gpu_restore.io.sheets.user_sheets import read_replicates
from gpu_restore.markers.names import lookup, matches, some
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.phenotype.clusters import Model, assign_clusters, fit_clusters
from gpu_restore.phenotype.evidence import OverNucleus
from gpu_restore.pipeline.report.write import write_report
from gpu_restore.restore import Sample, Settings, find_thresholds, representative
from gpu_restore.steps.slide_cells import SlideCells
from gpu_restore.tma import replicates as measures

Tables = dict[str, pd.DataFrame]
_POOLED, _CLUSTERED = 500_000, 30_000  # cells of the whole cohort, for thresholds and for k-means
_FEWEST_POOLED, _FEWEST_CLUSTERED = 1000, 50  # of each sample, however many samples there are


def evaluate_replicates(given: ResultsFolder, replicates: SheetSource, backend: str) -> Tables:
    """The tables, which are also written to the folder's `evaluation` and drawn in its report."""
    path = given.path
    refuse_overwriting(path, [f"evaluation/{name}.csv" for name in EVALUATION_TABLES], [replicates])
    with claim(path, "results"), open_executor(backend, local=True) as executor:
        results = ResultsFolder(path)  # again, now that no run can change it
        if given.info == results.info:
            results = given  # it may hold images that the report cannot find on disk
        tables = _tables(results, _samples(results, replicates), executor)
        # The summary goes first and comes last: where it is, the other tables are its own.
        remove(path / "evaluation/summary.csv")
        for name in reversed(EVALUATION_TABLES):
            write_sheet(tables[name], path / "evaluation" / f"{name}.csv")
        write_report(results, executor)
    return tables


def _samples(results: ResultsFolder, replicates: SheetSource) -> pd.DataFrame:
    """The samples that have a replicate: sample, group, section and slide."""
    where = "The replicates" if isinstance(replicates, pd.DataFrame) else str(replicates)
    slides = results.samples
    listed = read_replicates(replicates)
    lost = [
        name
        for name in listed["sample"]
        if any(may_belong(name, s) for s in results.failed) and not matches(name, list(slides))
    ]
    if lost:
        message = f"{where}: samples of slides that failed are left out: {some(lost)}."
        warnings.warn(message, InputWarning, stacklevel=3)
        listed = listed[~listed["sample"].isin(lost)].copy()
    listed["sample"] = [lookup(name, list(slides), where, "sample") for name in listed["sample"]]
    listed = listed.drop_duplicates()
    for name in listed["sample"][listed["sample"].duplicated()]:
        raise InputError(f"{where}: sample {name!r} is in two groups; keep one.")
    alone = ~listed["group"].duplicated(keep=False)
    if alone.all():
        raise InputError(f"{where}: no group has two samples; give replicates the same group.")
    if alone.any():
        message = f"{where}: groups of one sample are left out: {some([*listed['group'][alone]])}."
        warnings.warn(message, InputWarning, stacklevel=3)
    samples = listed[~alone].reset_index(drop=True)
    slide = samples["sample"].map(slides)
    return samples.assign(section=measures.number_sections(samples["group"], slide), slide=slide)


def _tables(results: ResultsFolder, samples: pd.DataFrame, executor: Executor) -> Tables:
    limit = max(_FEWEST_POOLED, _POOLED // len(samples))
    picked = {row: own[representative(own, limit)] for row, own, *_ in _cells(results, samples)}
    subsamples = [picked[row] for row in samples.index]

    own = _by_sample(results, samples, "threshold")
    thresholds = {"with": own, "without": _pooled(results, samples, subsamples, executor)}
    # One scale for all samples corrects nothing, but weighs the markers as normalization does.
    scales = {"with": own, "without": np.tile(pd.DataFrame(own).median(), (len(own), 1))}
    limit = max(_FEWEST_CLUSTERED, _CLUSTERED // len(samples))
    subsamples = [cells[representative(cells, limit)] for cells in subsamples]
    parts = []
    for normalization, scale in scales.items():
        scaled = [cells / factors for cells, factors in zip(subsamples, scale, strict=True)]
        fit = partial(fit_clusters, scaled, backend=executor.backend)
        models = executor.map(fit, measures.CLUSTER_COUNTS)
        tables = _compare(results, samples, thresholds[normalization], scale, models)
        for table in tables.values():
            table.insert(0, "normalization", normalization)
        parts.append(tables)
    joined = {name: pd.concat([p[name] for p in parts], ignore_index=True) for name in parts[0]}
    return {"summary": measures.summarize(joined), **joined}


def _by_sample(results: ResultsFolder, samples: pd.DataFrame, column: str) -> np.ndarray:
    """A column of the thresholds, as `samples` by markers."""
    return by_sample_and_marker(results, column).loc[samples["sample"]].to_numpy()


def _cells(
    results: ResultsFolder, samples: pd.DataFrame, over_nucleus: Sequence[str] = ()
) -> Iterator[tuple[int, np.ndarray, np.ndarray | None, OverNucleus]]:
    """Each row of `samples`: its usable cells' values, positions, and those means over nuclei."""
    row_of = {name: row for row, name in samples["sample"].items()}
    for slide in samples["slide"].unique():
        called, stored = Called.read(results, slide), SlideCells.stored(results, slide)
        is_excluded, read = called.excluded.codes >= 0, partial(results.judged, slide)
        for name, rows, values, xy in stored.by_sample(is_excluded, read, called.xy):
            if name in row_of:
                yield row_of[name], values, xy, stored.over_nucleus(over_nucleus, name, rows, xy)


def _pooled(
    results: ResultsFolder, samples: pd.DataFrame, subsamples: list[np.ndarray], executor: Executor
) -> np.ndarray:
    """For each sample, the thresholds of its group's cells together, by the run's own method."""
    how = results.normalization
    settings = Settings(method=how.method, rule=how.rule)
    markers = results.markers
    used = results.pair_scores[results.pair_scores["used"].astype(bool)]

    def find(rows: np.ndarray) -> np.ndarray:
        partners = used[used["sample"].isin(samples["sample"][rows])].groupby("marker")["partner"]
        pairs = {marker: sorted(set(names)) for marker, names in partners}
        pooled = Sample("pooled", markers, np.concatenate([subsamples[row] for row in rows]))
        found = find_thresholds([pooled], pairs, settings, executor.backend)[0]
        return found.set_index("marker")["threshold"].reindex(markers).to_numpy(float)

    groups = list(samples.groupby("group", sort=False).indices.values())
    thresholds = np.empty((len(samples), len(markers)))
    for rows, found in zip(groups, executor.map(find, groups), strict=True):
        thresholds[rows] = found
    return thresholds


def _compare(
    results: ResultsFolder,
    samples: pd.DataFrame,
    thresholds: np.ndarray,
    scales: np.ndarray,
    models: list[Model],
) -> Tables:
    """Count every sample's positive cells, clusters and types, and compare them in each group."""
    naming, markers = Naming(results.cell_type_rules), results.markers
    backgrounds, doubts = (_by_sample(results, samples, name) for name in ("background", "doubt"))
    known, positive = np.zeros((2, *thresholds.shape), np.int64)
    sizes = [np.zeros((len(samples), len(model.centres))) for model in models]
    types = np.zeros((len(samples), len(naming.names)))
    for row, cells, xy, inner in _cells(results, samples, naming.markers):
        normalized = cells / thresholds[row]
        known[row] = np.isfinite(normalized).sum(axis=0)
        positive[row] = is_positive(normalized).sum(axis=0)
        for model, size in zip(models, sizes, strict=True):
            clusters = assign_clusters(model, cells / scales[row])
            size[row] = np.bincount(clusters[clusters >= 0], minlength=size.shape[1])
        levels = thresholds[row], backgrounds[row], doubts[row]
        codes = naming.name(markers, normalized, *levels, xy, inner).codes
        types[row] = np.bincount(codes, minlength=len(naming.names))

    counts = pd.DataFrame(np.where(known > 0, positive, np.nan), columns=markers)
    rows = samples[["sample", "group", "section"]].merge(pd.Series(markers, name="marker"), "cross")
    types_seen = pd.DataFrame(types[:, types.any(axis=0)])
    by_k = [measures.sample_correlations(pd.DataFrame(size), samples) for size in sizes]
    compositions = pd.concat(by_k, keys=measures.CLUSTER_COUNTS, names=["clusters"])
    return {
        "positive_counts": rows.assign(
            threshold=thresholds.ravel(), cells=known.ravel(), positive=counts.to_numpy().ravel()
        ),
        "core_correlation": measures.sample_agreement(counts, known, samples),
        "marker_correlation": measures.marker_correlations(counts, samples),
        "variation": measures.variation(counts, samples),
        "cluster_correlation": compositions.reset_index(level="clusters"),
        "type_correlation": measures.sample_correlations(types_seen, samples),
    }
