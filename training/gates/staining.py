"""From what cells express to what an instrument's table says of them, with all that goes wrong."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from training.chance import Random, spread
from training.gates.biology import LINEAGES, Cells, Study, fields, many

# Raw fluorescence; spectrally unmixed; background subtracted, and clipped too; ion counts, per
# pixel or per cell; and denoised, so that negative cells are zeros.
READOUTS = {
    "raw": 0.36,
    "unmixed": 0.2,
    "subtracted": 0.05,
    "clipped": 0.08,
    "count means": 0.14,
    "counts": 0.05,
    "denoised": 0.12,
}
_SIGNAL_OVER_BACKGROUND = {"raw": (0.35, 40), "subtracted": (1.5, 50), "clipped": (1.5, 50)}


class Measured(NamedTuple):
    """Cells by markers, unless said otherwise."""

    values: np.ndarray
    blanks: np.ndarray
    is_stained: np.ndarray  # the positive cells, unless the stain failed
    gate: np.ndarray  # by marker: where a person would set it
    reach: np.ndarray  # by marker: of the background
    false_stain: np.ndarray  # for glow, leaks and rims: the cells in which it is most of the value
    log_gain: np.ndarray  # by marker: of its scale for comparing samples


@dataclass(frozen=True)
class Staining:
    """What a study's samples share. Arrays go by marker, and the typical signal is 1."""

    readout: str
    is_tidy: bool
    background: np.ndarray
    noise: np.ndarray  # its deviation, over itself
    noise_shape: str
    shared_noise: float  # the part of that which all channels share
    smooth: float  # the part that goes by region, and not by cell
    by_lineage: np.ndarray  # logs of each lineage's own background
    offset: np.ndarray
    spill: np.ndarray  # what a cell takes from those that it touches
    strands: np.ndarray  # stain on pieces of cells whose nuclei lie outside the section
    haze: np.ndarray  # light from further off
    leaks: np.ndarray  # from marker to marker
    glow: np.ndarray  # of red cells, and of a lineage's own
    rim: np.ndarray
    counts: np.ndarray  # in a typical positive cell
    cut: np.ndarray  # what is subtracted, over the background
    gamma: float  # of a camera that is not linear
    blanks: int
    gate_noises: float  # a person's habit: so many deviations above the background,
    gate_height: np.ndarray  # and at least this share of the brightest cells' signal
    # How much samples differ, as deviations of logs: in gain, for all markers and for each;
    # in their background alone, likewise; and in their signal alone.
    variety: np.ndarray

    @classmethod
    def draw(cls, rng: Random, study: Study) -> "Staining":
        count, is_tidy, habits = len(study.names), study.is_tidy, study.habits

        def some(chance: float, low: float, high: float) -> np.ndarray:
            return many(rng, low, high, count) * (rng.random(count) < chance)

        def around(low: float, high: float, width: float = 2) -> np.ndarray:
            return spread(rng, low, high) * many(rng, 1 / width, width, count)

        readout = rng.choice(list(READOUTS), p=list(READOUTS.values()))
        low, high = _SIGNAL_OVER_BACKGROUND.get(readout, (4, 200))
        is_light = readout in _SIGNAL_OVER_BACKGROUND
        noise = around(0.1, 0.4, 1.6) if is_light else around(0.25, 0.9, 1.4)
        background = 1 / (many(rng, low, high, count) ** 0.6 * spread(rng, low, high) ** 0.4)
        if is_tidy:
            noise, background = (
                around(0.05, 1, 1.15),
                1 / around(3, 80, 1.5),
            )
        background /= 1 + 8 * noise**2 * is_tidy
        real, by_lineage = not is_tidy, rng.normal(0, 1, (len(LINEAGES), count))
        by_lineage = (0.8 * by_lineage + 0.6 * by_lineage[:, :1]) * noise * rng.uniform(0, 0.9)
        by_lineage *= real
        if rng.random() < (0.15 if is_tidy else 0.1):
            by_lineage[rng.choice([slice(0, 1), slice(1, 10), slice(10, 13), slice(-1, None)])] += (
                np.log(many(rng, 1.3, 3, count))
            )
        if real and rng.random() < (0.6 if readout == "unmixed" else 0.25):  # nests against stroma
            by_lineage[[0, 13]] += rng.normal(0.4, 0.3) + rng.normal(
                0, 0.7 if readout == "unmixed" else 0.3, count
            )
        leaks = many(rng, 0.005, 0.4, (count, count)) ** rng.choice([1, 1.4])
        leaks *= (rng.random(leaks.shape) < rng.choice([0.02, 0.3]) / count) * (1 - np.eye(count))
        if readout == "unmixed" and real:  # unmixing leaves a little of many other dyes
            leaks += (
                many(rng, 0.001, 0.03, leaks.shape)
                * (rng.random(leaks.shape) < 2 / count)
                * (1 - np.eye(count))
            )
        blanks = int(rng.choice([0, 0, 1, 1, 3]) * (is_light or readout == "unmixed"))
        glow = [
            some(0.6, 0.05, 3) * (rng.random() < (0.45 if blanks else 0.08)),
            some(0.4, 0.03, 0.5) * (rng.random() < (0.2 if blanks else 0.05)),
        ]
        gains = rng.choice(
            [0.03, 0.12, 0.3, 0.7, 2 if is_tidy else 0.7], p=[0.27, 0.2, 0.2, 0.23, 0.1]
        )
        drift = rng.uniform(0, 0.25) if is_light or is_tidy else rng.uniform(0.1, 0.6)
        if readout == "unmixed" and real:  # one staining machine, but leftovers of every size
            gains, drift = min(gains, 0.7) * rng.choice([0.2, 1]), rng.uniform(0.3, 1.4)
        if readout == "raw" and real and rng.random() < 0.22:
            drift = rng.uniform(0.3, 1.5)
        return cls(
            readout,
            is_tidy,
            background,
            noise,
            rng.choice(["lognormal", "gamma", "normal"] if is_tidy else ["tailed", "lognormal"]),
            rng.uniform(0, 0.95),
            rng.uniform(0.3, 0.97),
            by_lineage,
            background * (around(0.1, 6) if is_light and rng.random() < 0.5 else 0),
            around(0.04 if is_light else 0.08, 0.45)
            * (real or rng.choice([0, 0.6]))
            * (1 - 0.6 * habits.is_nuclear),
            (some(0.5, 0.03, 0.4) + habits.has_strands * some(0.8, 0.1, 1.2)) * real,
            some(0.7, 0.005, 0.2) * real * (rng.random() < 0.7),
            leaks,
            np.array(glow) * (is_light or readout == "unmixed"),
            some(0.3, 0.1, 1.5) * (rng.random() < 0.07),
            around(8, 600, 2.5),
            many(rng, 0.6, 1.4, count) if real and rng.random() < 0.7 else np.ones(count),
            rng.uniform(0.45, 0.9) if readout == "raw" and real and rng.random() < 0.1 else 1,
            blanks,
            rng.uniform(2.8, 5),
            around(*{"unmixed": (0.15, 0.45), "raw": (0.06, 0.4)}.get(readout, (0.1, 0.35)), 1.4)
            * (1 - 0.65 * habits.is_parenchymal),
            np.array(
                [
                    gains * rng.uniform(0.2, 1.2) * (1 if is_light or is_tidy else 0.6),
                    gains * rng.uniform(0.25, 1.4) * rng.choice([0.1, 1], p=[0.2, 0.8]),
                    *(drift * rng.uniform(0.3, 1, 2)),
                    rng.uniform(0.05, 0.45),
                ]
            ),
        )

    def gain(self, rng: Random) -> np.ndarray:
        """The logs of one slide's."""
        return rng.normal(0, self.variety[0]) + rng.normal(0, self.variety[1], len(self.background))

    def measure(
        self, rng: Random, cells: Cells, log_gain: np.ndarray, works: np.ndarray
    ) -> Measured:
        """`works` is 1 for a marker's sound stain, and less for a weak or failed one."""
        (count, markers), side = cells.amount.shape, round(len(cells.amount) ** 0.5)
        strength = works * np.exp(rng.normal(0, self.variety[4], markers))
        is_red = rng.random(count) < spread(rng, 0.005, 0.2)
        if self.glow[0].any() and rng.random() < 0.6:  # red cells were taken for cells of their own
            cells = cells._replace(
                amount=cells.amount * ~is_red[:, None],
                is_positive=cells.is_positive & ~is_red[:, None],
            )
        signal = self._spread_out(rng, cells, side) * strength
        drift = rng.normal(0, self.variety[2]) + rng.normal(0, self.variety[3], markers)
        drift = np.minimum(drift, 0.6 * drift + 0.2)  # a core is sooner very clean than very dirty
        if self.readout == "unmixed" and not self.is_tidy and rng.random() < 0.2:
            # What unmixing leaves comes from the stain itself, so a cold core has next to none.
            drift -= rng.uniform(0.5, 3) * np.exp(-cells.amount.mean(axis=0) / 0.02)
        level = self.background * np.exp(drift)
        noise, common = self._noise(rng, cells, side)
        glowing = np.column_stack([is_red, cells.lineage == rng.choice([0, 11, 15])])
        glowing = glowing * rng.lognormal(0, rng.uniform(0.1, 0.6), glowing.shape)
        on_rim = np.exp(-(((cells.depth - 1).clip(0) / rng.uniform(1, 4)) ** rng.choice([1, 4])))
        on_rim *= rng.lognormal(0, 0.25, count)
        false = np.stack([glowing @ self.glow, signal @ self.leaks, on_rim[:, None] * self.rim])
        light = signal + false.sum(axis=0)

        area = np.exp(rng.normal(0, 0.25 if self.is_tidy else 0.5, (count, 1)))
        values = self._read(rng, light, level * noise, level, area)
        plain = self._read(rng, 0 * light[:400], level * noise[:400], level, area[:400])
        middle, upper = np.sort(plain, axis=0)[[len(plain) // 2, int(0.96 * len(plain))]]
        # People set their gates by the whole cohort, more than by one sample's stain.
        height = self.gate_height * cells.bright * strength**0.3
        reach = middle + (upper - middle) * self.gate_noises / 1.6
        gate = np.maximum(reach, middle + height)
        is_false = (false > np.maximum(signal, (upper - middle))) & ~cells.is_positive
        self._spoil(rng, values, side)
        if self.gamma < 1:
            values, gate, reach = (np.maximum(x, 0) ** self.gamma for x in (values, gate, reach))

        own = glowing @ (many(rng, 2, 60, (2, self.blanks)) * self.glow.any(axis=1, keepdims=True))
        blanks = common * np.exp(rng.normal(0, 0.5 * self.noise.mean(), own.shape)) + own
        # A true and steady background is the scale on which samples are compared.
        is_steady = self.is_tidy or (self.readout == "raw" and self.variety[2:4].max() < 0.3)
        offset = self.offset * (self.readout == "raw")
        scale = np.log((level + offset) / (self.background + offset)) * is_steady
        gain = np.exp(log_gain)
        return Measured(
            values * gain,
            blanks,
            cells.is_positive & (works > 0),
            gate * gain,
            reach * gain,
            is_false,
            log_gain + self.gamma * scale,
        )

    def _spread_out(self, rng: Random, cells: Cells, side: int) -> np.ndarray:
        amount, near = cells.amount, cells.neighbours
        weights = rng.standard_gamma(rng.uniform(0.25, 1.2), near.shape)
        taken = np.einsum("ck,ckm->cm", weights / weights.mean() / 6, amount[near])
        around = amount[near].mean(axis=1)[near].mean(axis=1)
        around = 0.7 * around[near].mean(axis=1) + 0.3 * amount.mean(axis=0)
        thin = rng.uniform(0.1, 0.6)
        strands = around * rng.standard_gamma(thin, amount.shape) / thin
        return (
            amount * (1 - self.spill.clip(max=1) / 2)
            + self.spill * taken
            + self.strands * strands
            + self.haze * around
        )

    def _noise(self, rng: Random, cells: Cells, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Factors on the background, about 1 on average; and the part that all channels share."""
        shape = cells.amount.shape
        own, common = rng.standard_normal(shape), rng.standard_normal((shape[0], 1))
        if not self.is_tidy:
            patches = fields(rng, side, shape[1] + 1, spread(rng, 1, 10))
            own, common = (
                (1 - self.smooth**2) ** 0.5 * own + self.smooth * patches[:, 1:],
                (1 - self.smooth**2) ** 0.5 * common + self.smooth * patches[:, :1],
            )
        scores = (1 - self.shared_noise) ** 0.5 * own + self.shared_noise**0.5 * common
        if self.noise_shape == "tailed":
            scores += rng.uniform(0, 0.2) * (np.maximum(scores, 0) ** 2 - 0.5)
        if self.noise_shape == "normal" and self.noise.max() < 0.62:
            noise = 1 + self.noise * scores
        elif self.noise_shape == "gamma":  # by Wilson and Hilferty's cube
            third = self.noise * (1 + self.noise**2) / 3
            noise = np.maximum(1 - third**2 + third * scores, 0.01) ** 3
        else:
            noise = np.exp(self.noise * scores - self.noise**2 / 2)
        lineage = (self.by_lineage * (1 if self.is_tidy else rng.uniform(0.3, 1.5)))[cells.lineage]
        return noise * np.exp(lineage), np.exp(
            self.noise.mean() * common + 0.7 * lineage.mean(axis=1, keepdims=True)
        )

    def _read(
        self,
        rng: Random,
        light: np.ndarray,
        background: np.ndarray,
        level: np.ndarray,
        area: np.ndarray,
    ) -> np.ndarray:
        values = light + background
        if self.readout == "raw":
            return values + self.offset
        if self.readout in ("subtracted", "clipped"):
            values = values - level * self.cut
            return values if self.readout == "subtracted" else values.clip(0)
        if self.readout == "unmixed":  # pixels are clipped at zero, so means only come near it
            return np.where(self.cut > 1.1, values**2 / (values + 2 * level), values)
        if self.readout == "denoised":  # lone counts are gone, and most of a faint signal with them
            is_left = rng.random(values.shape) < (
                0.004 * self.cut**6 + light / (light + 0.08 * self.cut**3)
            )
            values = is_left * (light * rng.standard_gamma(6, light.shape) / 6 + background)
            return (
                values
                if self.is_tidy
                else rng.poisson(values.clip(0, 1e3) * self.counts * area) / self.counts / area
            )
        area = 1 if self.readout == "counts" and self.is_tidy else area
        counted = rng.poisson(values.clip(0, 1e3) * self.counts * area) / self.counts
        return counted if self.readout == "counts" else counted / area

    def _spoil(self, rng: Random, values: np.ndarray, side: int) -> None:
        """Bright specks, dim debris, lost cells, tiles that were never written, and saturation."""
        count, markers = values.shape
        some = rng.random(markers) < rng.choice([0.3, 1])
        if rng.random() < 0.2 * (not self.is_tidy):
            rows = rng.random(count) < spread(rng, 0.0002, 0.003)
            values[np.ix_(rows, some)] *= many(rng, 1, 5, (rows.sum(), 1))
        if rng.random() < 0.27 and self.readout == "raw":
            rows, left = (
                rng.random(count) < spread(rng, 0.002, 0.25),
                rng.choice([0, 0.05, 0.1, 0.4]),
            )
            values[np.ix_(rows, some)] *= left * many(rng, 0.7, 1.5, (rows.sum(), 1))
        if rng.random() < 0.03:
            tiles = rng.random((4, 4)) < rng.uniform(0.05, 0.45)
            values[
                tiles[tuple(np.array(np.divmod(np.arange(count), side)) * 4 // side)],
                rng.integers(markers),
            ] = 0
        if rng.random() < 0.08:
            np.minimum(values, self.offset + self.background + spread(rng, 1.2, 3), out=values)
