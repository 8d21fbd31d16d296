"""From the objects of a study to its tables of types, patterns and shares."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.pipeline.unmix_inputs import Study
from gpu_restore.pipeline.unmix_objects import Scan
from gpu_restore.unmixing.features import FEATURES
from gpu_restore.unmixing.object_types import fit_types, sum_by_type, training_set
from gpu_restore.unmixing.patterns import Mixtures, Patterns, find_patterns, known_patterns

NO_OBJECTS = "No objects: nothing of 5 pixels or more stands above the background and the noise."
NO_FIT = "Fits no mixture of the patterns."
FEW_OBJECTS = "Few objects, so its shares are rough."

_FEW = 10


@dataclass
class Tables:
    objects: pd.DataFrame
    object_types: pd.DataFrame
    patterns: pd.DataFrame  # pattern, its example sample and cell, then its type fractions
    fractions: pd.DataFrame
    fluorescence: pd.DataFrame
    samples: pd.DataFrame
    cells: pd.DataFrame | None
    features: list[str] = field(default_factory=list)  # those that the types were learnt from
    engine: str | None = None


def make_tables(study: Study, scans: list[Scan], runner: Runner) -> Tables:
    samples = list(dict.fromkeys(scan.micrograph.sample for scan in scans))
    objects = _all_objects(scans, samples)
    features, engine, count = list[str](), None, 1
    objects["type"] = np.zeros(len(objects), np.int32)
    if len(objects):
        types = runner.call(fit_types, training_set(objects), runner.backend)
        features, engine, count = types.features, types.engine, len(types.centres)
        objects["type"] = types.assign(objects)

    by_sample = _sums(objects, objects["sample"].cat.codes.to_numpy(), len(samples), count)
    units, by_unit = pd.DataFrame({"sample": samples}), by_sample
    if study.per_cell and scans:
        units, rows = _cells(scans)
        by_unit = _sums(objects, rows, len(units), count)
    names, model = _patterns(study, units["sample"], by_unit[0])
    objects["type"] += 1

    mixed, sizes = model.unmix(*by_sample), by_sample[0].sum(axis=1)
    first = pd.DataFrame({"sample": samples})
    cells = None
    if study.per_cell and scans:
        each, held = model.unmix(*by_unit), by_unit[0].sum(axis=1)
        cells = pd.concat([units, pd.DataFrame(each.shares, columns=names)], axis=1)
        cells = cells.rename(columns={"sample": "Sample"}).assign(**_quality(each, held))
    examples = units.iloc[model.examples].reset_index(drop=True).add_prefix("example_")
    profiles = pd.DataFrame(model.profiles, columns=[f"type_{i + 1}" for i in range(count)])
    kinds = objects.groupby("type")
    medians = kinds[[f for f in FEATURES if f in objects]].median()
    return Tables(
        objects,
        pd.concat([kinds.size().rename("objects"), medians], axis=1).reset_index(),
        pd.concat([pd.DataFrame({"pattern": names}), examples, profiles], axis=1),
        first.join(pd.DataFrame(mixed.shares, columns=names)),
        first.join(pd.DataFrame(mixed.fluorescence, columns=names)),
        first.assign(**_quality(mixed, sizes)),
        cells,
        features,
        engine,
    )


def _all_objects(scans: list[Scan], samples: list[str]) -> pd.DataFrame:
    parts = [scan.objects for scan in scans]
    objects = pd.concat(
        parts or [pd.DataFrame({"size": [], "fluorescence": []})], ignore_index=True
    )
    source = np.repeat(np.arange(len(scans)), [len(part) for part in parts])
    owners = pd.Categorical([scan.micrograph.sample for scan in scans], samples)
    images = pd.Categorical.from_codes(source, pd.Index([s.micrograph.name for s in scans]))
    objects.insert(0, "sample", owners[source])
    objects.insert(1, "image", images)
    return objects


def _cells(scans: list[Scan]) -> tuple[pd.DataFrame, np.ndarray]:
    """Every cell of every mask, and each object's row among them."""
    sizes = [len(scan.cells) for scan in scans]
    starts = np.cumsum([0, *sizes[:-1]])
    rows = [
        start + np.searchsorted(scan.cells, scan.objects["CellID"].to_numpy())
        for start, scan in zip(starts, scans, strict=True)
    ]
    ids = np.concatenate([scan.cells for scan in scans])
    cells = {
        "CellID": ids.astype(np.int64 if ids.max(initial=0) < 2**63 else np.uint64),
        "sample": pd.Series([scan.micrograph.sample for scan in scans]).repeat(sizes).array,
    }
    return pd.DataFrame(cells), np.concatenate(rows)


def _sums(
    objects: pd.DataFrame, rows: np.ndarray, height: int, types: int
) -> tuple[np.ndarray, np.ndarray]:
    """The number of objects and their fluorescence, by row and type."""
    table = rows, objects["type"].to_numpy(), (height, types)
    return sum_by_type(*table), sum_by_type(*table, objects["fluorescence"].to_numpy())


def _patterns(study: Study, samples: pd.Series, counts: np.ndarray) -> tuple[list[str], Patterns]:
    if study.pure:
        pure = [np.flatnonzero(samples.isin(names)) for names in study.pure.values()]
        for (pattern, names), rows in zip(study.pure.items(), pure, strict=True):
            if not counts[rows].any():
                raise InputError(
                    f"The pure samples of {pattern!r} ({', '.join(names[:5])}) are unreadable or "
                    "have no objects; check them and --channel, or name others."
                )
        return list(study.pure), known_patterns(counts, pure)
    model = find_patterns(counts, study.patterns, study.method)
    return [f"pattern_{i + 1}" for i in range(len(model.profiles))], model


def _quality(mixed: Mixtures, sizes: np.ndarray) -> dict[str, object]:
    reasons = np.select([sizes == 0, ~mixed.fits, sizes < _FEW], [1, 2, 3])
    notes = np.array(["", NO_OBJECTS, NO_FIT, FEW_OBJECTS], object)[reasons]
    return {"objects": sizes, "residual": mixed.residual, "note": notes}
