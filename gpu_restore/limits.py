"""The largest inputs that are taken. They lie well above what labs bring, and stop a damaged or
absurd header before it costs gigabytes. `docs/inputs.md` lists them."""

from numbers import Integral, Real

from gpu_restore.errors import InputError

CHANNELS = 1024
SIDE = 1_000_000  # pixels
PIXELS = 200_000_000_000  # of one channel
PLANES = 100_000  # that a file may declare, in all of its images and levels
CHUNKS = 200_000_000
CHUNK_BYTES = 8 << 30  # of one that must be whole in memory
COLUMNS = 50_000
CLUSTERS = 1000
SAMPLES = 20_000
LINE_BYTES = 4 << 20
TILES = (16, 16384)  # pixels along a side
PIXEL_SIZES = (0.01, 20.0)  # the finest and the coarsest of any microscope, in micrometres
NO_DATA = 1e20  # no instrument measures this much; programs fill gaps with 1e20 to 3.4e38 and more


def require_at_most(count: int, limit: int, what: str, where: object) -> None:
    if count > limit:
        raise InputError(
            f"{where} has {count:,} {what}, and the limit is {limit:,}; "
            "split it, or check that it is not damaged."
        )


def check_tile(tile: int | None) -> None:
    least, most = TILES
    if tile is not None and not (isinstance(tile, Integral) and least <= tile <= most):
        raise InputError(f"--tile must be from {least} to {most} pixels, not {tile}.")


def check_pixel_size(size: float | None) -> None:
    least, most = PIXEL_SIZES
    if size is not None and not (isinstance(size, Real) and least <= size <= most):
        raise InputError(
            f"--pixel-size is a pixel's width in \u00b5m, from {least:g} to {most:g}, not {size!r}."
        )


def check_clusters(count: int) -> None:
    if not (isinstance(count, Integral) and 0 <= count <= CLUSTERS):
        raise InputError(f"--clusters must be from 0 to {CLUSTERS}, not {count}.")
