"""`unmix`: from a sheet of images to basic subcellular patterns and each sample's shares."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.errors import InputWarning
from gpu_restore.executor.opening import open_executor
from gpu_restore.executor.progress import timed
from gpu_restore.inputs.naming import listed, refuse_overwriting
from gpu_restore.inputs.options import UnmixOptions
from gpu_restore.io.paths import local_path
from gpu_restore.io.results.folder import TemporaryFolder, claim, scratch
from gpu_restore.io.results.records import FailedSlide
from gpu_restore.io.results.swap import Swap
from gpu_restore.io.sheets.sheet import write_sheet
from gpu_restore.markers.names import counted, some
from gpu_restore.pipeline.folder.describe import describe_run
from gpu_restore.pipeline.unmix.images import Experiment, open_study
from gpu_restore.pipeline.unmix.scan import Scan, read_plane, scan_images
from gpu_restore.pipeline.unmix.tables import NO_FIT, NO_OBJECTS, Tables, make_tables
from gpu_restore.report.unmix import example_window, unmixing_page

_OUTPUTS = (
    *("fractions.csv", "fluorescence_fractions.csv", "samples.csv", "patterns.csv"),
    *("object_types.csv", "objects.parquet", "cell_fractions.parquet", "report.html"),
)


@dataclass(frozen=True)
class Unmixing:
    """What `unmix` found. The tables are those of the folder at `path`."""

    path: Path
    fractions: pd.DataFrame  # sample, then its share of each pattern
    samples: pd.DataFrame  # sample, objects, residual, note
    patterns: pd.DataFrame  # pattern, its purest sample, its type fractions
    cells: pd.DataFrame | None  # with `per_cell`: CellID, Sample, the shares, objects, ...
    failed: dict[str, str]  # the images that could not be read, and why
    _keeps_folder: Any = field(repr=False)

    def summary(self) -> str:
        lines = [_headline(self.samples, self.patterns)]
        lines += [f"  {p['pattern']}: purest in {_caption(p)}" for p in _examples(self.patterns)]
        lines += [f"{name} failed: {error}" for name, error in self.failed.items()]
        lines += [f"Shares: {self.path / 'fractions.csv'}", f"Report: {self.path / 'report.html'}"]
        return "\n".join(lines)


def unmix_study(options: UnmixOptions) -> Unmixing:
    study, out = open_study(options), options.out
    temporary = TemporaryFolder() if out is None else None
    folder = temporary.path if temporary else local_path(str(out))
    sources = [source for micrograph in study.micrographs for source in micrograph.sources]
    refuse_overwriting(folder, _OUTPUTS, [*listed(options.sheet)[0], *sources])
    local = any(m.image.in_memory or (m.mask and m.mask.in_memory) for m in study.micrographs)
    images = [micrograph.image for micrograph in study.micrographs]
    timings: dict[str, float] = {}
    with (
        claim(folder, "unmixing") as folder,
        scratch(folder) as work,
        open_executor(
            options.backend, options.workers, options.scheduler, local, images
        ) as executor,
    ):
        with timed(timings, "objects"):
            outcomes = scan_images(study.micrographs, options.tile, executor, options.progress)
        failed = {each.name: each.error for each in outcomes if isinstance(each, FailedSlide)}
        scans = [each for each in outcomes if isinstance(each, Scan)]
        with timed(timings, "patterns"):
            tables, types, on_patterns = make_tables(study, scans, executor)
        notes = _notes(study, tables["samples.csv"], scans, failed) + on_patterns
        with timed(timings, "write"):
            _write(study, tables, notes, work)
        swap = Swap(folder, work)
        for name in _OUTPUTS:
            if (work / name).exists():
                swap.put(name)
            else:
                swap.drop(folder / name)
        swap.commit(
            "unmixing",
            **describe_run("unmix", options, executor),
            timings=timings,
            method=study.method,
            patterns=list(tables["patterns.csv"]["pattern"]),
            features=types and types.features,
            object_types=len(tables["object_types.csv"]),
            kmeans=types and types.engine,
            slides={
                m.name: {"sample": m.sample, **outcome.to_json()}
                for m, outcome in zip(study.micrographs, outcomes, strict=True)
            },
            notes=notes,
        )
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=2)
    fractions, samples = tables["fractions.csv"], tables["samples.csv"]
    patterns, cells = tables["patterns.csv"], tables.get("cell_fractions.parquet")
    return Unmixing(folder, fractions, samples, patterns, cells, failed, temporary)


def _headline(samples: pd.DataFrame, patterns: pd.DataFrame) -> str:
    counts = {"sample": len(samples), "object": samples["objects"].sum(), "pattern": len(patterns)}
    return ", ".join(counted(n, word) for word, n in counts.items()) + "."


def _notes(
    study: Experiment, samples: pd.DataFrame, scans: list[Scan], failed: dict[str, str]
) -> list[str]:
    """What deserves a look."""
    affected: dict[str, list[str]] = {}
    for scan in scans:
        for note in scan.notes:
            affected.setdefault(note, []).append(scan.micrograph.name)
    for note in (NO_OBJECTS, NO_FIT):
        affected[note] = list(samples["sample"][samples["note"] == note])
    without = [m.name for m in study.micrographs if m.nuclear is None]
    if len(without) < len(study.micrographs):
        affected["No nuclear channel, so its objects are typed without the DNA features."] = without
    notes = [f"{some(names)}: {note}" for note, names in affected.items() if names]
    return notes + [f"{name} failed: {error}" for name, error in failed.items()]


def _write(study: Experiment, tables: Tables, notes: list[str], folder: Path) -> None:
    for name, table in tables.items():
        if name.endswith(".csv"):
            write_sheet(table, folder / name)
        else:
            table.to_parquet(folder / name, index=False)
    pictures = {
        row["pattern"]: (_caption(row), _picture(study, tables["objects.parquet"], row))
        for row in _examples(tables["patterns.csv"])
    }
    headline = _headline(tables["samples.csv"], tables["patterns.csv"])
    text = unmixing_page(headline, notes, pictures, tables)
    (folder / "report.html").write_bytes(text.encode())


def _examples(patterns: pd.DataFrame) -> list[dict]:
    return patterns.dropna(subset="example_sample").to_dict("records")


def _caption(pattern: dict) -> str:
    cell = f", cell {pattern['example_CellID']}" if "example_CellID" in pattern else ""
    return pattern["example_sample"] + cell


def _picture(study: Experiment, objects: pd.DataFrame, pattern: dict) -> np.ndarray:
    """The pixels round the objects of a pattern's purest sample or cell."""
    own = objects[objects["sample"] == pattern["example_sample"]]
    if study.per_cell:
        own = own[own["CellID"] == pattern["example_CellID"]]
    name = own["image"].value_counts().idxmax()
    micrograph = next(m for m in study.micrographs if m.name == name)
    centres = own.loc[own["image"] == name, ["Y_centroid", "X_centroid"]].to_numpy()
    window = example_window(centres, micrograph.image.shape)
    pixels = read_plane(micrograph.image, micrograph.tagged, window).astype(np.float64)
    if micrograph.mask:
        pixels[read_plane(micrograph.mask, 0, window) != pattern["example_CellID"]] = np.nan
    return pixels
