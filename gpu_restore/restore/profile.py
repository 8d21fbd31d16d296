"""One marker in one sample, judged without partners."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_restore.restore.background import SPREADS, Background
from gpu_restore.restore.grain import Grain, find_grain, sort_finite
from gpu_restore.restore.valleys import Valley, count_dip, find_valleys, positive_valleys, settle

MIN_CELLS = 100
MIN_GROUP = 20  # the fewest cells that are taken for a population
STRAYS = 0.03  # a smaller share of dim cells is not taken for the background


@dataclass(frozen=True)
class Profile:
    background: Background
    valleys: list[Valley]
    threshold: float
    grain: Grain
    cells: int  # with a finite value
    on_floor: int
    detached: bool  # the lowest mode is too far above the cells on the floor to be their tail
    least: float  # the lowest value above zero
    present: bool  # the bright cells are a population, and not just the background's tail
    bright: np.ndarray  # rows above the threshold
    brightest: np.ndarray  # the same, or the top rows where there are next to none
    between_controls: bool = False  # the threshold comes from other markers, not the histogram

    def cut_at(self, column: np.ndarray, level: float, threshold: float) -> "Profile":
        """The same marker with the background and threshold that its controls show."""
        bright = _rows(column > np.float64(threshold), column)
        return replace(
            self,
            background=Background(
                level, self.background.spread, threshold, self.cells - len(bright)
            ),
            threshold=threshold,
            present=True,
            bright=bright,
            brightest=bright,
            between_controls=True,
        )

    @property
    def span(self) -> float:
        """The unit of signal, which is 0 at the background's level and 1 at the threshold."""
        return self.threshold - self.background.level

    @property
    def floor_is_background(self) -> bool:
        return self.background.level == self.grain.floor

    @property
    def dim(self) -> float:
        """Cells below this are too dim to belong to the background that was found."""
        level, spread = self.background[:2]
        return min(level / 2, max(level - 4 * spread, level / 5)) if level > 2 * spread else -np.inf


def profile(column: np.ndarray, floor_is_background: bool = False) -> Profile | str:
    """The marker's profile, or the reason that it can have no threshold."""
    ordered = sort_finite(column)
    cells = len(ordered)
    if cells < MIN_CELLS:
        return f"too few cells: {cells}, and {MIN_CELLS} are needed"
    if ordered[0] == ordered[-1]:
        return "constant marker"
    if ordered[-1] <= 0:
        return "no value is above zero"
    least = float(ordered[ordered.searchsorted(0, "right")])
    grain = find_grain(ordered)
    smooth, on_floor = grain.smooth(ordered)
    background = grain.fit(smooth, on_floor, STRAYS)
    height = background.level - grain.floor
    detached = grain.grounded and _detached(smooth, on_floor, grain, height)
    if floor_is_background:
        edge = max(grain.floor + height / 4, (grain.floor + smooth[0]) / 2, least / 2)
        background = Background(grain.floor, (edge - grain.floor) / SPREADS, edge, on_floor)
    elif grain.grounded and (dip := count_dip(ordered, grain.floor, grain.step, background)):
        background, detached = _refit(smooth, on_floor, grain, dip, dip), False
    elif detached and np.count_nonzero(smooth > background.threshold) < 0.01 * cells:
        # A trickle of noise just off the floor shows that the one clear mode is the signal.
        end, limit = grain.floor + height / 4, max(grain.floor + height / 3, least / 2)
        noise, more = smooth.searchsorted([end, limit])
        # If the density is already rising steeply, the trickle is that mode's own dim side.
        if noise >= max(3, 0.02 * on_floor, 1.5 * (more - noise)):
            background, detached = _refit(smooth, on_floor, grain, end, limit), False
    valleys = [] if floor_is_background else find_valleys(smooth, background)
    apart = positive_valleys(valleys, background.level)
    threshold = settle(background.threshold, apart[-1] if apart else None)
    brightest = bright = _rows(column > np.float64(threshold), column)
    top = ordered[-max(10, cells // 200)]
    if background.level < top <= threshold:
        brightest = _rows(column >= top, column)
    return Profile(
        background,
        valleys,
        threshold,
        grain,
        cells,
        on_floor,
        detached,
        least,
        present=len(bright) >= (MIN_GROUP if apart else max(MIN_GROUP, 0.01 * cells)),
        bright=bright,
        brightest=brightest,
    )


def _refit(smooth: np.ndarray, on_floor: int, grain: Grain, end: float, limit: float) -> Background:
    """The background of the cells below `end`, with a threshold of at most `limit`."""
    noise = smooth[: smooth.searchsorted(end)]
    fit = grain.fit(noise, on_floor, 0)
    return fit._replace(threshold=min(fit.threshold, limit), cells=len(noise) + on_floor)


def _detached(smooth: np.ndarray, on_floor: int, grain: Grain, height: float) -> bool:
    """Whether the density dips between the floor and a mode `height` above it."""
    # The last edge is just past the mode, where a lone cell may lie exactly.
    sixths = np.diff(smooth.searchsorted(grain.floor + height * np.linspace(0, 1.001, 7)))
    return bool(
        height > 2.5 * grain.step
        and 2 * sixths[1] + 2 * sixths[1] ** 0.5 + 2 < min(on_floor + sixths[0], sixths[5])
    )


def _rows(chosen: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.flatnonzero(chosen & (column < np.inf)).astype(np.uint32)
