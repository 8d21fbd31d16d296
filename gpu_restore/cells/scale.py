"""A first guess at the nucleus size: the scale at which the tissue is most blob-like."""

import numpy as np

from gpu_restore.backends.protocol import Backend
from gpu_restore.backends.protocol.segment import BRIGHTEST, TAP_BITS
from gpu_restore.cells.recipe import gaussian
from gpu_restore.cells.sample import Sample
from gpu_restore.cells.segment import plain, relative, working_grid

SIZES = 2 * 2 ** (np.arange(1, 15) / 2)  # 2.8 to 256 pixels
SLOPE = 0.12  # against large sizes, where clumps of nuclei would otherwise win


def loudest_size(sample: Sample, dark: float, light: float, backend: Backend) -> float:
    """The size whose difference of Gaussians has the most power.

    Brightness is cut at `light`, so that neither specks nor the nuclei's own grain count.
    """
    ops, device = backend.segment, backend.device
    gain, power = BRIGHTEST / (light - dark), np.zeros(len(SIZES))
    for piece in sample.pieces:
        pixels, images = plain(piece.pixels, backend), {}
        for index, size in enumerate(SIZES):
            step = max(1, int(size / 3.9))
            if step not in images:
                area = relative(working_grid(piece.window, step, sample.anchor, 0), piece.window)
                images[step] = ops.shrink(pixels, area, step, dark, gain, np.inf)
            blurs, skip = [], 2 if size < 8 else 1  # the largest images need not be read whole
            for taps in (gaussian(0.25 * size / step), gaussian(0.4 * size / step)):
                blurred = device.to_host(ops.blur(images[step], device.to_device(taps)))
                down, across = (_cover(taps, side)[::skip] for side in blurred.shape)
                blurs.append(blurred[::skip, ::skip] / np.outer(down, across))
            band = blurs[0] - blurs[1]
            band *= band > 1.5 * sample.noise * gain / size  # three deviations of its noise
            power[index] += float((band * band * band).sum()) * (step * skip) ** 2
    loudness = np.log(power + 1) / 3 - SLOPE * np.log(SIZES)
    # The first peak that is half as loud as any: a later one may be folds, or the lighting.
    rises = np.diff(loudness, prepend=np.inf, append=-np.inf) >= 0
    peaks = rises[:-1] & ~rises[1:] & (loudness > loudness.max() - np.log(2))
    best = int(np.clip(peaks.argmax(), 1, len(SIZES) - 2))
    before, peak, after = loudness[best - 1 : best + 2]
    shift = (after - before) / max(2 * (2 * peak - before - after), 1e-9)
    return float(SIZES[best] * 2 ** (np.clip(shift, -1, 1) / 2))


def whole_filter(taps: np.ndarray) -> np.ndarray:
    return np.concatenate([taps[:0:-1], taps]) / 2**TAP_BITS


def _cover(taps: np.ndarray, length: int) -> np.ndarray:
    """The share of a filter that lies inside the image, for each place along it."""
    full = np.convolve(np.ones(length), whole_filter(taps))
    return full[len(taps) - 1 :][:length].astype(np.float32)
