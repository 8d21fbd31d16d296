"""Core names that may be shifted, or that a gate mistypes."""

import numpy as np
import pytest

import gpu_restore
from gpu_restore import InputError, InputWarning
from gpu_restore.steps.label import LabelPass
from gpu_restore.tma.grid import core_name, core_place
from tests.inputs.planted import NAMES, run, slide

OPTIONS = {"markers": NAMES, "tma": True, "nucleus_diameter": 9}


def array(missing_rows=0):
    """Two rows of three cores."""
    pixels, cells, _ = slide(side=14)
    y, x = np.indices(cells.shape) // 16 - 6.5
    core = np.pad(
        np.where(np.hypot(y, x) < 7, pixels, 20), ((0, 0), (40, 40), (40, 40)), constant_values=20
    )
    return np.pad(
        np.tile(core, (1, 2, 3)), ((0, 0), (304 * missing_rows, 0), (0, 0)), constant_values=20
    )


def test_names_and_places_are_inverse():
    places = [(row, column) for row in (0, 25, 26, 703) for column in (0, 11)]
    assert [core_place(core_name(*place).lower()) for place in places] == places


def test_room_for_a_first_row_is_told_of():
    assert not gpu_restore.quantify(array(), **OPTIONS).record("slide1").notes
    with pytest.warns(InputWarning, match="room for a row above row A"):
        gpu_restore.quantify(array(missing_rows=1), **OPTIONS)


@pytest.mark.parametrize("core", ["Z9", "A11", "1A", "AA"])
def test_a_mistyped_core_is_refused_before_any_cell_is_looked_for(monkeypatch, core):
    monkeypatch.setattr(LabelPass, "run", None)
    with pytest.raises(InputError, match=f"unknown sample 'slide1_{core}'.* to slide1_B3"):
        run(array(), **OPTIONS, gates={f"slide1_{core}": {"CD3": 300}})


def test_a_core_just_beyond_the_last_is_refused_later_and_the_cells_are_kept(tmp_path):
    gates = {"slide1_b3": {"CD3": 300}}
    assert (run(array(), **OPTIONS, gates=gates).thresholds["status"] == "manual").sum() == 1
    with pytest.raises(InputError, match="unknown sample 'slide1_C3'"):
        run(array(), tmp_path, **OPTIONS, gates={"slide1_C3": {"CD3": 300}})
    assert len(gpu_restore.Results(tmp_path).samples) == 6
