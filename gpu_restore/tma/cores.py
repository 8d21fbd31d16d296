"""Find the cores of a tissue microarray from where its cells lie."""

import numpy as np
import shapely

from gpu_restore.positions import is_placed
from gpu_restore.tma.fragments import Fragment, Points, find_fragments, thin
from gpu_restore.tma.grid import Grid, core_name, core_place, fit_grid
from gpu_restore.tma.regions import Region

FEWEST_CELLS = 50  # fewer are taken for debris
_REMNANT = 0.15  # a piece under this share of a core's area counts only where a core belongs
_FUSED = 1.45  # a piece this many times as long as a core may be several that touch


def find_cores(x: np.ndarray, y: np.ndarray, shape: tuple[int, int]) -> list[Region]:
    """The outline of every core, in reading order and named by row and column: A1, A2, B1.

    Row A and column 1 are the first in which any core is left.
    """
    xy = np.column_stack([x, y]).astype(np.float64)
    xy = xy[is_placed(xy)]
    if len(xy) < FEWEST_CELLS:
        return []
    points = thin(xy)
    fragments = find_fragments(points.xy)
    if not fragments:
        return []
    mended = _mend(fragments, _typical_length(fragments))
    large = [piece for piece in mended if points.cells[piece.members].sum() >= FEWEST_CELLS]
    if not large:
        return []
    diameter = _typical_length(large)
    grid = fit_grid(np.array([piece.centre for piece in _soundest(large, diameter)]), diameter)
    mended = _mend(fragments, _typical_length(fragments), grid)
    mended = [piece for piece in mended if not _is_control(piece, grid, diameter)]
    pieces = [part for piece in mended for part in _separate(piece, grid, diameter)]
    cores = _place(pieces, points, grid, diameter)
    if not cores:
        return []
    top, left, _ = np.min(list(cores), axis=0)
    corner = np.minimum(xy.min(axis=0), 0) - 0.5  # a table's positions can be negative
    outlines = _outlines(list(cores.values()), points, diameter, (*corner, *shape[::-1]))
    return [
        Region(core_name(row - top, column - left) + (f"_{n + 1}" if n else ""), outline)
        for (row, column, n), outline in zip(cores, outlines, strict=True)
    ]


def naming_notes(cores: list[Region]) -> list[str]:
    """The first row or column may be missing where the slide has room for one, or be debris."""
    from scipy.spatial import KDTree

    if len(cores) < 2:
        return []
    bounds = np.array([core.geometry.bounds for core in cores])
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    pitch = np.median(KDTree(centres).query(centres, 2)[0][:, 1])
    sides = "column to the left of column 1", "row above row A"
    areas = np.array([core.geometry.area for core in cores])
    places = np.array([core_place(core.name) for core in cores])
    return [
        f"{line} holds only specks of tissue. If they are debris, the cores' names are shifted; "
        "check them against the array's map, or give --regions."
        for line, along in zip(("Row A", "Column 1"), places.T, strict=True)
        if areas[along == 0].max() < _REMNANT * np.median(areas)
    ] + [
        f"There is room for a {side}. Cores are named from the first one that is left, so if the "
        "array had one there, the names are shifted; check them against its map, or give --regions."
        for side, room in zip(sides, bounds[:, :2].min(axis=0), strict=True)
        if room > 0.9 * pitch
    ]


