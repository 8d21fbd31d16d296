"""Write `report.html` from a results folder, a few slides in memory at a time."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.executor.executor import Executor
from gpu_restore.io.atomic import atomic, read_json
from gpu_restore.io.results.called import type_names, zone_names
from gpu_restore.io.results.layout import COMPARED, REPORT
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.records import SlideRecord
from gpu_restore.io.results.summary import by_sample_and_marker
from gpu_restore.io.sheets.sheet import guard, read_written
from gpu_restore.markers.names import counted
from gpu_restore.phenotype.rules import AMBIGUOUS, UNKNOWN
from gpu_restore.pipeline.report.gather import Gathered, SampleRows, gather
from gpu_restore.pipeline.report.pictures import add_pictures
from gpu_restore.report import attention, embedding, evaluation, phenotypes
from gpu_restore.report.attention import Finding, some
from gpu_restore.report.composition import composition_section, legend
from gpu_restore.report.page import Html, page
from gpu_restore.report.squares import Detail, choose_partners, score_grids
from gpu_restore.report.views import ASSETS, pair_scores_section, review_section, tissue_section

_MOST_BYTES = 24_000_000


def write_report(results: ResultsFolder, executor: Executor) -> Path:
    """The caller holds the folder's lock."""
    if results.is_normalized and results.samples:
        text = _whole_page(results, executor)
    else:
        part = attention.attention_section(_slide_findings(results), [], [])
        text = page(_title(results), "No sample has thresholds.", [part])
    with atomic(path := results.file(results.path / REPORT)) as temporary:
        temporary.write_bytes(text.encode())
    return path


def plotted_pairs(results: ResultsFolder, detail: Detail) -> pd.DataFrame:
    """Each square's partners, with the borders of their negative controls."""
    pairs = choose_partners(results.pair_scores, detail.partners)
    return pairs.merge(results.controls.astype(pairs.dtypes[:3]), "left")


def gate_data(results: ResultsFolder, flagged: pd.DataFrame) -> dict[str, Any]:
    """What the scripts that the report shares with the viewer need, besides the samples."""
    rows = pd.Index(list(results.samples)).get_indexer(flagged["sample"]).tolist()
    columns = pd.Index(results.markers).get_indexer(flagged["marker"]).tolist()
    return {
        "markers": results.markers,
        "flagged": list(zip(rows, columns, flagged["kind"], strict=True)),
        "signs": attention.KINDS,
        "gates": results.gates,
    }


def _whole_page(results: ResultsFolder, executor: Executor) -> str:
    samples, markers = list(results.samples), results.markers
    detail = Detail.fit(len(results.thresholds))
    pairs = plotted_pairs(results, detail)
    types = type_names(results)
    # An image that is held in this process's memory cannot go to another.
    small = sum(results.record(slide).is_small for slide in results.slides)
    by_slide = executor if results.held_images else executor.for_small_slides(small)
    slides = _gather(results, pairs, detail, types, by_slide)
    flagged = attention.flag_squares(results.thresholds)
    rows = [row for slide in slides for row in slide.rows]
    findings = _slide_findings(results) + _sample_findings(results, rows)
    names, cohort_sections = _phenotypes(results, slides, types)
    maps = [found for slide in slides for found in slide.maps]
    sections = [
        review_section(pooled=results.normalization.scope == "global"),
        *([pair_scores_section()] if len(markers) > 1 else []),
        *([tissue_section()] if maps else []),
        *cohort_sections,
        *_embedding(results, slides, executor),
        *_evaluation(results),
        *_comparison(results),  # last, where `compare` replaces it
    ]
    keys = {"types": types, "zones": zone_names(results), "clusters": names}
    data = {
        **gate_data(results, flagged),
        "samples": rows,
        "maps": maps,
        "keys": {kind: legend(own) for kind, own in keys.items()},
        # Corrections that wait in a browser belong to a sample's input, whatever else is added.
        "inputs": [_input_key(results.record(slide)) for slide in results.samples.values()],
        "sheetNames": _for_sheets([*samples, *markers, *(gate[0] for gate in results.gates)]),
    }

    # The pictures get the room that everything else has left.
    first = attention.attention_section(findings, samples, markers)
    rest = page(_title(results), _summary(results, rows), [first, *sections], {}, ASSETS)
    room = _MOST_BYTES - len(rest.encode()) - len(json.dumps(data))
    findings += add_pictures(results, rows, flagged, pairs, room, by_slide)
    first = attention.attention_section(findings, samples, markers)
    return page(_title(results), _summary(results, rows), [first, *sections], data, ASSETS)


def _gather(
    results: ResultsFolder,
    pairs: pd.DataFrame,
    detail: Detail,
    types: list[str],
    executor: Executor,
) -> list[Gathered]:
    samples = list(results.samples)
    grids = score_grids(results.pair_scores, samples, results.markers)
    own = {sample: SampleRows([], [], grid) for sample, grid in zip(samples, grids, strict=True)}
    for row in results.thresholds.to_dict("records"):
        own[row["sample"]].thresholds.append(row)
    for row in pairs.to_dict("records"):
        own[row["sample"]].pairs.append(row)
    by_slide = defaultdict(list)
    for sample, slide in results.samples.items():
        by_slide[slide].append(own[sample])
    largest = max(results.record(slide).task_bytes for slide in by_slide)
    clusters = results.composition["cluster"].nunique()
    work = partial(gather, results, detail, clusters, types, executor)
    return executor.distribute(work, list(by_slide.items()), memory=largest)


