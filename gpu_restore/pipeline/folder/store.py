"""A claimed results folder: what is already finished in it, and changing it safely.

Finished results are not touched until `commit`. Until then a newly measured slide waits aside, in
`.resume`, where the next command finds it if this one is killed. A slide's record is removed
before its files change and written after, so a record always describes whole files.
"""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_restore.io.atomic import publish, read_json, remove, write_json
from gpu_restore.io.paths import checksum
from gpu_restore.io.results.folder import file_name
from gpu_restore.io.results.layout import (
    COHORT_PARTS,
    COHORT_SHEETS,
    COMPARED,
    COMPARISON,
    EVALUATION_TABLES,
    METADATA_SUFFIX,
    REPORT,
    SLIDE_OUTPUTS,
    STUDY_SHEETS,
    option_for,
    slide_path,
)
from gpu_restore.io.results.records import (
    FailedSlide,
    Normalization,
    SlideRecord,
    is_edited,
    read_normalization,
)
from gpu_restore.io.results.swap import Swap
from gpu_restore.io.results.upgrade import read_run, upgraded_slide
from gpu_restore.io.tables.cell_files import is_whole


def earlier_names(out: Path | None) -> dict[str, str]:
    """The name of each input that a folder holds a slide of, by where the input was."""
    info = read_json(out / "run.json") if out else {}
    others = (_record_path(out, name) for name in info.get("other_slides", ())) if out else ()
    slides = [*filter(None, map(read_json, others)), *info.get("slides", {}).values()]
    beside = {  # where an input is if it has moved along with the folder
        os.path.normpath(out.absolute() / slide["relative_source"]): slide["name"]
        for slide in slides
        if out and slide.get("relative_source")
    }
    return beside | {slide["source"]: slide["name"] for slide in slides if "name" in slide}


