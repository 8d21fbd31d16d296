import pytest

from gpu_restore.errors import InputError
from gpu_restore.markers.names import distinct, key, lookup


@pytest.mark.parametrize(
    ("one", "other"),
    [("alpha-SMA", "alpha_SMA"), ("α-SMA", "Alpha SMA"), ("Ki-67", "KI67"), ("NF-κB", "NFkappaB")],
)
def test_spellings_of_one_name_agree(one, other):
    assert key(one) == key(other)


def test_a_numbered_repeat_is_not_another_marker():
    assert key("CD3_1") != key("CD31")


def test_repeats_are_numbered_past_names_that_are_taken():
    assert distinct(["DNA", "CD3", "DNA", "DNA_1"]) == ["DNA_2", "CD3", "DNA_3", "DNA_1"]


@pytest.mark.parametrize(
    ("typed", "names", "meant"),
    [
        ("cd8", ["CD8", "CD80"], "CD8"),
        ("CD8 (Opal 540)", ["CD8", "CD4"], "CD8"),
        ("CD8", ["CD8 (Opal 540)", "CD4"], "CD8 (Opal 540)"),
        ("1", ["001", "010"], "001"),
        ("1", ["001", "1"], "1"),
    ],
)
def test_lookup(typed, names, meant):
    assert lookup(typed, names, "here") == meant


def test_an_ambiguous_lookup_is_refused():
    with pytest.raises(InputError, match="CD3_1 or CD3_2"):
        lookup("CD3", ["CD3_1", "CD3_2", "CD31"], "here")


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="here: unknown marker 'FOXP'; the nearest are FOXP3"):
        lookup("FOXP", ["CD3", "FOXP3"], "here")


@pytest.mark.parametrize("gap", [" ", ",", ", ", ";", "/", "+"])
def test_two_channels_in_one_name_are_not_taken_for_the_known_one(gap):
    for typed in (f"Ki67{gap}MyAb", f"MyAb{gap}Ki67"):
        with pytest.raises(InputError, match="could be Ki67 or MyAb"):
            lookup(typed, ["Ki67", "MyAb"], "--exclude")
    assert lookup("CD45 RO lot 7", ["CD45", "CD45RO"], "--exclude") == "CD45RO"
