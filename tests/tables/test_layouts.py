"""Each tool's columns, on small tables written here."""

import pandas as pd
import pytest

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.tables.table import open_table


def table_of(columns, **options):
    """Column i holds i + 0.5 and i + 100.5."""
    values = [[i + shift for i in range(len(columns))] for shift in (0.5, 100.5)]
    return open_table(pd.DataFrame(values, columns=columns), **options)


def markers(table):
    return [channel.name for channel in table.channels if channel.marker]


BOOKKEEPING = [
    *("Area", "area_um2", "MajorAxisLength", "axis_minor_length", "Solidity", "batch", "Batch2"),
    *("cluster", "leiden_0.5", "slide", "slideid", "ROI", "roi_id", "PatientID", "core", "fov"),
    *("label", "class", "cell_type", "UMAP1", "tSNE_2", "PC1", "Unnamed: 0", "index", "z", "row"),
    *("CD3_positive", "CD3+", "is_tumor", "CD3_intensity_median", "Area_nucleus", "cellSize"),
    *("n_counts", "x_um", "Time", "age", "Distance to edge", "__index_level_0__", "level_0"),
    *("centroid-0", "weighted_centroid_x"),
]
MARKERS = [
    *("MHC class II", "HLA class I", "H2A.X", "Collagen type IV", "Mast cell tryptase", "ID2"),
    *("N-cadherin", "Col4", "ColIV", "COL1A1", "Cx43", "NR4A1", "Tissue factor", "Bcl-x", "MAX1a"),
    *("total ERK", "Neuropeptide Y", "A", "M1", "marker_1", "Tumor", "Channel 3", "AID"),
]


def test_bookkeeping_is_carried_and_markers_are_not_mistaken_for_it():
    table = table_of(BOOKKEEPING + MARKERS)
    assert markers(table) == MARKERS
    with pytest.warns(InputWarning, match="one sample, though batch has 2.*`sample_column`"):
        cells = table.read()
    assert list(cells) == ["CellID", *MARKERS, *BOOKKEEPING]
    assert list(cells.CellID) == [1, 2]


@pytest.mark.parametrize(
    "spelling",
    [
        "{part}: {name} mean",
        "{name}: {part}: Mean",
        "{part}: {name}: Mean",
        "{name}..{part}..Mean",
        "{name} {part} Intensity",
        "{name} (Opal 540) {part} Intensity",
        "{name}..Opal.540..{part}.Intensity",
        "{part} {name} (Opal 540) Mean (Normalized Counts, Total Weighting)",
        "{part} {name} (Opal 540) Mean",
        "{name}_{part}",
    ],
)
def test_compartments_map_to_ours(spelling):
    parts = ["Nucleus", "Cytoplasm", "Membrane", "Cell"]
    columns = [spelling.format(name=name, part=part) for name in ("CD4", "PD-1") for part in parts]
    others = [
        columns[0].replace("ean", "ax").replace("Intensity", "Positive") + "_sd",
        "Cell: Area",
    ]
    table = table_of(columns + others)
    assert markers(table) == ["CD4", "PD-1"]
    first = table.read().iloc[0]
    assert list(first[["CD4_nucleus", "CD4_ring", "CD4_membrane", "CD4"]]) == [0.5, 1.5, 2.5, 3.5]
    assert list(first[["PD-1", *others]]) == [7.5, 8.5, 9.5]


def test_qupath(write):
    table = open_table(
        write(
            "Image\tObject ID\tClass\tCentroid X µm\tCentroid Y µm\tDAPI: Mean\tCD4: Mean\t"
            "CD4: Std.Dev.\tSmoothed: 25 µm: CD4: Mean\n"
            "a.tif\t7e-1\tCD4\t1.5\t2.5\t90\t3\t1\t4\n",
            "cells.txt",
        )
    )
    assert markers(table) == ["CD4"]
    assert table.micrometres
    assert list(table.read().iloc[0])[:7] == ["7e-1", "a.tif", 90, 3, 1.5, 2.5, "CD4"]


def test_inform(write):
    unit = "Mean (Normalized Counts, Total Weighting)"
    table = open_table(
        write(
            "Sample Name\tCell ID\tCell X Position\tCell Y Position\tConfidence\t"
            f"Entire Cell CD8 (Opal 540) {unit}\tEntire Cell Cy5 {unit}\t"
            f"Nucleus DAPI (DAPI) {unit}\t"
            f"Entire Cell Autofluorescence {unit}\n"
            "a\t1\t5\t6\t97,5 %\t1,234\t0,5\t3\t1\nb\t1\t7\t8\t#N/A\t#N/A\t2\t4\t1\n"
        )
    )
    cells = table.read()
    assert markers(table) == ["CD8", "Cy5"]
    assert not table.micrometres
    assert list(cells.CD8.fillna(-1)) == [1.234, -1]
    assert cells[["CellID", "Sample", "X_centroid"]].to_numpy().tolist() == [
        [1, "a", 5],
        [1, "b", 7],
    ]


