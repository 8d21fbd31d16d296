import subprocess
import sys

import pandas as pd
import pytest

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.sheets.panel import OWN_COLUMNS, join_names, make_panel, nuclear_channel
from gpu_restore.markers.channel import SUFFIXES, Channel
from tests.tables.saved import SAVED


def panel(names, markers=None, exclude=()):
    return make_panel(names, markers, exclude, "slide.tif")


def unnamed(count):
    return [f"Channel {i + 1}" for i in range(count)]


@pytest.mark.parametrize(
    "name",
    [
        *("DAPI", "dapi-01", "DAPI2", "DNA", "DNA1", "DNA_2", "DNA (3)", "cycle2_DNA", "Hoechst"),
        *("HOECHST1", "Hoechst 33342", "Ir191", "193Ir", "DNA1(Ir191Di)", "Iridium", "DRAQ5"),
        "Nuclei (DAPI)",
    ],
)
def test_dna_channels(name):
    assert panel([name]) == [Channel(name, marker=False, dna=True)]


@pytest.mark.parametrize(
    "name",
    [
        *("Blank", "blank3", "Empty_Cy5", "Autofluorescence", "AF", "AF1", "Sample AF", "NA"),
        *("Control-488", "A488_background", "bg2a", "Isotype control", "Rabbit IgG", "80ArAr"),
    ],
)
def test_blank_channels(name):
    assert panel([name]) == [Channel(name, marker=False)]


@pytest.mark.parametrize(
    "name",
    [
        *("dsDNA", "DNA-PKcs", "DNA ligase IV", "DNAJB1", "DNase1", "PCNA", "Na/K ATPase", "IRF4"),
        *("CD3 background removed", "CD3-AF488", "RAF1", "IgG", "Opal 520", "Channel 2", "BLNK"),
        "Nuclear lamin",
    ],
)
def test_markers_that_only_look_like_those(name):
    assert panel([name]) == [Channel(name)]


def test_a_bare_dye_is_a_blank_only_among_cycles_of_antibodies():
    cyclic = panel(["DNA1", "A488", "DNA2", "CD3", "CD8"])
    assert [c.name for c in cyclic if c.marker] == ["CD3", "CD8"]
    assert [c.name for c in panel(["DAPI", "FITC", "Cy5"]) if c.marker] == ["FITC", "Cy5"]


@pytest.mark.parametrize(
    ("names", "cycles"),
    [
        (["DAPI", "A", "B", "DAPI", "C"], [1, 1, 1, 2, 2]),
        (["A", "DAPI", "B", "C", "DAPI"], [1, 1, 2, 2, 2]),
        (["A", "DNA1", "DNA2", "B"], [None] * 4),
        (["DAPI", "A"], [None] * 2),
    ],
)
def test_cycles_follow_the_dna_channels(names, cycles):
    assert [channel.cycle for channel in panel(names)] == cycles


def test_repeated_names_become_distinct_and_cannot_be_looked_up_bare():
    names = ["DAPI", "CD3", "DAPI", "CD3", ""]
    assert [c.name for c in panel(names)] == ["DAPI_1", "CD3_1", "DAPI_2", "CD3_2", "Channel 5"]
    with pytest.raises(InputError, match="CD3_1 or CD3_2"):
        panel(names, exclude=["CD3"])


def test_no_column_of_a_channel_clashes():
    channels = panel(["Area", "sample", "CellID", "X", "X_nucleus", "Area_channel", "Excluded"])
    columns = [*OWN_COLUMNS, *(c.column(part) for c in channels for part in SUFFIXES)]
    assert len({column.lower() for column in columns}) == len(columns)
    assert [c.name for c in panel(["Area", "X"], exclude=["Area"]) if c.marker] == ["X"]


def test_exclusions_pass_over_names_that_this_slide_lacks():
    assert [c.marker for c in panel(["CD3", "Ki-67"], exclude=["ki67", "CD99"])] == [True, False]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_mcmicro_markers(write, save):
    text = (
        "cycle_number,Marker_Name,background,exposure,remove,compartment\n"
        "1,DNA,,10,,\n1,ch2,,12.5,FALSE,\n2,DNA,,10,,\n2,CD3,ch2,50,,Cytoplasm\n2,p53,,,true,nuclei\n"
    )
    assert panel(unnamed(5), write(save(text))) == [
        Channel("DNA_1", marker=False, dna=True, cycle=1),
        Channel("ch2", marker=False, cycle=1),
        Channel("DNA_2", marker=False, dna=True, cycle=2),
        Channel("CD3", cycle=2, compartment="ring", background="ch2", background_scale=4),
        Channel("p53", marker=False, cycle=2, compartment="nucleus"),
    ]


def test_steinbock_panel_lists_channels_that_the_image_lacks(write):
    path = write("channel,name,keep,ilastik\nXe131,,0,\nY89,MPO,1,1\nIn113,H3,,\nIr191,,1,\n")
    assert panel(unnamed(2), path) == [Channel("MPO"), Channel("Ir191", marker=False, dna=True)]


