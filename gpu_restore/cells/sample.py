"""Finding tissue: a few pieces of the nuclear channel that stand for the whole slide."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_restore.window import Window, tiles

Reader = Callable[[Window], np.ndarray]

READ = 1024  # the side of one read: a whole chunk of most files
PIECE = 512
BIN = 4  # tissue is looked for in means of BIN x BIN pixels,
LAG = 3  # as bumps and hollows this many bins across
ENOUGH_READS = 8  # with tissue in them
ENOUGH_BINS = 20_000  # of tissue: a few thousand nuclei
MOST_PIECES = 12  # enough to hold a small tissue whole
FEW_PIECES = 6  # of a large one
SPIKE_VARIANCE = 0.288  # the mean of `spikes²` in `noise_of`, for unit Gaussian noise


class Piece(NamedTuple):
    window: Window
    pixels: np.ndarray
    tissue: np.ndarray  # the means of the bins that hold structure
    lit: np.ndarray  # and of all that are not zero fill
    noise: float


class Sample(NamedTuple):
    pieces: list[Piece]  # none on a blank slide
    windows: list[Window]  # theirs, and on a small tissue those of its fringe too
    noise: float  # of the tissue or the glass, whichever has more
    anchor: tuple[int, int]  # where the brightest pixel is


def sample_tissue(read: Reader, shape: tuple[int, int]) -> Sample:
    """Read all over the slide until enough tissue is seen: all of it, if there is hardly any."""
    kept: list[tuple[int, Piece]] = []
    glass, structured, reads, bins = [], [], 0, 0
    for window in _scattered(shape):
        pixels = read(window)
        parts = tiles(shape, (PIECE, PIECE), touching=window)
        seen = (_inspect(part, pixels[part.within(window)]) for part in parts)
        pieces = sorted(filter(None, seen), key=lambda piece: -len(piece.tissue))
        glass += [piece.noise for piece in pieces if len(piece.tissue) == 0]
        structured += [piece.window for piece in pieces if len(piece.tissue)]
        kept += [(rank, piece) for rank, piece in enumerate(pieces) if len(piece.tissue)]
        # Dust on glass is far poorer than tissue. Of the rest, prefer many places to one.
        richest = max((len(piece.tissue) for _, piece in kept), default=0)
        kept = [(rank, piece) for rank, piece in kept if 10 * len(piece.tissue) >= richest]
        kept = sorted(kept, key=lambda item: (item[0], -len(item[1].tissue)))[:MOST_PIECES]
        if pieces and 10 * len(pieces[0].tissue) > richest:
            reads, bins = reads + 1, bins + sum(len(piece.tissue) for piece in pieces)
        if reads >= ENOUGH_READS and bins >= ENOUGH_BINS:
            kept, structured = kept[:FEW_PIECES], [piece.window for _, piece in kept[:FEW_PIECES]]
            break
    chosen = [piece for _, piece in kept]
    if not chosen:
        return Sample([], [], 0.0, (0, 0))
    noise = max(np.median(glass or [0]), np.median([piece.noise for piece in chosen]))
    windows = [piece.window for piece in chosen]
    if len(chosen) < MOST_PIECES:
        near = [window.grow(1, shape) for window in windows]
        windows = [window for window in structured if any(window.clip(n).size for n in near)]
    return Sample(chosen, windows, float(noise), min(map(_brightest, chosen))[1:])


def _brightest(piece: Piece) -> tuple[float, int, int]:
    y, x = divmod(int(piece.pixels.argmax()), piece.pixels.shape[1])
    return -float(piece.pixels[y, x]), piece.window.y0 + y, piece.window.x0 + x


def noise_of(pixels: np.ndarray) -> float:
    """The standard deviation of the noise, from pixels that stick out from four neighbours.

    Edges have no such pixels. Sparse counts have many, which makes up for their long tail. The
    neighbours are two away, because stitching blends adjacent ones. Constant fill is left out.
    """
    run = min(64, pixels.shape[1] - 4)
    if run < 1 or len(pixels) < 5:
        return 0.0
    end = 2 + (pixels.shape[1] - 4) // run * run
    rows = pixels[2:-2:16]
    middle = rows[:, 2:end].astype(np.float64)
    around = [pixels[:-4:16, 2:end], pixels[4::16, 2:end], rows[:, : end - 2], rows[:, 4 : end + 2]]
    high, low = np.max(around, axis=0), np.min(around, axis=0)
    spikes = (middle - np.clip(middle, low, high)).reshape(-1, run)
    varied = (high > low).reshape(-1, run).any(axis=1)
    if not varied.any():
        return 0.0
    return float(np.sqrt(np.median(np.mean(spikes[varied] ** 2, axis=1)) / SPIKE_VARIANCE))


def _scattered(shape: tuple[int, int]) -> list[Window]:
    """The slide's windows, in an order whose every beginning is spread evenly."""
    windows = list(tiles(shape, (READ, READ)))
    rows, columns = (np.array([(w.y0, w.x0) for w in windows]) // READ).T
    plastic = 1.324717957244746  # its powers give the plane's low-discrepancy sequence
    order = np.argsort((0.5 + rows / plastic + columns / plastic**2) % 1, kind="stable")
    return [windows[i] for i in order]


def _inspect(window: Window, pixels: np.ndarray) -> Piece | None:
    """None for constant fill."""
    if min(pixels.shape) < BIN or pixels.min() == pixels.max():
        return None
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        finite = np.isfinite(pixels)
        if not finite.any():
            return None
        pixels = np.where(finite, pixels, pixels[finite].min())
    noise = max(noise_of(pixels), 0.0 if pixels.dtype.kind == "f" else 0.4)  # counts are rounded
    height, width = (side // BIN * BIN for side in pixels.shape)
    rows = pixels[:height, :width].reshape(-1, BIN, width).sum(axis=1, dtype=np.float32)
    bins = np.sum([rows[:, k::BIN] for k in range(BIN)], axis=0) / np.float32(BIN**2)
    # Curved both ways, so not a seam or a stripe. The last term is the rounding of the sums.
    padded = np.pad(bins, LAG, mode="reflect")
    down = padded[: -2 * LAG, LAG:-LAG] + padded[2 * LAG :, LAG:-LAG] - 2 * bins
    across = padded[LAG:-LAG, : -2 * LAG] + padded[LAG:-LAG, 2 * LAG :] - 2 * bins
    limit = 5 * np.sqrt(6) * noise / BIN + 1e-5 * np.abs(bins).max()
    tissue, lit = np.minimum(np.abs(down), np.abs(across)) > limit, bins != 0
    if tissue.any() and _is_grain(bins, down):
        tissue[:], noise = False, float(down.std()) * BIN / np.sqrt(6)
    # What saturates the camera, in whatever units, is debris unless it is most of what there is.
    if tissue.any() and np.count_nonzero(pixels == (top := pixels.max())) > BIN:
        tops = pixels[:height, :width].reshape(-1, BIN, width).max(axis=1)
        sound = np.max([tops[:, k::BIN] for k in range(BIN)], axis=0) < top
        if 2 * (tissue & sound).sum() > tissue.sum():
            tissue, lit = tissue & sound, lit & sound
    return Piece(window, pixels.copy(), bins[tissue], bins[lit], noise)


def _is_grain(bins: np.ndarray, bends: np.ndarray) -> bool:
    """Noise that smoothing or compression has made blotchy: faint, Gaussian and with no outlier."""
    spread = bends.std()
    if spread > 0.2 * bins.mean() or np.abs(bends).max() > 5.5 * spread:
        return False
    unit = (bends - bends.mean()) / spread
    square, chance = unit * unit, 12 / np.sqrt(unit.size)
    return bool(abs(np.mean(square * unit)) < chance and abs(np.mean(square**2) - 3) < 2 * chance)
