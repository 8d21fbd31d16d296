"""A study's tissue and panel: which cells there are, where they lie, and what they express."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpu_restore.markers.lineages import Habits, exclusive, habits_of, implies
from gpu_restore.markers.search import KNOWN, TABLES
from training.chance import SIDE, Random, pattern_index, patterns, spread

LINEAGES = [*dict.fromkeys(c for group in TABLES["lineages"] for c in group["cells"]), "other"]
_USUAL = np.array([TABLES["usual_shares"].get(name, 0.15) for name in LINEAGES])
_MARKERS = {known.name: known for known in KNOWN.values() if known.lineages}
_FAVOURITES = {
    *("panck", "ecad", "cd45", "cd3", "cd4", "cd8", "foxp3", "cd20", "cd68", "cd163", "cd31"),
    *("sma", "vim", "ki67", "pd1", "pdl1", "cd11c", "cd11b", "gzmb"),
}
_PARENCHYMA = ["epithelium", "melanocyte", "neural"]
_BEGINS = 0.4  # the amount of a graded marker from which a cell is positive
_STEPS = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1)]  # to the six neighbours


class Cells(NamedTuple):
    """One sample's, on a sheared square of hexagons. The other arrays are cells by markers."""

    xy: np.ndarray
    neighbours: np.ndarray
    depth: np.ndarray  # from the tissue's rim, in cells; under 1 where there is glass
    is_seen: np.ndarray  # whether it is in the table
    lineage: np.ndarray
    amount: np.ndarray  # about 1 in a typical positive cell
    is_positive: np.ndarray


def fields(rng: Random, side: int, count: int, grain: float) -> np.ndarray:
    """Cells by `count` smooth random fields, of deviation about 1."""
    stock = patterns()[pattern_index(grain)]
    corners = rng.integers(SIDE - side + 1, size=(count, 2))
    return np.stack([stock[y : y + side, x : x + side].ravel() for y, x in corners], axis=1)


