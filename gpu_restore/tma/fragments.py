"""Connected pieces of tissue among cell centroids, with no length given in advance."""

from dataclasses import dataclass

import numpy as np

_NEIGHBOURS = 7
_MOST_POINTS = 250_000
_FEWEST_POINTS = 8  # in a piece
_OVER_DEBRIS = 3  # tissue is at least this many times as dense as the emptiest glass


@dataclass(frozen=True)
class Points:
    """Cells, thinned to one point per square of a grid."""

    xy: np.ndarray
    cells: np.ndarray  # how many each point stands for
    side: float  # of a square


@dataclass(frozen=True)
class Fragment:
    """Points weighted by the area round each, so that dense nests do not pull the centre."""

    members: np.ndarray  # indices into Points
    xy: np.ndarray
    weights: np.ndarray
    centre: np.ndarray
    length: float  # for a disc, or half of one, the diameter
    area: float

    @classmethod
    def of(cls, members: np.ndarray, xy: np.ndarray, weights: np.ndarray) -> "Fragment":
        weights = np.minimum(weights, np.quantile(weights, 0.9))  # stray cells at the rim
        centre = np.average(xy, axis=0, weights=weights)
        variances = np.linalg.eigvalsh(np.cov(xy.T, aweights=weights, ddof=0))
        width, length = 4 * np.sqrt(np.maximum(variances, 0))
        return cls(members, xy, weights, centre, length, np.pi / 4 * length * width)

    def join(self, other: "Fragment") -> "Fragment":
        return Fragment.of(
            np.concatenate([self.members, other.members]),
            np.concatenate([self.xy, other.xy]),
            np.concatenate([self.weights, other.weights]),
        )

    def part(self, chosen: np.ndarray) -> "Fragment":
        return Fragment.of(self.members[chosen], self.xy[chosen], self.weights[chosen])


def thin(xy: np.ndarray) -> Points:
    """Bounds the work, and makes the order of the cells irrelevant."""
    corner = xy.min(axis=0)
    # Far under a cell's width in any unit. The quartiles are not moved by a stray position.
    side = np.ptp(np.quantile(xy, [0.25, 0.75], axis=0), axis=0).max() / 2**14 or 1.0
    while True:
        column, row = ((xy - corner) / side).astype(np.int64).T
        squares, cells = np.unique(row << 32 | column, return_counts=True)
        if len(squares) <= _MOST_POINTS:
            centres = np.column_stack([squares & 0xFFFFFFFF, squares >> 32]) + 0.5
            return Points(corner + side * centres, cells, side)
        side *= 1.4


def find_fragments(xy: np.ndarray) -> list[Fragment]:
    """Two points are linked if each is among the other's nearest, so any density will do."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    if len(xy) <= _NEIGHBOURS:
        return []
    tree = KDTree(xy)
    distances, neighbours = tree.query(xy, _NEIGHBOURS + 1)
    reach = distances[:, -1]

    # The emptiest tenth of the array shows how thickly debris lies on the glass.
    probes = np.random.default_rng(0).uniform(xy.min(axis=0), xy.max(axis=0), (2000, 2))
    on_glass = np.quantile(tree.query(probes, _NEIGHBOURS)[0][:, -1], 0.9)
    tissue = reach < max(on_glass / _OVER_DEBRIS**0.5, 1.3 * np.median(reach))

    linked = (distances <= reach[neighbours]) & tissue[:, None] & tissue[neighbours]
    ends = np.nonzero(linked)[0], neighbours[linked]
    graph = coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(xy), len(xy)))
    labels = connected_components(graph, directed=False)[1]
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    weights = np.pi * reach**2 / _NEIGHBOURS
    return [Fragment.of(g, xy[g], weights[g]) for g in groups if len(g) >= _FEWEST_POINTS]
