"""The usual ways to threshold or normalize a marker, for comparison."""

import numpy as np


def otsu(values: np.ndarray) -> float:
    from skimage.filters import threshold_otsu

    return float(threshold_otsu(values[np.isfinite(values)]))


def otsu_on_logs(values: np.ndarray) -> float:
    from skimage.filters import threshold_otsu

    return float(np.expm1(threshold_otsu(_logs(values))))


def triangle(values: np.ndarray) -> float:
    from skimage.filters import threshold_triangle

    return float(np.expm1(threshold_triangle(_logs(values))))


def gaussian_mixture(values: np.ndarray) -> float:
    """Where the brighter of two Gaussians, fitted to the logs, becomes the more likely."""
    from sklearn.mixture import GaussianMixture

    logs = _logs(values)
    model = GaussianMixture(2, random_state=0).fit(logs[:, None])
    grid = np.linspace(model.means_.min(), logs.max(), 1000)
    return float(np.expm1(grid[np.argmax(model.predict(grid[:, None]) == model.means_.argmax())]))


def _logs(values: np.ndarray) -> np.ndarray:
    return np.log1p(values[np.isfinite(values)].clip(0))


# A normalization is given as the value in `target` that it equates with `value` in `source`.
# Both are tables of positive values, and `marker` is the column in question.


def mean_division(source: np.ndarray, target: np.ndarray, marker: int, value: float) -> float:
    return float(value * target[:, marker].mean() / source[:, marker].mean())


def quantile_normalization(
    source: np.ndarray, target: np.ndarray, marker: int, value: float
) -> float:
    """Align the 1st and 99th percentiles, as the RESTORE paper describes it."""
    (a, b), (c, d) = (np.quantile(table[:, marker], [0.01, 0.99]) for table in (source, target))
    return float(c + (value - a) * (d - c) / (b - a))


def histogram_alignment(source: np.ndarray, target: np.ndarray, marker: int, value: float) -> float:
    """Shift the logs so that the two histograms overlap the most."""
    logs = np.log(source[:, marker]), np.log(target[:, marker])
    width = 0.05
    edges = np.arange(min(map(np.min, logs)), max(map(np.max, logs)) + width, width)
    first, second = (np.histogram(x, edges, density=True)[0] for x in logs)
    lag = np.correlate(second, first, "full").argmax() - (len(first) - 1)
    return float(value * np.exp(lag * width))


def combat(source: np.ndarray, target: np.ndarray, marker: int, value: float) -> float:
    """ComBat (Johnson, Li and Rabinovic 2007) on the logs, with its parametric priors."""
    batches = [np.log1p(source), np.log1p(target)]
    centre = np.concatenate(batches).mean(axis=0)
    unit = np.concatenate([batch - batch.mean(axis=0) for batch in batches]).std(axis=0)
    fitted = []
    for batch in batches:
        z, n = (batch - centre) / unit, len(batch)
        means, variances = z.mean(axis=0), z.var(axis=0, ddof=1)
        shape = 2 + variances.mean() ** 2 / variances.var(ddof=1)
        scale, prior = variances.mean() * (shape - 1), means.var(ddof=1)
        for _ in range(10):
            shifts = (n * prior * means + variances * means.mean()) / (n * prior + variances)
            variances = (scale + ((z - shifts) ** 2).sum(axis=0) / 2) / (n / 2 + shape - 1)
        fitted.append((shifts[marker], np.sqrt(variances[marker])))
    (shift, spread), (new_shift, new_spread) = fitted
    score = ((np.log1p(value) - centre[marker]) / unit[marker] - shift) / spread
    return float(np.expm1((score * new_spread + new_shift) * unit[marker] + centre[marker]))


THRESHOLDS = {
    "otsu": otsu,
    "otsu_on_log1p": otsu_on_logs,
    "triangle": triangle,
    "gaussian_mixture": gaussian_mixture,
}
NORMALIZATIONS = {
    "mean_division": mean_division,
    "quantile_normalization": quantile_normalization,
    "histogram_alignment": histogram_alignment,
    "combat": combat,
}
