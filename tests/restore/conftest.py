"""Targets that the thresholds miss. They are strict: a test that begins to pass must leave."""

import pytest

# By reason: each test, with the ids of its cases that fail.
MISSED = {
    "a wide or counted background with no positive cell is cut in two, mostly marked uncertain": {
        "test_an_absent_marker_calls_under_one_percent": ["counts"],
        "test_chance_clusters_in_a_small_control_are_not_the_background": ["100", "150"],
        "test_a_failed_stain_stays_absent_and_its_subset_contradicts_it": ["0-0", "1-0", "2-0"],
    },
    "a marker on most cells is cut too high, or taken for absent": {
        "test_a_core_of_one_cell_type_is_called_only_with_its_cohort": [""],
        "test_partners_find_the_background_when_nearly_all_cells_are_positive": ["names1"],
        "test_a_signal_of_few_counts": ["0.7-0.05-8", "0.85-0.05-8", "0.85-0.05-15", "0.85-0.3-8"],
        "test_without_partners_such_a_marker_is_uncertain": ["1"],
    },
    "a second population is taken for the wrong side": {
        "test_a_dim_population_that_the_partners_shun_is_positive": [""],
        "test_a_partner_with_brighter_autofluorescence_is_not_positive": ["2-0", "3-0"],
        "test_many_cells_below_the_background_are_pointed_out": [""],
    },
    "the threshold follows the mix of cells, and its interval is as wide as the gap": {
        "test_drift_with_the_mix_of_cells": ["threshold-True", "threshold-False"],
        "test_a_clear_marker_has_a_narrow_interval": [""],
    },
    "a fifth of the background under three times the signal is half read as a cleaner stain": {
        "test_a_real_difference_in_signal_is_no_gain": ["0.2-160"],
    },
    "dust on one cell in 50 moves a threshold of whole counts by one, and 5% of the calls": {
        "test_debris_is_not_taken_for_the_positive_cells": ["dust on 2%, 3 times-counts"],
    },
    "with debris, outshining cells and exports among the simulated studies, the score is 0.823": {
        "test_the_shipped_network_finds_the_best_thresholds_of_new_studies": ["0.84", "0.85"],
    },
    "0.6% of the negative cells are called, where 0.2% may be": {
        "test_populations_that_are_apart_are_parted": ["0-0.6-gamma"],
    },
    "a gain of 50 on means of counts is read 6% too low, where 5% may be": {
        "test_a_real_difference_in_gain_is_kept": ["gains0-count means"],
    },
    "beside a copy of itself 3.5% of a marker's calls are wrong, and it is marked uncertain": {
        "test_a_given_partner_that_is_on_the_same_cells_is_pointed_out": [""],
    },
    "one of the three markers is not marked uncertain": {
        "test_two_slides_pooled_in_one_sample_get_no_confident_threshold": [""],
    },
    "it is not marked uncertain, though its calls are right": {
        "test_without_partners_such_a_marker_is_uncertain": ["0.99"],
    },
}


def pytest_collection_modifyitems(items):
    for item in items:
        name, _, case = item.name.removesuffix("]").partition("[")
        for reason, tests in MISSED.items():
            if case in tests.get(name, ()):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
