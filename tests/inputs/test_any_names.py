"""Markers under decorations that no list has, and tables from programs that we do not know."""

import random
import string
import warnings

import numpy as np
import pandas as pd
import pytest
import tifffile

from gpu_restore import InputError, InputWarning
from gpu_restore.cli import main
from gpu_restore.io.images.opening import open_mask
from gpu_restore.io.sheets.panel import make_panel
from gpu_restore.io.sheets.user_sheets import read_pairs
from gpu_restore.io.tables.table import open_table
from gpu_restore.markers.lineages import recognize
from gpu_restore.phenotype.built_in import built_in_rules
from tests.images.helpers import whole
from tests.inputs.planted import NAMES, assert_planted, normalize, table

CELLS = table()
# A breast cancer panel for IMC, as in the public `imc-breast`.
PANEL = [
    *("EGFR", "E-Cadherin", "ER", "Histone H3", "Ki67", "SMA", "Vimentin", "cleaved PARP", "HER2"),
    *("p53", "panCK", "CK19", "PR", "CD20", "vWF", "CD44", "CD45", "CD68", "CD3", "CK8-18", "CD31"),
]


def decorated(names, rng):
    """With a beginning and an ending that all share, or one of each for every name."""

    def word():
        letters = rng.choice([string.ascii_letters, string.ascii_lowercase + string.digits])
        return rng.choice([
            "".join(rng.choices(letters, k=rng.randint(3, 8))),
            f"{rng.randint(100, 9999)}{rng.choice(['', 'x'])}",
            rng.choice(["Exp", "MFI", "corrected", "Er170Di", "Opal 620", "clone 2B11", "abcam"]),
        ])  # fmt: skip

    def form(gaps):
        gap = rng.choice(gaps)
        before = rng.choice(["", word() + gap, word() + gap + word() + gap])
        return (
            before
            + "{}"
            + rng.choice(["", gap + word(), f" ({word()})", gap + word() + gap + word()])
        )

    gaps, case = (
        ["_", " ", "-", ".", " - ", "/", ": ", "__"],
        rng.choice([str, str.upper, str.lower]),
    )
    shared = rng.choice([None, form([*gaps, ""])])  # only what is shared can be told without a gap
    return [case((shared or form(gaps)).format(name)) for name in names]


def rules_by_place(names):
    rules = built_in_rules(names)
    return rules.rename(columns=dict(zip(names, PANEL, strict=True)))


@pytest.mark.parametrize("seed", range(4))
def test_decorations_change_no_rule_in_images_or_tables(seed):
    rng, values = random.Random(seed), np.random.default_rng(0).lognormal(size=(3, len(PANEL) + 1))
    for _ in range(40):
        names = decorated(["DAPI", *PANEL], rng)
        for channels in (
            make_panel(names),
            open_table(pd.DataFrame(values, columns=names)).channels,
        ):
            found = [channel.name for channel in channels if channel.marker]
            assert len(found) == len(PANEL), names
            assert rules_by_place(found).equals(rules_by_place(PANEL)), names


def test_decorations_change_no_cell_of_a_real_panel(data):
    cells = pd.read_csv(data / "labelled-cohorts/imc-spleen/cells.csv.gz", nrows=600)
    names, rng = list(cells.columns[2:-2]), random.Random(0)
    plain = normalize(cells).normalized()["CellType"]
    assert plain.nunique() > 3
    for _ in range(8):
        renamed = cells.rename(columns=dict(zip(names, decorated(names, rng), strict=True)))
        assert normalize(renamed).normalized()["CellType"].equals(plain), list(renamed)


@pytest.mark.parametrize(
    ("marker", "names"),
    [
        (
            "cd3",
            ["CD3_500x", "hCD3", "CD3FITC", "Opal 520 (CD3)", "80Sm152Di CD3epsi", "Er_170_CD3"],
        ),
        ("cd31", ["CD31_500x", "CD 31 x"]),
        ("cd45ro", ["CD45 RO lot 7"]),
        ("er", ["ER_500x", "ER (167)", "Estroge"]),
        ("ecad", ["ECadhe", "ECadhe_12((34))Er167"]),
        ("b220", ["B220", "CD45R/B220"]),
        ("f480", ["F4/80", "F4-80 BM8"]),
        (None, ["CD300", "PDCD4", "p53BP1", "PSMA", "phospho-HER2", "CD3/CD20", "TGF alpha"]),
        (None, ["Er170", "170 Er", "Er_170_Xyz", "Pr141_Xyz", "cleaved", "Granzyme", "Vime"]),
    ],
)
def test_what_a_name_holds(marker, names):
    assert [getattr(recognize(name), "name", None) for name in names] == [marker] * len(names)


def test_controls_and_elements_get_no_gates():
    controls = ["Rat IgG2a", "mIgG1", "IgG2b, κ", "Rb IgG", "CD3 (isotype)", "CD3 FMO", "Iso ctrl"]
    controls += ["IgG (rabbit)", "IgG1 ctrl", "MOPC-21"]
    elements = ["197Au", "Ca", "Fe_56", "C", "P", "Noodle", "chan_39", "Yb176"]
    antibodies = ["CD3", "IgG", "IgG4", "CD8 rabbit IgG", "Ca9", "P62"]
    panel = make_panel(["DAPI", *controls, *elements, *antibodies])
    assert [channel.name for channel in panel if channel.marker] == antibodies
    assert all(channel.marker for channel in make_panel(["CD3", "A", "C", "P"]))
    assert all(channel.marker for channel in make_panel(["Er170", "Yb176", "chan_39"]))


