"""What each sample's own cells say of its markers: the order of the steps, and their record."""

from collections.abc import Callable, Iterable, Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.positions import Neighbours, glass_around
from gpu_restore.restore import network
from gpu_restore.restore.controls import Border, find_splits
from gpu_restore.restore.curves import FEW, Curves
from gpu_restore.restore.evidence import (
    BACKGROUND_FEATURES,
    CANDIDATES,
    OTSU,
    PLAIN_FEATURES,
    Evidence,
    Surroundings,
)
from gpu_restore.restore.first_look import FirstLook, first_look, pair_scores
from gpu_restore.restore.inputs import Pairs, Sample, Settings
from gpu_restore.restore.partners import Partners, choose_partners, is_enough

ESTIMATE = np.dtype(
    [
        ("cells", float),
        ("highest", float),
        # The rest is NaN for a marker that is constant, or has no value above zero.
        *((name, float) for name in ("threshold", "published", "background", "signal")),
        ("narrowness", float),  # the background's level over its spread
        ("candidates", float, CANDIDATES),
        ("called", np.float32, CANDIDATES),  # the share of the cells above each
        ("shape", float, 4),  # of the background, as the networks see it
        ("otsu", np.float32, (CANDIDATES, 2)),  # Otsu's criterion over its best, on two axes
        ("scores", np.float32, (CANDIDATES, len(network.Scores._fields))),
    ]
)
MOST_CELLS = 16_000  # of a sample are looked at; more would not change what the network sees
_BATCH_VALUES = 2_000_000  # samples share a launch of the solver until they hold this many
_NEIGHBOURS = 6
_PUBLISHED_RULES: dict[str, Callable[[np.ndarray], float]] = {
    "max": np.max,
    "mean3sd": lambda values: values.mean() + 3 * values.std(),
    "p99": lambda values: np.quantile(values, 0.99),
}


class Estimates(NamedTuple):
    """One sample's, in the order of its markers."""

    sample: str
    slide: str
    markers: list[str]
    numbers: np.ndarray  # of type ESTIMATE
    partners: dict[str, list[str]]
    absent: dict[str, list[str]]  # partners with no bright cells in this sample
    ratios: np.ndarray  # the pair scores; NaN for a marker with no estimate
    borders: list[list]  # for each marker and partner: their names, then the `Border`


class Looked(NamedTuple):
    """A sample, as far as it is known before SSC."""

    sample: Sample
    rows: np.ndarray
    seen: FirstLook
    every: Curves
    blanks: FirstLook
    around: Surroundings | None
    ratios: np.ndarray
    chosen: list[Partners]
    pairs: list[tuple[int, int]]  # each once: the other way round is the same problem in a mirror


def estimate_samples(
    samples: Iterable[Sample], pairs: Pairs, settings: Settings, backend: Backend
) -> Iterator[Estimates]:
    for looked, splits, evidence, features in gather_evidence(samples, pairs, settings, backend):
        own = own_numbers(evidence, features)
        yield _estimates(looked, splits, own, settings.rule)


def gather_evidence(
    samples: Iterable[Sample], pairs: Pairs, settings: Settings, backend: Backend
) -> Iterator[tuple[Looked, list[list[float]], Evidence, np.ndarray]]:
    """Each sample with the splits of its pairs, and the network's features."""
    waiting = iter(samples)
    while True:
        firsts, size = [], 0
        while size < _BATCH_VALUES and (sample := next(waiting, None)):
            rows = sample.representative(MOST_CELLS)
            firsts.append((sample, rows, *first_look(sample.markers, sample.values[rows])))
            size += sample.values.size
        if not firsts:
            return
        ratios = pair_scores([seen for _, _, seen, _ in firsts], backend)
        batch = [_look(*first, own, pairs) for first, own in zip(firsts, ratios, strict=True)]
        wanted = [(each.seen, *pair) for each in batch for pair in each.pairs]
        found = iter(find_splits(wanted, settings.method, backend).tolist())
        for each in batch:
            angles = {pair: next(found) for pair in each.pairs}
            angles |= {(j, i): np.pi / 2 - angle for (i, j), angle in angles.items()}
            splits = [[angles[i, j] for j in own[0]] for i, own in enumerate(each.chosen)]
            evidence = Evidence(each.seen)
            features = evidence.features(each.chosen, splits, each.blanks, each.around)
            yield each, splits, evidence, features


