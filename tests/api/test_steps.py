"""The single steps give what `run` gives."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import gpu_restore
from gpu_restore import InputError
from gpu_restore.simulation.cohort import cohort_slide
from tests.pipeline.helpers import small_table

CPU = {"backend": "numpy"}


def same(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.parametrize("tile", [None, 150])
def test_segment_and_measure(slides, whole_run, tile):
    images, names = slides
    cells, nuclei = gpu_restore.segment(images["s0"][0], tile=tile, **CPU)
    assert cells.dtype == nuclei.dtype == np.uint32
    assert np.array_equal(cells, whole_run.labels("s0"))
    assert np.array_equal(nuclei, whole_run.labels("s0", "nuclei"))
    assert np.array_equal(gpu_restore.segment(images["s0"], markers=names, **CPU)[0], cells)
    table = gpu_restore.measure(images["s0"], cells, nuclei, markers=names, sample="s0", tile=tile)
    same(table, whole_run.cells("s0"))
    np.testing.assert_allclose(
        table["CD3"], ndimage.mean(images["s0"][names.index("CD3")], cells, table["CellID"])
    )


def test_nuclei_with_their_own_ids_are_matched(slides, whole_run):
    images, names = slides
    cells, nuclei = (np.asarray(whole_run.labels("s0", kind)) for kind in ("cells", "nuclei"))
    others = np.where(nuclei > 0, 5000 - nuclei, 0)
    same(
        gpu_restore.measure(images["s0"], cells, others, markers=names, sample="s0"),
        whole_run.cells("s0"),
    )
    assert "CD3_nucleus" not in gpu_restore.measure(images["s0"], cells, markers=names)


def test_thresholds_values_clusters_and_names(whole_run):
    table = whole_run.cells()
    found = gpu_restore.find_thresholds(table, **CPU)
    same(found, whole_run.thresholds)
    expected = whole_run.normalized()
    normalized = gpu_restore.apply_thresholds(table, found)
    same(normalized, expected.drop(columns=["Cluster", "CellType", "Zone"]))
    pd.testing.assert_series_equal(gpu_restore.cluster(normalized, 4, **CPU), expected["Cluster"])
    types = gpu_restore.name_cells(normalized, {"T cell": {"CD3": "pos"}})
    assert list(types) == list(expected["CellType"]) and types.nunique() == 2


def test_slides_with_other_panels_and_gates():
    tables = {"a": small_table(0), "b": small_table(1).drop(columns="CD3"), "c": small_table(2, 60)}
    options = {"gates": {"a": {"PanCK": 300}}, "pairs": {"CD45": "PanCK"}, **CPU}
    results = gpu_restore.normalize(tables, report=False, clusters=5, **options)
    found = gpu_restore.find_thresholds(tables, **options)
    same(found, results.thresholds)
    normalized = gpu_restore.apply_thresholds(tables, found)
    same(normalized, results.normalized().drop(columns=["Cluster", "CellType", "Zone"]))
    assert list(gpu_restore.name_cells(normalized)) == list(results.normalized()["CellType"])
    assert list(gpu_restore.cluster(normalized, 5, **CPU)) == list(results.normalized()["Cluster"])


def test_a_marker_files_compartment_reaches_the_thresholds(slides):
    images, names = slides
    markers = pd.DataFrame(
        {"marker_name": names, "compartment": ["ring" * (n == "CD3") for n in names]}
    )
    table = gpu_restore.measure(
        images["s0"], *gpu_restore.segment(images["s0"][0]), markers=markers
    )
    found = gpu_restore.find_thresholds(table, **CPU)
    same(found, gpu_restore.run(images["s0"], markers=markers, report=False, **CPU).thresholds)
    threshold = found.set_index("marker").loc["CD3", "threshold"]
    some = table.iloc[::-3].copy()
    some.attrs = {}
    normalized = gpu_restore.apply_thresholds(some, found)
    pd.testing.assert_series_equal(
        normalized["CD3"], some["CD3_ring"] / threshold, check_names=False
    )


def test_arrays_come_back_as_arrays(backend):
    table = small_table(0)[["PanCK", "CD45", "CD3"]]
    names, values = list(table), backend.device.to_device(table.to_numpy())
    found = gpu_restore.find_thresholds(values, markers=names)
    normalized = gpu_restore.apply_thresholds(values, found, markers=names)
    clusters = gpu_restore.cluster(normalized, 3)
    assert type(normalized) is type(clusters) is type(values)
    assert np.array_equal(backend.device.to_host(normalized), table / found["threshold"].to_numpy())
    assert set(backend.device.to_host(clusters)) == {0, 1, 2}
    assert "T cell" in set(gpu_restore.name_cells(normalized, markers=names))


def test_built_in_names():
    positive = {
        "Epithelial": "PanCK",
        "Treg": "CD3 CD4 FOXP3",
        "CD8 T": "CD45 CD3 CD8a",
        "T cell": "CD3",
    }
    positive |= {"Macrophage": "CD68 CD4", "Immune": "CD45", "Unknown": "Ki67"}
    markers = ["PanCK", "CD45", "CD3", "CD4", "CD8a", "FOXP3", "CD68", "Ki67"]
    table = pd.DataFrame(
        [[0.5 + (m in own.split()) for m in markers] for own in positive.values()], columns=markers
    )
    assert list(gpu_restore.name_cells(table)) == list(positive)


def test_glia_are_not_melanocytic_nor_monocytes_dendritic():
    positive = {"Melanocytic": "SOX10", "Unknown": "SOX10 Olig2"}
    positive |= {"Dendritic": "CD45 CD11c", "Macrophage": "CD45 CD11c CD14"}
    markers = ["SOX10", "Olig2", "CD45", "CD11c", "CD14"]
    values = [[0.5 + (m in own.split()) for m in markers] for own in positive.values()]
    assert list(gpu_restore.name_cells(pd.DataFrame(values, columns=markers))) == list(positive)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_nothing_to_find():
    cells, nuclei = gpu_restore.segment(np.zeros((40, 50), np.uint16))
    table = gpu_restore.measure(np.zeros((2, 40, 50)), cells, nuclei, markers=["DAPI", "CD3"])
    found = gpu_restore.find_thresholds(table)
    normalized = gpu_restore.apply_thresholds(table, found)
    assert list(found["status"]) == ["failed"] and cells.shape == (40, 50)
    assert len(gpu_restore.cluster(normalized)) == len(gpu_restore.name_cells(normalized)) == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t, f: (t.drop(columns="CD3"), f), "no column 'CD3'"),
        (lambda t, f: (t.assign(Sample="other"), f), "unknown sample 'other'"),
        (lambda t, f: (t, f.drop(columns="threshold")), "with the columns"),
        (lambda t, f: (t, pd.concat([f, f])), "one threshold"),
        (lambda t, f: (t.to_numpy(), f), "`markers`"),
    ],
)
def test_thresholds_that_do_not_fit_are_refused(change, cause):
    table = small_table(0)[["PanCK", "CD45", "CD3"]]
    with pytest.raises(InputError, match=cause):
        gpu_restore.apply_thresholds(*change(table, gpu_restore.find_thresholds(table)))


def moved(steps, kind):
    return sum(step.bytes for step in steps if step.kind == kind)


def test_pixels_on_the_gpu_stay_there(cuda, card, monkeypatch):
    from gpu_restore.executor.self_check import check_backend
    from gpu_restore.steps import label

    check_backend(cuda)
    slide = cohort_slide(0, size=400, channels=3)
    pixels, options = slide.render(), {"nucleus_diameter": 24, "tile": 250}
    expected = gpu_restore.segment(pixels[0], **options, **CPU)
    image, survey = cuda.device.to_device(pixels), label.survey_slide

    def surveyed(*given):
        """Its sample of the slide is bounded, and is all that the host sees."""
        recipe = survey(*given)
        steps[:] = [step for step in steps if step.kind != "download"]
        return recipe

    monkeypatch.setattr(label, "survey_slide", surveyed)
    with card.recording() as steps:
        labels = gpu_restore.segment(image[0], **options)
    uploads = [step.bytes for step in steps if step.kind == "upload"]
    assert moved(steps, "download") < pixels[0].nbytes / 20
    assert max(uploads) < pixels[0].nbytes / 2  # the networks' weights
    assert all(type(ours) is type(image) for ours in labels)
    assert np.array_equal([ours.get() for ours in labels], expected)

    with card.recording() as steps:
        table = gpu_restore.measure(image, *labels, markers=slide.names)
    assert moved(steps, "upload") == 0 and moved(steps, "download") < pixels.nbytes / 10
    same(table, gpu_restore.measure(pixels, *expected, markers=slide.names, **CPU))


@pytest.mark.parametrize("inside", [True, False])
def test_work_on_the_callers_stream_is_waited_for(cuda, inside):
    """The emulator raises if a task reads what another stream may still be writing."""
    xp, slide = cuda.device.xp, cohort_slide(0, size=128, channels=2)
    stream = xp.cuda.Stream(non_blocking=True)

    def count(image):
        return len(gpu_restore.quantify(image, markers=slide.names).cells())

    with stream:
        image = xp.asarray(slide.render()) + np.uint16(1)
        found = count(image) if inside else None
    assert (found or count(image)) > 10


def test_results_go_back_into_the_steps_as_they_were_measured(slides, whole_run):
    images, names = slides
    markers = pd.DataFrame(
        {"marker_name": names, "exposure": 1.0, "background": "", "compartment": ""}
    )
    markers.loc[markers["marker_name"] == "CD3", ["background", "compartment"]] = names[-1], "ring"
    results = gpu_restore.quantify({"a": images["s0"]}, markers=markers, **CPU)
    image, labels = results.image("a"), [results.labels("a", kind) for kind in ("cells", "nuclei")]
    for given in (None, markers):
        same(gpu_restore.measure(image, *labels, markers=given, sample="a"), results.cells())
    found = gpu_restore.find_thresholds(results.cells().drop(columns="PanCK")).set_index("marker")
    assert found.loc["CD3", "compartment"] == "ring" and "PanCK" not in found.index
    assert np.array_equal(
        gpu_restore.normalize(results, markers=markers, report=False).image("a"), image
    )
    assert (labels[0] == 5).sum() == results.cells("a", "area")["Area"][4]


def test_measured_tables_of_one_name_stay_apart(whole_run):
    tables = {name: whole_run.cells(name).assign(Sample="slide1") for name in whole_run.slides}
    found = gpu_restore.find_thresholds(tables, **CPU)
    assert found["sample"].unique().tolist() == ["s0_slide1", "s1_slide1"]
    assert found["threshold"].equals(whole_run.thresholds["threshold"])
    assert gpu_restore.apply_thresholds(tables, found)["CD3"].equals(whole_run.normalized()["CD3"])


def test_wrong_tables_and_masks_do_not_pass_in_silence(slides, whole_run):
    with pytest.warns(gpu_restore.InputWarning, match="swapped"):
        gpu_restore.measure(
            slides[0]["s0"], whole_run.labels("s0", "nuclei"), whole_run.labels("s0")
        )
    with pytest.raises(InputError, match="raw intensities"):
        gpu_restore.name_cells(whole_run.cells())
    more = whole_run.normalized().assign(x=whole_run.cells()["X_centroid"], Excluded=False)
    assert gpu_restore.cluster(more, 4, markers=whole_run.markers, **CPU).equals(more["Cluster"])


@pytest.mark.parametrize("zeros", ["", "00"])
def test_thresholds_of_numbered_samples_may_pass_through_a_file(whole_run, tmp_path, zeros):
    table = whole_run.cells()
    table["Sample"] = table["Sample"].map(lambda name: f"{zeros}{int(name[1:]) + 1}")
    found = gpu_restore.find_thresholds(table, **CPU)
    found.loc[found["marker"] == "CD3", "compartment"] = "ring"
    found["threshold"] *= 2  # so that names depend on the leeway that a doubt gives
    found.to_csv(tmp_path / "found.csv")
    read = pd.read_csv(tmp_path / "found.csv", float_precision="round_trip")
    ours, theirs = (gpu_restore.apply_thresholds(table, each) for each in (found, read))
    same(ours, theirs)
    assert list(gpu_restore.name_cells(ours)) == list(gpu_restore.name_cells(theirs))


def test_a_sample_without_cells_leaves_the_clusters_as_the_run_has_them(monkeypatch):
    monkeypatch.setattr("gpu_restore.restore.subsample._COHORT_CELLS", 600)
    tables = {"a": small_table(0), "b": small_table(1), "empty": small_table(2).iloc[:0]}
    with pytest.warns(gpu_restore.InputWarning, match="no cells"):
        results = gpu_restore.normalize(tables, report=False, **CPU)
    expected = results.normalized()
    for normalized in (expected, gpu_restore.apply_thresholds(tables, results.thresholds)):
        assert list(gpu_restore.cluster(normalized, **CPU)) == list(expected["Cluster"])


@pytest.mark.parametrize("is_stored", [True, False])
def test_some_cells_get_the_types_that_they_have_among_all(data, is_stored):
    run = gpu_restore.normalize(data / "gated-cycif/LSP11060.csv.gz", report=False, **CPU)
    whole = expected = run.normalized()
    if not is_stored:
        whole = gpu_restore.apply_thresholds(run.cells(), run.thresholds)
    some = expected["CD45"] > 1
    assert list(gpu_restore.name_cells(whole[some])) == list(expected["CellType"][some])
    indexed = whole.set_index(["Sample", "CellID"])
    assert list(gpu_restore.name_cells(indexed)) == list(expected["CellType"])


def test_clusters_go_by_samples_that_are_in_the_index(whole_run):
    table = whole_run.normalized()
    found = gpu_restore.cluster(table.set_index(["Sample", "CellID"]), 4, **CPU)
    assert list(found) == list(table["Cluster"])


def test_editing_the_thresholds_table_changes_no_result(whole_run):
    results = gpu_restore.Results(whole_run.path)
    results.thresholds["threshold"] *= 2
    same(results.scaled(), whole_run.scaled())
