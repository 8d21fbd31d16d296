"""Stored cells to thresholds, normalized values and clusters, a few slides in memory at a time."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from gpu_restore import __version__
from gpu_restore.backends import Backend
from gpu_restore.io.tables.cell_files import is_whole, write_table
from gpu_restore.io.results.layout import COHORT_SHEETS, RULES, slide_path
from gpu_restore.io.paths import checksum
from gpu_restore.io.results.records import Normalization, Outcomes, Screening, finished, panels_of
from gpu_restore.io.sheets.sheet import write_sheet
from gpu_restore.phenotype.clusters import Model, fit_clusters, numbering_by_size
from gpu_restore.steps.gates import Gates
from gpu_restore.executor.progress import bar
from gpu_restore.executor.executor import Runner
from gpu_restore.steps.workspace import OnDisk
from gpu_restore.pipeline.folder.store import Store, make_key
from gpu_restore.steps.choices import Choices
from gpu_restore.steps.divide import Divided, divide
from gpu_restore.steps.screen import write_outlines
from gpu_restore.steps.slide_cells import Cohort, SlideCells
from gpu_restore.pipeline.normalize.study import composition, study_tables
from gpu_restore.steps.thresholds import gate_cohort
from gpu_restore.inputs.sampling import require_distinct


def check_samples(outcomes: Outcomes, choices: Choices) -> Gates:
    """Refuse samples that share a name and gates that fit none; return the gates."""
    records = finished(outcomes)
    require_distinct(sample for record in records for sample in record.samples)
    return choices.gates.named(
        panels_of(outcomes), list(outcomes.keys() - {record.name for record in records})
    )


def normalize_cohort(
    outcomes: Outcomes, choices: Choices, store: Store, runner: Runner, progress: bool
) -> Normalization:
    """Make the cohort's outputs unless they are up to date, and describe them.

    The gates of `choices` are the ones to use, under the samples' own names.
    """
    gates, work = choices.gates, store.swap.work
    workspace = OnDisk(work)
    slides = [
        SlideCells.open(number, record, store.path(record, "cells"), workspace)
        for number, record in enumerate(finished(outcomes))
    ]
    sizes_of_pixels = [record.pixel_size for record in finished(outcomes)]
    key = _key(slides, [list(outcomes), sizes_of_pixels], choices, gates, runner.backend)
    if store.normalization and store.normalization.key == key and _is_intact(slides, store):
        return store.normalization

    with bar("Thresholds", 1, progress) as shown:
        cohort, screened, (thresholds, scores, controls) = gate_cohort(
            Cohort(slides, runner), choices, gates, shown.update
        )
    divided = divide(cohort, thresholds)
    with bar("Clusters", 3, progress) as shown:
        model = runner.call(_fit, divided, choices.clusters, runner.backend)
        shown.update(1)
        count = partial(Divided.count, model=model, naming=choices.naming)
        counted = [each for slide in cohort.map(count, divided, shown.update) for each in slide]
        sizes = np.reshape([each.clusters for each in counted], (len(counted), len(model.centres)))
        numbering = numbering_by_size(sizes.sum(axis=0))
        (work / "normalized").mkdir()
        cohort.map(partial(_write, work, numbering, choices.naming.names), divided, shown.update)
    spoilt = [
        (slide, found, record.pixels_per_unit or 1.0)
        for slide, record, found in zip(cohort.slides, finished(outcomes), screened, strict=True)
        if "artefact" in found.excluded or found.suspects
    ]
    runner.map(partial(_write_outlines, work), spoilt)
    sheets = {
        "thresholds.csv": thresholds.assign(
            positive_fraction=np.ravel([c.shares for c in counted])
        ),
        "pair_scores.csv": scores,
        "controls.csv": controls,
        "composition.csv": composition(cohort.samples, sizes[:, np.argsort(numbering[:-1])]),
        RULES: choices.naming.rules,
        **study_tables(finished(outcomes), thresholds, choices.naming, counted),
    }
    for name, table in sheets.items():
        write_sheet(table, work / name)
    store.replace_cohort()
    return Normalization(
        **asdict(choices.settings),
        scope=choices.scope,
        clusters=choices.clusters,
        release=__version__,
        pairs=choices.pairs,
        **choices.cleaning._asdict(),
        gates=[list(gate) for gate in gates.rows],
        kmeans=model.engine,
        compartments={s.slide: {m: s.compartments[m] for m in s.markers} for s in slides},
        slides={slide.slide: found for slide, found in zip(slides, screened, strict=True)},
        checksums={name: checksum(work / name) for name in COHORT_SHEETS},
        key=key,
    )


def _key(
    slides: list[SlideCells], about: list, choices: Choices, gates: Gates, backend: Backend
) -> str:
    """A hash of everything that the cohort's outputs depend on."""
    rules = choices.naming.rules.to_dict("list")
    how = (
        choices.settings,
        choices.scope,
        choices.clusters,
        choices.pairs,
        sorted(gates.rows),
        rules,
    )
    return make_key(
        [(s.slide, s.key, s.channels) for s in slides], about, how, choices.cleaning, backend.name
    )


def _is_intact(slides: list[SlideCells], store: Store) -> bool:
    sheets = ((store.out / name).exists() and name not in store.edited for name in COHORT_SHEETS)
    return all(sheets) and all(
        is_whole(slide_path(store.out, "normalized", s.slide)) for s in slides
    )


def _fit(divided: list[Divided], count: int, backend: Backend) -> Model:
    return fit_clusters(
        [values for slide in divided for values in slide.subsamples()], count, backend
    )


def _write(work: Path, numbering: np.ndarray, types: list[str], slide: Divided) -> None:
    write_table(slide.batches(numbering, types), slide_path(work, "normalized", slide.cells.slide))


def _write_outlines(work: Path, given: tuple[SlideCells, Screening, float]) -> None:
    write_outlines(*given, work)
