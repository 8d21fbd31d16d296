"""What users do with `Results`, and the options that go with Python."""

import inspect
import re
import shutil
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
from plotly.colors import hex_to_rgb
from skimage.segmentation import find_boundaries

import gpu_restore
from gpu_restore import InputError, InputWarning, Window
from gpu_restore.cli import main
from tests.api.reference import reference
from tests.pipeline.helpers import assert_same_results, files, small_slide, small_table

INDICES = [
    np.s_[...], np.s_[1], np.s_[-1, 3], np.s_[0, :50, 7:], np.s_[::2, ::-3, 400:999], np.s_[..., 5],
    np.s_[[2, 0], 9:3, :], np.s_[1, -4, 8], np.s_[:, 30:10:-7], np.s_[1, ..., 2:4],
]  # fmt: skip


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_an_image_slices_like_its_array(slides, whole_run, index):
    found, expected = whole_run.image("s0")[index], slides[0]["s0"][index]
    assert found.shape == expected.shape and np.array_equal(found, expected)


def test_lazy_images_convert(slides, whole_run):
    image, labels = whole_run.image("s0"), whole_run.labels("s0", "cells")
    assert (image.shape, labels.shape, labels.ndim, len(image)) == ((6, 420, 420), (420, 420), 2, 6)
    assert np.array_equal(image["cd3"], slides[0]["s0"][slides[1].index("CD3")])
    assert np.array_equal(
        np.bincount(np.asarray(labels).ravel())[1:], whole_run.cells("s0")["Area"]
    )
    assert np.array_equal(labels[5:90, 7], labels.read([0], Window(5, 90, 7, 8))[0, :, 0])
    assert np.array_equal(dask.array.from_array(image, (1, 200, 200)).compute(), slides[0]["s0"])
    for wrong in (np.s_[420], np.s_[0, 0, 0]):
        with pytest.raises(IndexError):
            labels[wrong]


def test_normalize_takes_what_quantify_returns(tmp_path):
    paths = [small_slide(tmp_path, index) for index in range(2)]
    options = {"metadata": pd.DataFrame({"sample": ["s1"], "patient": ["007"], "Area": ["x"]})}
    measured = gpu_restore.quantify(paths, tmp_path / "cells", **options)
    before = files(measured.path)
    results = gpu_restore.normalize(measured, report=False)
    assert files(measured.path) == before and not (results.path / "report.html").exists()
    expected = gpu_restore.run(paths, report=False)
    assert_same_results(results.path, expected.path)
    assert results.image("s0").shape == (5, 320, 320)
    cells = results.cells(metadata=True)
    assert cells.groupby("Sample")["patient"].first().to_dict() == {"s0": "", "s1": "007"}
    assert cells["Area"].dtype == np.int64 and "Area_metadata" in cells
    assert set(results.normalized("s1", ["CD3"], metadata=True)["patient"]) == {"007"}
    assert (
        main(["normalize", str(measured.path), "-o", str(measured.path), "--no-report", "-q"]) == 0
    )
    assert_same_results(measured.path, results.path)


def test_clusters_can_be_turned_off():
    results = gpu_restore.normalize(small_table(0), clusters=0)
    assert set(results.normalized()["Cluster"]) == {-1} and results.composition.empty
    assert (results.path / "report.html").exists() and results.to_anndata().n_obs == 600


@pytest.mark.parametrize(
    ("keyword", "file", "forms"),
    [
        (
            "pairs",
            "marker,partner\nCD3,PanCK",
            [{"CD3": "PanCK"}, {"cd3": ["PanCK"]}, [("CD3", "PanCK")]],
        ),
        (
            "gates",
            "marker,threshold\nCD3,1.125",
            [{"CD3": 1.125}, [("CD3", 1.125)], [{"marker": "CD3", "threshold": 1.125}]],
        ),
        (
            "gates",
            "sample,marker,threshold\na,CD3,90",
            [{"a": {"CD3": 90}}, {("a", "CD3"): 90}, [("a", "CD3", 90, False)]],
        ),
        (
            "cell_types",
            ",,CD45,CD3\nall,Immune,pos,\nImmune,Other,,neg",
            [
                {"Immune": {"CD45": True}, "Other": {"parent": "Immune", "CD3": "neg"}},
                [
                    {"name": "Immune", "CD45": "pos"},
                    {"name": "Other", "parent": "Immune", "CD3": False},
                ],
            ],
        ),
    ],
)
def test_dicts_and_lists_say_what_files_do(tmp_path, keyword, file, forms):
    (tmp_path / "a.csv").write_text(file)
    tables = {"a": small_table(0), "b": small_table(1)}
    expected = gpu_restore.normalize(
        tables, report=False, clusters=0, **{keyword: tmp_path / "a.csv"}
    )
    for form in forms:
        results = gpu_restore.normalize(tables, report=False, clusters=0, **{keyword: form})
        assert_same_results(results.path, expected.path)
    with pytest.raises(InputError, match=f"`{keyword}`"):
        gpu_restore.normalize(tables, **{keyword: [7]})


