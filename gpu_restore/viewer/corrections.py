"""The viewer's corrections, kept in the results folder as a whole file for `--gates`."""

from collections.abc import Iterable, Sequence

from gpu_restore.errors import InputError
from gpu_restore.io.folder import read_json, write_json
from gpu_restore.io.results import ResultsFolder
from gpu_restore.io.user_sheets import read_gates, write_gates
from gpu_restore.pipeline.normalize.gates import Gate

FILE = "viewer-gates.csv"
_THEN = ".resume/viewer.json"  # when that was written: the gates in force, and its markers

ByPlace = dict[tuple[str, str], Gate]


class Corrections:
    """Everything is read from the folder each time, so that several pages lose nothing."""

    def __init__(self, results: ResultsFolder) -> None:
        self.results, self.path = results, results.path / FILE
        self.in_force = _by_place(results.gates)

    def wanted(self) -> list[Gate]:
        """The gates in force, as corrected. Those for a sample or marker that has left wait."""
        return [gate for place, gate in self._merged().items() if self._is_known(*place)]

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
            if not (self._is_known(sample, marker) and 0 < threshold < float("inf")):
                raise InputError(f"{threshold} is no gate for {marker} in {sample}.")
            gates[sample, marker] = Gate(sample, marker, float(threshold), bool(carry and sample))
        self.write(gates)

    def write(self, gates: ByPlace | None = None) -> None:
        rows = _consistent(self._merged() if gates is None else gates).values()
        write_gates(rows, self.path)
        then = {"gates": self.results.gates, "markers": [gate.marker for gate in rows]}
        write_json(then, self.results.path / _THEN)

    def _is_known(self, sample: str, marker: str) -> bool:
        slide = self.results.samples.get(sample)
        panel = (
            self.results.record(slide).markers if slide else () if sample else self.results.markers
        )
        return marker in panel or (sample, marker) in self.in_force

    def _merged(self) -> ByPlace:
        """A run since the file was written has the last word on the gates that it brought."""
        if not self.path.exists():
            return dict(self.in_force)
        note = read_json(self.results.path / _THEN)
        markers = list(dict.fromkeys([*self.results.markers, *note.get("markers", ())]))
        saved = _by_place(read_gates(self.path, markers).itertuples(index=False))
        then = _by_place(note.get("gates", ()))
        newer = {place: gate for place, gate in self.in_force.items() if gate != then.get(place)}
        return _consistent(saved | newer)


def _by_place(rows: Iterable[Sequence]) -> ByPlace:
    return {(s, m): Gate(s, m, float(level), bool(carry)) for s, m, level, carry in rows}


def _consistent(gates: ByPlace) -> ByPlace:
    """A marker that is carried cannot also have one gate for every sample."""
    carried = {("", gate.marker) for gate in gates.values() if gate.carry}
    return {place: gate for place, gate in gates.items() if place not in carried}