def many(
    rng: Random, low: float, high: float | np.ndarray, size: int | tuple[int, ...]
) -> np.ndarray:
    """As `spread`, for an array."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


@dataclass(frozen=True)
class Study:
    names: list[str]
    habits: Habits  # with an array by marker in each field
    abundance: np.ndarray  # by lineage, as logs
    share: np.ndarray  # by lineage and marker: of its cells that express it
    level: np.ndarray  # the same: how strongly
    shape: np.ndarray  # by marker: of the gamma distribution of its positive cells
    skew: np.ndarray  # by marker: the deviation of a lognormal factor on that
    patchiness: np.ndarray  # by marker: how much its expression goes by region
    is_graded: np.ndarray  # it goes by degrees from none to much, and "positive" is a convention
    steepness: np.ndarray  # by marker: of those degrees
    evenness: np.ndarray  # by marker: 1 for a normal hump, and less for a longer tail
    basal: np.ndarray  # by lineage and marker: the amount in negative cells
    ceiling: np.ndarray  # by marker: the amount at which the antibody runs short
    programmes: np.ndarray  # by marker: how it follows each of a few states of a cell
    twins: list[tuple[int, int]]  # a marker, and another on much the same cells
    variety: float  # how much the samples' make-up differs
    is_tidy: bool  # tight populations with no dim cells, as in cell lines and textbooks

    @classmethod
    def draw(cls, rng: Random, count: int, is_tidy: bool) -> "Study":
        abundance = np.log(_USUAL) + rng.normal(0, 1.5 if is_tidy else 0.8, len(LINEAGES))
        organ = rng.choice([*_PARENCHYMA, "lymphoid"], p=[0.62, 0.1, 0.06, 0.22])
        for name in _PARENCHYMA:
            abundance[LINEAGES.index(name)] += 0.4 if name == organ else -rng.uniform(2, 8)
        if organ == "lymphoid":
            abundance[[LINEAGES.index(name) for name in ("b", "helper", "cytotoxic")]] += (
                1.5,
                1,
                0.5,
            )
        names = _panel(rng, count, abundance)
        # Half of the names that we do not know are of states, such as signalling or metabolism.
        is_hidden = rng.random(count) < rng.choice([0.05, 0.3, 1], p=[0.55, 0.25, 0.2])
        is_new = is_hidden & (rng.random(count) < 0.5 * (not is_tidy))
        names = [f"m{m}" if is_new[m] else name for m, name in enumerate(names)]
        share, level = np.zeros((2, len(LINEAGES), count))
        is_graded = np.zeros(count, bool)
        for m, name in enumerate(names):
            found = _state(rng) if is_new[m] else _expression(rng, name, is_tidy)
            share[:, m], level[:, m], is_graded[m] = found
        for m, parent in enumerate(names):  # a subset's cells carry its parent too
            for s in (s for s, subset in enumerate(names) if implies(subset, parent)):
                share[:, s] *= (share[:, m] > 0.5) * (level[:, m] > 0.5)
        habits = Habits(*np.transpose([habits_of(name) for name in names]))
        names = [f"m{m}" if is_hidden[m] else name for m, name in enumerate(names)]
        is_general = (share > 0).all(axis=0) & (not is_tidy)
        has_basal = rng.random(count) < np.where(is_general, 0.6, 0.15 * (not is_tidy))
        basal = has_basal * many(rng, 0.04, np.where(is_general, 0.45, 0.15), count)
        # Where every cell has some and many have much, there is only one hump.
        is_broad = is_general & (rng.random(count) < 2.5 * share.mean(axis=0))
        shape = (
            many(rng, 4, 60, count) if is_tidy else spread(rng, 1.5, 7) * many(rng, 0.5, 2, count)
        )
        skew = rng.uniform(0, 1, count) * rng.uniform(0, 0.5 if is_tidy else 1.1)
        patchiness = spread(rng, 0.7, 2.5) * many(rng, 0.5, 2, count) * (not is_tidy)
        programmes = rng.normal(0.5, 0.6, (3, count)) * rng.uniform(0, 1, (3, 1)) * (not is_tidy)
        patchiness *= 1 + habits.is_parenchymal * rng.random(count)
        is_twin = is_hidden & (rng.random(count) < np.where(is_new, 0.4, 0.1))
        variety = rng.choice([0.25, 0.7, 1.2, 3 if is_tidy else 1.8])
        return cls(
            names,
            habits,
            abundance,
            share,
            level,
            shape,
            skew,
            patchiness,
            is_graded,
            np.where(is_broad, many(rng, 0.1, 0.4, count), many(rng, 0.3, 0.7, count)),
            rng.uniform(0.45, 1, count),
            basal * many(rng, 0.6, 1.6, share.shape),
            np.where(rng.random(count) < 0.35 * (not is_tidy), many(rng, 1, 3, count), 30),
            programmes,
            [(m, rng.integers(m)) for m in range(1, count) if is_twin[m]],
            variety,
            is_tidy,
        )

    def make_up(self, rng: Random, scale: float = 1) -> np.ndarray:
        """How one sample departs from the study, in log odds: of each lineage, then each marker."""
        variety = scale * self.variety
        odds = rng.normal(0, variety, len(LINEAGES))
        odds[1:10] += rng.normal(0, 0.8 * variety)  # immune cells come and go together
        # A core of nothing but tumour, or a pellet of one line:
        if rng.random() < (0.15 if self.is_tidy else 0.06) * scale:
            most = rng.choice([(odds + self.abundance).argmax(), rng.integers(len(odds))])
            odds[most] += spread(rng, 2.5, 25)
        shifts = rng.normal(0, 0.7 * variety, len(self.names)) * (1 + 0.5 * self.is_graded)
        return np.concatenate([odds, shifts])

    def cells(self, rng: Random, side: int, make_up: np.ndarray) -> Cells:
        count, markers = side * side, len(self.names)
        y, x = np.divmod(np.arange(count), side)
        neighbours = np.stack(
            [(y + dy) % side * side + (x + dx) % side for dy, dx in _STEPS], axis=1
        )
        xy = np.column_stack([x - y / 2, y * 0.866]) + rng.normal(0, 0.2, (count, 2))
        odds = self.abundance + make_up[: len(LINEAGES)]
        clumping = rng.uniform(0.5, 4, len(LINEAGES)) * rng.choice([0, 0.6, 1], p=[0.1, 0.4, 0.5])
        nests = clumping * fields(rng, side, len(LINEAGES), spread(rng, 1.5, 12))
        lineage = (odds + nests + rng.gumbel(size=nests.shape)).argmax(axis=1)

        patches = fields(rng, side, markers, spread(rng, 1.5, 12)) * self.patchiness
        share = self.share.clip(1e-9, 1 - 1e-9)
        log_odds = np.log(share / (1 - share)) + make_up[len(LINEAGES) :]
        # Markers rise together with a cell's size, its activity and how deep the section cuts it.
        states = 0.85 * fields(rng, side, 3, spread(rng, 1.5, 8)) + 0.5 * rng.standard_normal(
            (count, 3)
        )
        patches = patches + 1.3 * states @ self.programmes
        drive = log_odds[lineage] + 1.2 * patches + rng.logistic(size=patches.shape)
        is_on = drive > 0
        amount = rng.standard_gamma(self.shape, patches.shape) / self.shape
        amount *= self.level[lineage] * np.exp(
            0.22 * patches + self.skew * rng.standard_normal(patches.shape)
        )
        # Cells that count as negative may still have a little of it.
        basal = (
            self.basal[lineage] * np.exp(0.25 * patches) * rng.standard_gamma(2, drive.shape) / 2
        )
        graded = self._by_degrees(drive) * (share[lineage] > 1e-6)
        amount = np.where(self.is_graded, graded, amount * is_on + basal)
        is_positive = np.where(
            self.is_graded, graded > _BEGINS, is_on & (self.level[lineage] > 0.3)
        )
        amount /= np.hypot(1, amount / self.ceiling)
        is_blurred = self.is_graded | (self.ceiling < 30)
        amount *= np.exp(is_blurred * rng.uniform(0.15, 0.45) * rng.standard_normal(drive.shape))
        for twin, first in self.twins:
            own, scatter = rng.choice([0, 0.15, 0.5]), rng.uniform(0.15, 0.6)
            shared = amount[:, first] * rng.lognormal(0, scatter, count)
            amount[:, twin] = own * amount[:, twin] + shared
            is_positive[:, twin] = is_positive[:, first] | (is_positive[:, twin] & (own > 0.3))
        depth = _depth(rng, side)
        # Stroma has fewer nuclei to its area, and many tables hold only a sample of the cells.
        density = many(rng, rng.choice([1, 1, 0.6, 0.3]), 1, len(LINEAGES))
        is_seen = (depth >= 1) & (rng.random(count) < density[lineage])
        return Cells(xy, neighbours, depth, is_seen, lineage, amount, is_positive)

    def _by_degrees(self, drive: np.ndarray) -> np.ndarray:
        """A graded marker's amount: from a lognormal tail to one even hump, by `evenness`."""
        base = np.logaddexp(0, 4 + 4 * self.evenness * self.steepness * drive) / 4
        return _BEGINS * base ** (1 / self.evenness)


