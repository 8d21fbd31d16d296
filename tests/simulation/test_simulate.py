import numpy as np
import pandas as pd
import pytest
import zarr

import gpu_restore
from gpu_restore import InputError, simulate
from gpu_restore.simulation.cohort import cohort_slide

SMALL = {"slides": 1, "size": 64, "channels": 2}


def names(folder):
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def test_the_files_hold_the_slide_and_its_truth(tmp_path):
    sheet = simulate(tmp_path, slides=2, size=1100, channels=2, seed=3)
    assert pd.read_csv(sheet)["image"].tolist() == ["slide1.ome.zarr", "slide2.ome.zarr"]
    slide = cohort_slide(1, size=1100, channels=2, seed=3)
    image = zarr.open_array(tmp_path / "slide2.ome.zarr/0")
    assert np.array_equal(image[:], slide.render())
    assert image.compressors[0].to_dict()["configuration"]["cname"] == "lz4"
    truth = tmp_path / "truth"
    for kind, labels in zip(("cells", "nuclei"), slide.labels(), strict=True):
        assert np.array_equal(zarr.open_array(truth / "slide2.ome.zarr" / kind / "0")[:], labels)
    assert pd.read_csv(truth / "slide2.csv")["PanCK"].equals(slide.cells()["PanCK"])
    assert np.allclose(pd.read_csv(truth / "gains.csv")["gain"][2:], slide.gains)


def test_a_run_finds_the_simulated_cores_and_they_agree_across_sections(tmp_path):
    sheet = simulate(tmp_path / "in", slides=2, size=1024, channels=5, tma=True)
    results = gpu_restore.run(sheet, tmp_path / "out", tma=True, backend="numpy")
    replicates = tmp_path / "in/replicates.csv"
    assert list(results.samples) == pd.read_csv(replicates)["sample"].tolist()
    cores = gpu_restore.evaluate(results, replicates, backend="numpy")["core_correlation"]
    assert (cores["r"][cores["normalization"] == "with"] > 0.9).sum() == 4


def test_simulating_again_replaces_only_its_own_files(tmp_path):
    simulate(tmp_path, **SMALL | {"slides": 2}, tma=True)
    (tmp_path / "notes.txt").write_text("mine")
    simulate(tmp_path, **SMALL)
    assert names(tmp_path) == {"notes.txt", "run.json", "samples.csv", "slide1.ome.zarr", "truth"}
    assert names(tmp_path / "truth") == {"gains.csv", "slide1.csv", "slide1.ome.zarr"}


@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_of_the_users_is_never_overwritten(tmp_path, earlier):
    if earlier:
        simulate(tmp_path, **SMALL)
    (tmp_path / "replicates.csv").write_text("mine")
    before = names(tmp_path)
    with pytest.raises(InputError, match="another"):
        simulate(tmp_path, **SMALL, tma=True)
    assert (tmp_path / "replicates.csv").read_text() == "mine"
    assert names(tmp_path) == before


@pytest.mark.parametrize(
    "option",
    [
        {"slides": 0},
        {"size": 10},
        {"size": 10**6},
        {"channels": 61},
        {"channels": 2.5},
        {"seed": -1},
        {"margin": 0.5},
        {"margin": 0.1, "tma": True},
    ],
    ids=str,
)
def test_bad_options_are_refused_and_leave_nothing(tmp_path, option):
    with pytest.raises(InputError, match=next(iter(option))):
        simulate(tmp_path / "out", **SMALL | option)
    assert not (tmp_path / "out").exists()
