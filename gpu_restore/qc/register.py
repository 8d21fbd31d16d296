"""How far a later cycle lies from the first, by the same nuclei in their DNA channels."""

import numpy as np
from scipy import fft

_FARTHEST = 0.25  # of the window's side
_ALIKE = 0.4  # the least correlation, once shifted, of two pictures of the same nuclei


def shifts_from_first(planes: np.ndarray) -> list[tuple[float, float] | None]:
    """For each plane after the first: x and y; None where it does not show the same nuclei."""
    planes = np.nan_to_num(planes.astype(np.float32), posinf=0, neginf=0)
    shape = planes.shape[1:]
    # Debris must not outweigh the nuclei, and nor must slow changes or the window's edges.
    planes = np.minimum(planes, np.quantile(planes[:, ::4, ::4], 0.98, axis=(1, 2), keepdims=True))
    taper = np.sqrt(np.outer(*(np.hanning(side) for side in shape))).astype(np.float32)
    spectra = fft.rfft2((planes - planes.mean(axis=(1, 2), keepdims=True)) * taper)
    rhythm = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])).astype(np.float32)
    spectra *= np.minimum(rhythm / 0.02, 1) * np.exp(-((rhythm / 0.25) ** 2))
    energies = np.square(fft.irfft2(spectra, shape)).sum(axis=(1, 2))
    products = fft.irfft2(spectra[1:] * spectra[0].conj(), shape)
    scales = np.sqrt(energies[1:]) * np.sqrt(energies[0])
    return [
        _peak(each / scale) if scale else None for each, scale in zip(products, scales, strict=True)
    ]


def _peak(correlation: np.ndarray) -> tuple[float, float] | None:
    reach = int(_FARTHEST * min(correlation.shape))
    near = np.roll(correlation, (reach + 1, reach + 1), (0, 1))[: 2 * reach + 3, : 2 * reach + 3]
    y, x = np.add(np.unravel_index(near[1:-1, 1:-1].argmax(), (2 * reach + 1,) * 2), 1)
    if near[y, x] < _ALIKE:
        return None

    def between(before: float, top: float, after: float) -> float:
        """The top of a parabola through three values."""
        return (after - before) / max(2 * (2 * top - before - after), 1e-9)

    across, down = between(*near[y, x - 1 : x + 2]), between(*near[y - 1 : y + 2, x])
    return round(float(x - reach - 1 + across), 1), round(float(y - reach - 1 + down), 1)