def test_a_list_of_partners_is_not_taken_for_its_first():
    with pytest.raises(InputError, match="unknown marker 'CD2O'"):
        read_pairs(pd.DataFrame({"marker": ["PanCK"], "partner": ["CD3 CD2O"]}), NAMES[1:])


@pytest.mark.parametrize(
    ("form", "other"),
    [
        ("{} Cell Exp", "{} Nuc Exp"),
        ("Cells (distance 5 px)/Mean Intensity ({})", "Nuclei/Mean Intensity ({})"),
        ("Avg Int {} [cell]", "Avg Int {} [nucleus]"),
        ("{} Cell: Mean", "{} Nucleus: Mean"),
        ("{}Mean", "{}Max"),
        ("Zelle/Mittelwert [{}]", "Distance to {}"),
    ],
)
@pytest.mark.parametrize(
    "axes", [("Nuc X", "Nuc Y Inv"), ("XM", "YM"), ("col", "row"), ("Breite", "Tiefe")]
)
def test_an_unknown_programs_table(tmp_path, form, other, axes):
    means = CELLS[NAMES].assign(Xyz1=CELLS["CD3"] + 1)
    columns = {"Nr.": np.arange(400), "Kompaktheit": CELLS["DAPI"] / 99}
    columns |= {"Tile X": CELLS["x"] // 300, "Tile Y": CELLS["y"] // 300}
    columns |= {axes[0]: CELLS["x"], axes[1]: CELLS["y"]}
    for name in means:
        columns |= {other.format(name): means[name] / 2, form.format(name): means[name]}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    for source in (pd.DataFrame(columns), tmp_path / "a.csv"):
        opened = open_table(source)
        assert [channel.name for channel in opened.channels] == list(means)
        np.testing.assert_allclose(opened.read()[list(means)], means)
        np.testing.assert_allclose(opened.read()[["X_centroid", "Y_centroid"]], CELLS[["x", "y"]])


@pytest.mark.parametrize("seed", range(5))
def test_unknown_markers_are_not_taken_for_positions(seed):
    rng = np.random.default_rng(seed)
    shapes = [rng.normal(9, 1, 400), rng.normal(9, 1, 400), *rng.lognormal(0, 0.2, (2, 400))]
    shapes += list(rng.normal(9, 1, (2, 400)) + 6 * (rng.random((2, 400)) < 0.5))
    frame = CELLS[NAMES].assign(**{f"Xyz{i}": values for i, values in enumerate(shapes)})
    assert [channel.name for channel in open_table(frame).channels] == list(frame)


def test_several_planes_are_refused_by_name():
    frame = CELLS.rename(columns={"x": "Breite", "y": "Tiefe"}).assign(Winkel=table(seed=1)["x"])
    with pytest.raises(InputError, match="which of Breite, Tiefe, Winkel are the cells' positions"):
        open_table(frame)


def test_the_console_names_what_it_recognised(tmp_path, capsys):
    names = {"CD3": "CD3_500x", "CD20": "Ab17", "PanCK": "Ab18"}
    CELLS.rename(columns=names).to_csv(tmp_path / "a.csv", index=False)
    main(["normalize", str(tmp_path / "a.csv"), "-o", str(tmp_path / "out"), "--no-report"])
    said = capsys.readouterr().err
    assert "CD3_500x = CD3" in said and "by values alone: Ab17, Ab18" in said
    assert "warning: 1 of 3 markers recognised, so few cell types" in said


def test_the_markers_file_says_what_a_column_means():
    frame = CELLS.rename(columns={"CD3": "Ab16", "CD20": "Ab17", "PanCK": "CD3/CK"})
    with pytest.warns(InputWarning, match="0 of 3 markers recognised, so no cell types"):
        normalize(frame)
    meanings = pd.DataFrame({"marker_name": NAMES[1:], "column": frame.columns[1:4]})
    with warnings.catch_warnings(action="error", category=InputWarning):
        results = normalize(frame, markers=meanings)
    assert_planted(results)
    assert {"T cell", "B cell", "Epithelial"} <= set(results.normalized()["CellType"])


def test_informs_own_mask(data):
    path, pages = (
        data / "inform/binary_seg_maps.tif",
        tifffile.imread(data / "inform/binary_seg_maps.tif"),
    )
    assert np.array_equal(whole(open_mask(path, pages[0].shape))[0], pages[1:3].max(axis=0))
    assert np.array_equal(whole(open_mask(path, pages[0].shape, "nuclei"))[0], pages[1])


@pytest.mark.parametrize("in_header", [False, True])
def test_an_fcs_whose_end_is_one_too_high(tmp_path, in_header):
    import flowio

    with (path := tmp_path / "a.fcs").open("wb") as file:
        flowio.create_fcs(file, CELLS.to_numpy().ravel().tolist(), list(CELLS))
    stored = path.read_bytes() + b"0" * 8
    end = stored[34:42].strip()
    start = 0 if in_header else 58
    path.write_bytes(
        stored[:start] + stored[start:].replace(end, b"%d" % (int(end) + 1), 1 + in_header)
    )
    np.testing.assert_allclose(open_table(path).read()[NAMES], CELLS[NAMES], rtol=1e-6)
