"""A folder's corrections. The newest wins, and a file is new only in what has changed in it.

The gates lie in a CSV, where the viewer writes them at once. A JSON file has the rules, the ignored
regions, and what each of the user's files held when it was last given.
"""

from __future__ import annotations

import copy
import hashlib
import json
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapely.geometry import mapping, shape

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.inputs.naming import is_path
from gpu_restore.inputs.sampling import Sampling
from gpu_restore.io.atomic import read_json, write_json
from gpu_restore.io.paths import local_path
from gpu_restore.io.results.drawn import Area, read_drawn, write_drawn
from gpu_restore.io.results.folder import editing, file_name
from gpu_restore.io.results.layout import CORRECTIONS, GATES
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.upgrade import earlier_corrections, read_run
from gpu_restore.markers.names import channel_matches, some
from gpu_restore.steps.gates import Gate, GateBook, Gates, Panels, in_spelling_of, named
from gpu_restore.tma.regions import Region

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]


class Corrections:
    """Nothing is written before `save`, so a command that is refused leaves no trace."""

    def __init__(self, out: Path | None, reset: bool = False) -> None:
        self.notes: list[str] = []  # for the user
        self._out, self._is_reset = out, reset
        self._found, self._found_gates = _read(out, self.notes) if out else (_nothing(), GateBook())
        self._kept = _nothing() if reset else copy.deepcopy(self._found)
        self.gates = GateBook({} if reset else self._found_gates)
        self._overruled: list[Gate] = []
        self._found_drawn = read_drawn(out) if out else {}
        self.drawn = {} if reset else self._found_drawn

    def with_gates(self, given: Gates, panels: Panels, in_force: Iterable[Sequence]) -> Gates:
        """The gates to use: the folder's, and a command's, under the samples' own names."""
        self.gates = self.gates.respelt(panels)
        before = GateBook.of(in_force).respelt(panels).within(panels)
        saved = self.gates.within(panels).changes_from(before)
        self._add_gates(given, panels)
        if not self._is_reset and (saved := [gate for gate in saved if self.gates.holds(gate)]):
            self.notes.append(f"Applied the corrections that were saved for {named(saved)}.")
        used = self.gates.within(panels)
        if waiting := [gate for at, gate in self.gates.items() if at not in used]:
            self.notes.append(
                f"The gates for {named(waiting)} are saved but not applied, since this run lacks "
                "their sample or marker."
            )
        return replace(given, rows=list(used.values()))

    def _add_gates(self, given: Gates, panels: Panels) -> None:
        source = self._name_of(given.source)
        is_own_file = self._out and source == str(self._out.resolve() / GATES)
        if given.source is None or (is_own_file and not self._is_reset):
            return
        files, rows = self._kept["gate_files"], [list(gate) for gate in given.rows]
        before = set(in_spelling_of(panels, _last_given(files, source, rows) or ()))
        # A gate that was set again in the report is new, though its row may be as it was.
        unseen = {at for at, edit in given.edits.items() if edit not in self._kept["edits"]}
        before = {gate for gate in before if gate.place not in unseen}
        self._kept["edits"] = sorted({*self._kept["edits"], *given.edits.values()})
        # The report's file repeats the gates of its day, which may have been corrected since.
        gated = {*self.gates, *map(tuple, self._kept["gated"])}
        stale = given.repeated & gated
        new = [g for g in given.rows if g not in before and g.place not in stale]
        places = {gate.place for gate in given.rows} | given.repeated  # of absent samples too
        # A dict is not one file, so what it leaves out was not deleted from it.
        deleted = [g for g in before if source and g.place not in places]
        deleted = [gate for gate in deleted if self.gates.get(gate.place) == gate]
        then = GateBook(self.gates)
        self.gates.correct([*(gate.removal() for gate in deleted), *new])
        files[source] = rows
        self._overruled = [gate for at, gate in then.items() if self.gates.get(at) != gate]
        if later := [g for g in given.rows if g not in new and not self.gates.holds(g)]:
            self.notes.append(
                f"{given.where} has not changed in {named(later)}, so later corrections stay."
            )

    def markers_for_rules(self, markers: Sequence[str]) -> list[str]:
        """A marker of the folder's rules is no slip of the pen, though this run may lack it."""
        earlier = list(self._kept["rules"] or ())[2:]
        return [*markers, *(name for name in earlier if not channel_matches(name, markers))]

    def with_rules(
        self, given: pd.DataFrame | None, source: Any, markers: Sequence[str]
    ) -> pd.DataFrame | None:
        """The user's rules, if there are any: a command's, unless newer ones have replaced them."""
        import pandas as pd

        if given is not None:
            files, rules = self._kept["rule_files"], given.to_dict("list")
            name = self._name_of(source)
            if _last_given(files, name, _digest(rules)) != _digest(rules):
                self._kept["rules"] = rules
            elif rules != self._kept["rules"]:
                self.notes.append(f"{name or 'cell_types'} has not changed, so later rules stay.")
            files[name] = _digest(rules)
        if not self._kept["rules"]:
            return None
        table = pd.DataFrame(self._kept["rules"])
        meant = {name: channel_matches(name, markers) for name in table.columns[2:]}
        if absent := [name for name, fits in meant.items() if len(fits) != 1 and any(table[name])]:
            self.notes.append(f"This folder's rules name {some(absent)}, which this run lacks.")
        return table.rename(columns={m: fits[0] for m, fits in meant.items() if len(fits) == 1})

    def with_regions(self, slide: str, given: Sampling) -> Sampling:
        """A slide's sampling, with the ignored regions of every file that it has been given."""
        files = self._kept["ignored"].get(slide, {})
        if not files and not given.ignored_in:
            return given
        source = self._name_of(given.ignored_in)
        if source:
            shapes = [mapping(region.geometry) for region in given.ignored]
            files = {
                n: own for n, own in files.items() if _digest(own) != _digest(shapes) or n == source
            }
            self._kept["ignored"][slide] = files = files | {source: shapes}
        if source and (others := [name for name in files if name != source and files[name]]):
            self.notes.append(f"{slide}: the regions of {some(others)} are still ignored too.")
        return replace(given, ignored=[Region("", shape(s)) for own in files.values() for s in own])

    def require_regions_kept(self, slide: str) -> None:
        """For a slide whose cell table will not be made again."""
        if self._is_reset and any(self._found["ignored"].get(slide, {}).values()):
            raise InputError(
                f"The cell table of {slide} has ignored regions; to drop them, give "
                "--reset-corrections to the command that made it."
            )

    def save(self, out: Path, failed: Collection[str] = ()) -> None:
        """Gates that a viewer has corrected since these were read are newer, and stay."""
        for slide in set(failed) - set(self._found["ignored"]):  # perhaps for those very regions
            self._kept["ignored"].pop(slide, None)
        with editing(out):
            now = _read(out, [])[1]
            if self._is_reset:
                self._keep_a_copy(out)
            elif self._overruled:
                copy = out / f"gates-earlier-{_digest(list(now.values()))[:6]}.csv"
                now.write(copy)
                self.notes.append(
                    f"This run changes the gates for {named(self._overruled)}. The earlier gates "
                    f"are kept as {copy}."
                )
            then = self._found_gates
            self.gates.correct(now.changes_from(then))
            self._write(out, now)

    @classmethod
    def correct(cls, out: Path, rows: Iterable[Gate], panels: Panels) -> None:
        """For a viewer. The lock makes those of other viewers wait, so none is lost."""
        with editing(out):
            kept = cls(out)
            kept.gates = kept.gates.respelt(panels)
            kept.gates.correct(rows)
            kept._write(out, kept._found_gates)

    @staticmethod
    def draw(out: Path, slide: str, area: Area) -> None:
        """For a viewer. An area with no `kind` takes away the one that has its id."""
        with editing(out):
            others = [each for each in read_drawn(out).get(slide, []) if each["id"] != area["id"]]
            write_drawn(out, slide, others + [area] * bool(area["kind"]))

    def _write(self, out: Path, stored: GateBook) -> None:
        if self.gates != stored or (self.gates and not (out / GATES).exists()):
            self.gates.write(out / GATES)
        gated = {*map(tuple, self._kept["gated"]), *self.gates}
        kept = self._kept | {"gated": sorted(map(list, gated))}
        if any(kept.values()) or (out / CORRECTIONS).exists():
            write_json(kept, out / CORRECTIONS, indent=None)

    def _keep_a_copy(self, out: Path) -> None:
        """As files that the options take."""
        found, gates, drawn = self._found, self._found_gates, self._found_drawn
        if not (gates or found["rules"] or found["ignored"] or drawn):
            return
        import pandas as pd

        from gpu_restore.io.sheets.sheet import write_sheet

        folder = out / f"corrections-earlier-{_digest([found, list(gates.values()), drawn])[:6]}"
        for slide, areas in drawn.items():
            write_drawn(folder, slide, areas)
            write_drawn(out, slide, [])
        if gates:
            gates.write(folder / "gates.csv")
        if found["rules"]:
            write_sheet(pd.DataFrame(found["rules"]), folder / "cell_types.csv")
        for slide, files in found["ignored"].items():
            shapes = (shape for own in files.values() for shape in own)
            features = [{"type": "Feature", "geometry": s, "properties": {}} for s in shapes]
            collection = {"type": "FeatureCollection", "features": features}
            write_json(collection, folder / f"{file_name(slide)}.geojson", indent=None)
        self.notes.append(f"The folder's corrections are dropped. A copy is in {folder}.")

    @staticmethod
    def _name_of(source: Any) -> str:
        """Everything that is given in memory goes by one empty name."""
        return str(local_path(source).resolve()) if is_path(source) else ""


