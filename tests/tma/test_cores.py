import numpy as np
import pandas as pd
import pytest

from gpu_restore.tma.cores import find_cores, naming_notes
from gpu_restore.tma.grid import core_name
from tests.tma.arrays import PITCH, called, disc, plant, random_array

ALL_NINE = [row + column for row in "ABC" for column in "123"]
CASES = {
    "one core": (1, 1, {}),
    "one row": (1, 6, {"missing": ["A3"], "degrees": 4}),
    "no A1": (2, 2, {"missing": ["A1"]}),
    "only a diagonal": (3, 3, {"missing": set(ALL_NINE) - {"A1", "B2", "C3"}}),
    "no middle row": (3, 3, {"missing": ["B1", "B2", "B3"]}),
    "two columns gone": (2, 6, {"missing": ["A3", "B3", "A4", "B4"], "degrees": -3}),
    "rows further apart": (4, 3, {"row_pitch": 1.4, "missing": ["C1", "C2", "C3"]}),
    "thirty rows": (30, 2, {"cells": (100, 300), "degrees": 3}),
    "all torn": (3, 3, {"torn": ALL_NINE, "radius": 0.3}),
    "off the grid": (3, 3, {"moved": {"A1": (-0.3, -0.3), "C2": (0, 0.35)}}),
    "touching": (3, 3, {"moved": {"B2": (0.28, 0)}}),
    "sparse and close": (4, 4, {"cells": (100, 101), "radius": 0.42}),
    "sparse beside dense": (3, 3, {"cells": (100, 10_000), "debris": 100}),
    "small beside large": (3, 3, {"cells": (100, 10_000), "same_density": True}),
    "thick debris": (3, 3, {"cells": (2000, 4000), "debris": 3000}),
}


def check(xy, truth, shape, kept=0.95):
    names, found = called(xy, shape)
    assert names == [name for name in dict.fromkeys(truth) if name]
    for name in names:
        assert (found[truth == name] == name).mean() > kept
    return found


@pytest.mark.parametrize("case", CASES)
def test_planted_cores_get_their_names_and_cells(case):
    rows, columns, flaws = CASES[case]
    check(*plant(np.random.default_rng(0), rows, columns, **flaws))


@pytest.mark.parametrize("seed", range(20))
def test_arrays_with_every_flaw_at_once(seed):
    check(*random_array(np.random.default_rng(seed)))


def test_debris_away_from_the_cores_is_in_none():
    xy, truth, shape = plant(np.random.default_rng(0), 3, 3, cells=(2000, 3000), debris=300)
    found = check(xy, truth, shape)
    centres = np.array([xy[truth == name].mean(axis=0) for name in ALL_NINE])
    far = np.linalg.norm(xy[:, None] - centres, axis=2).min(axis=1) > 0.45 * PITCH
    assert far.sum() > 100
    assert (found[far] == "").all()


def test_clumps_of_debris_neither_become_cores_nor_shift_the_names():
    rng = np.random.default_rng(0)
    xy, truth, shape = plant(rng, 3, 3, cells=(1000, 2000))
    first = xy[truth == "A1"].mean(axis=0)
    places = {(0.5, 0.5): 150, (-0.6, -0.6): 150, (1, -1): 70}
    clumps = np.vstack([first + PITCH * (at + disc(rng, n, 0.04)) for at, n in places.items()])
    truth = np.append(truth, [""] * len(clumps))
    found = check(np.vstack([xy, clumps]) + PITCH, truth, np.add(shape, PITCH))
    assert (found[truth == ""] == "").all()


def test_two_whole_cores_at_one_place_stay_two_samples():
    moved = {"A3": (-0.6, 0)}
    xy, truth, shape = plant(np.random.default_rng(0), 3, 3, radius=0.15, moved=moved)
    check(xy, np.where(truth == "A3", "A2_2", truth), shape)


def test_the_order_of_the_cells_changes_nothing():
    rng = np.random.default_rng(0)
    xy, _, shape = random_array(rng)
    assert find_cores(*rng.permutation(xy).T, shape) == find_cores(*xy.T, shape)


