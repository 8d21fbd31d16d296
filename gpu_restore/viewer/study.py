"""One state of a results folder, and every answer that the viewer's page can ask of it."""

import threading
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from gpu_restore.calls import AUTOMATIC, BACKGROUND, REMOVED
from gpu_restore.errors import InputError
from gpu_restore.io.atomic import read_json, write_json
from gpu_restore.io.results.called import Called, type_names, zone_names
from gpu_restore.io.results.drawn import KEPT, LEFT_OUT, read_drawn, rescaled
from gpu_restore.io.results.folder import editing
from gpu_restore.io.results.layout import CHECKED
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.records import SlideRecord, make_key
from gpu_restore.io.sheets.regions import area_of
from gpu_restore.pipeline.folder.corrections import Corrections, waiting_gates
from gpu_restore.pipeline.report.scenes import scenes_of
from gpu_restore.pipeline.report.write import gate_data, plotted_pairs
from gpu_restore.report.attention import flag_squares
from gpu_restore.report.composition import legend
from gpu_restore.report.packing import number, pack
from gpu_restore.report.page import asset, page
from gpu_restore.report.squares import Detail, sample_row, square_facts
from gpu_restore.report.views import GATE_ASSETS
from gpu_restore.steps.gates import Gate, Place
from gpu_restore.viewer.across import Across
from gpu_restore.viewer.cells import SceneCells
from gpu_restore.viewer.pixels import MOST_HALVINGS, SIDE, Look, Pixels, Tile, blend
from gpu_restore.viewer.remember import made_once

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = "server tiles overlay guides stage channels areas across cell viewer"
_OWN = ("viewer.css", *(f"{name}.js" for name in _SCRIPTS.split()))
# These show on black, and none is near the red of the cells that are left out.
_COLOURS = (
    *("#4da6ff", "#ffe14d", "#3ddc84", "#e879f9", "#4de8e8", "#b8f04a"),
    *("#a78bfa", "#fff4c2", "#1fa8a0", "#f9b8e0", "#c9b037", "#bfe0ff"),
)
_DETAIL = Detail(partners=5, bins=96)


