"""The user's gates: which samples they name, and the thresholds that follow from them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.calls import AUTOMATIC, BACKGROUND, REMOVED
from gpu_restore.errors import InputError
from gpu_restore.inputs.sampling import may_belong, require_distinct
from gpu_restore.io.results.records import Outcomes, finished, panels_of
from gpu_restore.markers.names import channel_matches, lookup, matches, some

Place = tuple[str, str]  # a sample and a marker
Panels = Mapping[str, Collection[str]]  # each sample's markers


class Gate(NamedTuple):
    sample: str  # empty for every sample
    marker: str
    threshold: Any  # a number, AUTOMATIC, or REMOVED in a correction that takes a gate away
    carry: bool | str  # to the marker's other samples; BACKGROUND in a gate for every sample

    @property
    def place(self) -> Place:
        return self.sample, self.marker

    def removal(self) -> Gate:
        return Gate(self.sample, self.marker, REMOVED, False)


def named(gates: Iterable[Gate]) -> str:
    return some([f"{gate.marker} in {gate.sample or 'every sample'}" for gate in gates])


def in_spelling_of(panels: Panels, rows: Collection[Sequence]) -> list[Gate]:
    """A cohort's spelling of samples and markers can change when a slide is added."""

    def spelt(column: int, known: list[str], find: Any) -> dict[str, str]:
        found = {name: find(name, known) for name in {row[column] for row in rows} - {"", *known}}
        return {name: fits[0] for name, fits in found.items() if len(fits) == 1}

    samples = spelt(0, list(panels), matches)
    markers = spelt(1, sorted(set().union(*panels.values())), channel_matches)
    return [Gate(samples.get(s, s), markers.get(m, m), *rest) for s, m, *rest in rows]


class GateBook(dict[Place, Gate]):
    """At most one gate for each sample and marker, and none that contradicts another."""

    @classmethod
    def of(cls, rows: Iterable[Sequence]) -> GateBook:
        book = cls()
        book.correct(Gate(*row[:4]) for row in rows)
        return book

    def write(self, path: Path) -> None:
        from gpu_restore.io.sheets.user_sheets import write_gates

        write_gates(self.values(), path)

    def correct(self, gates: Iterable[Gate]) -> None:
        """A marker is carried or has one gate for every sample, whichever was said last."""
        for gate in gates:
            self.pop(gate.place, None)
            if gate.threshold == REMOVED or (gate.threshold == AUTOMATIC and not gate.sample):
                continue
            if gate.carry:
                self.pop(("", gate.marker), None)
            if not gate.sample:
                carried = [own for own in self.values() if own.carry and own.marker == gate.marker]
                self.update({own.place: own._replace(carry=False) for own in carried})
            self[gate.place] = gate

    def holds(self, correction: Gate) -> bool:
        return self.get(correction.place) == GateBook.of([correction]).get(correction.place)

    def changes_from(self, earlier: GateBook) -> list[Gate]:
        gone = [gate.removal() for at, gate in earlier.items() if at not in self]
        return [*gone, *(gate for at, gate in self.items() if gate != earlier.get(at))]

    def respelt(self, panels: Panels) -> GateBook:
        return GateBook.of(in_spelling_of(panels, self.values()))

    def within(self, panels: Panels) -> GateBook:
        """The gates whose sample and marker this cohort has. The others stay saved, unused."""
        known = {**panels, "": set().union(*panels.values())}
        return GateBook({at: g for at, g in self.items() if g.marker in known.get(g.sample, ())})


@dataclass(frozen=True)
class Gates:
    """The gates that one command uses."""

    rows: list[Gate]
    source: Any = None  # as the user gave it
    where: str = "gates"  # for messages
    repeated: frozenset[Place] = frozenset()  # in a report's file: those that it did not correct
    edits: Mapping[Place, str] = field(default_factory=dict)  # and the id of each of the others
    new: Sequence[Gate] = ()  # those that the command itself gave, and not its folder

    def for_cohort(self, outcomes: Outcomes) -> Gates:
        """`named` for the samples of these slides, of which no two may share a name."""
        records = finished(outcomes)
        require_distinct(sample for record in records for sample in record.samples)
        return self.named(panels_of(outcomes), list(outcomes.keys() - {r.name for r in records}))

    def named(self, panels: Panels, unknown: Sequence[str]) -> Gates:
        """The gates under the samples' own names. `panels` has each sample's markers.

        Gates for the slides in `unknown`, whose samples are not known, keep the name as typed.
        """
        samples = list(panels)
        found: dict[tuple[str, str], Gate] = {}
        for gate in self.rows:
            typed, marker = gate[:2]
            waits = any(may_belong(typed, slide) for slide in unknown)
            if gate.place in self.repeated and typed not in ("", *panels):
                continue
            if typed and not (waits and not matches(typed, samples)):
                gate = gate._replace(sample=lookup(typed, samples, self.where, "sample"))
                if marker not in panels[gate.sample]:
                    raise InputError(
                        f"{self.where}: sample {gate.sample!r} has no {marker}; remove that gate."
                    )
            if found.setdefault((gate.sample, marker), gate) != gate:
                raise InputError(
                    f"{self.where}: {marker} in {gate.sample!r} has two gates; keep one."
                )
        return replace(self, rows=list(found.values()), new=list(found.values()))

    def apply(self, rows: Mapping[Place, dict]) -> None:
        """Put the gates in place of the automatic thresholds, in rows of `thresholds.csv`.

        A sample's own gate comes before one for every sample, and before one that is carried.
        """
        book = GateBook.of(self.rows)
        carried = self._carried(book, rows)
        lost = {g.marker: g.sample for g in book.values() if g.carry and g.place in rows}
        for (sample, marker), row in rows.items():
            gate = book.get((sample, marker)) or book.get(("", marker))
            if gate and gate.carry == BACKGROUND:
                level, status = gate.threshold * row["unit"], "carried"
                notes = [f"{gate.threshold:.4g} times the background, as in every sample"]
            elif gate and gate.threshold != AUTOMATIC:
                level, status, notes = gate.threshold, "manual", []
            elif not gate and marker in carried:
                level = np.exp(np.mean(list(carried[marker].values()))) * row["unit"]
                status, notes = "carried", [f"carried from {', '.join(carried[marker])}"]
            else:
                if not gate and marker in lost and not np.isnan(row["threshold"]):
                    note = f"the gate of {lost[marker]} is not carried: that has no background now"
                    note = "; ".join(filter(None, [row["note"], note]))
                    row.update(note=note, uncertain=True, doubt=1.0)
                continue
            if np.isnan(level):  # the sample has no background
                continue
            if not np.isnan(row["threshold"]):
                notes.append(f"the automatic threshold was {row['threshold']:.4g}")
            note = "; ".join(notes)
            row.update(threshold=level, status=status, note=note, uncertain=False, doubt=np.nan)

    def _carried(self, book: GateBook, rows: Mapping[Place, dict]) -> dict[str, dict[str, float]]:
        """By marker and sample: the logarithm of each carried gate over its sample's unit."""
        logs: dict[str, dict[str, float]] = {}
        for gate in book.values():
            if gate.carry and gate.place in rows:
                if not np.isnan(unit := rows[gate.place]["unit"]):
                    logs.setdefault(gate.marker, {})[gate.sample] = np.log(gate.threshold / unit)
                elif gate in self.new:  # an earlier command's gate must not refuse this one
                    raise InputError(
                        f"{self.where}: {gate.marker} in {gate.sample!r} has no background of its "
                        "own to carry the gate from; carry another sample's."
                    )
        return logs
