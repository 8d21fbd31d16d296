"""Stored cells to thresholds, normalized values and clusters, a few slides in memory at a time."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gpu_restore import __version__
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import bar
from gpu_restore.inputs.options import Normalizing
from gpu_restore.io.paths import checksum
from gpu_restore.io.results.layout import COHORT_PARTS, COHORT_SHEETS, RULES, slide_path
from gpu_restore.io.results.records import Normalization, Outcomes, finished, make_key
from gpu_restore.io.sheets.regions import write_regions
from gpu_restore.io.sheets.sheet import write_sheet
from gpu_restore.io.sheets.user_sheets import read_rules
from gpu_restore.io.tables.cell_files import is_whole, read_positions, write_table
from gpu_restore.limits import check_clusters
from gpu_restore.markers.channel import Channel
from gpu_restore.phenotype.built_in import built_in_rules
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.phenotype.clusters import fit_clusters, numbering_by_size
from gpu_restore.pipeline.folder.corrections import Corrections
from gpu_restore.pipeline.folder.store import Store
from gpu_restore.pipeline.normalize.study import composition, study_tables
from gpu_restore.positions import is_placed
from gpu_restore.qc.folds import outline
from gpu_restore.steps.choices import Gating, markers_of, read_gating
from gpu_restore.steps.divide import Divided, divide
from gpu_restore.steps.screen import ARTEFACT
from gpu_restore.steps.slide_cells import SlideCells, each_slide_table
from gpu_restore.steps.thresholds import Looks, gate_cohort
from gpu_restore.tma.regions import Region


@dataclass(frozen=True)
class Choices:
    gating: Gating
    clusters: int
    naming: Naming


def read_choices(panels: list[list[Channel]], options: Normalizing, kept: Corrections) -> Choices:
    markers, clusters = markers_of(panels), 0 if options.clusters is None else options.clusters
    gating, source = read_gating(markers, options), options.cell_types
    gating = replace(gating, cleaning=gating.cleaning._replace(drawn=kept.drawn))
    check_clusters(clusters)
    given = None if source is None else read_rules(source, kept.markers_for_rules(markers))
    rules = kept.with_rules(given, source, markers)
    if rules is None:
        rules = built_in_rules(markers)
    return Choices(gating, int(clusters), Naming(rules))


def normalize_cohort(
    outcomes: Outcomes,
    choices: Choices,
    store: Store,
    executor: Executor,
    progress: bool,
    early: Looks | None = None,
) -> Normalization:
    """Make the cohort's outputs unless they are up to date, and describe them.

    The gates must be under the samples' own names.
    """
    how, naming, work, records = choices.gating, choices.naming, store.swap.work, finished(outcomes)
    key = make_key(
        [(r.name, r.table_key, r.channels, r.pixel_size) for r in records],
        [list(outcomes), choices.clusters, naming.rules.to_dict("list"), executor.backend.name],
        [how.settings, how.scope, how.pairs, sorted(how.gates.rows), how.cleaning],
    )
    if (last := store.normalization) and last.key == key and _is_intact(last, store.out):
        return last

    slides = [SlideCells.open(record, store.path(record, "cells")) for record in records]
    by_slide = executor.for_small_slides(sum(record.is_small for record in records))
    with bar("Thresholds", progress) as shown:
        gated = gate_cohort(slides, how, by_slide, shown.update, early)
    divided, thresholds = divide(gated.slides, gated.thresholds), gated.thresholds
    with bar("Clusters", progress, 3) as shown:
        levels = (row for slide in divided for row in slide.thresholds)
        subsamples = [cells / row for cells, row in zip(gated.subsamples, levels, strict=True)]
        fit = partial(fit_clusters, each=executor.map)
        model = executor.call(fit, subsamples, choices.clusters, executor.backend)
        shown.update(1)
        count = partial(Divided.count, model=model, naming=naming, executor=by_slide)
        found = each_slide_table(count, divided, slides, by_slide, shown.update)
        counted = [each for own, _ in found for each in own]
        sizes = np.reshape([each.clusters for each in counted], (len(counted), len(model.centres)))
        numbering = numbering_by_size(sizes.sum(axis=0))
        for _, calls in found:
            calls[0] = numbering[calls[0]]
        (work / "normalized").mkdir()
        tables = [(slide, calls) for slide, (_, calls) in zip(divided, found, strict=True)]
        write = partial(_write, work, naming.names, by_slide)
        each_slide_table(write, tables, slides, by_slide, shown.update)
    shares = np.ravel([each.shares for each in counted])
    sheets = {
        "thresholds.csv": thresholds.assign(positive_fraction=shares),
        "pair_scores.csv": gated.pair_scores,
        "controls.csv": gated.controls,
        "composition.csv": composition(records, sizes[:, np.argsort(numbering[:-1])]),
        RULES: naming.rules,
        **study_tables(records, thresholds, naming, counted),
    }
    for name, table in sheets.items():
        write_sheet(table, work / name)
    outlines = sorted(f"{d}/{p.name}" for d in COHORT_PARTS for p in work.glob(f"{d}/*.geojson"))
    store.replace_cohort()
    return Normalization(
        **asdict(how.settings),
        **how.cleaning._asdict(),
        scope=how.scope,
        clusters=choices.clusters,
        release=__version__,
        pairs=how.pairs,
        gates=[list(gate) for gate in how.gates.rows],
        kmeans=model.engine,
        compartments={s.record.name: {m: s.compartments[m] for m in s.markers} for s in slides},
        slides={r.name: own for r, own in zip(records, gated.screenings, strict=True)},
        checksums={name: checksum(work / name) for name in (*COHORT_SHEETS, *outlines)},
        key=key,
    )


def _is_intact(last: Normalization, out: Path) -> bool:
    same = ((out / n).is_file() and checksum(out / n) == then for n, then in last.checksums.items())
    return all(same) and all(is_whole(slide_path(out, "normalized", s)) for s in last.slides)


def _write(
    work: Path, types: list[str], executor: Executor, given: tuple[Divided, np.ndarray]
) -> None:
    """A slide's normalized table, and the outlines of its artefacts and suspect cells."""
    (divided, calls), slide = given, given[0].cells
    name, is_artefact = slide.record.name, slide.reasons == ARTEFACT
    write_table(divided.batches(calls, types, executor.ahead), slide_path(work, "normalized", name))
    is_suspect = np.bincount(slide.suspect_rows, minlength=len(is_artefact)) > 0
    if not (is_artefact | is_suspect).any() or (xy := read_positions(slide.table)) is None:
        return
    index = np.where(is_placed(xy), slide.sample_index(), -1)
    xy *= slide.record.pixels_per_unit or 1.0
    for part, is_chosen in (("artefacts", is_artefact), ("suspects", is_suspect)):
        own = {slide.samples[i]: index == i for i in np.unique(index[is_chosen]) if i >= 0}
        if regions := [Region(n, outline(xy[rows], is_chosen[rows])) for n, rows in own.items()]:
            write_regions(regions, slide_path(work, part, name), part[:-1].title())
