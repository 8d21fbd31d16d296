"""A scene as some instrument might have recorded it, and as the network then sees it."""

import math

import numba
import numpy as np
from scipy import ndimage

from gpu_restore.cells.networks import LIGHT
from training.chance import Random, pattern, sometimes, spread
from training.tissue import Scene

# Nearly a logarithm, so that dim nuclei keep their detail in eight bits beside bright ones.
CURVE = np.rint(255 * np.log1p(np.arange(4096) / 128) / np.log1p(4095 / 128)).astype(np.uint8)


def photograph(
    rng: Random, scene: Scene, side: int, diameter: float, coarse: float = 1.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A square with nuclei `diameter` wide: its pixels, labels and share of nucleus in each pixel.

    The camera's pixels are `coarse` times as wide as those returned.
    """
    matrix, middle = _view(rng, scene, side, diameter)
    light, labels, cover = _warp(scene.light, scene.labels, matrix, middle, side)
    inside = labels >= 0
    if coarse > 1:
        few = round(side / coarse)
        light = _warp(scene.light, scene.labels, matrix * side / few, middle, few)[0]
    labels = np.maximum(labels, 0)
    if rng.random() < 0.04:  # bare glass; with nothing brighter, the survey stretches its shading
        shading = pattern(rng, len(light), spread(rng, 18, 32))
        shading = (shading - shading.min()) / np.ptp(shading)
        light[:], labels[:], cover[:] = sometimes(rng, 0.6, 0.2, 1.5) * shading, 0, 0
    light = _record(rng, light, diameter / coarse, scene.drawn)
    if coarse > 1:
        matrix, middle = np.eye(2) * len(light) / side, np.full(2, (len(light) - 1) / 2)
        light = _warp(light, np.zeros(light.shape, np.int16), matrix, middle, side)[0]
    if rng.random() < 0.12:  # the edge of the slide, beyond which all is black
        for turns in rng.integers(4, size=2):
            np.rot90(inside, turns)[: rng.integers(side // 3)] = False
    pixels = CURVE[np.clip(light * LIGHT + 0.5, 0, len(CURVE) - 1).astype(np.int16)]
    return pixels * inside, labels * inside, cover * inside


def _view(rng: Random, scene: Scene, side: int, diameter: float) -> tuple[np.ndarray, np.ndarray]:
    """A random turn, mirror and stretch, and the place in the scene to look at."""

    def turn() -> np.ndarray:
        angle = rng.uniform(0, 2 * np.pi)
        return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])

    stretch = math.exp(rng.normal(0, 0.16 if scene.drawn else 0.06))
    step = scene.diameter / diameter
    matrix = step * turn() @ np.diag((stretch, rng.choice((-1, 1)) / stretch)) @ turn()
    shape = np.array(scene.labels.shape)
    margin = np.minimum(0.55 * side * step, shape / 2 - 1)
    # Of a few places take the fullest: much of a real image is empty.
    places = rng.uniform(margin, shape - margin, (2 if scene.drawn else 1, 2))
    half = int(side * step / 2)
    views = (
        scene.labels[max(y - half, 0) : y + half : 4, max(x - half, 0) : x + half : 4]
        for y, x in places.astype(int)
    )
    return matrix, places[np.argmax([np.count_nonzero(view) for view in views])]


def _record(rng: Random, light: np.ndarray, diameter: float, drawn: bool) -> np.ndarray:
    """Lighting, focus, noise and range. A real image has had some of each already."""
    side, often = len(light), 0.5 if drawn else 1.0
    if rng.random() < 0.12:
        light = ndimage.gaussian_filter(light, diameter * rng.uniform(0.03, 0.09), truncate=3)
    elif rng.random() < 0.1:  # deconvolution, which leaves dark fringes
        light = light + rng.uniform(0.3, 1.5) * (light - ndimage.uniform_filter(light, 3))
    light = np.maximum(light, 0)
    if rng.random() < 0.4:
        light = light ** np.float32(spread(rng, 0.7, 1.5))
    if drawn and rng.random() < 0.4:
        mottle = rng.uniform(0, 0.3) * pattern(rng, side, diameter * spread(rng, 0.1, 2))
        light = light + spread(rng, 0.02, 0.3) * np.exp(mottle)
    if rng.random() < 0.4:
        light = light * np.exp(rng.uniform(0, 0.45) * pattern(rng, side, 2.5 * diameter))

    # A crowd has little contrast. Noise that drowned it would only teach the network to guess.
    clear = np.clip(light.std() / 0.35, 0.3, 1) if light.mean() > 0.3 else 1.0
    if rng.random() < (0.3 if diameter < 8 else 0.04) * often:  # few counts, as in mass cytometry
        counts = spread(rng, 250, 4000) / (clear * min(diameter, 12)) ** 2
        light = rng.poisson(counts * (light + rng.uniform(0, 0.06))) / counts
    elif rng.random() < 0.9 * often:
        shot, dark = spread(rng, 0.003, 0.04), spread(rng, 0.001, 0.015)
        if rng.random() < 0.07:
            shot, dark = spread(rng, 0.03, 0.15), spread(rng, 0.015, 0.22)
        elif rng.random() < 0.2:  # a confocal's few photons, shared among all a nucleus's pixels
            shot = min(spread(rng, 0.06, 0.2) * diameter / 12, 0.5)
        grain = 0.5 if rng.random() < 0.8 else rng.uniform(0.6, 1)
        noise = pattern(rng, side, grain) if rng.random() < 0.5 else rng.normal(size=light.shape)
        light = light + clear * np.sqrt(shot**2 * light + dark**2) * noise
    if rng.random() < 0.12:  # hot pixels
        hot = tuple(rng.integers(side, size=(2, rng.integers(1, 12))))
        light[hot] += rng.lognormal(0.3, 1, len(hot[0]))
    if rng.random() < 0.12:
        light = np.minimum(light, rng.uniform(0.7, 1.5))
    if rng.random() < 0.1:  # a dim image of eight bits
        levels = spread(rng, 10, 50)
        light = np.rint(light * levels) / levels
    # The survey's floor and gain suit the slide as a whole, and no part of it exactly.
    floor = sometimes(rng, 0.92, 0.5, 1) * np.percentile(light[::4, ::4], 4)
    if rng.random() < 0.4:  # it cuts into the tissue's glow, and leaves islands that are no nuclei
        floor = min(np.percentile(light[::4, ::4], rng.uniform(4, 45)), floor + 0.1)
    floor += sometimes(rng, 0.15, 0, 0.08) - sometimes(rng, 0.12, 0, 0.75) ** 2
    if rng.random() < 0.12:  # a short exposure: the floor is far down in the noise of bare ground
        dark = clear * spread(rng, 0.015, 0.25)
        light = light + dark * pattern(rng, side, 0.5)
        floor = np.percentile(light[::4, ::4], 4) - min(dark * spread(rng, 0.3, 12), 0.6) * clear
    gain = math.exp(rng.normal(-0.1, 0.25)) if rng.random() < 0.85 else spread(rng, 0.25, 3.5)
    return ((light - floor) * gain / max(1 - floor, 0.3)).astype(np.float32)


@numba.njit(fastmath=True, cache=True)
def _warp(
    light: np.ndarray, labels: np.ndarray, matrix: np.ndarray, middle: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Light, labels (-1 beyond the scene) and cover, each pixel the mean of enough samples."""
    out, cover = np.zeros((side, side), np.float32), np.zeros((side, side), np.float32)
    named = np.full((side, side), -1, np.int16)
    height, width = light.shape
    (a, b), (c, d) = matrix
    taps = max(1, int(math.sqrt(abs(a * d - b * c)) / 1.5 + 0.75))
    for row in range(side):
        for column in range(side):
            v, u = row - (side - 1) / 2, column - (side - 1) / 2
            y, x = middle[0] + a * v + b * u, middle[1] + c * v + d * u
            if -0.5 < y < height - 0.5 and -0.5 < x < width - 0.5:
                named[row, column] = labels[int(y + 0.5), int(x + 0.5)]
            value = share = 0.0
            for i in range(taps):
                for j in range(taps):
                    v, u = (i + 0.5) / taps - 0.5, (j + 0.5) / taps - 0.5
                    down = min(max(y + a * v + b * u, 0), height - 1.001)
                    across = min(max(x + c * v + d * u, 0), width - 1.001)
                    top, left = int(down), int(across)
                    for k in range(2):
                        for m in range(2):
                            weight = (1 - abs(top + k - down)) * (1 - abs(left + m - across))
                            value += weight * light[top + k, left + m]
                            share += weight * (labels[top + k, left + m] > 0)
            out[row, column], cover[row, column] = value / taps**2, share / taps**2
    return out, named, cover
