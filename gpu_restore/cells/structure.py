"""What in a patch of the nuclear channel is more than noise."""

from typing import Literal

import numpy as np

BIN = 4  # tissue is looked for in means of BIN x BIN pixels,
LAG = 3  # as bumps and hollows this many bins across
SPIKE_VARIANCE = 0.288  # the mean of `spikes²` in `noise_of`, for unit Gaussian noise
# A bend is a second difference: twice a bin, less its two neighbours. This is the standard
# deviation of the bends if the pixels are white noise with a standard deviation of 1.
WHITE = 6**0.5 / BIN
ROUNDING = 0.4  # the least noise of whole counts


def find_structure(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The means of the bins, which of them hold structure, and the noise of a pixel."""
    noise, bins = noise_of(pixels), binned(pixels)
    if noise < ROUNDING and pixels.dtype.kind != "f":
        # Integer pixels have at least the noise of rounding. That floor is lowered if the whole
        # range is under 3 counts, since a step of 1 is then real signal.
        noise = max(noise, ROUNDING * min(1, (float(pixels.max()) - float(pixels.min())) / 3))
    slack = 1e-6 * float(np.abs(bins).max())  # segmentation reads float32
    found = _bumps(bins, LAG) > 5 * WHITE * noise + slack
    if found.any() and (grain := _grain(pixels, bins) / WHITE) > 1.2 * noise:
        found, noise = found & stands_out(bins, grain), grain
    if min(bins.shape) >= 2 * BIN * LAG and 100 * np.count_nonzero(found) < found.size:
        # Little was found, so look again in coarser bins, where large faint nuclei show. Uneven
        # lighting is told from them by its bend, which keeps growing when the lag is doubled.
        wide = binned(bins)
        bump = _bumps(wide, LAG, "odd")
        large = bump > 1.5 * noise + slack
        if large.any() and not _is_smooth(pixels):
            large &= _bumps(wide, 2 * LAG, "odd") < 3 * bump
            if large.sum() >= LAG**2:
                found[: BIN * len(wide) : BIN, : BIN * wide.shape[1] : BIN] |= large
    return bins, found, noise


def stands_out(bins: np.ndarray, noise: float) -> np.ndarray:
    """The bins that blotchy noise does not explain, if it bends them as white `noise` would."""
    return _bumps(bins, LAG) > 6 * WHITE * noise


def noise_of(pixels: np.ndarray) -> float:
    """The standard deviation of the noise, from pixels that stick out from four neighbours.

    Edges have no such pixels. Sparse counts have many, which makes up for their long tail. The
    neighbours are two away, because stitching blends adjacent ones. Constant fill is left out.
    """
    run = min(64, pixels.shape[1] - 4)
    if run < 1 or len(pixels) < 5:
        return 0.0
    end = 2 + (pixels.shape[1] - 4) // run * run
    skip = min(16, 1 + len(pixels) // 16)
    rows = pixels[2:-2:skip]
    middle = rows[:, 2:end].astype(np.float64)
    around = [
        pixels[:-4:skip, 2:end],
        pixels[4::skip, 2:end],
        rows[:, : end - 2],
        rows[:, 4 : end + 2],
    ]
    high, low = np.max(around, axis=0), np.min(around, axis=0)
    spikes = (middle - np.clip(middle, low, high)).reshape(-1, run)
    varied = (high > low).reshape(-1, run).any(axis=1)
    if not varied.any():
        return 0.0
    return float(np.sqrt(np.median(np.mean(spikes[varied] ** 2, axis=1)) / SPIKE_VARIANCE))


def binned(pixels: np.ndarray) -> np.ndarray:
    height, width = (side // BIN * BIN for side in pixels.shape)
    exact = np.float32 if pixels.dtype.itemsize <= 2 else np.float64
    rows = pixels[:height, :width].reshape(-1, BIN, width).sum(axis=1, dtype=exact)
    return np.stack([rows[:, k::BIN] for k in range(BIN)]).sum(axis=0) / BIN**2


def _bumps(bins: np.ndarray, lag: int, mirror: Literal["even", "odd"] = "even") -> np.ndarray:
    """How much each bin is curved both ways, as no seam or stripe is."""
    down, across = _bends(np.pad(bins, lag, mode="reflect", reflect_type=mirror), lag)
    return np.minimum(np.abs(down), np.abs(across))


def _bends(image: np.ndarray, lag: int, skip: int = 1) -> tuple[np.ndarray, np.ndarray]:
    before, middle, after = (np.s_[k * lag : (k - 2) * lag or None : skip] for k in range(3))
    twice = 2.0 * image[middle, middle]
    down = twice - image[before, middle] - image[after, middle]
    return down, twice - image[middle, before] - image[middle, after]


def _grain(pixels: np.ndarray, bins: np.ndarray) -> float:
    """How far blotchy noise, as smoothing or compression leaves it, bends the bins; else 0.

    From afar dense tissue looks the same, but close up it has more bumps than hollows.
    """
    # A small patch cannot tell, and white noise on top hides the difference close up.
    small = bins.size < 32**2 or (bins.size < 64**2 and not _is_smooth(pixels))
    if small or min(bins.shape) <= 4 * LAG:
        return 0.0
    # Sparse nuclei may lie on it. They and their rims are left out.
    middle = np.median(some := bins[::3, ::3])
    bright = np.pad(bins > middle + 5 * _spread(some - middle), 1)
    bright = bright[:-2] | bright[1:-1] | bright[2:]
    bright = bright[:, :-2] | bright[:, 1:-1] | bright[:, 2:]
    if bright.mean() > 0.1:
        return 0.0
    gaps = np.where(bright, np.float32("nan"), np.float32(0))
    down, across = _bends(bins + gaps, LAG)
    if not _is_even(down + across, most_kurtosis=0.2):
        return 0.0
    skip = 1 + min(pixels.shape) // 200
    gaps = gaps.repeat(BIN, axis=0).repeat(BIN, axis=1)
    clear = pixels[: gaps.shape[0], : gaps.shape[1]] + gaps
    if not all(_is_even(np.add(*_bends(clear, lag, skip)), most_kurtosis=1) for lag in (2, 5)):
        return 0.0
    spread = _spread(down[np.isfinite(down)])
    # Blotches as strong as the background need more proof: the levels too must be Gaussian.
    faint = spread < 0.2 * middle
    return spread if faint or _is_even(clear[::6, ::6] - middle, most_kurtosis=0.5) else 0.0


def _is_even(bends: np.ndarray, most_kurtosis: float) -> bool:
    """Whether all but a few outliers are about Gaussian."""
    bends = bends[np.isfinite(bends)]
    if bends.size < 16:
        return False
    bulk = bends[np.abs(bends) < 4 * _spread(bends)]
    if bulk.size < 0.9 * bends.size or bulk.std() == 0:
        return False
    unit = (bulk - bulk.mean()) / bulk.std()
    square, chance = unit * unit, 0.03 + 8 / np.sqrt(unit.size)
    skew, kurtosis = np.mean(square * unit), np.mean(square * square) - 3
    return bool(abs(skew) < chance and -2 * chance < kurtosis < 2 * chance + most_kurtosis)


def _is_smooth(pixels: np.ndarray) -> bool:
    """Whether neighbouring pixels share their noise."""
    near, far = (np.abs(_bends(pixels, lag, 7)[0]).mean() for lag in (1, 2))
    return bool(near < 0.7 * far)


def _spread(bends: np.ndarray) -> float:
    return 1.48 * float(np.median(np.abs(bends)))
