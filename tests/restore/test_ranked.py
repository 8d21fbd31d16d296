import numpy as np
import pytest

from gpu_restore.restore import ranked
from gpu_restore.restore.curves import first_not_below

KINDS = {
    "skewed": lambda rng, n: rng.lognormal(5, 2, n),
    "counts": lambda rng, n: rng.poisson(0.7, n).astype(float),
    "signed": lambda rng, n: rng.standard_cauchy(n).astype(np.float32),
    "constant": lambda rng, n: np.full(n, -3.0),
    "extreme": lambda rng, n: rng.choice([-1.7e308, 0, 5e-324, 1, 1.7e308], n),
    "gaps": lambda rng, n: rng.normal(size=n) + rng.choice([0, np.nan, np.inf, -np.inf], n),
    "nearly empty": lambda rng, n: np.where(np.arange(n) % 1000 == 1, rng.normal(size=n), np.nan),
}


@pytest.mark.parametrize("size", [300, ranked._SORTED_WHOLE + 1])
@pytest.mark.parametrize("kind", KINDS)
def test_ranks_are_those_of_a_sort(kind, size):
    rng = np.random.default_rng(0)
    column = KINDS[kind](rng, size)
    ordered, found = np.sort(column[np.isfinite(column)]), ranked.Ranked(column)
    assert (found.count, found.lowest) == (len(ordered), (ordered == ordered[0]).sum())
    ranks = np.r_[0, np.sort(rng.integers(0, len(ordered), 200)), len(ordered) - 1]
    values, at_or_below = found.at(ranks)
    np.testing.assert_array_equal(values, ordered[ranks])
    np.testing.assert_array_equal(at_or_below, ordered.searchsorted(ordered[ranks], "right"))


@pytest.mark.parametrize("size", [0, 5, ranked._SORTED_WHOLE + 1])
def test_a_column_without_values_has_none(size):
    assert ranked.Ranked(np.full(size, np.nan)).count == 0


def test_the_search_is_numpys():
    rng = np.random.default_rng(0)
    for size in range(1, 40):
        rising, values = np.sort(rng.integers(0, 20, size)) * 1.0, np.arange(-1, 21, 0.5)
        np.testing.assert_array_equal(first_not_below(rising, values), rising.searchsorted(values))