def _depth(rng: Random, side: int) -> np.ndarray:
    """Of each cell in a whole field, a round core, or tissue with holes and a ragged edge."""
    y, x = np.indices((side, side)) / (side - 1) - 0.5
    ragged = fields(rng, side, 1, side / rng.uniform(6, 20)).reshape(side, side)
    shapes = [
        y < 1,
        np.hypot(x - y / 2, 0.866 * y) < 0.47 + 0.02 * ragged,
        ragged > np.quantile(ragged, rng.uniform(0.05, 0.4)),
    ]
    return ndimage.distance_transform_edt(np.pad(shapes[rng.integers(3)], 1))[1:-1, 1:-1].ravel()


def _panel(rng: Random, count: int, abundance: np.ndarray) -> list[str]:
    """People stain for the lineages that they expect."""
    expected = dict(zip(LINEAGES, np.exp(abundance) / _USUAL, strict=True))
    weights = np.array(
        [
            (25 if name in _FAVOURITES else 1)
            * min(1, 0.03 + max(expected[c] for c in known.lineages))
            for name, known in _MARKERS.items()
        ]
    )
    return rng.choice(list(_MARKERS), count, replace=False, p=weights / weights.sum()).tolist()


def _expression(rng: Random, name: str, is_tidy: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """By lineage, the share of its cells with a marker and their level; and if it is graded."""
    known, (_, is_state, *_, usual) = _MARKERS[name], habits_of(name)
    has, count = np.isin(LINEAGES, list(known.lineages)) | is_state, len(LINEAGES)
    level = np.ones(count) if is_tidy else many(rng, 0.6, 1.3, count)
    mean = min(usual / _USUAL[has].sum(), 0.97) if not is_state else usual
    if known.defines_control and mean > 0.9:
        share = has * (1.0 if is_tidy or rng.random() < 0.6 else rng.uniform(0.6, 1))
        if name in ("cd4", "cd8"):  # macrophages and NK cells have less of them
            is_minor = ~np.isin(LINEAGES, ["helper", "cytotoxic"])
            level = np.where(is_minor, rng.uniform(0.03, 0.45) * (not is_tidy), level)
        if name == "cd45" and not is_tidy:
            level *= np.where(
                np.isin(LINEAGES, ["helper", "cytotoxic", "b"]), 1, rng.uniform(0.35, 1)
            )
    else:
        log_odds = np.log(mean / (1 - mean)) + rng.normal(0, 1.1) + rng.normal(0, 1, count)
        share = has / (1 + np.exp(-log_odds))
    if rng.random() < (0.06 if is_tidy else 0.15) and not has.all():  # dim on another lineage
        other = rng.choice(np.flatnonzero(~has))
        share[other], level[other] = 1, rng.uniform(0.02, 0.15)
    chance = 0.08 if known.defines_control else 0.6 if exclusive(name, "cd3") is not True else 0.4
    return share, level, bool(rng.random() < chance * (not is_tidy))


def _state(rng: Random) -> tuple[np.ndarray, np.ndarray, bool]:
    """The same for a marker of no lineage, on anything from few cells to most."""
    log_odds = rng.normal(-1, 1.4) + rng.normal(0, rng.uniform(0.3, 2), len(LINEAGES))
    return 1 / (1 + np.exp(-log_odds)), many(rng, 0.6, 1.3, len(LINEAGES)), rng.random() < 0.55
