"""A slide's cells are judged while later slides are still being measured."""

import pandas as pd
import pytest

import gpu_restore
from gpu_restore.pipeline.quantify import slide as quantify
from gpu_restore.steps import thresholds
from tests.pipeline.helpers import small_slide


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    """Three slides that count as large, and the order in which they go through two stages."""
    events, measure, look = [], quantify._measure, thresholds._look_at

    def measuring(slide, *given):
        events.append("measure")
        if slide.name == "damaged":
            raise OSError("unreadable")
        return measure(slide, *given)

    monkeypatch.setattr(quantify, "_FEW_PIXELS", 0)
    monkeypatch.setattr(quantify, "_measure", measuring)
    monkeypatch.setattr(
        thresholds, "_look_at", lambda *given: events.append("look") or look(*given)
    )
    return pd.DataFrame({"image": [small_slide(tmp_path, i) for i in range(3)]}), events


def later(sheet, out):
    """The thresholds when all cells are there first."""
    gpu_restore.quantify(sheet, out)
    return gpu_restore.run(sheet, out, report=False).thresholds


def test_each_slide_is_judged_once_before_the_next_is_read(cohort, tmp_path):
    sheet, events = cohort
    early = gpu_restore.run(sheet, workers=1, report=False).thresholds
    assert events == ["measure", "look"] * 3
    pd.testing.assert_frame_equal(early, later(sheet, tmp_path / "out"), check_exact=True)


def test_slides_too_large_to_share_memory_with_pixels_are_judged_after_them(cohort, monkeypatch):
    sheet, events = cohort
    early = gpu_restore.run(sheet, workers=1, report=False).thresholds
    events.clear()
    monkeypatch.setattr(thresholds, "_MOST_EARLY", 0)
    late = gpu_restore.run(sheet, workers=1, report=False).thresholds
    assert events[:4] == ["measure", "measure", "measure", "look"]
    pd.testing.assert_frame_equal(early, late, check_exact=True)


def test_an_early_look_is_dropped_if_the_cohort_turns_out_smaller(cohort, tmp_path):
    sheet, events = cohort[0].assign(sample=["a", "damaged", "b"]), cohort[1]
    with pytest.warns(gpu_restore.InputWarning, match="damaged failed"):
        early = gpu_restore.run(sheet, workers=1, report=False).thresholds
    assert events[:5] == ["measure", "look", "measure", "measure", "look"] and "look" in events[5:]
    expected = later(sheet.drop(1), tmp_path / "out")
    pd.testing.assert_frame_equal(early, expected, check_exact=True)