def own_numbers(evidence: Evidence, features: np.ndarray) -> np.ndarray:
    """The networks' scores, the threshold that they prefer, and each side's brightness."""
    seen, curves, candidates = evidence.seen, evidence.seen.curves, evidence.candidates
    numbers = np.empty(len(features), ESTIMATE)
    numbers["candidates"], numbers["shape"] = candidates, features[:, 0, BACKGROUND_FEATURES]
    otsu = features[..., OTSU]
    numbers["otsu"] = otsu / otsu.max(axis=1, keepdims=True).clip(1e-9)
    numbers["called"] = 1 - evidence.counts.cumsum(axis=1) / curves.cells
    numbers["scores"] = network.chance(network.score("own", features))
    # A second network that sees no other channel is misled by other things.
    plain = network.chance(network.score("plain", features[..., :PLAIN_FEATURES])[..., 0])
    numbers["scores"][..., 0] = 0.6 * numbers["scores"][..., 0] + 0.4 * plain
    weights = network.preference(numbers["scores"][..., 0], candidates)
    threshold = network.value_at(weights @ np.arange(CANDIDATES)[:, None], candidates)
    signal = curves.value_at(0.7 * curves.cells + 0.3 * curves.count_below(threshold))
    numbers["cells"], numbers["highest"] = curves.cells[:, 0], curves.values[:, -1]
    numbers["threshold"] = numbers["published"] = threshold[:, 0]
    numbers["background"] = curves.scale(threshold)[:, 0]
    width = (seen.spread + 0.01 * np.abs(seen.level)).clip(1e-300)
    numbers["narrowness"] = (seen.level.clip(0) / width)[:, 0]
    numbers["signal"] = signal.clip(threshold / 10)[:, 0]
    return numbers


def no_estimates(shape: int | tuple[int, ...]) -> np.ndarray:
    numbers = np.full(shape, np.nan, ESTIMATE)
    numbers["cells"] = 0
    return numbers


def _look(
    sample: Sample,
    rows: np.ndarray,
    seen: FirstLook,
    every: Curves,
    ratios: np.ndarray,
    pairs: Pairs,
) -> Looked:
    blanks = np.empty((len(rows), 0)) if sample.blanks is None else sample.blanks[rows]
    around = None
    if sample.xy is not None and (grid := Neighbours.of(sample.xy, _NEIGHBOURS + 1)):
        near = grid.nearest(rows, _NEIGHBOURS)
        needed, near = np.unique(np.column_stack([rows, near]), return_inverse=True)
        above = sample.values[needed][:, seen.places] - seen.level.T
        heights = (above / seen.height.T).astype(np.float32, "C")
        around = Surroundings(heights, near.reshape(len(rows), -1), glass_around(sample.xy, rows))
    chosen = choose_partners(seen, ratios, pairs)
    # A split and its mirror can differ by a tie, so the names say which way round a pair goes.
    both = [(i, j) for i, own in enumerate(chosen) for j in own.exclusive]
    once = {(i, j) if seen.names[i] < seen.names[j] else (j, i) for i, j in both}
    of_blanks = first_look([""] * blanks.shape[1], blanks)[0]
    return Looked(sample, rows, seen, every, of_blanks, around, ratios, chosen, sorted(once))


def _estimates(looked: Looked, splits: list[list[float]], own: np.ndarray, rule: str) -> Estimates:
    sample, seen, markers = looked.sample, looked.seen, list(looked.sample.markers)
    ratios, borders = np.full((len(markers),) * 2, np.nan), []
    ratios[np.ix_(seen.places, seen.places)] = looked.ratios
    # A partner that the network finds no cells of was only the tail of its noise.
    cells = seen.curves.cells[:, 0]
    called = cells - seen.curves.count_below(own["threshold"][:, None])[:, 0]
    is_present = is_enough(called, cells) & (own["scores"][:, -1, 0] < 0.5)  # for calling none
    partners, absent = {}, {}
    for i, (name, chosen) in enumerate(zip(seen.names, looked.chosen, strict=True)):
        angles = zip(chosen.exclusive, splits[i], strict=True)
        found = {j: Border.of(seen, i, j, angle) for j, angle in angles if is_present[j]}
        borders += [[name, seen.names[j], *border] for j, border in found.items()]
        partners[name], absent[name] = [seen.names[j] for j in found], chosen.absent
        if chosen.is_known and not found:
            absent[name] = [*(seen.names[j] for j in chosen.exclusive), *chosen.absent]
        if rule != "background":
            own["published"][i] = _published(looked, i, found, own["threshold"][i], rule)
    if looked.around is None:  # without positions, nothing shows a rim
        own["scores"][..., network.Scores._fields.index("rim")] = 0
    numbers = no_estimates(len(markers))
    numbers["cells"], numbers["highest"] = looked.every.cells[:, 0], looked.every.values[:, -1]
    numbers[seen.places] = own
    return Estimates(sample.name, sample.slide, markers, numbers, partners, absent, ratios, borders)


def _published(looked: Looked, i: int, borders: dict[int, Border], ours: float, rule: str) -> float:
    """The median of a published rule over the partners' controls, among all of a sample's cells.

    A marker keeps `ours` if that is not above its background's level.
    """
    seen, values = looked.seen, looked.sample.values
    column = values[:, seen.places[i]].astype(float)
    controls = [column[b.holds(column, values[:, seen.places[j]])] for j, b in borders.items()]
    controls = [control for control in controls if len(control) >= FEW]
    controls = controls or [column[(column <= ours) & (column > -np.inf)]]
    value = median(_PUBLISHED_RULES[rule](own) if len(own) else 0 for own in controls)
    # The margin is for rounding, where the whole control has one value.
    return value if value > max(seen.level[i, 0], 0) * (1 + 1e-9) else ours