def _typical_length(pieces: list[Fragment]) -> float:
    """The median length of the pieces, weighted by area so that small fragments hardly count.

    The weights of the largest few are capped, so that large control tissues cannot decide.
    """
    areas = np.array([piece.weights.sum() for piece in pieces])
    few = np.clip(sum(len(piece.members) >= FEWEST_CELLS for piece in pieces) // 4, 1, 6)
    areas = np.minimum(areas, 1.5 * np.sort(areas)[-few - 1 :].min())
    lengths = [piece.length for piece in pieces]
    return float(np.quantile(lengths, 0.5, weights=areas, method="inverted_cdf"))


def _share(piece: Fragment, diameter: float) -> float:
    return piece.area / (np.pi / 4 * diameter**2)


def _mend(pieces: list[Fragment], diameter: float, grid: Grid | None = None) -> list[Fragment]:
    """Join the fragments of torn cores. Two whole cores cannot lie nearer than their diameter."""
    mended: list[Fragment] = []
    centres = np.full((len(pieces), 2), np.inf)
    for piece in sorted(pieces, key=lambda piece: -piece.area):
        distances = np.hypot(*(centres[: len(mended) + 1] - piece.centre).T)
        index = int(distances.argmin())
        limit = 0.8 if _share(piece, diameter) > _REMNANT else 0.6
        if distances[index] < limit * diameter and not (
            grid and _apart(piece, mended[index], grid)
        ):
            mended[index] = mended[index].join(piece)
        else:
            index = len(mended)
            mended.append(piece)
        centres[index] = mended[index].centre
    return mended


def _apart(piece: Fragment, other: Fragment, grid: Grid) -> bool:
    """Whether a piece sits on a place of its own, however near the other is."""
    sites = grid.nearest(np.array([piece.centre, other.centre]))
    astray = np.hypot(*(piece.centre - grid.position(sites)[0]))
    return bool((sites[0] != sites[1]).any() and astray < 0.42 * grid.pitch)


def _soundest(pieces: list[Fragment], diameter: float) -> list[Fragment]:
    """The pieces that may define the grid: neither remnants nor several cores in one."""
    single = [piece for piece in pieces if piece.length < _FUSED * diameter]
    return [piece for piece in single if _share(piece, diameter) > _REMNANT] or single


def _is_control(piece: Fragment, grid: Grid, diameter: float) -> bool:
    """Whether it lies beside the array, and is too wide for a place on its grid."""
    width = piece.area / (np.pi / 4 * max(piece.length, diameter))
    is_wide = width > max(_FUSED * diameter, 1.2 * grid.pitch)
    return is_wide and grid.is_outside(*grid.nearest(piece.centre[None])[0])


def _separate(piece: Fragment, grid: Grid, diameter: float) -> list[Fragment]:
    """Split cores that touch, starting from the places on the grid that the piece covers."""
    from scipy.spatial import KDTree

    if piece.length < max(_FUSED * diameter, 1.2 * grid.pitch):
        return [piece]
    sites, site_of = np.unique(grid.nearest(piece.xy), axis=0, return_inverse=True)
    covered = np.bincount(site_of, piece.weights) > 0.3 * np.pi / 4 * diameter**2
    covered &= np.bincount(site_of) >= FEWEST_CELLS
    if covered.sum() < 2:
        return [piece]
    centres = grid.position(sites[covered])
    for _ in range(8):
        owner = KDTree(centres).query(piece.xy)[1]
        parts = [piece.part(owner == index) for index in np.unique(owner)]
        centres = np.array([part.centre for part in parts])
    return parts


def _place(
    pieces: list[Fragment], points: Points, grid: Grid, diameter: float
) -> dict[tuple[int, int, int], Fragment]:
    """Cores by row, column, and a number that is 0 unless two whole cores claim one place."""
    centres = np.array([piece.centre for piece in pieces])
    sites = grid.nearest(centres)
    astray = np.hypot(*(centres - grid.position(sites)).T)
    cells = np.array([points.cells[piece.members].sum() for piece in pieces])
    small = (cells < FEWEST_CELLS) | [_share(piece, diameter) <= _REMNANT for piece in pieces]
    cores: dict[tuple[int, int, int], Fragment] = {}
    for index in np.lexsort([astray, small]):
        piece, (row, column) = pieces[index], sites[index].tolist()
        if small[index] and (row, column, 0) in cores:
            if astray[index] < min(0.45 * grid.pitch, 0.7 * diameter):
                cores[row, column, 0] = cores[row, column, 0].join(piece)
            continue
        # Debris taken for a new first row would rename every core, so that needs more cells.
        needed = FEWEST_CELLS * (1.8 if grid.is_outside(row, column) else 1)
        if small[index] and (astray[index] > 0.25 * grid.pitch or cells[index] < needed):
            continue
        number = 0
        while (held := cores.get((row, column, number))) is not None:
            if _share(held, diameter) + _share(piece, diameter) < 1.6:
                piece = held.join(piece)
                break
            number += 1
        cores[row, column, number] = piece
    return dict(sorted(cores.items()))


def _outlines(cores: list[Fragment], points: Points, diameter: float, slide_box: tuple) -> list:
    """Convex hulls, which also take in loose cells within a core's disc or just beyond its rim."""
    from scipy.spatial import KDTree

    radii = 0.55 * np.minimum([core.length for core in cores], diameter)
    distances, around = KDTree([core.centre for core in cores]).query(points.xy)
    owner = np.where(distances < radii[around], around, -1)
    for index, core in enumerate(cores):
        owner[core.members] = index
    spacings = np.array([np.sqrt(np.quantile(core.weights, 0.75)) for core in cores])
    margins = np.maximum(1.7 * spacings, 0.06 * diameter)
    held, loose = np.flatnonzero(owner >= 0), np.flatnonzero(owner < 0)
    distances, nearest = KDTree(points.xy[held]).query(points.xy[loose])
    beside = owner[held[nearest]]
    owner[loose] = np.where(distances < margins[beside], beside, -1)

    order = np.argsort(owner, kind="stable")[np.count_nonzero(owner < 0) :]
    hulls = shapely.convex_hull(shapely.linestrings(points.xy[order], indices=owner[order]))
    outlines = shapely.buffer(hulls, np.maximum(spacings / 4, points.side), quad_segs=2)
    return list(shapely.intersection(outlines, shapely.box(*slide_box)))