class Store:
    def __init__(self, out: Path, work: Path, given_back: Sequence[str] = ()) -> None:
        """Sheets that are `given_back` as inputs were edited on purpose."""
        self.out, self.swap = out, Swap(out, work)
        self.previous = read_run(out)
        self.is_finished = self.previous["state"] == "done"
        self.normalization = read_normalization(self.previous)
        edited = (name for name in COHORT_SHEETS if is_edited(out / name, self.normalization))
        self._to_keep = [name for name in edited if name not in given_back]
        self.kept: list[str] = []  # for the user: where work of theirs was put to be safe
        self.has_new_slides = False

    def saved(
        self, slide: str, fits: Callable[[SlideRecord], object] = bool, may_wait: bool = True
    ) -> SlideRecord | None:
        """A slide's record that `fits` and has all its files: in place, or else waiting aside."""
        in_place = _record_path(self.out, slide)
        for path in [in_place, self._waiting_record(slide)] if may_wait else [in_place]:
            if note := read_json(path):
                record = SlideRecord.from_json(upgraded_slide(note))
                there = all(self.path(record, part).exists() for part in record.parts)
                if there and is_whole(self.path(record, "cells")) and fits(record):
                    return record
        return None

    def path(self, record: SlideRecord, part: str) -> Path:
        """Where a slide's file is now. Its labels may be in place while a newer table waits."""
        in_place = slide_path(self.out, part, record.name)
        waiting = self._aside(record.name) / in_place.name
        return waiting if waiting.exists() and self._is_waiting(record) else in_place

    def amend(self, record: SlideRecord) -> SlideRecord:
        """Update what is said of a finished slide, such as where its input is now."""
        is_waiting, slide = self._is_waiting(record), record.name
        path = self._waiting_record(slide) if is_waiting else _record_path(self.out, slide)
        if record != SlideRecord.from_json(read_json(path)):
            write_json(record.to_json(), path)
        return record

    def others(self, slides: list[str]) -> list[str]:
        """Slides finished earlier that this command does not name."""
        records = filter(None, map(read_json, self.out.glob(".resume/*.slide.json")))
        return sorted({record["name"] for record in records} - set(slides))

    def replace(self, record: SlideRecord, work: Path, labels: Path | None = None) -> SlideRecord:
        """Take a slide's new files from a work folder. `labels` are earlier ones to keep."""
        slide, parts = record.name, ["labels"] if labels else []
        remove(self._waiting_record(slide))
        for part in SLIDE_OUTPUTS:
            finished = slide_path(work, part, slide)
            waiting = self._aside(slide) / finished.name
            if finished.exists():
                publish(finished, waiting)
                parts.append(part)
            elif waiting != labels:
                remove(waiting)
        record = replace(record, parts=sorted(parts))
        write_json(record.to_json(), self._waiting_record(slide))
        self.has_new_slides = True
        if not self.is_finished:
            remove(_record_path(self.out, slide))
            self._bring_in(record, swap := Swap(self.out, work))
            swap.move_now()
        return record

    def fail(self, slide: str, source: str, error: str) -> FailedSlide:
        """Leave a failed slide no rows, not even those of an earlier input or setting.

        Those are set aside: the fault may pass, or the input may be damaged for good.
        """
        aside, parts = self._aside(slide), [slide_path(self.out, p, slide) for p in SLIDE_OUTPUTS]
        if files := [path for path in (_record_path(self.out, slide), *parts) if path.exists()]:
            remove(aside)
            self.has_new_slides = True
        for path in files:
            self.swap.move(path, aside / path.name)
        notes = [f"Its earlier results are set aside in {aside}."]
        return FailedSlide(slide, source, error, notes if files or aside.exists() else [])

    def use(self, records: Sequence[SlideRecord]) -> None:
        """Put these slides into the next results, and delete other versions of them that wait."""
        for record in records:
            if self._is_waiting(record):
                self._bring_in(record, self.swap)
                self.has_new_slides = True
            else:
                remove(self._aside(record.name))

    def replace_cohort(self) -> None:
        """Take the cohort's outputs that lie in the work folder, and drop the old ones.

        What a user has saved among them stays.
        """
        swap, slides = self.swap, self.previous.get("slides", ())
        for name in self._to_keep:
            path = self.out / name
            copy = f"{path.stem}-edited-{checksum(path)[:6]}.csv"
            shutil.copyfile(path, swap.put(copy))
            self.kept.append(
                f"{name} had been edited, and is kept as {copy}; corrections count as "
                f"{option_for(name)}."
            )
        self._set_evaluation_aside()
        self._set_comparison_aside()
        for path in [slide_path(self.out, part, s) for part in COHORT_PARTS for s in slides]:
            swap.drop(path)
        for name in (*COHORT_SHEETS, REPORT):
            swap.drop(self.out / name)
        for pattern in (*COHORT_SHEETS, *(f"{part}/*" for part in COHORT_PARTS)):
            for path in swap.work.glob(pattern):
                swap.put(path.relative_to(swap.work))

    def add_metadata(
        self, normalization: Normalization, metadata: Mapping[str, Mapping]
    ) -> Normalization:
        """Put each sample's columns into the tables of the study, in place of earlier ones."""
        import pandas as pd

        from gpu_restore.io.sheets.sheet import read_written, write_sheet

        checksums, sources = dict(normalization.checksums), self.swap.sources()
        added = pd.DataFrame.from_dict(dict(metadata), "index")
        suffixes = "", METADATA_SUFFIX  # `join` takes them too, but pandas is dropping that
        for name, columns in STUDY_SHEETS.items():
            if name in checksums and (metadata or self.previous.get("metadata")):
                path = sources.get(self.out / name, self.out / name)
                if path.exists() and not is_edited(path, normalization):
                    table = read_written(path, ["sample", "cell_type", "marker"])[columns]
                    table = table.merge(
                        added, "left", left_on="sample", right_index=True, suffixes=suffixes
                    )
                    write_sheet(table, path := self.swap.put(name))
                    checksums[name] = checksum(path)
        self._set_comparison_aside()
        self.swap.drop(self.out / REPORT)
        return replace(normalization, checksums=checksums)

    def _bring_in(self, record: SlideRecord, swap: Swap) -> None:
        for part in SLIDE_OUTPUTS:
            in_place = slide_path(self.out, part, record.name)
            if part not in record.parts:
                swap.drop(in_place)
            elif (path := self.path(record, part)) != in_place:
                swap.move(path, in_place)
        swap.move(self._waiting_record(record.name), _record_path(self.out, record.name))

    def _set_evaluation_aside(self) -> None:
        """It was made with the earlier thresholds."""
        tables = [self.out / "evaluation" / f"{name}.csv" for name in EVALUATION_TABLES]
        if tables := [path for path in tables if path.exists()]:
            for path in tables:
                self.swap.move(path, self.out / "evaluation-earlier" / path.name)
            self.kept.append(
                "The evaluation was of the earlier results, and is kept as evaluation-earlier; "
                "use `evaluate` again."
            )

    def _set_comparison_aside(self) -> None:
        """It was made with the earlier types or metadata."""
        if self.swap.sources().get(asked := self.out / COMPARED, asked).exists():
            self.swap.drop(asked)
            self.swap.move(self.out / COMPARISON, self.out / "comparison-earlier.csv")
            self.kept.append(
                "The comparison was of the earlier results, and is kept as "
                "comparison-earlier.csv; use `compare` again."
            )

    def _is_waiting(self, record: SlideRecord) -> bool:
        return read_json(self._waiting_record(record.name)).get("table_key") == record.table_key

    def _waiting_record(self, slide: str) -> Path:
        return self._aside(slide) / _record_path(self.out, slide).name

    def _aside(self, slide: str) -> Path:
        return self.out / ".resume" / f"{file_name(slide)}.earlier"


def _record_path(out: Path, slide: str) -> Path:
    return out / ".resume" / f"{file_name(slide)}.slide.json"
