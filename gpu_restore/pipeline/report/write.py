"""Write `report.html` from a results folder, a few slides in memory at a time."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.io.folder import atomic
from gpu_restore.io.results import ResultsFolder
from gpu_restore.io.sheets import guarded, read_written
from gpu_restore.pipeline.execution.runner import Runner
from gpu_restore.pipeline.report.gather import Gathered, SlideRows, gather
from gpu_restore.pipeline.report.pictures import add_pictures
from gpu_restore.report import attention, embedding, evaluation, phenotypes
from gpu_restore.report.attention import Finding
from gpu_restore.report.page import COLOURS, Html, page
from gpu_restore.report.squares import Detail, choose_partners
from gpu_restore.report.views import ASSETS, pair_scores_section, review_section, tissue_section

_MOST_BYTES = 24_000_000
_MEMORY, _BYTES_PER_VALUE = 2 << 30, 24  # a task holds about three copies of a slide's values


def write_report(results: ResultsFolder, runner: Runner) -> Path:
    """The caller holds the folder's lock."""
    if results.is_normalized and results.samples:
        text = _whole_page(results, runner)
    else:
        part = attention.attention_section(_slide_findings(results), [], [])
        text = page(_title(results), "No sample has thresholds.", [part])
    path = results.path / "report.html"
    with atomic(path) as temporary:
        temporary.write_bytes(text.encode())
    return path


def _whole_page(results: ResultsFolder, runner: Runner) -> str:
    samples, markers = list(results.samples), results.markers
    detail = Detail.fit(len(results.thresholds))
    pairs = choose_partners(results.pair_scores, detail.partners)
    slides = _gather(results, pairs, detail, runner)
    flagged = attention.flag_squares(results.thresholds)
    rows = [row for slide in slides for row in slide.rows]
    findings = _slide_findings(results) + _sample_findings(results, flagged, rows)
    names, cohort_sections = _phenotypes(results, slides)
    maps = [found for slide in slides for found in slide.maps]
    sections = [
        review_section(pooled=results.normalization.scope == "global"),
        *([pair_scores_section()] if len(markers) > 1 else []),
        *([tissue_section()] if maps else []),
        *cohort_sections,
        *_embedding(results, slides, runner),
        *_evaluation(results.path / "evaluation"),
    ]
    squares = zip(flagged["sample"], flagged["marker"], flagged["kind"], strict=True)
    data = {
        "markers": markers,
        "samples": rows,
        "flagged": [[samples.index(s), markers.index(m), kind] for s, m, kind in squares],
        "signs": attention.KINDS,
        "maps": maps,
        "clusters": names,
        "colours": COLOURS,
        "gates": [
            [*_for_sheets([sample, marker]), *rest] for sample, marker, *rest in results.gates
        ],
        "sheetNames": {"samples": _for_sheets(samples), "markers": _for_sheets(markers)},
    }

    def whole() -> str:
        first = attention.attention_section(findings, samples, markers)
        return page(_title(results), _summary(results, rows), [first, *sections], data, ASSETS)

    # The pictures get the room that everything else has left.
    room = _MOST_BYTES - len(whole().encode())
    findings += add_pictures(results, rows, flagged, pairs, room, runner)
    return whole()


