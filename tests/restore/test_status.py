"""What the user is told where a threshold is missing, or not to be trusted."""

import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.labelled_cells import read_set
from benchmarks.platforms import ours
from benchmarks.threshold_models import MARKERS, Model
from gpu_restore.errors import InputError
from gpu_restore.qc.linear import scale_warning
from gpu_restore.restore import Settings
from tests.restore.helpers import NAMELESS, first, thresholds, wrong_share


def test_a_clear_marker_is_paired_and_certain():
    found = first(Model().draw(0)[0])
    assert (found["status"], found["note"], found["uncertain"]) == ("paired", "", False)
    assert set(found["partners"].split(";")) == {"CD45", "SMA"}


def test_a_clear_marker_has_a_narrow_interval():
    found = first(Model().draw(0)[0])
    assert found["threshold"] / 1.5 < found["lower"] < found["upper"] < found["threshold"] * 1.5


@pytest.mark.parametrize("cells", [200, 2000])
@pytest.mark.parametrize("cv", [0.1, 0.3])
def test_the_interval_covers_the_threshold_of_a_very_large_sample(cells, cv):
    truth = first(Model(300_000, share=0, cv=cv).draw(1000)[0])["threshold"]
    draws = [first(Model(cells, share=0, cv=cv).draw(seed)[0]) for seed in range(60)]
    assert np.mean([each["lower"] <= truth <= each["upper"] for each in draws]) >= 0.85


@pytest.mark.parametrize("pairs", [{}, {"PanCK": ["CD45"]}])
@pytest.mark.parametrize("cells", [2000, 100_000])
def test_an_absent_partner_is_not_used(pairs, cells):
    values, positive = Model(cells, cv=0.4, signal=20, shared=0.9, partners=(0, 0)).draw(0)
    found = thresholds(values, pairs=pairs)
    assert found["status"]["PanCK"] == "unpaired"
    assert re.search("partner absent: .*CD45", found["note"]["PanCK"])
    assert wrong_share(values, positive, found) < 0.01


def test_an_absent_marker_is_named():
    found = first(Model(share=0, cv=0.1).draw(0)[0])
    assert (found["status"], found["note"]) == ("paired", "marker absent or rare")


@pytest.mark.parametrize("names", [MARKERS, NAMELESS])
def test_partners_find_the_background_when_nearly_all_cells_are_positive(names):
    values, positive = Model(20_000, share=0.99).draw(0)
    values[:, 1] = np.where(positive[:, 1], 2000, values[:, 1])
    found = first(values, names)
    assert (found["status"], found["note"]) == ("paired", "nearly all cells are positive")
    assert np.mean((values[:, 0] > found["threshold"]) != positive[:, 0]) < 0.002


@pytest.mark.parametrize("share", [0.99, 1])
def test_without_partners_such_a_marker_is_uncertain(share):
    found = first(Model(share=share).draw(0)[0][:, :1])
    assert (found["status"], found["uncertain"]) == ("unpaired", True)
    assert "nearly every cell" in found["note"]


@pytest.mark.parametrize("share", [0.97, 0.99])
def test_a_few_negative_cells_show_the_background_without_partners(share):
    values, positive = Model(share=share).draw(0)
    found = first(values[:, :1])
    assert np.mean((values[:, 0] > found["threshold"]) != positive[:, 0]) < 0.002


def test_a_given_partner_that_is_on_the_same_cells_is_pointed_out():
    values, positive = Model().draw(0)
    values[:, 1] = values[:, 0] * np.random.default_rng(0).lognormal(0, 0.1, len(values))
    found = first(values, pairs={"PanCK": ["CD45"]})
    assert found["uncertain"]
    assert "cells have both PanCK and CD45, which exclude" in found["note"]
    assert np.mean((values[:, 0] > found["threshold"]) != positive[:, 0]) < 0.002


def test_two_slides_pooled_in_one_sample_get_no_confident_threshold():
    model = Model(cells=2000, share=0.2, partners=(0.2, 0.2))
    found = thresholds(np.vstack([model.draw(0)[0], 4 * model.draw(1)[0]]))
    assert found["uncertain"].all()


@pytest.mark.parametrize("name", ["Ki67", "unheard-of"])
def test_a_marker_of_every_lineage_uses_its_own_background(name):
    own, positive = Model(share=0.15).draw(1)
    values = np.column_stack([own[:, 0], Model().draw(0)[0]])
    for table in (values, values[:, :1]):
        found = first(table, [name, *MARKERS])
        assert (found["status"], found["note"]) == ("unpaired", "no exclusive partner")
        assert np.mean((values[:, 0] > found["threshold"]) != positive[:, 0]) < 0.002


@pytest.mark.parametrize(
    ("value", "note"), [(0, "constant"), (7, "constant"), (np.nan, "too few cells: 0")]
)
def test_a_marker_without_information_fails_alone(value, note):
    values, _ = Model().draw(0)
    values[:, 0] = value
    found = thresholds(values)
    assert list(found["status"]) == ["failed", "paired", "paired"]
    assert note in found["note"]["PanCK"]
    assert np.isnan(found["threshold"]["PanCK"])


@pytest.mark.parametrize("cells", [0, 1, 99])
def test_too_few_cells(cells):
    found = thresholds(Model(cells).draw(0)[0])
    assert set(found["status"]) == {"failed"}
    assert set(found["note"]) == {f"too few cells: {cells}, and 100 are needed"}


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="ssc, nmf, gmm"):
        Settings(method="pca")


def test_logged_and_scored_tables_are_noticed_and_small_values_are_not():
    values, _ = Model(offset=3).draw(0)
    for log in (np.log1p, np.log2, np.log10):
        assert "log" in scale_warning(log(values), MARKERS)
    assert "z-scored" in scale_warning((values - values.mean(0)) / values.std(0), MARKERS)
    counts = Model(readout="counts").draw(0)[0]
    for linear in (values, values / 300, values / 65535, counts, values - 400):
        assert scale_warning(linear, MARKERS) is None


def test_many_cells_below_the_background_are_pointed_out():
    values, _ = Model(share=0, cv=0.15).draw(0)
    values[:800] /= 10
    found = first(values)
    assert np.mean(values[:, 0] > found["threshold"]) < 0.01
    assert found["uncertain"]


def test_without_positions_no_rim_is_blamed(data):
    samples = read_set(data / "labelled-cohorts/imc-spleen").samples()
    notes = ours([replace(sample, xy=None) for sample in samples])["note"]
    assert not notes.str.contains("rim").any()
