"""From the objects of a study to its tables of types, patterns and shares."""

import numpy as np
import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.executor.executor import Executor
from gpu_restore.pipeline.unmix.images import Experiment
from gpu_restore.pipeline.unmix.scan import Scan
from gpu_restore.unmixing.census import Census, take_census
from gpu_restore.unmixing.features import FEATURES
from gpu_restore.unmixing.object_types import (
    ObjectTypes,
    fit_types,
    group_types,
    most_types,
    training_set,
)
from gpu_restore.unmixing.patterns import (
    Mixtures,
    Patterns,
    clear_patterns,
    find_patterns,
    grouped_patterns,
    known_patterns,
)

NO_OBJECTS = "No objects: nothing of 5 pixels or more stands above the background and the noise."
NO_FIT = "Fits no mixture of the patterns."
FEW_OBJECTS = "Few objects, so its shares are rough."
ONLY_SIZE = (
    "The objects all have one shape, so patterns can differ only in size. Each image's threshold "
    "changes sizes too, so sizes this alike may be mixed up or taken for one pattern."
)

_FEW = 10  # objects in a sample
_SPARSE = 3  # objects in the average cell that has any

Tables = dict[str, pd.DataFrame]  # by the name of their file


def make_tables(
    study: Experiment, scans: list[Scan], executor: Executor
) -> tuple[Tables, ObjectTypes | None, list[str]]:
    """Also the object types, if there are any objects; and what to know about the patterns."""
    samples = list(dict.fromkeys(scan.micrograph.sample for scan in scans))
    objects = _all_objects(scans, samples)
    types = None
    objects["type"] = np.zeros(len(objects), np.int32)
    if len(objects):
        most = most_types(len(objects), objects["sample"].nunique(), study.patterns)
        wanted = len(study.pure) or study.patterns or 2
        types = executor.call(fit_types, training_set(objects), executor.backend, most, wanted)
        objects["type"] = types.assign(objects)

    by_sample = take_census(objects, objects["sample"].cat.codes.to_numpy(), len(samples), types)
    listed = pd.DataFrame({"sample": samples})
    units, by_unit = listed, by_sample  # what the patterns are found in: samples, or cells
    if study.per_cell and scans:
        units, rows = _cells(scans)
        by_unit = take_census(objects, rows, len(units), types)
    if study.pure:
        names, notes = list(study.pure), list[str]()
        model = _supervised(study, units["sample"], by_unit)
    else:
        model, notes = _unsupervised(study, by_unit, objects, types, executor)
        names = [f"pattern_{i + 1}" for i in range(len(model.profiles))]
    notes += [ONLY_SIZE] if _differ_only_in_size(objects, model) else []
    objects["type"] += 1

    mixed, kinds = model.unmix(by_sample), objects.groupby("type")
    examples = units.iloc[model.examples].reset_index(drop=True).add_prefix("example_")
    profiles = pd.DataFrame(model.profiles).rename(columns=lambda i: f"type_{i + 1}")
    medians = kinds[[f for f in FEATURES if f in objects]].median()
    tables = {
        "fractions.csv": listed.join(pd.DataFrame(mixed.shares, columns=names)),
        "fluorescence_fractions.csv": listed.join(pd.DataFrame(mixed.fluorescence, columns=names)),
        "samples.csv": listed.assign(**_quality(mixed, by_sample)),
        "patterns.csv": pd.concat([pd.DataFrame({"pattern": names}), examples, profiles], axis=1),
        "object_types.csv": kinds.size().to_frame("objects").join(medians).reset_index(),
        "objects.parquet": objects,
    }
    if study.per_cell and scans:
        each = model.unmix(by_unit)
        cells = pd.concat([units, pd.DataFrame(each.shares, columns=names)], axis=1)
        cells = cells.rename(columns={"sample": "Sample"})
        tables["cell_fractions.parquet"] = cells.assign(**_quality(each, by_unit))
    return tables, types, notes


def _all_objects(scans: list[Scan], samples: list[str]) -> pd.DataFrame:
    parts = [scan.objects for scan in scans]
    nothing = pd.DataFrame({"size": [], "fluorescence": []})
    objects = pd.concat(parts or [nothing], ignore_index=True)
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


def _supervised(study: Experiment, samples: pd.Series, census: Census) -> Patterns:
    pure = [np.flatnonzero(samples.isin(names)) for names in study.pure.values()]
    for (pattern, names), rows in zip(study.pure.items(), pure, strict=True):
        if not census.counts[rows].any():
            raise InputError(
                f"The pure samples of {pattern!r} ({', '.join(names[:5])}) are unreadable or "
                "have no objects; check them and --channel, or name others."
            )
    return known_patterns(census, pure)


def _unsupervised(
    study: Experiment,
    census: Census,
    objects: pd.DataFrame,
    types: ObjectTypes | None,
    executor: Executor,
) -> tuple[Patterns, list[str]]:
    """The patterns, and what to know about them."""
    if types is None:
        return find_patterns(census, study.patterns), []
    counts = census.counts
    clear, wanted = clear_patterns(counts), study.patterns or 2
    # Patterns show in which types occur together, so cells of one object each cannot show them.
    if study.per_cell and clear == 1 and len(objects) < _SPARSE * counts.any(axis=1).sum():
        groups = executor.call(group_types, types, training_set(objects), wanted, executor.backend)
        note = "The cells hold too few objects to show mixtures, so patterns are kinds of object."
        return grouped_patterns(counts, groups), [note]
    model = find_patterns(census, study.patterns, study.method)
    if clear >= wanted:
        return model, []
    which = "one pattern stands" if clear == 1 else f"{clear} patterns stand"
    return model, [f"Only {which} clearly above noise; add images, or samples that differ more."]


def _differ_only_in_size(objects: pd.DataFrame, model: Patterns) -> bool:
    """Whether all objects have one shape, and two patterns' areas differ less than threefold."""
    if objects.empty:
        return False
    ranges = objects[["eccentricity", "euler"]].quantile([0.05, 0.95]).diff().iloc[1]
    if ranges["eccentricity"] > 0.65 or ranges["euler"] > 0:
        return False
    by_type = np.log(objects.groupby("type")["size"].median())
    sizes = np.sort(model.profiles[:, by_type.index] @ by_type.to_numpy())
    return len(sizes) == 1 or np.diff(sizes).min() < np.log(3)


def _quality(mixed: Mixtures, census: Census) -> dict[str, object]:
    sizes = census.counts.sum(axis=1)
    reasons = np.select([sizes == 0, ~mixed.fits, sizes < _FEW], [1, 2, 3])
    notes = np.array(["", NO_OBJECTS, NO_FIT, FEW_OBJECTS], object)[reasons]
    return {"objects": sizes, "residual": mixed.residual, "note": notes}
