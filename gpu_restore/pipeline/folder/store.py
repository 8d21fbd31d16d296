"""A claimed results folder: what is already finished in it, and changing it safely.

A slide's record is removed before its files change and written after, so a record always
describes whole files. `run.json` says "running" from the first change to the last.
"""

import hashlib
import json
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpu_restore import __version__
from gpu_restore.io.cell_files import is_whole
from gpu_restore.io.folder import (
    file_name,
    publish,
    read_info,
    read_json,
    remove,
    write_info,
    write_json,
)
from gpu_restore.io.layout import (
    COHORT_OUTPUTS,
    COHORT_SHEETS,
    EVALUATION_TABLES,
    RULES,
    SLIDE_OUTPUTS,
    STUDY_SHEETS,
    option_for,
    slide_path,
)
from gpu_restore.io.paths import checksum
from gpu_restore.io.records import FailedSlide, Json, Normalization, SlideRecord, read_normalization
from gpu_restore.io.results import is_edited
from gpu_restore.names import some

_GATES = ".resume/gates.json"
_OWN_RULES = ".resume/own-rules.json"  # there while the folder's rules are the user's only copy


def make_key(*inputs: Any) -> str:
    """Names a result by everything that it depends on."""
    text = json.dumps([__version__, *inputs], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Store:
    def __init__(self, out: Path, given_back: Sequence[str] = ()) -> None:
        """Sheets that are `given_back` as inputs were edited on purpose."""
        self.out = out
        self.previous = read_info(out, "results")
        self.normalization = read_normalization(self.previous)
        self.edited = [name for name in COHORT_SHEETS if is_edited(out / name, self.normalization)]
        has_own_rules = (out / _OWN_RULES).exists() and (out / RULES).exists()
        self._the_users = dict.fromkeys([*self.edited, *[RULES] * has_own_rules])
        self._to_keep = [name for name in self._the_users if name not in given_back]
        self.kept: list[str] = []  # for the user: where work of theirs was put to be safe
        self.changed = False
        self._lock = threading.Lock()

    def begin_change(self) -> None:
        with self._lock:
            if not self.changed:
                for name in self._to_keep:
                    path = self.out / name
                    copy = f"{path.stem}-edited-{checksum(path)[:6]}.csv"
                    shutil.copyfile(path, self.out / copy)
                    self.kept.append(
                        f"{name} had been edited, and is kept as {copy}; corrections count as "
                        f"{option_for(name)}."
                    )
                if RULES in self._the_users and RULES not in self._to_keep:
                    write_json({}, self.out / _OWN_RULES)
                else:
                    remove(self.out / _OWN_RULES)
                # Until the run ends, this is the only record of the gates that were in force.
                self._note_gates()
                write_info(self.out, "results", state="running")
                self.changed = True

    def note_path(self, kind: str, slide: str) -> Path:
        return self.out / ".resume" / f"{file_name(slide)}.{kind}.json"

    def read_note(self, kind: str, slide: str) -> Json:
        return read_json(self.note_path(kind, slide))

    def saved(self, slide: str) -> SlideRecord | None:
        """The record of a finished slide, if its files are all still here."""
        if not (note := self.read_note("slide", slide)):
            return None
        record = SlideRecord.from_json(note)
        there = all(slide_path(self.out, part, slide).exists() for part in record.parts)
        return record if there and is_whole(slide_path(self.out, "cells", slide)) else None

    def amend(self, record: SlideRecord) -> SlideRecord:
        """Update what is said of a finished slide, such as where its input is now."""
        if record != self.saved(record.name):
            write_json(record.to_json(), self.note_path("slide", record.name))
        return record

    def others(self, slides: list[str]) -> list[str]:
        """Slides finished earlier that this command does not name."""
        records = filter(None, map(read_json, self.out.glob(".resume/*.slide.json")))
        return sorted({record["name"] for record in records} - set(slides))

    def replace(self, record: SlideRecord, work: Path, keep_labels: bool = False) -> SlideRecord:
        """Move a slide's outputs in from a work folder with the same layout."""
        slide = record.name
        self.begin_change()
        remove(self.note_path("slide", slide))
        remove(self._aside(slide) / self.note_path("slide", slide).name)
        parts = ["labels"] if keep_labels else []
        for part in sorted(set(SLIDE_OUTPUTS) - set(parts)):
            finished, path = slide_path(work, part, slide), slide_path(self.out, part, slide)
            if finished.exists():
                publish(finished, path)
                parts.append(part)
            else:
                remove(path)
        record = replace(record, parts=sorted(parts))
        remove(self._aside(slide))
        write_json(record.to_json(), self.note_path("slide", slide))
        return record

    def fail(self, slide: str, source: str, error: str) -> FailedSlide:
        """Leave a failed slide no rows, not even those of an earlier input or setting.

        Those are set aside: the fault may pass, or the input may be damaged for good.
        """
        self.begin_change()
        remove(slide_path(self.out, "normalized", slide))
        aside = self._aside(slide)
        for path in self._files(slide):
            if path.exists():
                publish(path, aside / path.name)
        notes = [f"Its earlier results are set aside in {aside}."] if aside.exists() else []
        return FailedSlide(slide, source, error, notes)

    def bring_back(self, slide: str) -> None:
        """Undo `fail`, so that what is still good of a slide is used again."""
        aside = self._aside(slide)
        if aside.exists():
            self.begin_change()
            for path in reversed(self._files(slide)):
                if (aside / path.name).exists():
                    publish(aside / path.name, path)
            remove(aside)

    def replace_cohort(self, work: Path | None) -> None:
        """Move in the cohort's outputs, and drop whatever was derived from the old ones.

        What a user has saved among them stays.
        """
        self.begin_change()
        slides = {path.name for path in self.out.glob("cells/*.parquet")}
        slides |= {slide_path(self.out, "cells", s).name for s in self.previous.get("slides", ())}
        self._set_evaluation_aside()
        ours: dict[str, set[str]] = {"normalized": slides, "evaluation": set()}
        ours["artefacts"] = ours["suspects"] = {
            f"{name.removesuffix('.parquet')}.geojson" for name in slides
        }
        for name in COHORT_OUTPUTS:
            if name in ours:
                for file in ours[name]:
                    remove(self.out / name / file)
                with suppress(OSError):  # absent, or not empty
                    (self.out / name).rmdir()
            else:
                remove(self.out / name)
        if work:
            for path in [
                *work.glob("*.csv"),
                *work.glob("normalized/*"),
                *work.glob("artefacts/*"),
                *work.glob("suspects/*"),
            ]:
                publish(path, self.out / path.relative_to(work))

    def add_metadata(
        self, normalization: Normalization, metadata: Mapping[str, Mapping]
    ) -> Normalization:
        """Put each sample's columns into the tables of the study, in place of earlier ones."""
        import pandas as pd

        from gpu_restore.io.sheets import read_written, write_sheet

        self.begin_change()
        checksums, added = (
            dict(normalization.checksums),
            pd.DataFrame.from_dict(dict(metadata), "index"),
        )
        for name, columns in STUDY_SHEETS.items():
            if name in checksums and (metadata or self.previous.get("metadata")):
                path = self.out / name
                if path.exists() and not is_edited(path, normalization):
                    table = read_written(path, ["sample", "cell_type", "marker"])[columns]
                    write_sheet(table.join(added, on="sample", rsuffix="_metadata"), path)
                    checksums[name] = checksum(path)
        return replace(normalization, checksums=checksums)

    def keep_dropped_gates(self, now: Normalization | None) -> None:
        """Gates are the user's work. If this run lacks or changes any, the old ones are saved."""
        before = read_json(self.out / _GATES).get("gates", [])
        in_force = {tuple(gate[:2]): list(gate) for gate in (now and now.gates) or ()}
        if dropped := [gate for gate in before if in_force.get(tuple(gate[:2])) != gate]:
            from gpu_restore.io.user_sheets import write_gates

            copy = f"gates-earlier-{make_key(before)[:6]}.csv"
            write_gates(before, self.out / copy)
            named = some(
                [f"{marker} in {sample or 'every sample'}" for sample, marker, *_ in dropped]
            )
            how = {"changes" if tuple(gate[:2]) in in_force else "lacks" for gate in dropped}
            self.kept.append(
                f"This run {' or '.join(sorted(how))} the hand-set gates for {named}. The earlier "
                f"gates are kept as "
                f"{self.out / copy}; give that as --gates to have them back."
            )
        self.forget_earlier_gates()

    def forget_earlier_gates(self) -> None:
        remove(self.out / _GATES)

    def _note_gates(self) -> None:
        if self.normalization and self.normalization.gates:
            write_json({"gates": self.normalization.gates}, self.out / _GATES)

    def _set_evaluation_aside(self) -> None:
        """It was made with the earlier thresholds."""
        tables = [self.out / "evaluation" / f"{name}.csv" for name in EVALUATION_TABLES]
        if tables := [path for path in tables if path.exists()]:
            for path in tables:
                publish(path, self.out / "evaluation-earlier" / path.name)
            self.kept.append(
                "The evaluation was of the earlier results, and is kept as evaluation-earlier; "
                "use `evaluate` again."
            )

    def _files(self, slide: str) -> list[Path]:
        """The record first: it leaves before the files that it describes, and comes back last."""
        parts = [slide_path(self.out, part, slide) for part in SLIDE_OUTPUTS]
        return [self.note_path("slide", slide), *parts]

    def _aside(self, slide: str) -> Path:
        return self.out / ".resume" / f"{file_name(slide)}.earlier"
