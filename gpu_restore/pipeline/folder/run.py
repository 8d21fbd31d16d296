"""A running command: it locks a results folder, opens the workers, and writes `run.json` last."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_restore.errors import BackendError, InputWarning
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.opening import open_executor
from gpu_restore.executor.progress import timed
from gpu_restore.inputs.naming import is_path, refuse_overwriting
from gpu_restore.inputs.options import CohortCommand, Normalizing
from gpu_restore.inputs.understood import understood
from gpu_restore.io.images.image import Image
from gpu_restore.io.paths import local_path
from gpu_restore.io.results.folder import TemporaryFolder, claim, scratch
from gpu_restore.io.results.layout import REPORT, RESERVED, RULES
from gpu_restore.io.results.reader import NextResults, ResultsFolder
from gpu_restore.io.results.records import (
    FailedSlide,
    Normalization,
    Outcomes,
    SlideRecord,
    finished,
    read_outcomes,
    screened,
)
from gpu_restore.markers.names import matches, some
from gpu_restore.pipeline.folder.corrections import Corrections
from gpu_restore.pipeline.folder.describe import describe_run
from gpu_restore.pipeline.folder.store import Store
from gpu_restore.report.page import is_whole_page
from gpu_restore.steps.gates import named

if TYPE_CHECKING:
    from gpu_restore.inputs.images import Slide
    from gpu_restore.inputs.tables import TableSlide

Metadata = dict[str, dict[str, str]]  # columns of text, by the name of a slide or a sample


@dataclass
class Run:
    command: str
    options: CohortCommand
    slides: Sequence[Slide | TableSlide]
    metadata: Metadata  # as the option gave it
    corrections: Corrections
    store: Store
    executor: Executor
    temporary: TemporaryFolder | None
    started: float  # before the inputs were opened
    timings: dict[str, float] = field(default_factory=dict)
    is_importing: bool = False

    def import_ahead(self) -> None:
        """The last steps' libraries are slow to load, which would leave other threads idle.

        Call this when work begins that does not hold Python's lock. Only the first call counts.
        """
        is_needless = self.is_importing or self.store.normalization or self.executor.is_cluster
        if isinstance(self.options, Normalizing) and not is_needless:
            self.is_importing = True
            self.executor.offer(partial(_import_libraries, self.options))

    def finish(
        self, outcomes: Outcomes, normalization: Normalization | None = None, report: bool = False
    ) -> ResultsFolder:
        """Put the new results in place of the old, and tell the user what deserves a look."""
        store = self.store
        store.use(finished(outcomes))
        if normalization is None:
            if store.has_new_slides or _panels(outcomes) != _panels(read_outcomes(store.previous)):
                store.replace_cohort()
            else:  # the cells are as they were, so what was derived from them still holds
                normalization = store.normalization
        metadata, unmatched = self._metadata(outcomes)
        if normalization:
            outcomes = screened(outcomes, normalization)
            if normalization is not store.normalization or metadata != store.previous["metadata"]:
                normalization = store.add_metadata(normalization, metadata)
        others = store.others(list(outcomes))
        info = {
            **describe_run(self.command, self.options, self.executor),
            "slides": {name: outcome.to_json() for name, outcome in outcomes.items()},
            "other_slides": others,
            "metadata": metadata,
            **({"normalization": asdict(normalization)} if normalization else {}),
        }
        images = {s.name: s.held_image for s in self.slides if s.held_image is not None}
        if store.swap:
            store.swap.drop(store.out / REPORT)
        is_checked = self.command != "normalize"  # the images were opened, and are as measured
        if report and (store.swap or not is_whole_page(store.out / REPORT, is_checked)):
            from gpu_restore.pipeline.report.write import write_report

            store.swap.put(REPORT)
            with timed(self.timings, "report"):
                write_report(NextResults(store.swap, info, images, is_checked), self.executor)
        self.corrections.save(store.out, outcomes.keys() - {r.name for r in finished(outcomes)})
        self.timings["total"] = round(time.perf_counter() - self.started, 4)
        store.swap.commit("results", **info, timings=self.timings)
        for note in self._notes(outcomes, unmatched, others):
            warnings.warn(note, InputWarning, stacklevel=1)
        return ResultsFolder(store.out, images, keep=self.temporary)

    def _notes(self, outcomes: Outcomes, unmatched: list[str], others: list[str]) -> Iterator[str]:
        for name, outcome in outcomes.items():
            yield from (f"{name}: {note}" for note in outcome.notes)
            if isinstance(outcome, FailedSlide):
                yield f"{name} failed: {outcome.error}"
        yield from self.store.kept
        yield from self.corrections.notes
        yield from self._doubtful_corrections(finished(outcomes))
        if unmatched:
            yield f"--metadata names samples that this run lacks: {some(unmatched)}."
        if others:
            yield f"The files of {some(others)} stay in {self.store.out}, outside this cohort."

    def _doubtful_corrections(self, records: list[SlideRecord]) -> Iterator[str]:
        """Corrections go by name, and the cells under a name may now be others."""
        before = finished(read_outcomes(self.store.previous))
        was_in = {sample: record.name for record in before for sample in record.samples}
        moved = {s for r in records for s in r.samples if was_in.get(s, r.name) != r.name}
        if gates := [gate for gate in self.corrections.gates.values() if gate.sample in moved]:
            yield (
                f"The gates for {named(gates)} now apply to another table's samples of the same "
                "names; if those are other tissue, give --reset-corrections."
            )
        keys = {record.name: record.table_key for record in before}
        tables = (r for r in records if r.table and self.corrections.drawn.get(r.name))
        if changed := [r.name for r in tables if keys.get(r.name, r.table_key) != r.table_key]:
            yield (
                f"{some(changed)}: the table was read again, and its cells may have moved under "
                "the areas that were drawn on it; check those in the viewer."
            )

    def _metadata(self, outcomes: Outcomes) -> tuple[Metadata, list[str]]:
        """Each sample's columns: its slide's, then its own. Also the rows that fit nothing."""
        names = list({*outcomes, *(sample for r in finished(outcomes) for sample in r.samples)})
        meant = {typed: matches(typed, names) for typed in self.metadata}
        given = {fits[0]: self.metadata[typed] for typed, fits in meant.items() if len(fits) == 1}
        given |= {name: self.metadata[name] for name in names if name in self.metadata}
        earlier = self.store.previous.get("metadata", {})
        found = {}
        for slide in self.slides:
            if isinstance(record := outcomes[slide.name], SlideRecord):
                # The cells of a slide measured here earlier keep the columns that they had then.
                sources = [earlier] if self.command == "normalize" and record.image else []
                for sample in record.samples:
                    own = [slide.name, sample]
                    kept = [each.get(n, {}) for each in (*sources, slide.metadata) for n in own]
                    new = [given.get(name, {}) for name in own]
                    if merged := _merged(kept, new, self.command == "normalize"):
                        found[sample] = merged
        return found, [typed for typed, fits in meant.items() if len(fits) != 1]


@contextmanager
def open_run(
    command: str,
    options: CohortCommand,
    slides: Sequence[Slide | TableSlide],
    corrections: Corrections,
    started: float,
    images: Sequence[Image] = (),
) -> Iterator[Run]:
    metadata = _read_metadata(options.metadata)
    temporary = TemporaryFolder() if options.out is None else None
    out = temporary.path if temporary else local_path(options.out or "")
    files: list = [options.markers, options.metadata, options.regions, options.ignore_regions]
    given_back = []
    if isinstance(options, Normalizing):
        # The rules that a run wrote may be edited where they are, and given back.
        rules: Any = options.cell_types
        if is_path(rules) and local_path(rules).resolve() == (out / RULES).resolve():
            rules, given_back = None, [RULES]
        files += [options.pairs, options.gates, rules]
    refuse_overwriting(out, RESERVED, files + [file for s in slides for file in s.files(out)])
    local = any(slide.in_memory for slide in slides)
    with (
        claim(out, "results") as out,
        scratch(out) as work,
        open_executor(
            options.backend, options.workers, options.scheduler, local, images
        ) as executor,
    ):
        store = Store(out, work, given_back)
        run = Run(
            command, options, slides, metadata, corrections, store, executor, temporary, started
        )
        if executor.backend.name == "cuda" or not images:  # a GPU opens or tables are read next
            run.import_ahead()
        if not executor.call(Path.is_dir, work):  # a GPU that fails its self-check fails here too
            raise BackendError(
                f"The cluster's workers cannot see {out}; "
                "write the results to a disk that all nodes share."
            )
        if options.progress:
            print(*understood(slides), sep="\n", file=sys.stderr, flush=True)
        yield run


def _import_libraries(options: Normalizing) -> None:
    from gpu_restore.restore.curves import interpolate

    interpolate(*np.ones((3, 1, 1)))  # Numba loads itself and part of SciPy with its first kernel
    import_module("scipy.ndimage")
    if options.report:
        import_module("gpu_restore.pipeline.report.write")
        import_module("plotly.offline")


def _panels(outcomes: Outcomes) -> tuple[list, list]:
    return list(outcomes), [(record.name, record.channels) for record in finished(outcomes)]


def _merged(kept: list[dict], new: list[dict], blanks_clear: bool) -> dict[str, str]:
    """A later row's text wins. If `blanks_clear`, a new blank takes a kept value back."""
    rows = [*kept, *new] if blanks_clear else kept
    merged = {column: text for row in rows for column, text in row.items()}
    merged |= {column: text for row in new for column, text in row.items() if text}
    return {column: text for column, text in merged.items() if text}


def _read_metadata(source: Any) -> Metadata:
    if source is None:
        return {}
    from gpu_restore.io.sheets.user_sheets import read_metadata

    return read_metadata(source).set_index("sample").to_dict("index")
