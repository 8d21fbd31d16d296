"""The largest inputs that are taken. They lie well above what labs bring, and stop a damaged or
absurd header before it costs gigabytes. `docs/inputs.md` lists them."""

from gpu_restore.errors import InputError

CHANNELS = 1024
SIDE = 1_000_000  # pixels
PIXELS = 200_000_000_000  # of one channel
PLANES = 100_000  # that a file may declare, in all of its images and levels
CHUNKS = 200_000_000
CHUNK_BYTES = 8 << 30  # of one that must be whole in memory
COLUMNS = 50_000
SAMPLES = 20_000
LINE_BYTES = 4 << 20
PIXEL_SIZES = (0.01, 20.0)  # the finest and the coarsest of any microscope, in micrometres
NO_DATA = 1e20  # no instrument measures this much; programs fill gaps with 1e20 to 3.4e38 and more


def require_at_most(count: int, limit: int, what: str, where: object) -> None:
    if count > limit:
        raise InputError(
            f"{where} has {count:,} {what}, and the limit is {limit:,}; "
            "split it, or check that it is not damaged."
        )