HALO = (
    "Image Location,Analysis Inputs,Object Id,XMin,XMax,YMin,YMax,Dye 1 Nucleus Intensity,"
    "Dye 2 Positive,Dye 2 Cytoplasm Intensity\n"
    ",Zoom:1;Dye 1:DAPI;Dye 2:Opal 620,0,10,21,4,8,9,1,3\n"
)


def test_halo_has_a_box_and_names_its_dyes_in_its_settings(write):
    table = open_table(write(HALO))
    assert [(c.name, c.dna) for c in table.channels] == [("Dye 1", True), ("Dye 2", False)]
    cells = table.read()
    assert "Sample" not in cells
    assert list(cells.loc[0, ["X_centroid", "Y_centroid", "Dye 2_ring", "XMin"]]) == [
        15.5,
        6,
        3,
        10,
    ]


def test_a_markers_file_names_dyes(write):
    by_dye = pd.DataFrame({"name": ["CD8", "DNA"], "channel": ["Opal 620", "DAPI"]})
    for listed in (by_dye, ["DNA", "CD8"]):
        table = open_table(write(HALO), markers=listed)
        assert markers(table) == ["CD8"]
        assert table.read().CD8_ring[0] == 3
    with pytest.raises(InputError, match="has 2 channels but the marker list names 3"):
        open_table(write(HALO), markers=["DNA", "CD8", "CD4"])


def test_steinbock(write):
    table = open_table(
        write("Image,Object,MPO,DNA1,DNA2,centroid-0,centroid-1\na.tiff,4,2,3,4,5,6\n")
    )
    assert markers(table) == ["MPO"]
    assert table.positions == {"MPO": 2, "DNA1": 3, "DNA2": 4}
    first = table.read().iloc[0]
    assert list(first[["CellID", "Sample", "X_centroid", "Y_centroid"]]) == [4, "a.tiff", 6, 5]


def test_mcquant_repeats_and_mask_suffixes():
    table = table_of(["DNA_cellMask", "CD3_cellMask", "DNA_cellMask", "CD3_cellMask", "Extent"])
    assert [(c.name, c.cycle) for c in table.channels if c.marker] == [("CD3_1", 1), ("CD3_2", 2)]
    assert list(table.read().loc[0, ["CD3_1", "CD3_2"]]) == [1.5, 3.5]


def test_one_column_in_a_vendors_spelling_does_not_hide_the_markers():
    assert markers(table_of(["CD3", "CD8", "Mean nucleus intensity"])) == ["CD3", "CD8"]


def test_markers_join_a_table_by_name():
    listed = pd.DataFrame(
        {
            "marker_name": ["p53", "score", "cd3"],
            "remove": [1, 0, 0],
            "compartment": ["", "", "ring"],
        }
    )
    table = table_of(["CD3", "score", "p53"], markers=listed)
    assert [(c.name, c.marker, c.compartment) for c in table.channels] == [
        ("CD3", True, "ring"),
        ("score", True, None),
        ("p53", False, None),
    ]
    with pytest.warns(InputWarning, match="has 2 channels and the marker list names 2.*CD9, CD8"):
        assert markers(table_of(["CD3", "CD8"], markers=["CD3", "CD9"])) == ["CD3"]
    with pytest.raises(InputError, match="none of its 2 channels"):
        table_of(["CD3", "CD8"], markers=["A", "B"])


def test_exclusions():
    assert markers(table_of(["CD3", "CD8"], exclude=["cd8", "CD99"])) == ["CD3"]


def test_a_chosen_sample_column_and_columns_named_like_ours():
    table = table_of(["Sample", "Donor", "CD3", "Cluster", "Excluded"], sample_column="donor")
    cells = table.read()
    assert list(cells.Sample) == ["1.5", "101.5"]
    assert list(cells)[2:] == ["CD3", "Sample_input", "Cluster_input", "Excluded_input"]
    with pytest.raises(InputError, match="unknown sample column 'Donr'; the nearest are Donor"):
        table_of(["Donor", "CD3"], sample_column="Donr")


def test_a_table_without_markers_is_refused():
    with pytest.raises(InputError, match="no column holds marker intensities"):
        table_of(["CellID", "Area"])


@pytest.mark.parametrize(("word", "numbers"), [("<LOD", 2), ("n.d.", 0), ("low", 30)])
@pytest.mark.parametrize("saved", [False, True])
def test_a_marker_that_is_mostly_words_is_refused_and_not_dropped(word, numbers, saved, tmp_path):
    cells = pd.DataFrame({"CD8": 1.5, "CD3": [word] * 100 + [f"{i}.5" for i in range(numbers)]})
    cells.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=f"column CD3: '{word}' is not a number"):
        open_table(tmp_path / "a.csv" if saved else cells).read()


def test_an_image_is_sent_to_run():
    with pytest.raises(InputError, match="give it to `run`"):
        open_table("slide.ome.tif")