@pytest.mark.parametrize(("unit", "origin"), [(1 / 2000, 0), (650, 0), (1, -3000), (1, -90_000)])
def test_the_unit_and_origin_of_positions_change_no_name(unit, origin):
    xy, truth, shape = plant(np.random.default_rng(0), 3, 4)
    check(xy * unit + origin, truth, np.multiply(shape, unit), kept=0.999)


def test_many_cells_are_thinned_and_still_all_found(monkeypatch):
    monkeypatch.setattr("gpu_restore.tma.fragments._MOST_POINTS", 2000)
    check(*plant(np.random.default_rng(0), 3, 3, cells=(4000, 5000)), kept=0.999)


@pytest.mark.parametrize(
    "xy",
    [np.empty((0, 2)), np.ones((500, 2)), np.full((500, 2), np.nan), np.arange(60).reshape(30, 2)],
    ids=["none", "one spot", "unknown places", "a few"],
)
def test_without_tissue_there_are_no_cores(xy):
    assert find_cores(*xy.T, (1000, 1000)) == []


def test_cores_punched_from_real_tissue(data):
    tissue = pd.read_csv(data / "gated-cycif/exemplar-001.csv")[["X_centroid", "Y_centroid"]]
    tissue, rng = tissue.to_numpy(), np.random.default_rng(0)
    radius = 0.15 * np.ptp(tissue, axis=0).min()
    xy, truth = [], []
    for index, name in enumerate(ALL_NINE):
        around = tissue - rng.choice(tissue)
        core = around[np.hypot(*around.T) < radius]
        xy.append(core + 2.6 * radius * np.array([index % 3 + 1, index // 3 + 1]))
        truth += [name] * len(core)
    check(np.vstack(xy), np.array(truth), (11 * radius, 11 * radius))


def test_rows_are_lettered_as_spreadsheet_columns():
    names = [core_name(row, 11) for row in (0, 25, 26, 51, 52, 702)]
    assert names == ["A12", "Z12", "AA12", "AZ12", "BA12", "AAA12"]


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize(("rows", "controls", "radius"), [(5, 3, 1.4), (3, 2, 0.9)])
def test_large_control_tissues_beside_the_array_are_no_cores(rows, controls, radius, side):
    rng = np.random.default_rng(0)
    xy, truth, _ = plant(rng, rows, rows + 1)
    x = 1 + rows / 2 + side * (rows / 2 + radius + 1.5)
    pieces = [(disc(rng, 5000, radius) + np.array([x, 2.5 * radius * i])) for i in range(controls)]
    xy = np.concatenate([xy, *(PITCH * piece for piece in pieces)]) + 5 * PITCH
    check(xy, np.append(truth, [""] * 5000 * controls), (20 * int(PITCH),) * 2)


def test_evenly_spaced_rows_follow_each_other_however_far_apart():
    check(*plant(np.random.default_rng(0), 4, 5, row_pitch=1.8))


def test_a_first_column_of_specks_is_pointed_out():
    rng = np.random.default_rng(0)
    xy, _, shape = plant(rng, 3, 3)
    assert not naming_notes(find_cores(*xy.T, shape))
    xy = np.concatenate([xy + np.array([PITCH, 0]), PITCH * (disc(rng, 120, 0.07) + 1.05)])
    notes = naming_notes(find_cores(*xy.T, (shape[0], shape[1] + int(PITCH))))
    assert any(note.startswith("Column 1 holds only specks") for note in notes)


def test_a_last_column_of_larger_cores_is_kept():
    rng = np.random.default_rng(0)
    radii = [0.25] * 5 + [0.43]
    cores = [
        disc(rng, int(4000 * radius**2), radius) + np.array([column, row])
        for row in range(5)
        for column, radius in enumerate(radii)
    ]
    assert len(find_cores(*(PITCH * (np.concatenate(cores) + 1)).T, (14_000, 14_000))) == 30