def _gather(
    results: ResultsFolder, pairs: pd.DataFrame, detail: Detail, runner: Runner
) -> list[Gathered]:
    thresholds, scores = results.thresholds, results.pair_scores
    slides = list(dict.fromkeys(results.samples.values()))
    tables = [
        dict(list(table.groupby(table["sample"].map(results.samples))))
        for table in (thresholds, pairs, scores)
    ]
    parts = [SlideRows(slide, *(t.get(slide, scores[:0]) for t in tables)) for slide in slides]
    largest = max(results.record(slide).cells for slide in slides) * len(results.markers)
    at_once = int(np.clip(_MEMORY // max(1, largest * _BYTES_PER_VALUE), 1, runner.workers))
    work = partial(
        gather, results, detail, results.composition["cluster"].nunique(), runner.backend
    )
    return runner.map(work, parts, at_once=at_once)


def _slide_findings(results: ResultsFolder) -> list[Finding]:
    findings = [Finding("failed slide", slide, why) for slide, why in results.failed.items()]
    slides_of: dict[str, list[str]] = {}
    for slide in results.slides:
        for note in results.record(slide).notes:
            slides_of.setdefault(note, []).append(slide)
    return findings + [
        Finding("note", attention.some(s, "slides"), n) for n, s in slides_of.items()
    ]


def _sample_findings(
    results: ResultsFolder, flagged: pd.DataFrame, rows: list[dict[str, Any]]
) -> list[Finding]:
    unpaired = flagged["kind"] == "unpaired"
    return [
        *attention.threshold_findings(flagged[~unpaired]),
        *attention.outlying_samples(results.thresholds, {r["name"]: r["cells"] for r in rows}),
        *attention.left_out(rows),
        *attention.threshold_findings(flagged[unpaired]),
    ]


def _phenotypes(results: ResultsFolder, slides: list[Gathered]) -> tuple[list[str], list[Html]]:
    """The clusters' names, and the parts of the page that show them."""
    counts = results.composition.pivot(index="sample", columns="cluster", values="cells")
    if not counts.to_numpy().any():
        return [], []
    counts = counts.reindex(list(results.samples))
    sums = np.sum([slide.profiles for slide in slides], axis=0)
    sizes = counts.sum().to_numpy()
    names = phenotypes.cluster_names(sums, results.markers, sizes)
    types = pd.DataFrame([own for slide in slides for own in slide.types], counts.index).fillna(0)
    return names, [
        phenotypes.clusters_section(sums, results.markers, sizes),
        phenotypes.composition_section(counts.set_axis(names, axis=1), types),
    ]


def _embedding(results: ResultsFolder, slides: list[Gathered], runner: Runner) -> list[Html]:
    picked = [values for slide in slides for values in slide.subsamples]
    sample_of = np.repeat(np.arange(len(picked)), [len(values) for values in picked])
    if len(sample_of) < embedding.FEWEST_CELLS or len(set(sample_of)) < 2:
        return []
    levels = results.thresholds.pivot(index="sample", columns="marker", values="threshold")
    levels = levels.reindex(index=list(results.samples), columns=results.markers)
    raw = np.concatenate(picked)
    shared = embedding.shared_markers(raw / levels.to_numpy()[sample_of])
    levels, raw = levels.loc[:, shared], raw[:, shared]
    # Before: one scale per marker for the whole cohort, so the two differ by normalization alone.
    scaled = [raw / levels.median().to_numpy(), raw / levels.to_numpy()[sample_of]]
    before, after = runner.map(embedding.embed, scaled)
    return [
        embedding.embedding_section(before, after, sample_of, list(results.samples), shared.sum())
    ]


def _evaluation(folder: Path) -> list[Html]:
    if not (folder / "summary.csv").exists():
        return []
    tables = {n: read_written(folder / f"{n}.csv", evaluation.TEXT) for n in evaluation.TABLES}
    return [evaluation.evaluation_section(tables)]


def _for_sheets(names: list[str]) -> list[str]:
    return list(guarded(pd.DataFrame({"name": names}))["name"])


def _title(results: ResultsFolder) -> str:
    return f"gpu_restore: {results.path.name}"


def _summary(results: ResultsFolder, rows: list[dict[str, Any]]) -> str:
    counts = {
        "slide": len(results.slides),
        "sample": len(rows),
        "marker": len(results.markers),
        "usable cell": sum(row["cells"] for row in rows),
    }
    how = results.normalization
    parts = [f"{count:,} {name}{'s' * (count != 1)}" for name, count in counts.items()]
    return " \u00b7 ".join(
        [*parts, *(f"{name}: {getattr(how, name)}" for name in ("method", "rule", "scope"))]
    )