def waiting_gates(results: ResultsFolder) -> list[Gate]:
    """The corrections that are saved, and that these results have not used."""
    saved = Corrections(results.path).gates.respelt(results.panels)
    in_force = GateBook.of(results.gates).within(results.panels)
    return saved.within(results.panels).changes_from(in_force)


def waiting_areas(results: ResultsFolder) -> list[str]:
    """The slides whose drawn areas are not those that these results have used."""
    saved, used = read_drawn(results.path), results.normalization.drawn
    return [slide for slide in results.slides if saved.get(slide) != used.get(slide)]


def warn_of_waiting(results: ResultsFolder, made: object) -> None:
    """For what is `made` from results that lack some of their folder's corrections."""
    gates, slides = waiting_gates(results), waiting_areas(results)
    parts = gates and named(gates), slides and f"the areas drawn on {some(slides)}"
    if waiting := " and ".join(part for part in parts if part):
        message = (
            f"{made} lacks the corrections for {waiting}, which are saved but not applied; "
            "press Apply in the viewer, or give the run's command again."
        )
        warnings.warn(message, InputWarning, stacklevel=3)


def _nothing() -> Json:
    return dict(rules=None, ignored={}, gate_files={}, rule_files={}, gated=[], edits=[])


def _read(out: Path, notes: list[str]) -> tuple[Json, GateBook]:
    info, kept = read_json(out / "run.json"), read_json(out / CORRECTIONS)
    if info.get("format") != "gpu_restore" or info.get("kind") != "results":
        return _nothing(), GateBook()
    if not kept and (out / CORRECTIONS).exists():
        raise InputError(f"{out / CORRECTIONS} is damaged; restore it, or delete it to do without.")
    info = read_run(out)
    kept, newer = (kept, []) if kept else earlier_corrections(out, info, notes)
    if not (out / GATES).exists():
        return _nothing() | kept, GateBook.of(info.get("normalization", {}).get("gates", ()))
    from gpu_restore.io.sheets.user_sheets import read_gates

    saved = read_gates(out / GATES, None).itertuples(index=False)
    return _nothing() | kept, GateBook.of([*saved, *newer])


def _last_given(files: Mapping[str, Any], source: str, content: Any) -> Any:
    """What a file held when it was last given, here or, unchanged, in another folder."""
    moved = (own for name, own in files.items() if Path(name).name == Path(source).name)
    return files[source] if source in files else next((c for c in moved if c == content), None)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
