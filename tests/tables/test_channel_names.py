"""The parser of channel names: real names, and markers under random decorations."""

import random

import pytest

from gpu_restore.io.sheets.panel import join_channel_names, make_panel
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.lineages import recognize
from gpu_restore.markers.names import lookup

MARKERS = [
    *("CD3", "CD8a", "CD163", "CD112", "CD45RO", "FOXP3", "aSMA", "Ki-67", "PD-L1", "HLA-DR", "ER"),
    *("PR", "Cytokeratin 19", "E-cadherin", "Collagen IV", "H2A.X", "c-Myc", "p53", "Er", "Y-box"),
]
BEFORE = [
    "Er(170)_170Er-",
    "141Pr_",
    "Pr141_",
    "Opal 520 ",
    "anti-",
    "AF488-",
    "cyc002_ch002_",
    "20240312_Run3_",
]
AFTER = [
    *(
        "_200_TRITC",
        " (Opal 540)",
        "_Argo555",
        " - cytoplasm",
        " - T cells:Cyc_16_ch_4",
        "(Er170Di)",
    ),
    *(
        "_Nd144",
        "-AF647",
        "_647",
        " (167)",
        "_PE",
        "-Cy5.5",
        "_R2",
        " [Atto 550]",
        "_1:100_Cy5",
        "Sm152Di",
    ),
]


@pytest.mark.parametrize("seed", range(20))
def test_decorations_change_neither_marker_nor_lineage(seed):
    rng = random.Random(seed)
    for _ in range(50):
        marker = rng.choice(MARKERS)
        name = rng.choice(["", *BEFORE]) + marker + rng.choice(["", *AFTER])
        assert parse(name)[:2] == (marker, "marker"), name
        assert recognize(name) == recognize(marker), name
        assert lookup(marker, ["DAPI", name, "CD99"], "here") == name


@pytest.mark.parametrize("seed", range(5))
def test_any_text_is_parsed_quickly_into_a_part_of_it(seed):
    rng = random.Random(seed)
    bits = [*BEFORE, *AFTER, *MARKERS, *"_- ():.", "1", "é", "\n"]
    for _ in range(200):
        name = "".join(rng.choices(bits, k=rng.choice([1, 3, 8, 200])))
        assert parse(name).marker in name


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (
            "dna",
            [
                "SYTOX",
                "Sytox Green",
                "H33342",
                "DNA1_Ir",
                "DAPIR1",
                "Ir(191)_191Ir-DNA191",
                "DNA2Ir193Di",
            ],
        ),
        (
            "dna",
            [
                "HOECHST1:Cyc_1_ch_1",
                "s_12.0.4_R000_DAPI__FINAL_F",
                "DAPI_R2",
                "191Ir",
                "DAPI2(Ir193Di)",
            ],
        ),
        (
            "blank",
            [
                "Blue Background",
                "roi1_mask",
                "s_1.0.1_R000_Cy3_AF_I",
                "cyc001_ch002_Blank",
                "Cy5_AF",
            ],
        ),
        (
            "blank",
            ["C-001_S-000_B_APC_R-01_W-A-1_ROI-01_A-CD3", "80ArAr(ArAr80Di)", "131Xe(Xe131Di)"],
        ),
        (
            "dye",
            [
                "TRITC",
                "Cy5",
                "Argo550",
                "Opal 520",
                "AF488",
                "Cy5_2",
                "Yb176",
                "647",
                "138Ba(Ba138Di)",
            ],
        ),
        (
            "marker",
            ["APC", "CD3", "GFP", "Cd163", "C3", "C1q", "CD 45", "R-spondin", "A20", "14-3-3"],
        ),
    ],
)
def test_kinds(kind, names):
    assert [name for name in names if parse(name).kind != kind] == []


@pytest.mark.parametrize(
    ("name", "marker", "cycle"),
    [
        ("C-002_S-000_S_FITC_R-01_W-A-1_ROI-01_A-Cytokeratin_C-REA200", "Cytokeratin", 2),
        ("CYC-012_SCN-002_ST-S_R-01_W-B01_ROI-004_A-CD45RO_C-REA611_D-PE_EXP-96.0", "CD45RO", 12),
        ("BLCA-1_9.0.4_R000_Cy3_pH2AX-AF555_FINAL_AFR_F", "pH2AX", 9),
        ("KK_S2_1.0.4_R000_DAPI_FINAL_F", "DAPI", 1),
        ("reg001_cyc003_ch002_CD8", "CD8", 3),
    ],
)
def test_instruments_file_names(name, marker, cycle):
    assert (parse(name).marker, parse(name).cycle) == (marker, cycle)


def test_a_bare_dye_among_antibodies_is_measured_and_not_gated():
    panel = make_panel(["DAPI", "TRITC", "Cy5", "CD3", "CD8", "PanCK"])
    assert [c.name for c in panel if c.marker] == ["CD3", "CD8", "PanCK"]


@pytest.mark.parametrize("run", ["TonsilA_", "May trial 7", "x12y"])
def test_a_runs_name_in_front_is_dropped(run):
    names = ["DAPI", "CD3", "CD8", "Xyz1"]
    assert [c.name for c in make_panel([run + name for name in names])] == names
    assert [c.name for c in make_panel(["CD3", "CD31", "CD34"])] == ["CD3", "CD31", "CD34"]


