"""One command's hold on a results folder and its workers, ending in `run.json`."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from gpu_restore.errors import InputWarning
from gpu_restore.io.folder import TemporaryFolder, claim, remove, scratch, write_info
from gpu_restore.io.layout import RESERVED
from gpu_restore.io.paths import local_path
from gpu_restore.io.results import Results
from gpu_restore.names import matches
from gpu_restore.pipeline.describe import FILE_SETTINGS, describe_run, some
from gpu_restore.pipeline.inputs import refuse_overwriting
from gpu_restore.pipeline.store import Record, Store
from gpu_restore.pipeline.tasks import Runner, runner


class Input(Protocol):
    """A slide that came as an image or as a table."""

    @property
    def name(self) -> str: ...
    @property
    def in_memory(self) -> bool: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def held_image(self) -> Any: ...
    def files(self, out: Path) -> list[Any]: ...


@dataclass
class Job:
    command: str
    settings: dict[str, Any]
    slides: Sequence[Input]
    metadata: dict[str, dict[str, str]]  # the rows of --metadata
    store: Store
    work: Path
    runner: Runner
    temporary: TemporaryFolder | None
    timings: dict[str, float] = field(default_factory=dict)
    started: float = field(default_factory=time.perf_counter)

    def finish(self, records: dict[str, Record], normalization: Record | None = None) -> Results:
        """Write `run.json`, tell the user what deserves a look, and open the results."""
        store = self.store
        if normalization is None:
            if store.changed or _panels(records) != _panels(store.previous.get("slides", {})):
                store.replace_cohort(None)
            else:  # the cells are as they were, so what was derived from them still holds
                normalization = store.previous.get("normalization")
        if store.changed:
            remove(store.out / "report.html")
        for name, found in normalization["slides"].items() if normalization else ():
            records[name] = {**records[name], **found}
            records[name]["notes"] = [*records[name].get("notes", ()), *found["warnings"]]
        notes = [
            f"{name}: {n}" for name, record in records.items() for n in record.get("notes", ())
        ]
        notes += [f"{name} failed: {r['error']}" for name, r in records.items() if "error" in r]
        notes += [
            f"{name} had been edited, and is kept as {copy}; corrections count only as --gates."
            for name, copy in store.kept.items()
        ]
        metadata, unmatched = self._metadata(records)
        if unmatched:
            notes.append(f"--metadata names samples that this run lacks: {some(unmatched)}.")
        if others := store.others(list(records)):
            notes.append(f"The files of {some(others)} stay in {store.out}, outside this cohort.")
        write_info(
            store.out,
            "results",
            **describe_run(self.command, self.settings, self.runner),
            timings={**self.timings, "total": round(time.perf_counter() - self.started, 4)},
            slides=records,
            other_slides=others,
            metadata=metadata,
            **({"normalization": normalization} if normalization else {}),
        )
        for note in notes:
            warnings.warn(note, InputWarning, stacklevel=1)
        images = {s.name: s.held_image for s in self.slides if s.held_image is not None}
        return Results(store.out, images, keep=self.temporary)

    def _metadata(self, records: dict[str, Record]) -> tuple[dict[str, dict[str, str]], list[str]]:
        """Each sample's columns: its slide's, then its own. Also the rows that fit nothing."""
        names = list({n for name, r in records.items() for n in (name, *r.get("samples", ()))})
        meant = {typed: matches(typed, names) for typed in self.metadata}
        rows = {fits[0]: self.metadata[typed] for typed, fits in meant.items() if len(fits) == 1}
        earlier = self.store.previous.get("metadata", {})
        found = {}
        for slide in self.slides:
            record = records[slide.name]
            # The cells of a slide measured here earlier keep the columns that they had then.
            kept = earlier if self.command == "normalize" and "labels" in record else {}
            for sample in record.get("samples", ()):
                row = kept.get(sample, {}) | slide.metadata
                if row := row | rows.get(slide.name, {}) | rows.get(sample, {}):
                    found[sample] = row
        return found, [typed for typed, fits in meant.items() if len(fits) != 1]


@contextmanager
def open_job(command: str, settings: dict[str, Any], slides: Sequence[Input]) -> Iterator[Job]:
    """`settings` are the command's arguments."""
    metadata = _read_metadata(settings["metadata"])
    temporary = TemporaryFolder() if settings["out"] is None else None
    out = temporary.path if temporary else local_path(settings["out"])
    files = [settings.get(name) for name in FILE_SETTINGS]
    files += [file for slide in slides for file in slide.files(out)]
    refuse_overwriting(out, RESERVED, files)
    local = any(slide.in_memory for slide in slides)
    with (
        claim(out, "results") as out,
        scratch(out) as work,
        runner(settings["backend"], settings["workers"], settings["scheduler"], local) as workers,
    ):
        workers.require_access(work)
        yield Job(command, settings, slides, metadata, Store(out), work, workers, temporary)


def _panels(records: dict[str, Record]) -> list[tuple[str, Any]]:
    return [(name, record.get("channels")) for name, record in records.items()]


def _read_metadata(source: Any) -> dict[str, dict[str, str]]:
    if source is None:
        return {}
    from gpu_restore.io.choices import read_metadata

    rows = read_metadata(source).set_index("sample").to_dict("index")
    return {name: {k: str(v) for k, v in row.items() if v != ""} for name, row in rows.items()}