def _slide_findings(results: ResultsFolder) -> list[Finding]:
    failed = []
    for slide, why in results.failed.items():
        # The page is sent to others, and a path can hold a patient's name.
        why = why.replace(results.outcomes[slide].source, slide)
        if re.search(r"(^|[\s'\"(])(/|[A-Z]:\\)\S|://", why):
            why = "One of its files could not be used. The reason is in run.json."
        failed.append(Finding("failed slide", slide, why))
    notes = [(slide, note) for slide in results.slides for note in results.record(slide).notes]
    return failed + attention.about_slides("note", notes)


def _sample_findings(results: ResultsFolder, rows: list[dict[str, Any]]) -> list[Finding]:
    found = [
        *attention.threshold_findings(results.thresholds),
        *attention.outlying_samples(results.thresholds, {r["name"]: r["cells"] for r in rows}),
        *attention.left_out(rows),
        *_mended(results),
    ]
    return sorted(found, key=lambda each: each.kind == "unpaired")  # the least pressing come last


def _mended(results: ResultsFolder) -> Iterator[Finding]:
    """What was put right without being asked for."""
    where = "The tissue map shows where."
    uneven = [name for own in results.normalization.slides.values() for name in own.levellings]
    if uneven:
        text = f"An uneven background was levelled before gating. {where}"
        yield Finding("levelled", some(uneven, "samples"), text, uneven[0], amount=len(uneven))
    images = {slide: results.record(slide).image for slide in results.slides}
    if hot := {s: i.hot_pixels.count for s, i in images.items() if i and i.hot_pixels.count}:
        text = f"Each was given its neighbours' value before measuring. {where}"
        yield Finding("hot pixels", some(list(hot), "slides"), text, amount=sum(hot.values()))


def _phenotypes(
    results: ResultsFolder, slides: list[Gathered], types: list[str]
) -> tuple[list[str], list[Html]]:
    """The clusters' names, and the parts of the page that show clusters and types."""
    samples, markers = list(results.samples), results.markers

    def by_sample(table: pd.DataFrame, columns: str, values: str) -> pd.DataFrame:
        return table.pivot(index="sample", columns=columns, values=values).reindex(samples)

    counts, names, parts = by_sample(results.composition, "cluster", "cells"), [], []
    if (sizes := counts.sum().to_numpy()).any():
        sums = np.sum([slide.profiles for slide in slides], axis=0)
        absent = by_sample(results.thresholds, "marker", "compartment")[markers] == ""
        lacking = (counts.to_numpy() > 0).T @ absent.to_numpy(bool)
        names = phenotypes.cluster_names(sums, markers, sizes, lacking)
        parts.append(phenotypes.clusters_section(sums, markers, sizes, names))
    clusters = counts.iloc[:, : len(names)].set_axis(names, axis=1)
    typed = by_sample(results.cell_types(), "cell_type", "cells")
    typed = typed.reindex(columns=[] if set(typed) <= {AMBIGUOUS, UNKNOWN} else types)
    if names or len(typed.columns):
        metadata = results.metadata.set_index("sample")
        parts.insert(0, composition_section(typed, clusters, metadata, results.sample_quality))
    return names, parts


def _embedding(results: ResultsFolder, slides: list[Gathered], executor: Executor) -> list[Html]:
    picked = [values for slide in slides for values in slide.subsamples]
    sample_of = np.repeat(np.arange(len(picked)), [len(values) for values in picked])
    if len(sample_of) < embedding.FEWEST_CELLS or len(set(sample_of)) < 2:
        return []
    samples, levels = list(results.samples), by_sample_and_marker(results, "threshold")
    raw = np.concatenate(picked)
    normalized = raw / levels.to_numpy()[sample_of]
    shared = embedding.shared_markers(normalized)
    # Before: one scale per marker for the whole cohort, so the two differ by normalization alone.
    pooled = raw[:, shared] / levels.loc[:, shared].median().to_numpy()
    before, after = executor.distribute(embedding.embed, [pooled, normalized[:, shared]])
    return [embedding.embedding_section(before, after, sample_of, samples, shared.sum())]


def _evaluation(results: ResultsFolder) -> list[Html]:
    folder = results.path / "evaluation"
    if not results.file(folder / "summary.csv").exists():
        return []
    paths = {name: folder / f"{name}.csv" for name in evaluation.TABLES}
    tables = {n: read_written(path, evaluation.TEXT) for n, path in paths.items() if path.exists()}
    return [evaluation.evaluation_section(tables, results.samples)]


def _comparison(results: ResultsFolder) -> list[Html]:
    if not (asked := read_json(results.file(results.path / COMPARED))):
        return []
    from gpu_restore.pipeline.compare import compared  # SciPy's tests are slow to import

    return [compared(results, asked["by"], asked["unit"])[2]]


def _input_key(record: SlideRecord) -> str:
    return record.image.fingerprint[-12:] if record.image else record.table_key[:12]


def _for_sheets(names: list[str]) -> list[tuple[str, str]]:
    """The names that a spreadsheet would take for formulas, each with its spelling in a CSV."""
    return [(name, guard(name)) for name in names if guard(name) != name]


def _title(results: ResultsFolder) -> str:
    return f"gpu_restore: {results.path.name}"


def _summary(results: ResultsFolder, rows: list[dict[str, Any]]) -> str:
    counts = {"slide": len(results.slides), "sample": len(rows), "marker": len(results.markers)}
    counts["usable cell"] = sum(row["cells"] for row in rows)
    parts = [counted(count, name) for name, count in counts.items()]
    how = results.normalization
    parts += [f"method: {how.method}", f"rule: {how.rule}", f"scope: {how.scope}"]
    return " \u00b7 ".join(parts)