class Study:
    def __init__(self, results: ResultsFolder, earlier: "Study | None" = None) -> None:
        if not results.is_normalized or not results.samples:
            raise InputError(
                f"{results.path} has no thresholds yet; use `run` or `normalize` first."
            )
        self.results = results
        self.stamp = make_key(results.normalization.key)
        self.samples, self.types = list(results.samples), type_names(results)
        self.scenes = [scene for slide in results.slides for scene in scenes_of(results, slide)]
        self.scene_of = {name: i for i, scene in enumerate(self.scenes) for name in scene.samples}
        self.gate_data = gate_data(results, flag_squares(results.thresholds))
        waiting_gates(results)  # a file that cannot be read is refused at the start
        self.called = made_once(2)(lambda slide: Called.read(results, slide, self.types))
        self.cells = made_once(2)(self._cells)
        self.evidence = made_once(8)(self._evidence)
        self.across = made_once(3)(lambda column: Across(results, results.markers[column]))
        # What was read of the images is still good after other gates were applied.
        self._pixels: dict[Hashable, Pixels | str] = earlier._pixels if earlier else {}
        self._lock = threading.Lock()
        # An open page may still correct what a run has since left out. Such corrections wait.
        self._places: set[Place] = earlier._places if earlier else set()
        self._places |= {(s, m) for s, panel in results.panels.items() for m in panel}
        self._places |= {("", marker) for marker in results.markers}
        self._records: dict[str, SlideRecord] = earlier._records if earlier else {}
        self._records |= {slide: results.record(slide) for slide in results.slides}

    def page(self, notes: list[str]) -> str:
        results, width = self.results, len(self.results.markers)
        facts = [square_facts(row) for row in results.thresholds.to_dict("records")]
        samples = [
            {
                "name": name,
                "scene": self.scene_of[name],
                "isImage": bool(results.record(results.samples[name]).image),
                "squares": pack({"squares": facts[i * width :][:width]}),
            }
            for i, name in enumerate(self.samples)
        ]
        areas = {
            slide: [rescaled(area, results.record(slide).pixels_per_unit or 1) for area in own]
            for slide, own in read_drawn(results.path).items()
            if slide in results.slides
        }
        doubts = results.thresholds.groupby("marker")["doubt"].mean()
        data = {
            **self.gate_data,
            "samples": samples,
            "types": legend(self.types, _COLOURS),
            "zones": legend(zone_names(results), _COLOURS),
            "corrections": waiting_gates(results),
            "areas": {"saved": areas, "used": results.normalization.drawn},
            "doubts": [number(doubt) for doubt in doubts.reindex(results.markers)],
            "checked": read_json(results.path / CHECKED).get("markers", []),
            **{"stamp": self.stamp, "notes": notes},
            **{"side": SIDE, "draftsFrom": MOST_HALVINGS + 1},
        }
        assets = [*GATE_ASSETS, *(str(_ASSETS / name) for name in _OWN)]
        title = f"gpu_restore: {results.path.name}"
        return page(title, "", [asset(_ASSETS / "viewer.html")], data, assets, is_served=True)

    def correct(self, rows: Iterable[Sequence]) -> None:
        """Save corrections in the folder. One with no threshold takes a gate away."""
        gates = []
        for sample, marker, level, carry in rows:
            if level in (None, REMOVED, AUTOMATIC):
                gates.append(Gate(str(sample), str(marker), level or REMOVED, False))
            elif (sample, marker) in self._places and 0 < level < float("inf"):
                how = bool(carry) and (bool(sample) or BACKGROUND)
                gates.append(Gate(sample, marker, float(level), how))
            else:
                raise InputError(f"{level} is no gate for {marker} in {sample}.")
        Corrections.correct(self.results.path, gates, self.results.panels)

    def draw(self, given: dict[str, Any]) -> None:
        """Save an area. A line that crosses itself encloses all of its loops."""
        area = {name: given[name] for name in ("id", "kind", "sample", "geometry")}
        record = self._records.get(given["slide"])
        if not record or area["kind"] not in (KEPT, LEFT_OUT, None):
            raise InputError(f"That is no area of {given['slide']}.")
        area["geometry"] = area_of(area["geometry"], "The area").__geo_interface__
        area["pixels"] = float(given.get("pixels", record.pixels_per_unit or 1))
        if len(record.samples) == 1:  # so that it still counts if the slide is split into cores
            area["sample"] = ""
        Corrections.draw(self.results.path, given["slide"], area)

    def check(self, marker: str) -> None:
        """Remember that a marker has been looked at in all samples."""
        with editing(self.results.path):
            before = read_json(self.results.path / CHECKED).get("markers", [])
            write_json({"markers": sorted({*before, marker})}, self.results.path / CHECKED)

    def near(self, row: int, column: int, is_above: int, level: float) -> bytes | None:
        sample = self.samples[row]
        if isinstance(pixels := self.pixels(self.scene_of[sample]), str):
            return None
        return self.across(column).picture(sample, pixels.levels[0], level, bool(is_above))

    def prepare(self) -> None:
        """Make what the page will ask for first, while the browser is still reading it."""
        (row, column, _), *_ = self.gate_data["flagged"] or [(0, 0, "")]
        self.evidence(row, column)
        self.scene(number := self.scene_of[self.samples[row]])
        (cells := self.cells(number)).values(self.results.markers[column])
        cells.owners(Tile(cells.top, 0, 0))

    def _evidence(self, row: int, column: int) -> dict[str, Any]:
        """As a row of the report, but of one marker and its partners, which `columns` lists."""
        results, sample, marker = self.results, self.samples[row], self.results.markers[column]
        slide, table = results.samples[sample], results.thresholds
        called, pairs = self.called(slide), self._pairs
        pairs = pairs[(pairs["sample"] == sample) & (pairs["marker"] == marker)]
        markers, members = [marker, *pairs["partner"]], called.members[sample]
        rows = members[called.excluded.codes[members] < 0]
        values = dict(zip(markers, results.judged(slide, rows, markers).T, strict=True))
        own = table[table["sample"] == sample].to_dict("records")
        return {
            **sample_row(values, own, pairs.to_dict("records"), {}, _DETAIL),
            "columns": [results.markers.index(name) for name in markers],
            "sample": {"cells": len(rows), "excluded": called.excluded.counts(members)},
        }

    def scene(self, number: int) -> dict[str, Any]:
        pixels = self.pixels(number)
        return self.cells(number).described | {"noPixels": isinstance(pixels, str) and pixels}

    def picture(self, number: int, tile: Tile, looks: list[Look], is_draft: bool) -> bytes:
        pixels = self.pixels(number)
        source = self.cells(number).draft if is_draft or isinstance(pixels, str) else pixels.plane
        return blend([(source(look.channel, tile), look) for look in looks])

    def pixels(self, number: int) -> Pixels | str:
        """A scene's pixels, or why it has none: without its image the cells can still be shown."""
        slide = self.scenes[number].slide
        key = slide, self.results.record(slide).table_key
        with self._lock:
            for other, pixels in self._pixels.items():
                if other != key and isinstance(pixels, Pixels):
                    pixels.forget_chunks()
            if key not in self._pixels:
                try:
                    image = self.results.open_image(slide)
                    self._pixels[key] = Pixels(self.results, slide, image) if image else ""
                except InputError as error:
                    return error.with_flags
            return self._pixels[key]

    def _cells(self, number: int) -> SceneCells:
        scene = self.scenes[number]
        return SceneCells(self.results, scene, self.called(scene.slide))

    @cached_property
    def _pairs(self) -> Any:
        return plotted_pairs(self.results, _DETAIL)
