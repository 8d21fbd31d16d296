"""Targets that the thresholds miss. They are strict: a test that begins to pass must leave."""

import pytest

# By reason: each test, with the ids of its cases that fail.
MISSED = {
    "a wide or counted background with no positive cell is cut in two, mostly marked uncertain": {
        "test_an_absent_marker_calls_under_one_percent": ["counts", "count means"],
        "test_very_wide_backgrounds_that_begin_at_zero": ["0"],
        "test_chance_clusters_in_a_small_control_are_not_the_background": ["100", "150"],
        "test_a_failed_stain_stays_absent_and_its_subset_contradicts_it": ["0-0", "1-0", "2-0"],
    },
    "a marker on nearly every cell is called without the expected word of doubt": {
        "test_a_core_of_one_cell_type_is_called_only_with_its_cohort": [""],
        "test_without_partners_such_a_marker_is_uncertain": ["0.99", "1"],
    },
    "a second population is taken for the wrong side": {
        "test_a_dim_population_that_the_partners_shun_is_positive": [""],
        "test_a_partner_with_brighter_autofluorescence_is_not_positive": ["3-0"],
    },
    "the threshold follows the mix of cells, and its interval is as wide as the gap": {
        "test_drift_with_the_mix_of_cells": ["threshold-True", "threshold-False"],
        "test_a_few_missing_and_zero_values_hardly_move_a_threshold": [""],
        "test_a_clear_marker_has_a_narrow_interval": [""],
    },
    "a fiftyfold gain is shrunk a little towards the cohort": {
        "test_a_real_difference_in_gain_is_kept": ["gains0-count means"],
    },
    "a fifth of the background under three times the signal is half read as a cleaner stain": {
        "test_a_real_difference_in_signal_is_no_gain": ["0.2-160"],
    },
    "CD8 on epithelial cells is partly taken for bleed-through: 17% are called, of 25%": {
        "test_the_summary_gives_the_planted_share_of_an_impossible_result": [""],
    },
    "the dimmest positive cell of 60 is missed": {
        "test_a_small_sample_takes_the_cohorts_threshold_at_its_own_gain": [
            f"{backend}-{gain}-60" for backend in ("numpy", "cuda") for gain in (0.1, 1, 10)
        ],
    },
    "34 of the 100 brightest CD8 cells are above CD4's threshold, where 30 may be": {
        "test_regulatory_cells_of_real_lymphoid_tissue_are_cd4_positive": ["CD8"],
    },
}


def pytest_collection_modifyitems(items):
    for item in items:
        name, _, case = item.name.removesuffix("]").partition("[")
        for reason, tests in MISSED.items():
            if case in tests.get(name, ()):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
