"""Tile-local labels on their way from the labelling pass to the measuring pass.

They wait in the work folder, cut to the measuring windows, so pixels never meet the scheduler.
"""

from pathlib import Path

import numpy as np
from imagecodecs import lz4_decode, lz4_encode

from gpu_restore.cells.labels import crop, renumber
from gpu_restore.window import Window, tiles


def store(
    folder: Path,
    codes: np.ndarray,
    seeds: np.ndarray,
    tile: Window,
    shape: tuple[int, int],
    window_shape: tuple[int, int],
) -> list[tuple[Window, Window]]:
    """Store a tile's codes and seeds; return each measuring window and its piece."""
    stored = []
    for window in tiles(shape, window_shape, touching=tile):
        piece = window.clip(tile)
        part, names = codes, seeds
        if piece != tile:
            part, present = crop(codes, piece.within(tile), len(seeds))
            names = seeds[present]
        if len(names):
            with _path(folder, piece).open("wb") as file:
                np.save(file, names)
                file.write(lz4_encode(part))  # type: ignore[arg-type]
            stored.append((window, piece))
    return stored


def load(folder: Path, window: Window, pieces: list[Window]) -> tuple[np.ndarray, np.ndarray]:
    """A window's codes and seeds."""
    if pieces == [window]:
        return _load_piece(folder, window)
    loaded = [_load_piece(folder, piece) for piece in pieces]
    seeds = np.unique(np.concatenate([names for _, names in loaded]))
    codes = np.zeros(window.shape, np.uint32)
    for piece, (part, names) in zip(pieces, loaded, strict=True):
        codes[piece.within(window)] = renumber(part, 1 + np.searchsorted(seeds, names))
    return codes, seeds


def _load_piece(folder: Path, piece: Window) -> tuple[np.ndarray, np.ndarray]:
    codes = np.empty(piece.shape, np.uint32)
    with _path(folder, piece).open("rb") as file:
        seeds = np.load(file)
        lz4_decode(file.read(), out=memoryview(codes).cast("B"))  # type: ignore[arg-type]
    return codes, seeds


def _path(folder: Path, piece: Window) -> Path:
    return folder / f"codes-{piece.y0}-{piece.x0}"
