"""The viewer's corrections, kept in the results folder as a whole file for `--gates`."""

from collections.abc import Iterable, Sequence

from gpu_restore.errors import InputError
from gpu_restore.io.folder import read_json, write_json
from gpu_restore.io.results import ResultsFolder
from gpu_restore.io.user_sheets import read_gates, write_gates
from gpu_restore.pipeline.normalize.gates import Gate

FILE = "viewer-gates.csv"
_IN_FORCE_THEN = ".resume/viewer.json"  # the gates that the results had when that was written

ByPlace = dict[tuple[str, str], Gate]


class Corrections:
    """Everything is read from the folder each time, so that several pages lose nothing."""

    def __init__(self, results: ResultsFolder) -> None:
        self.results, self.path = results, results.path / FILE
        self.in_force = _by_place(results.gates)

    def wanted(self) -> list[Gate]:
        """The gates in force, as corrected. Those for samples that have left the cohort wait."""
        samples = {"", *self.results.samples, *(sample for sample, _ in self.in_force)}
        return [gate for gate in self._merged().values() if gate.sample in samples]

    def pending(self) -> list[Sequence]:
        """How those differ from the gates in force. A row with no threshold takes a gate away."""
        wanted = _by_place(self.wanted())
        gone = [(*place, None, False) for place in self.in_force if place not in wanted]
        return [*(gate for at, gate in wanted.items() if gate != self.in_force.get(at)), *gone]

    def make(self, rows: Iterable[Sequence]) -> None:
        gates = self._merged()
        for sample, marker, threshold, carry in rows:
            if threshold is None:
                gates.pop((sample, marker), None)
                continue
            slide = self.results.samples.get(sample)
            panel = self.results.record(slide).markers if slide else ()
            is_known = marker in panel or (sample, marker) in self.in_force
            if not (is_known and 0 < threshold < float("inf")):
                raise InputError(f"{threshold} is no gate for {marker} in {sample}.")
            gates[sample, marker] = Gate(sample, marker, float(threshold), bool(carry and sample))
        self.write(gates)

    def write(self, gates: ByPlace | None = None) -> None:
        write_gates(_consistent(self._merged() if gates is None else gates).values(), self.path)
        write_json({"gates": self.results.gates}, self.results.path / _IN_FORCE_THEN)

    def _merged(self) -> ByPlace:
        """A run since the file was written has the last word on the gates that it brought."""
        if not self.path.exists():
            return dict(self.in_force)
        saved = _by_place(read_gates(self.path, self.results.markers).itertuples(index=False))
        then = _by_place(read_json(self.results.path / _IN_FORCE_THEN).get("gates", ()))
        newer = {place: gate for place, gate in self.in_force.items() if gate != then.get(place)}
        return _consistent(saved | newer)


def _by_place(rows: Iterable[Sequence]) -> ByPlace:
    return {(s, m): Gate(s, m, float(level), bool(carry)) for s, m, level, carry in rows}


def _consistent(gates: ByPlace) -> ByPlace:
    """A marker that is carried cannot also have one gate for every sample."""
    carried = {("", gate.marker) for gate in gates.values() if gate.carry}
    return {place: gate for place, gate in gates.items() if place not in carried}
