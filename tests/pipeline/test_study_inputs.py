"""What a study's tables and metadata say reaches its counts and comparisons unchanged."""

import numpy as np
import pandas as pd
import pytest

import gpu_restore
from gpu_restore import InputError, InputWarning
from tests.inputs.planted import normalize, table


def with_metadata(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    tables = {f"s{i}": table(seed=i) for i in range(8)}
    return normalize(tables, metadata=tmp_path / "m.csv")


def column_of(name, values):
    return f"sample,{name}\n" + "".join(f"s{i},{value}\n" for i, value in enumerate(values))


@pytest.mark.parametrize(("groups", "blank"), [("01", "NA"), ("AB", "#N/A")])
def test_a_blank_is_no_group(tmp_path, groups, blank):
    results = with_metadata(tmp_path, column_of("arm", [*(3 * groups), "", blank]))
    with pytest.warns(InputWarning, match="Left out, for a blank arm or sample: s6, s7"):
        found = gpu_restore.compare(results, "arm")
    sizes = found[["group_a", "group_b", "n_a", "n_b"]].drop_duplicates()
    assert sizes.to_numpy().tolist() == [[*groups, 3, 3]]


def test_labels_that_look_like_numbers_stay_as_typed(tmp_path):
    animals = ["1.1", "1.10", "2E1", "20", "123456", "", "2.2", "2.20"]
    assert with_metadata(tmp_path, column_of("id", animals)).metadata["id"].tolist() == animals


def test_groups_that_differ_only_in_letter_case_are_pointed_out(tmp_path):
    results = with_metadata(tmp_path, column_of("genotype", 4 * ["Aa", "aa"]))
    with pytest.warns(InputWarning, match="Aa, aa differ only in letter case"):
        gpu_restore.compare(results, "genotype")


@pytest.mark.parametrize("names", [("Dox+", "Dox-"), ("Dox", "Dox+"), ("a", "A")])
def test_a_sample_takes_no_metadata_from_one_with_a_like_name(names):
    about = pd.DataFrame({"sample": names, "arm": ["treated", "control"]})
    results = normalize({names[0]: table()}, metadata=about)
    assert results.metadata["arm"].tolist() == ["treated"]


@pytest.mark.parametrize("options", [{}, {"gates": {"CD3": 400}}, {"scope": "global"}])
def test_a_sample_without_a_stain_has_no_count_of_its_type(options):
    stained, other = table().assign(Sample="a"), table(seed=1).assign(Sample="b", CD3=np.nan)
    counts = normalize(pd.concat([stained, other]), **options).cell_types()
    assert counts.query("cell_type == 'T cell'")["sample"].tolist() == ["a"]


@pytest.mark.parametrize("more", [{}, {"Sample": "patient"}])
def test_fields_that_start_from_their_own_corners_have_their_own_areas(more):
    fields = pd.concat([table(1500, seed).assign(FOV=f"f{seed}") for seed in range(3)])
    apart = normalize(fields, pixel_size=1, sample_column="FOV")
    with pytest.warns(InputWarning, match="by FOV, a sample has fields that lie on one another"):
        pooled = normalize(fields.assign(**more), pixel_size=1)
    areas = [results.sample_quality["area_mm2"].sum() for results in (pooled, apart)]
    assert areas == pytest.approx([3 * 0.81] * 2, rel=0.06)
    np.testing.assert_array_equal(pooled.cells()[["X_centroid", "Y_centroid"]], fields[["x", "y"]])


@pytest.mark.parametrize(
    "roi",
    [
        lambda cells: (cells["x"] // 150 + cells["y"] // 150) % 2,
        lambda cells: [f"cell {number}" for number in cells.index],
        lambda cells: np.where(cells.index % 3, "Polygon", "Geometry"),
    ],
)
def test_regions_of_one_image_stay_where_they_are(roi):
    cells = table(1500).assign(Sample="a", ROI=roi)
    np.testing.assert_array_equal(normalize(cells).positions("slide1"), cells[["x", "y"]])


def test_neither_a_tissues_regions_nor_a_count_part_a_field():
    fields = pd.concat([table(1500, seed).assign(FOV=seed, Sample="a") for seed in range(2)])
    more = {"Region": (fields["x"] + 300 * fields["FOV"]) // 300 % 2, "Spots": fields.index % 5}
    found = (normalize(each).positions("slide1") for each in (fields, fields.assign(**more)))
    np.testing.assert_array_equal(*found)


def test_fields_that_the_user_has_stitched_since_are_not_moved():
    fields = pd.concat([table(500, seed).assign(ImageNumber=seed, Sample="a") for seed in (0, 1)])
    cells = normalize(fields).cells()
    assert "X_centroid_apart" in cells
    cells["Y_centroid"] += 900 * cells["ImageNumber"]
    found = normalize(cells).positions("slide1")
    np.testing.assert_array_equal(found, cells[["X_centroid", "Y_centroid"]])


def test_micrometres_stay_so_in_our_own_tables(tmp_path):
    cells = table(1500).rename(columns={"x": "Centroid X um", "y": "Centroid Y um"})
    first = normalize({"a": cells}, tmp_path / "out", pixel_size=0.5)
    exported = gpu_restore.export(first, "csv", tmp_path / "cells.csv")
    for again in (tmp_path / "out/cells/a.parquet", first.cells(), exported):
        area = normalize(again, pixel_size=0.5).sample_quality["area_mm2"].item()
        assert area == first.sample_quality["area_mm2"].item() == pytest.approx(0.81, rel=0.06)


def test_a_corrected_pixel_size_stays(tmp_path):
    out = normalize({"a": table()}, tmp_path / "out", pixel_size=0.5).path
    normalize(out, out, pixel_size=1)
    assert normalize(out, out, gates={"CD3": 400}).record("a").pixel_size == 1


def test_results_that_were_replaced_do_not_mix_old_thresholds_with_new_values(tmp_path):
    old = normalize({"a": table()}, tmp_path / "out")
    before = old.scaled()
    normalize({"a": table()}, tmp_path / "out")
    assert old.scaled().equals(before)
    normalize({"a": table()}, tmp_path / "out", gates={"CD3": 800})
    for read in (old.scaled, old.to_anndata, lambda: old.plot_gate("a", "CD3")):
        with pytest.raises(InputError, match="have been replaced; open them again"):
            read()


def test_a_column_called_device_makes_no_gpu_array():
    cells = table().assign(device="scanner")
    found = gpu_restore.apply_thresholds(cells, gpu_restore.find_thresholds(cells))
    assert (found["CD3"] > 1).mean() == pytest.approx(0.25, abs=0.02)
