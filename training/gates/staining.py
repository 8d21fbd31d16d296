"""From what cells express to what an instrument's table says of them, with all that goes wrong."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from training.chance import Random, sometimes, spread
from training.gates.biology import LINEAGES, Cells, Study, fields, many

# Raw fluorescence; spectrally unmixed; background subtracted, and clipped too; ion counts, per
# pixel or per cell; and denoised, so that negative cells are zeros.
READOUTS = {
    "raw": 0.36,
    "unmixed": 0.19,
    "subtracted": 0.04,
    "clipped": 0.08,
    "count means": 0.14,
    "counts": 0.03,
    "denoised": 0.16,
}
_SIGNAL_OVER_BACKGROUND = {"raw": (0.35, 40), "subtracted": (1.5, 50), "clipped": (1.5, 50)}


class Measured(NamedTuple):
    """Cells by markers, unless said otherwise."""

    values: np.ndarray
    blanks: np.ndarray
    is_stained: np.ndarray  # the positive cells, unless the stain failed
    gate: np.ndarray  # by marker: where a person would set it
    reach: np.ndarray  # by marker: of the background
    is_debris: np.ndarray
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
    outshining: np.ndarray  # how many times brighter a few of the positive cells are; mostly 1
    unevenness: float  # of the section's thickness and the light, which scale all channels
    leaks: np.ndarray  # from marker to marker
    glow: np.ndarray  # of red cells, and of a lineage's own
    rim: np.ndarray
    counts: np.ndarray  # in a typical positive cell
    cut: np.ndarray  # what is subtracted, over the background
    blanks: int
    gate_noises: float  # a person's habit: so many deviations above the background,
    gate_height: np.ndarray  # and at least this share of the brightest cells' signal,
    gate_axis: float  # or where the histogram parts best, on an axis of this power; else 0
    follows: float  # the power of a sample's own strength by which its gate moves
    # How much samples differ, as deviations of logs: in gain, for all markers and for each;
    # in their background alone, likewise; in their signal alone; and in the shape of both.
    variety: np.ndarray

    @classmethod
    def draw(cls, rng: Random, study: Study, readout: str) -> "Staining":
        count, is_tidy, habits = len(study.names), study.is_tidy, study.habits

        def some(chance: float, low: float, high: float) -> np.ndarray:
            return many(rng, low, high, count) * (rng.random(count) < chance)

        def around(low: float, high: float, width: float = 2) -> np.ndarray:
            return spread(rng, low, high) * many(rng, 1 / width, width, count)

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
        leaks = many(rng, 0.01, 0.6, (count, count)) ** rng.choice([1, 1 + 0.5 * real])
        leaks *= (rng.random(leaks.shape) < rng.choice([0.02, 0.4]) / count) * (1 - np.eye(count))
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
            [0.03, 0.12, 0.3, 0.7, 2 if is_tidy else 0.7], p=[0.33, 0.2, 0.17, 0.2, 0.1]
        )
        drift = rng.uniform(0, 0.25) if is_light or is_tidy else rng.uniform(0.1, 0.6)
        if readout == "unmixed" and real:  # one staining machine, but leftovers of every size
            gains, drift = min(gains, 0.7) * rng.choice([0.1, 0.2, 1]), rng.uniform(0.3, 1.4)
        if readout == "raw" and real and rng.random() < 0.22:
            drift = rng.uniform(0.3, 1.5)
        haze = some(0.9, 0.02, 0.5) * rng.choice([0.2, 1], p=[0.25, 0.75])
        if is_light and rng.random() < 0.2:  # a thick section under a widefield microscope
            haze = around(0.4, 1.5, 1.5)
        offset = background * (around(0.1, 6) if is_light and rng.random() < 0.5 else 0)
        if readout in ("raw", "unmixed") and rng.random() < 0.05:  # a camera's, in a short exposure
            offset = around(0.2, 6)
        return cls(
            readout,
            is_tidy,
            background,
            noise,
            rng.choice(["lognormal", "gamma", "normal"] if is_tidy else ["tailed", "lognormal"]),
            rng.uniform(0.2 * real, 0.95),
            rng.uniform(0.6, 0.98),
            by_lineage,
            offset,
            around(0.05 if is_light else 0.1, 0.55)
            * (real or rng.choice([0, 0.5]))
            * (1 - 0.6 * habits.is_nuclear),
            (some(0.5, 0.03, 0.4) + habits.has_strands * some(0.8, 0.1, 1.2)) * real,
            haze * real,
            np.maximum(some(0.16 if real else 0.05, 2.2, 8), 1),
            rng.uniform(0, 0.4 if is_light or readout == "unmixed" else 0.25) * real,
            leaks,
            np.array(glow) * (is_light or readout == "unmixed"),
            some(0.3, 0.1, 1.5) * (rng.random() < 0.07),
            around(6, 300 if is_tidy else 600, 2.5),
            many(rng, 0.6, 1.4, count) if real and rng.random() < 0.7 else np.ones(count),
            blanks,
            rng.uniform(2.8, 5),
            around(*{"unmixed": (0.18, 0.5), "raw": (0.1, 0.45)}.get(readout, (0.12, 0.38)), 1.4)
            * (1 - 0.65 * habits.is_parenchymal),
            sometimes(rng, 0.5, 0.5, 1),
            rng.uniform(0.1, 1),
            np.array(
                [
                    gains * rng.uniform(0.2, 1.2) * (1 if is_light or is_tidy else 0.6),
                    gains * rng.uniform(0.25, 1.4) * rng.choice([0.1, 1], p=[0.2, 0.8]),
                    *(drift * rng.uniform(0.3, 1, 2)),
                    rng.uniform(0.05, 0.45),
                    rng.uniform(0, 0.2) if is_tidy or rng.random() < 0.7 else rng.uniform(0.2, 0.6),
                ]
            ),
        )

    def gain(self, rng: Random) -> np.ndarray:
        """The logs of one slide's."""
        own = rng.normal(0, self.variety[1], len(self.background))
        if self.is_tidy and rng.random() < 0.1:  # another exposure, or another unit
            own += rng.normal(0, 2, len(own) if rng.random() < 0.5 else 1)
        return rng.normal(0, self.variety[0]) + own

    def of_sample(self, rng: Random) -> "Staining":
        """Sections differ in more than brightness: in thickness, focus, haze and stray light."""
        usual, width = self.background, self.variety[5]
        noise, spill, haze, offset = np.exp(rng.normal(0, width, (4, len(usual))))
        stray = (self.readout == "raw" and width > 0.3) * rng.exponential(0.4, len(usual))
        return replace(
            self,
            noise=self.noise * noise**0.7,
            spill=self.spill * spill,
            haze=self.haze * haze,
            offset=self.offset * offset + stray * (rng.random() < 0.5),
        )

    def heights(self, rng: Random, study: Study, samples: list[Cells]) -> np.ndarray:
        """How far above the background a person gates each marker, having seen all samples."""
        amounts = np.sort(np.concatenate([c.amount[:: 1 + len(c.xy) // 4000] for c in samples]), 0)
        positives = sum(c.is_positive[:: 1 + len(c.xy) // 4000].sum(axis=0) for c in samples)
        columns, below = np.arange(amounts.shape[1]), np.arange(1, len(amounts))[:, None]
        bright = np.where(positives >= 10, amounts[-1 - positives // 25, columns], 3)
        axis = np.minimum(amounts, bright) ** (self.gate_axis or rng.uniform(0.5, 1))
        between = (axis - axis.mean(axis=0)).cumsum(axis=0)[:-1] ** 2 / (below * below[::-1])
        at = between.argmax(axis=0)
        parted = (amounts[at, columns] + amounts[at + 1, columns]) / 2
        has_both = (positives >= 10) & (positives < 0.8 * len(amounts))
        is_parted = (study.is_graded | (self.gate_axis > 0)) & has_both
        parted *= rng.lognormal(0, 0.25, len(parted)) * (1 - 0.4 * study.habits.is_parenchymal)
        heights = np.where(is_parted, parted, self.gate_height * bright)
        return np.where(study.is_graded & ~has_both, np.minimum(heights, 0.6), heights)

    def measure(
        self,
        rng: Random,
        cells: Cells,
        log_gain: np.ndarray,
        works: np.ndarray,
        heights: np.ndarray,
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
        signal = self._spread_out(rng, self._amounts(rng, cells, side), cells) * strength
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
        uneven = fields(rng, side, markers + 1, spread(rng, 1.5, 15))
        uneven[:, 0] += rng.uniform(0, 1) * rng.standard_normal(count)  # some lie out of focus
        uneven = np.exp(self.unevenness * (uneven[:, :1] + 0.6 * uneven[:, 1:]))
        light, noise = light * uneven, noise * uneven
        values = self._read(rng, light, level * noise, level, area)
        plain = self._read(rng, 0 * light[:400], level * noise[:400], level, area[:400])
        middle, upper = np.sort(plain, axis=0)[[len(plain) // 2, int(0.96 * len(plain))]]
        # People set their gates by the whole cohort, more than by one sample's stain.
        height = heights * strength**self.follows + self.haze * strength * cells.amount.mean(axis=0)
        reach = middle + (upper - middle) * self.gate_noises / 1.6
        gate = np.maximum(reach, middle + height)
        is_false = (false > np.maximum(signal, (upper - middle))) & ~cells.is_positive
        is_debris = self._litter(rng, cells, values)
        self._spoil(rng, values, side)

        own = glowing @ (many(rng, 2, 60, (2, self.blanks)) * self.glow.any(axis=1, keepdims=True))
        blanks = common * np.exp(rng.normal(0, 0.5 * self.noise.mean(), own.shape)) + own
        # A true and steady background is the scale on which samples are compared.
        is_steady = self.is_tidy or (self.readout == "raw" and self.variety[2:4].max() < 0.3)
        scale = np.log(level + self.offset * (self.readout == "raw")) * is_steady
        gain = np.exp(log_gain)
        return Measured(
            values * gain,
            blanks,
            cells.is_positive & (works > 0),
            gate * gain,
            reach * gain,
            is_debris,
            is_false,
            log_gain + scale,
        )

    def _amounts(self, rng: Random, cells: Cells, side: int) -> np.ndarray:
        """A few positive cells may outshine the others, as plasma cells do in CD38.

        Only for a common marker: of a rare one, people take the bright cells for the positive ones.
        """
        amount, is_common = cells.amount.copy(), cells.is_positive.mean(axis=0) > 0.15
        for marker in np.flatnonzero(is_common & (self.outshining > 1)):
            (rows,) = np.nonzero(cells.is_positive[:, marker])
            # They lie together, are bright already, or are any of them.
            signs = [
                fields(rng, side, 1, spread(rng, 1, 6))[rows, 0],
                np.log(amount[rows, marker] + 0.01),
            ]
            drive = rng.uniform(0, [2, 5]) @ np.array(signs) + rng.standard_normal(len(rows))
            few = rows[np.argsort(-drive)[: round(spread(rng, 0.01, 0.15) * len(rows))]]
            amount[few, marker] *= self.outshining[marker] * rng.lognormal(0, 0.2, len(few))
        return amount

    def _spread_out(self, rng: Random, amount: np.ndarray, cells: Cells) -> np.ndarray:
        near = cells.neighbours
        weights = rng.standard_gamma(rng.uniform(0.25, 1.2), near.size)
        links = near.ravel(), np.arange(0, near.size + 1, 6)
        taken = sparse.csr_array((weights / weights.mean() / 6, *links)) @ amount
        blur = sparse.csr_array((np.full(near.size, 1 / 6), *links))
        around = 0.7 * (blur @ (blur @ (blur @ amount))) + 0.3 * amount.mean(axis=0)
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
            patches = fields(rng, side, shape[1] + 1, spread(rng, 1.5, 10))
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
            return np.where(self.cut > 1.1, values**2 / (values + 2 * level), values) + self.offset
        if self.readout == "denoised":  # lone counts are gone, and most of a faint signal with them
            faint = 0.08 * self.cut**3
            is_left = rng.exponential(size=light.shape) < 0.6 * light / faint
            values = is_left * light**2 / (light + faint) * rng.gamma(6, 1 / 6, light.shape)
            values += (rng.random(light.shape) < 0.01 * self.cut**6) * background
            if self.is_tidy:
                return values
            area = 3 * area  # such instruments count more
        area = 1 if self.readout == "counts" and self.is_tidy else area
        counted = rng.poisson(values.clip(0, 1e3) * self.counts * area) / self.counts
        return counted if self.readout == "counts" else counted / area

    def _litter(self, rng: Random, cells: Cells, values: np.ndarray) -> np.ndarray:
        """Add what lies far beyond the cells' values, and say where.

        Dust and fibres shine in many channels. Clumps of antibody and hot pixels have one each.
        """
        count, markers = values.shape
        if rng.random() > (0.1 if self.is_tidy else 0.17):
            return np.zeros(values.shape, bool)
        is_dust = rng.random() < 0.4
        shape = count, 1 if is_dust else markers
        share = max(spread(rng, 0.0001, 0.025 if is_dust else 0.008), 1.5 / count)
        light = (rng.random(shape) < share) * rng.lognormal(0, rng.uniform(0.2, 1), shape)
        if rng.random() < 0.35:  # a large piece covers neighbours too
            light += light[cells.neighbours[:, 0]] * rng.random(shape)
        light = light * (rng.random(markers) < rng.choice([0.4, 1]))
        times = spread(rng, 1, 30 if rng.random() < 0.75 else 1000) * many(rng, 0.5, 2, markers)
        brightest = np.maximum(np.quantile(values, 0.998, axis=0) - self.offset, 1)
        if self.readout in ("subtracted", "unmixed") and rng.random() < 0.2:
            times = -0.2 * times.clip(max=10)  # too much was taken off for its glow
        values += light * times * brightest
        return light > 0

    def _spoil(self, rng: Random, values: np.ndarray, side: int) -> None:
        """Bright specks, dim debris, lost cells, tiles that were never written, and saturation."""
        count, markers = values.shape
        some = rng.random(markers) < rng.choice([0.3, 1])
        if rng.random() < 0.2 * (not self.is_tidy):
            rows = rng.random(count) < spread(rng, 0.0002, 0.003)
            values[np.ix_(rows, some)] *= many(rng, 1, 5, (rows.sum(), 1))
        if rng.random() < 0.27 and self.readout in ("raw", "counts"):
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