def test_slides_that_decorate_a_marker_differently_share_it():
    joined = join_channel_names(
        [["CD8 (Opal 540)", "CD3_PE", "CD4_488", "CD4_647"], ["CD8_Cy5", "CD3_PE", "CD4_555"]]
    )
    assert list(joined.values()) == ["CD8", "CD3_PE", "CD4_488", "CD4_647", "CD8", "CD4_555"]


def test_a_familys_other_members_are_not_its_known_one():
    names = ["Cadherin 11", "Cadherin-17", "Claudin 1", "Claudin-18.2", "Histone 2B", "Syndecan 4"]
    assert [name for name in names if parse(name).known] == []
    assert list(join_channel_names([["Claudin 1"], ["Claudin 4"]]).values()) == [
        "Claudin 1",
        "Claudin 4",
    ]
    assert parse("Vimenti_2").known == parse("Vimentin").known


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("Histone H3 (pS28)", "phh3"),
        ("Histone H3 phospho", "phh3"),
        ("STAT3 [pY705]", "pstat3"),
        ("pSTAT3 (pY705)", "pstat3"),
        ("gH2AX (pS139)", "gh2ax"),
        ("EGFR (pY1068)", None),
        ("PDGFRb (pY751)", None),
        ("CD163_Pt194", "cd163"),
        ("Rb (pS807)", "prb"),
        ("Rb (Ser807/811)", "prb"),
        ("Histone H3 (Ser10)", "phh3"),
        ("EGFR (Tyr1068)", None),
        ("p_EGFR", None),
    ],
)
def test_a_phosphorylated_protein_is_not_the_protein(name, meant):
    assert getattr(parse(name).known, "name", None) == meant
    joined = join_channel_names([["EGFR", "Histone H3", "STAT3"], [name]])
    assert joined[name] == name


@pytest.mark.parametrize(
    ("marker", "others"),
    [
        ("ER", ["ER-beta", "ER β", "ER (beta)", "Estrogen receptor beta", "Calnexin (ER)"]),
        ("AR", ["beta2-AR", "AR-V7"]),
        ("PR", ["PR-3"]),
        ("CD3", ["CD3 zeta"]),
        ("CD16", ["CD16 b"]),
        ("CD40", ["CD40 L", "CD40_L", "CD40 L_500x", "CD40 ligand"]),
        ("CD45", ["CD45 RC", "CD45 (RO) PE"]),
        ("PD-1", ["PD-1 L2"]),
        ("Insulin", ["Pro-insulin", "ProInsulin", "Insulin R", "Insulin-like growth factor"]),
        ("Keratin", ["Keratin 1", "Keratin 23", "CK-MB"]),
        ("CK18", ["CK18 (cleaved)", "cl-CK18"]),
        ("p40", ["IL-12 p40", "p40-phox"]),
        ("p53", ["p53-BP1", "p53 binding protein 1"]),
        ("Myc", ["N-Myc"]),
        ("S100", ["S100 A12", "S100 P"]),
        ("Histone H3", ["Acetyl-Histone H3", "Histone H3 (K9me3)", "Cit-Histone H3"]),
    ],
)
def test_a_name_that_holds_a_markers_may_be_another_molecules(marker, others):
    assert parse(marker).known
    for name in others:
        assert recognize(name) is None and parse(name).known != parse(marker).known, name
        assert join_channel_names([[marker], [name]])[name] == name


@pytest.mark.parametrize(
    ("meant", "names"),
    [
        ("cd3", ["CD3 T cells", "CD3 Rb", "CD3-R1", "CD3-A", "alpha-CD3", "CD3 gamma"]),
        ("cd20", ["CD20 B cells", "CD20_L26"]),
        ("panck", ["PanCK C-11", "PanCK 1:100", "PanCK_2"]),
        ("er", ["ER alpha", "ER (alpha)", "ER 6F11"]),
        ("cd127", ["IL-7R alpha", "CD127 (IL-7R alpha)"]),
    ],
)
def test_clones_hosts_and_rounds_change_no_marker(meant, names):
    assert [getattr(parse(name).known, "name", None) for name in names] == [meant] * len(names)


@pytest.mark.parametrize(
    "names",
    [
        *[("pAKT (S473)", "pAKT (T308)"), ("pS6_235", "pS6_240"), ("EGFR", "EGFR L858R")],
        *[("Actin (alpha)", "Actin (beta)"), ("Caspase 3", "Caspase 3 (cleaved)")],
        ("CD8", "CD8 RNA"),
    ],
)
def test_antibodies_against_other_forms_stay_apart_whatever_their_dyes(names):
    joined = join_channel_names([[names[0]], [f"{names[1]}_Cy5"], [f"{names[1]} (Opal 520)"]])
    assert list(joined.values()) == [names[0], names[1], names[1]]


@pytest.mark.parametrize(
    "names",
    [
        *[("pS6_200x", "pS6 1:100", "pS6_175", "pS6_50ms"), ("CD20_L26", "CD20 (Opal 520)")],
        *[("CK8+18", "CK8/18"), ("Na+/K+ ATPase", "NaK-ATPase")],
        *[("pH3_200_Cy5", "pH3_500_Cy5"), ("pS6 (S235/236)", "pS6 (Ser235/236)")],
    ],
)
def test_dilutions_clones_and_punctuation_part_no_antibody(names):
    assert len({*join_channel_names([[name] for name in names]).values()}) == 1
