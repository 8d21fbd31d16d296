"""The simulation that the threshold networks learn from."""

import numpy as np
import pytest

from gpu_restore.restore import network
from training.gates import examples
from training.gates.biology import Study
from training.gates.export import Export
from training.gates.staining import Staining


def test_one_seed_gives_the_same_examples():
    first, again = (examples.cohort(np.random.default_rng(3), 3)[1] for _ in range(2))
    for one, other in zip(first, again, strict=True):
        np.testing.assert_array_equal(one.features, other.features)
        np.testing.assert_array_equal(one.scores, other.scores)


@pytest.fixture(scope="module")
def reached():
    """The shipped network's share of the best F1, for each marker of some new studies."""
    rng, reached = np.random.default_rng(2**40), []
    for _ in range(60):
        _, (sample,) = examples.cohort(rng, 1)
        assert np.isfinite(sample.features).all()
        assert ((sample.scores >= 0) & (sample.scores <= 1)).all()
        chosen = network.score("own", sample.features.astype(np.float32))[..., 0].argmax(axis=1)
        reached += sample.scores[range(len(chosen)), chosen, 0][sample.is_wanted].tolist()
    return reached


@pytest.mark.parametrize("least", [0.81, 0.84, 0.85])
def test_the_shipped_network_finds_the_best_thresholds_of_new_studies(reached, least):
    """It fails if the features or the simulation change and the weights are not trained again."""
    assert np.mean(reached) > least


def test_no_export_changes_the_order_of_the_cells():
    """Or the true gates would call other cells in the table than in the tissue."""
    rng, changed = np.random.default_rng(0), 0
    for _ in range(200):
        values = np.sort(rng.normal(1, 1, (300, 4)), axis=0)
        table = Export.draw(rng, 4, "raw", is_tidy=False).apply(values)
        assert (np.diff(table, axis=0) >= 0).all()
        changed += not np.array_equal(table, values)
    assert 30 < changed < 100


def test_neighbours_resemble_each_other_as_in_real_tissue():
    """The labelled sets of fluorescence have medians of 0.53 to 0.85."""
    rng, correlations = np.random.default_rng(0), []
    for _ in range(40):
        study = Study.draw(rng, 5, is_tidy=False)
        staining, cells = Staining.draw(rng, study, "raw"), study.cells(rng, 40, study.make_up(rng))
        heights = staining.heights(rng, study, [cells])
        for values in staining.measure(rng, cells, np.zeros(5), np.ones(5), heights).values.T:
            roots = np.sqrt((values - np.quantile(values, 0.2)).clip(0))
            correlations.append(np.corrcoef(roots, roots[cells.neighbours].mean(axis=1))[0, 1])
    assert 0.53 < np.nanmedian(correlations) < 0.85
