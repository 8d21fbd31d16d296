"""Finding tissue: a few patches of the nuclear channel that stand for the whole slide."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_restore.cells.structure import BIN, find_structure, stands_out
from gpu_restore.window import Window, tiles

Reader = Callable[[Window], np.ndarray]

READ = 1024  # the side of one read: a whole chunk of most files
PATCH = 512
ENOUGH_READS = 8  # with tissue in them
ENOUGH_BINS = 20_000  # of tissue: a few thousand nuclei
MOST_PATCHES = 12  # enough to hold a small tissue whole
FEW_PATCHES = 6  # of a large one


class Patch(NamedTuple):
    window: Window
    pixels: np.ndarray
    bins: np.ndarray  # the means of small squares,
    tissue: np.ndarray  # which of them hold structure,
    lit: np.ndarray  # and which are not zero fill
    noise: float

    @property
    def amount(self) -> int:
        return int(np.count_nonzero(self.tissue))


class Patches(NamedTuple):
    patches: list[Patch]  # none on a blank slide
    windows: list[Window]  # theirs, and on a small tissue those of its fringe too
    noise: float  # of the tissue or the glass, whichever has more
    anchor: tuple[int, int]  # where the brightest pixel is


def find_patches(read: Reader, shape: tuple[int, int]) -> Patches:
    """Read all over the slide until enough tissue is seen: all of it, if there is hardly any."""
    kept: list[tuple[int, Patch]] = []
    glass, structured, reads, bins = [], [], 0, 0
    for window in _scattered(shape):
        pixels = read(window)
        parts = tiles(shape, (PATCH, PATCH), touching=window)
        seen = (_inspect(part, pixels[part.within(window)]) for part in parts)
        patches = sorted(filter(None, seen), key=lambda patch: -patch.amount)
        glass += [patch.noise for patch in patches if patch.amount == 0]
        structured += [patch.window for patch in patches if patch.amount]
        kept += [(rank, patch) for rank, patch in enumerate(patches) if patch.amount]
        # Dust on glass is far poorer than tissue. Of the rest, prefer many places to one.
        richest = max((patch.amount for _, patch in kept), default=0)
        kept = [(rank, patch) for rank, patch in kept if 10 * patch.amount >= richest]
        kept = sorted(kept, key=lambda item: (item[0], -item[1].amount))[:MOST_PATCHES]
        if patches and 10 * patches[0].amount > richest:
            reads, bins = reads + 1, bins + sum(patch.amount for patch in patches)
        if reads >= ENOUGH_READS and bins >= ENOUGH_BINS:
            kept, structured = kept[:FEW_PATCHES], [patch.window for _, patch in kept[:FEW_PATCHES]]
            break
    chosen = [patch for _, patch in kept]
    if all(_is_glass(patch, float(np.median(glass or [0]))) for patch in chosen):
        return Patches([], [], 0.0, (0, 0))
    noise = max(np.median(glass or [0]), np.median([patch.noise for patch in chosen]))
    windows = [patch.window for patch in chosen]
    if len(chosen) < MOST_PATCHES:
        near = [window.grow(1, shape) for window in windows]
        windows = [window for window in structured if any(window.clip(n).size for n in near)]
    return Patches(chosen, windows, float(noise), min(map(_brightest, chosen))[1:])


def _is_glass(patch: Patch, glass_noise: float) -> bool:
    """Whether its structure is only the blotchy noise that the other patches were seen to have."""
    return 2 * patch.noise < glass_noise and not stands_out(patch.bins, glass_noise).any()


def _brightest(patch: Patch) -> tuple[float, int, int]:
    y, x = divmod(int(patch.pixels.argmax()), patch.pixels.shape[1])
    return -float(patch.pixels[y, x]), patch.window.y0 + y, patch.window.x0 + x


def _scattered(shape: tuple[int, int]) -> list[Window]:
    """The slide's windows, ordered so that the first n, for any n, are spread evenly over it."""
    windows = list(tiles(shape, (READ, READ)))
    rows, columns = (np.array([(w.y0, w.x0) for w in windows]) // READ).T
    plastic = 1.324717957244746  # its powers give the plane's low-discrepancy sequence
    order = np.argsort((0.5 + rows / plastic + columns / plastic**2) % 1, kind="stable")
    return [windows[i] for i in order]


def _inspect(window: Window, pixels: np.ndarray) -> Patch | None:
    """None for constant fill."""
    if min(pixels.shape) < BIN or pixels.min() == pixels.max():
        return None
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        finite = np.isfinite(pixels)
        if not finite.any():
            return None
        pixels = np.where(finite, pixels, pixels[finite].min())
    bins, tissue, noise = find_structure(pixels)
    kept = pixels.copy() if tissue.any() else pixels  # so as not to hold the whole read
    return Patch(window, kept, bins, tissue, bins != 0, noise)