@pytest.mark.parametrize("count", [1, 3])
def test_a_list_of_the_wrong_length_is_refused(write, count):
    names = ["A", "B"]
    for markers in (names, pd.DataFrame({"marker_name": names}), write("marker_name\nA\nB\n")):
        assert [c.name for c in panel(unnamed(2), markers)] == names
        with pytest.raises(InputError, match=rf"slide\.tif has {count} channels but .* names 2"):
            panel(unnamed(count), markers)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("marker_name,background,exposure\nAF,,1\nB,AG,1\n", "line 3: unknown background"),
        ("marker_name,background,exposure\nAF,,\nB,AF,1\n", "line 2.*exposure"),
        ("marker_name,background,exposure\nAF,,1\nB,B,1\n", "its own background"),
        ("marker_name,remove\nA,\nB,maybe\n", "line 3: remove is 'maybe'"),
        ("marker_name,compartment\nA,\nB,golgi\n", "unknown compartment 'golgi'"),
        ("marker_name,cycle_number\nA,1\nB,1.5\n", "whole number"),
        ("channel_number,marker_name\n2,A\n1,B\n", "channel_number 1 comes after 2"),
        ("A\nB\n", "marker_name"),
    ],
)
def test_bad_markers_files(write, text, cause):
    with pytest.raises(InputError, match=cause):
        panel(unnamed(2), write(text))


def test_the_nuclear_channel():
    channels = panel(["CD3", "Hoechst", "DAPI", "H3"])
    assert nuclear_channel(channels, None, "a") == 1
    assert nuclear_channel(channels, "h3", "a") == 3
    assert nuclear_channel(panel(["anything"]), None, "a") == 0
    assert nuclear_channel(panel(["CD3", "dsDNA (89)"]), None, "a") == 1
    assert nuclear_channel(panel(["CD3", "dsDNA", "DAPI"]), None, "a") == 2
    with pytest.raises(InputError, match="`nuclear`"):
        nuclear_channel(panel(["CD3", "H3"]), None, "a")


def test_panels_join_by_name_not_position():
    joined = join_names([["CD3", "alpha-SMA"], ["alpha_SMA", "CD31", "cd3"]])
    assert [joined[name] for name in ("alpha_SMA", "CD31", "cd3")] == ["alpha-SMA", "CD31", "CD3"]


def test_a_panel_without_a_file_does_not_load_pandas():
    code = "import sys, gpu_restore.io.sheets.panel as p; p.make_panel('a', ['b'])"
    code += "; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "pandas" not in loaded.stdout.split()


def test_a_list_in_another_order_is_joined_by_name(tmp_path):
    (tmp_path / "m.csv").write_text("marker_name,compartment\nDAPI,\nPanCK,ring\ncd3,nucleus\n")
    with pytest.warns(InputWarning, match="DAPI is channel 1 in .* but channel 2 in slide.tif"):
        found = panel(["CD3", "DAPI", "PanCK"], tmp_path / "m.csv")
    expected = [("cd3", "nucleus"), ("DAPI", None), ("PanCK", "ring")]
    assert [(channel.name, channel.compartment) for channel in found] == expected


def test_a_list_that_contradicts_some_of_the_images_names_is_refused():
    with pytest.raises(InputError, match="in the image's order"):
        panel(["aSMA", "CD3", "DAPI"], ["DAPI", "CD3", "SMA"])


@pytest.mark.parametrize(
    ("own", "listed"),
    [
        (["DAPI", "FITC", "DAPI", "FITC"], ["DNA1", "CD3", "DAPI", "CD8"]),
        (["Channel 1", "Channel 2"], ["Channel 0", "Channel 1"]),
    ],
)
def test_repeated_and_numbered_names_contradict_nothing(own, listed):
    assert [channel.name for channel in panel(own, listed)] == listed


def test_a_list_in_one_name_does_not_pass_for_its_known_marker():
    with pytest.raises(InputError, match="'Ki67,MyAb' could be Ki67 or MyAb"):
        panel(["Ki67", "MyAb"], exclude=["Ki67,MyAb"])
    assert [c.marker for c in panel(["Ki67", "MyAb"], exclude=["Ki67, Cy5"])] == [False, True]


@pytest.mark.parametrize(
    "own",
    [
        ["CD3_AF647", "DAPI_405", "PanCK_AF488"],
        ["CD3(Er170Di)", "DAPI", "PanCK(Nd142Di)"],
        ["Opal 620", "DAPI", "Opal 520"],
    ],
)
def test_a_list_in_another_order_is_joined_by_marker_or_dye(own):
    listed = {"marker_name": ["DAPI", "PanCK", "CD3"], "channel": ["", "Opal 520", "Opal 620"]}
    with pytest.warns(InputWarning, match="joined by name"):
        assert [c.name for c in panel(own, pd.DataFrame(listed))] == ["CD3", "DAPI", "PanCK"]


def test_a_dye_in_a_listed_name_joins_it_too():
    listed = ["DAPI", "CD8 (Opal 570)", "CD4_FITC"]
    with pytest.warns(InputWarning, match="joined by name"):
        found = panel(["DAPI", "FITC", "Opal 570"], listed)
    assert [channel.name for channel in found] == ["DAPI", "CD4_FITC", "CD8 (Opal 570)"]


@pytest.mark.parametrize("stem", ["FullStack_c", "Marker_", "Layer "])
def test_no_marker_is_cut_out_of_a_word(stem):
    names = [f"{stem}{number}" for number in range(1, 6)]
    assert [channel.name for channel in panel(names)] == names


@pytest.mark.parametrize(("prefix", "whole"), [("h", "Hoechst"), ("h", "HLA-DR"), ("m", "MPO")])
def test_a_prefix_of_the_antibodies_takes_no_letter_from_another_name(prefix, whole):
    found = panel([*(prefix + name for name in ("CD3", "CD8", "CD45", "CD68")), whole])
    assert [channel.name for channel in found] == ["CD3", "CD8", "CD45", "CD68", whole]


@pytest.mark.filterwarnings("error")
def test_a_first_cycle_that_is_named_by_its_dyes_moves_no_row():
    listed = ["DAPI", "bg1", "bg2", "CD3_AF488", "CD8_AF647"]
    assert [c.name for c in panel(["DAPI", "AF488", "AF647", "CD3", "CD8"], listed)] == listed