def test_python_is_told_keywords_and_the_command_line_flags(tmp_path, capsys):
    path = shutil.move(small_slide(tmp_path, 0), tmp_path / "a --old.zarr")
    with pytest.raises(InputError, match=r"^`nucleus_diameter` is a width"):
        gpu_restore.quantify(path, nucleus_diameter=1)
    with pytest.raises(InputError, match=r"a --old\.zarr: `nuclear`: unknown channel"):
        gpu_restore.quantify(path, nuclear="none")
    with pytest.warns(InputWarning, match="^`metadata` names samples"):
        gpu_restore.quantify(path, metadata=pd.DataFrame({"sample": ["other"]}))
    assert (
        main(["quantify", str(path), "-o", str(tmp_path / "out"), "--nucleus-diameter", "1"]) == 2
    )
    assert "--nucleus-diameter is a width" in capsys.readouterr().err


def test_plots_show_the_results(whole_run):
    gate, row = (
        whole_run.plot_gate("s0", "CD3"),
        whole_run.thresholds.query("sample == 's0' and marker == 'CD3'"),
    )
    negative, positive = gate.data
    assert max(negative.x) <= gate.layout.shapes[0].x0 == row["threshold"].item() < min(positive.x)
    assert gate.layout.yaxis.title.text in row["partners"].item()
    (picture,) = whole_run.plot_outlines("s0", Window(10, 90, 20, 120)).data
    drawn = picture.z[..., 0] != picture.z[..., 2]
    assert drawn.any() and whole_run.labels("s0")[10:90, 20:120][drawn].all()
    assert whole_run.plot_outlines("s0", channel="CD3").data[0].z.size
    assert whole_run.plot_outlines("s0", channel=0).layout.title.text == "DAPI in s0"
    for channel in (99, -1, 1.5):
        with pytest.raises(InputError, match="s0 has channels 0 to"):
            whole_run.plot_outlines("s0", channel=channel)
    bars = np.array([bar.y for bar in whole_run.plot_composition().data])
    np.testing.assert_allclose(bars.T.ravel(), whole_run.composition["fraction"])
    assert {bar.name for bar in whole_run.plot_composition("CellType").data} == {
        "T cell",
        "Unknown",
    }


def test_a_picture_of_types_or_calls_over_stains(whole_run):
    window, cells = np.s_[0:200, 50:300], whole_run.normalized("s0").set_index("CellID")
    labels = whole_run.labels("s0")[window]
    edge = find_boundaries(labels, mode="inner") & np.isin(
        labels, cells.index[cells["Excluded"] == ""]
    )
    calls = (cells["CD3"] > 1).map({True: "CD3 positive", False: "CD3 negative"})
    for by, kinds in (("CellType", cells["CellType"]), ("Zone", cells["Zone"]), ("CD3", calls)):
        picture, *key = whole_run.plot_cells("s0", by, ["DAPI", "PanCK"], window).data
        colours = {trace.name: hex_to_rgb(trace.marker.color) for trace in key}
        assert (picture.z[edge] == [colours[kind] for kind in kinds[labels[edge]]]).all()
    keratin = whole_run.image("s0")[1, 0:200, 50:300][~edge]
    assert np.corrcoef(picture.z[~edge] @ [0, 1, -0.3], keratin)[0, 1] > 0.98  # green, less DAPI's
    with pytest.raises(gpu_restore.InputError, match="unknown channel"):
        whole_run.plot_cells("s0", stains="CD99")


def test_names_stay_text_in_a_notebook():
    name = "<img src=x>"
    metadata = pd.DataFrame({"sample": [name, "b"], "group": [name, name]})
    results = gpu_restore.normalize(
        {name: small_table(0), "b": small_table(1)}, metadata=metadata, report=False
    )
    assert "&lt;img" in results._repr_html_() and name not in results._repr_html_()
    assert results.plot_composition(by="group").data[0].x == ("&lt;img src=x&gt;",)
    assert name not in results.plot_gate(name, "CD3").layout.title.text


def test_the_reference_has_every_function_and_parameter():
    page = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    for name in gpu_restore.__all__:
        assert f"`{name}" in page
        if inspect.isfunction(function := getattr(gpu_restore, name)):
            for parameter in inspect.signature(function).parameters.values():
                assert f"\n{parameter.name}\n    " in function.__doc__
                assert "Any" not in re.findall(r"\w+", str(parameter.annotation))[:1]
    assert page == reference(), "run `python -m tests.api.reference`"


def test_a_column_that_one_slide_lacks_is_missing_there_and_samples_may_be_numbers():
    whole = small_table(0)
    tables = {"1": whole.drop(columns="CD8"), "2": whole}
    results = gpu_restore.normalize(tables, report=False)
    assert results.cells(columns=["cd8"])["CD8"].equals(results.cells()["CD8"])
    assert results.cells(columns=["cd8"])["CD8"].isna().sum() == len(whole)
    assert results.plot_gate(2, "CD8") == results.plot_gate("2", "CD8")
