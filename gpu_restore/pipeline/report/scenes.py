"""The maps of a slide, and what is marked on them. The report and the viewer draw the same."""

from typing import Any, NamedTuple

import numpy as np

from gpu_restore.io.results.called import Called
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.report import marks


class Scene(NamedTuple):
    """Cells that share their coordinates."""

    name: str
    slide: str
    samples: list[str]
    is_whole_slide: bool

    def rows(self, called: Called) -> np.ndarray:
        return np.arange(len(called.clusters)) if self.is_whole_slide else called.members[self.name]


def scenes_of(results: ResultsFolder, slide: str) -> list[Scene]:
    """The samples of one table may each have coordinates of their own, unless regions made them."""
    record = results.record(slide)
    if record.image or "regions" in record.parts:
        return [Scene(slide, slide, record.samples, True)]
    return [Scene(sample, slide, [sample], False) for sample in record.samples]


def marks_of(results: ResultsFolder, scene: Scene, called: Called) -> list[dict[str, Any]]:
    """In the unit of the cells' positions."""
    record, own = results.record(scene.slide), set(scene.samples)
    unit = record.pixels_per_unit or 1.0
    # The cores of an array are named after their slide, which need not be repeated.
    cores = {r.name.removeprefix(f"{scene.slide}_"): r for r in results.regions(scene.slide)}
    found = [marks.outlines("samples", cores.values(), unit, list(cores))]
    for part in ("artefacts", "suspects"):
        spoilt = (region for region in results.regions(scene.slide, part) if region.name in own)
        found.append(marks.outlines(part, spoilt, unit))
    if image := record.image:
        shifts = [(record.channels[s.channel].name, s.x, s.y, s.dx, s.dy) for s in image.shifts]
        found += [marks.points("hot pixels", image.hot_pixels.places), marks.shifts(shifts)]
    if called.xy is not None:
        uneven = results.normalization.slides[scene.slide].levellings
        placed = [(uneven[s], called.xy[called.members[s]]) for s in scene.samples if s in uneven]
        found += [marks.gradients(placed), marks.fields(placed)]
    return [mark for mark in found if mark["x"]]
