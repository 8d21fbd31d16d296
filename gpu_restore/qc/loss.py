"""Cells that came off the slide, or out of register, in some cycle."""

import math
from collections.abc import Sequence
from itertools import dropwhile

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.channel_names import is_by_mass, words
from gpu_restore.qc.zeros import MIN_GROUP, Zeros, find_zeros

# A cell is lost if its DNA signal in a later cycle is below this share of what is expected of it,
_FALL = 0.5
_FALL_SCORE = 3.5  # and also this many standard deviations below it, on a log scale
_GLASS = 8  # staining and exposure do not make one part of a slide this many times dimmer


def lost_cells(
    values: np.ndarray,
    channels: Sequence[Channel],
    ratios: Sequence[float] | None = None,
    each: Map = map,
) -> Zeros:
    """Which cells of one sample were lost, and which only may be.

    `values` has all channels. `ratios` are the whole slide's `dna_ratios`, where the sample is
    only a part of it. Unless the panel shows cycles, many cells must.
    """
    lost = np.zeros(len(values), bool)
    if is_by_mass([channel.name for channel in channels]):
        return Zeros(lost, {})  # IMC and MIBI image all channels at once
    dna = [np.asarray(values[:, i], float) for i in dna_by_cycle(channels)]
    is_cyclic = len({channel.cycle for channel in channels} - {None}) > 1 or len(dna) > 2
    ratios = dna_ratios(dna, each) if ratios is None else ratios
    live = [(column, r) for column, r in zip(dna, ratios, strict=True) if not math.isnan(r)]

    def fallen(later: tuple[np.ndarray, float]) -> np.ndarray | bool:
        (column, ratio), first = later, live[0][0]
        # Two DNA channels side by side may be two isotopes of one stain, which differ by chance
        # in a sliver of a cell. Then only a deep fall, in many cells, shows a cycle.
        is_cycle = is_cyclic or _are_many(column < ratio / (_GLASS / 2) * first)
        return is_cycle and _fallen(column, first, live[1][0], ratio)

    for found in each(fallen, live[1:]):
        lost |= found
    zeros = find_zeros(values.T, channels, _left_out(channels))
    if is_cyclic or _are_many(zeros.lost):
        lost |= zeros.lost
    kept = {channel: rows & ~lost for channel, rows in zeros.suspect.items()}
    return Zeros(lost, {channel: rows for channel, rows in kept.items() if _are_many(rows)})


def dna_by_cycle(channels: Sequence[Channel]) -> list[int]:
    """The DNA channels' places, the earliest first: a table's columns may have been reordered.

    Names such as DNA_8 and DNA_10 tell best, since a `cycle` may be guessed from that order.
    """
    dna = {i: words(channel.name) for i, channel in enumerate(channels) if channel.dna}
    numbers = {i: [w for w in own if w.isdecimal() and int(w) < 100] for i, own in dna.items()}
    stains = {tuple(w for w in own if w not in numbers[i]) for i, own in dna.items()}
    order, unused = sorted(dna, key=lambda i: channels[i].cycle or 0), _left_out(channels)
    # A bare DAPI comes before DAPI_2. Beside DAPI_1 it may be the first or the last.
    has_first = any(int(own[0]) <= 1 for own in numbers.values() if own)
    bare = sum(not own for own in numbers.values())
    if len(stains) == 1 and (bare == 0 or (bare == 1 and not has_first)):
        order = sorted(dna, key=lambda i: [*map(int, numbers[i])])
    return order[:1] + [i for i in order[1:] if i not in unused]


def _left_out(channels: Sequence[Channel]) -> set[int]:
    """The channels of the cycles whose stains are all left out, where a lost cell lacks nothing."""
    used = {None, *(channel.cycle for channel in channels if channel.marker)}
    idle = {channel.cycle for channel in channels if not channel.dna} - used
    return {i for i, channel in enumerate(channels) if channel.cycle in idle}


def _are_many(rows: np.ndarray) -> bool:
    return bool(np.count_nonzero(rows) >= max(MIN_GROUP, 0.005 * len(rows)))


def dna_ratios(dna: Sequence[np.ndarray] | np.ndarray, each: Map = map) -> list[float]:
    """Each DNA channel over the first, in the cells that stayed; NaN for a dead channel."""
    live = list(dropwhile(lambda column: not (column > 0).any(), dna))
    if not live:
        return [math.nan] * len(dna)
    later = each(lambda column: _kept_ratio(column, live[0]), live[1:])
    return [*[math.nan] * (len(dna) - len(live)), 1.0, *later]


def _kept_ratio(later: np.ndarray, first: np.ndarray) -> float:
    seen = np.isfinite(later) & np.isfinite(first) & (first > 0) & (later > 0)
    if seen.sum() < MIN_GROUP:
        return math.nan
    logs = np.log(later[seen] / first[seen])
    usual = _usual(logs)[0]
    # If nearly all cells were lost, `usual` describes lost cells. Look for a small group far above
    # it. Unlike bright debris, cells that stayed have similar ratios, nearer to 1 than `usual` is.
    above = logs > usual + math.log(_GLASS / 2)
    if above.sum() >= max(MIN_GROUP, 0.005 * len(logs)):
        low, middle, high = np.quantile(logs[above], [0.25, 0.5, 0.75])
        if (
            middle - usual > math.log(_GLASS)
            and high - low < 0.4
            and abs(middle) < abs(usual)
            and np.median(first[seen][above]) > _FALL * np.median(first[seen])
        ):
            return math.exp(middle)
    return math.exp(usual)


def _usual(logs: np.ndarray) -> tuple[float, float]:
    """The median and standard deviation of the cells that stayed on the slide.

    Most cells may be lost, so those far below the 80th percentile are left out.
    """
    logs = np.sort(logs)
    kept = logs[logs.searchsorted(logs[int(0.8 * len(logs))] + np.log(_FALL) * 1.5) :]
    usual = float(kept[len(kept) // 2])
    return usual, float(kept[int(0.841 * len(kept))]) - usual


def _fallen(later: np.ndarray, first: np.ndarray, second: np.ndarray, ratio: float) -> np.ndarray:
    judged = np.isfinite(later) & np.isfinite(first) & (first > 0)
    seen = judged & (later > 0)
    if seen.sum() < MIN_GROUP:
        return judged & (later < ratio / _GLASS * first)
    # The ratio cancels the size of the nucleus; but take whichever measure is the steadier.
    measures = [(*_usual(np.log(later[seen] / p[seen])), p) for p in (first, np.ones(len(first)))]
    if measures[0][0] < math.log(ratio / _GLASS):  # the usual cell is a lost one
        return judged & (later < _FALL * ratio * first)
    usual, spread, promise = min(measures, key=lambda measure: measure[1])
    judged &= later < _FALL * np.exp(measures[0][0]) * first  # or it was a dim nucleus all along
    fallen = judged & (later < np.exp(usual + min(np.log(_FALL), -_FALL_SCORE * spread)) * promise)
    most, rest = fallen & seen, ~fallen & seen
    if most.sum() <= rest.sum():
        return fallen

    def against_the_rest(values: np.ndarray) -> float:
        return np.median(values[most]) / np.maximum(np.median(values[rest]), 1e-30)

    # They have the others' DNA here, and had fallen by the second cycle: the first was uneven.
    if against_the_rest(later) > _FALL > against_the_rest(second) / against_the_rest(first):
        own = np.median(later[most] / first[most])
        fallen[fallen] = _fallen(later[fallen], first[fallen], second[fallen], own)
    return fallen
