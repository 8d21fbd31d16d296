"""What is generally known of common markers: their spellings, lineages and compartments."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from gpu_restore.channel import SUFFIXES, Channel
from gpu_restore.names import key

_T = "helper cytotoxic"
_LYMPHOID = f"{_T} nk b plasma"
_MYELOID = "macrophage dendritic granulocyte mast"
_IMMUNE = f"{_LYMPHOID} {_MYELOID}"
_STROMA = "fibroblast muscle endothelium"

# The cells that may express a marker -> the markers, each with its spellings. These mark
# their lineage well enough to pick out a negative control for other markers.
_LINEAGE_MARKERS = {
    "epithelium": "panck|pancytokeratin|cytokeratin|cytokeratins|pankeratin|keratin|ck|pck|krt"
    "|ae1ae3|ckae1ae3|panckae1ae3 ecad|ecadherin|cdh1|cd324 epcam|cd326 "
    + " ".join(f"ck{n}" for n in (5, 6, 7, 8, 10, 13, 14, 15, 17, 18, 19, 20, 56, 818)),
    _IMMUNE: "cd45|ptprc|lca",
    _T: "cd3|cd3d|cd3e|cd3g|cd3epsilon|cd3delta",
    "helper macrophage dendritic": "cd4",
    "cytotoxic nk": "cd8|cd8a|cd8b|cd8alpha",
    "helper": "foxp3",
    "b": "cd20|ms4a1 cd19 pax5",
    "b plasma": "cd79a|cd79",
    "macrophage dendritic": "cd68 cd163 iba1|aif1 f480",
    "macrophage dendritic granulocyte": "cd14 cd11c|itgax",
    f"{_MYELOID} nk": "cd11b|itgam",
    "granulocyte": "cd66b|ceacam8 elane|neutrophilelastase ly6g",
    "granulocyte macrophage": "mpo|myeloperoxidase",
    "mast": "tryptase|mastcelltryptase|tpsab1",
    "endothelium": "cd31|pecam|pecam1 vwf cd144|vecadherin|cdh5",
    "muscle fibroblast": "sma|asma|alphasma|acta2|smoothmuscleactin|alphasmoothmuscleactin"
    "|asmoothmuscleactin|smaa|smaalpha desmin",
    "melanocyte": "mart1|melana|mlana pmel|gp100|hmb45",
    "melanocyte neural": "sox10",
    "neural": "gfap neun|rbfox3 map2 olig2",
}
# These are absent from some lineages, but too dim, rare or widespread to define a control.
_RESTRICTED_MARKERS = {
    _IMMUNE: "cd45ro cd45ra cd45rb cd43 cd69",
    f"{_T} nk": "cd2 cd7 gzmb|granzymeb|grzb|grnzb|gzb|granb perforin|prf1 tbet|tbx21 eomes",
    f"{_T} nk b": "pd1|pdcd1|cd279 lag3|cd223 ctla4|cd152 icos|cd278 tigit cd5 cd25|il2ra",
    _LYMPHOID: "cd27",
    f"{_T} nk dendritic": "cd103|itgae",
    f"{_T} nk neural": "cd57|b3gat1 cd56|ncam|ncam1",
    "nk": "nkp46|ncr1|cd335",
    "b dendritic": "cd21|cr2 cd23",
    "macrophage dendritic endothelium": "cd206|mrc1 cd209|dcsign lyve1",
    "macrophage dendritic granulocyte nk": "cd16|fcgr3a cd33",
    "endothelium fibroblast": "cd34",
    "muscle fibroblast": "pdgfrb|pdgfrbeta|cd140b pdgfra|pdgfralpha|cd140a fap",
    _STROMA: "coli|col1|col1a1|collageni|collagen1 coliv|col4|col4a1|collageniv|collagen4"
    " pdpn|podoplanin|d240",
    f"{_STROMA} {_IMMUNE} melanocyte neural": "vim|vimentin",
    "epithelium": "her2|erbb2 muc1 cdx2 ttf1|nkx21 pax8 p63|tp63|p40",
    "epithelium fibroblast muscle": "er|era|eralpha|esr1|estrogenreceptor"
    " pr|pgr|progesteronereceptor ar|androgenreceptor",
    "melanocyte macrophage mast": "mitf",
}
# States that a cell of any lineage can be in, so that no marker excludes them.
_STATE_MARKERS = (
    "ki67|mki67|mib1 pcna phh3|ph3|phosphohistoneh3 p53|tp53 p21|cdkn1a p27 p16 prb cyclind1|ccnd1"
    " gh2ax|gammah2ax|ph2ax|h2ax cparp|cleavedparp cc3|cleavedcaspase3 ps6|ps6rp perk pakt"
    " pstat1 pstat3 h3k27me3 h3k4me3 h3k27ac histoneh3 laminac lamina laminb1 laminb2"
    " hlaa|hlaabc|mhci hlae b2m pdl1|cd274 cd44 nakatpase"
)
# A marker -> those whose cells nearly all carry it too.
_SUBSETS = {"cd45": "cd3 cd8 foxp3 cd20 cd19", "cd3": "cd8 foxp3", "cd4": "foxp3", "cd20": "pax5"}
_NUCLEAR = (
    "foxp3 pax5 sox10 neun olig2 tbet eomes cdx2 ttf1 pax8 p63 er pr ar mitf ki67 pcna phh3 p53"
    " p21 p27 prb cyclind1 gh2ax cparp pstat1 pstat3 h3k27me3 h3k4me3 h3k27ac histoneh3 laminac"
    " lamina laminb1 laminb2 gata3 sox2 sox9 tcf1 tcf7 tox bcl6 irf4 mum1 erg rorgt pu1 wt1"
)
_ANY = frozenset(f"epithelium melanocyte neural {_STROMA} {_IMMUNE}".split())

# What follows a marker's name in a channel's: a note in brackets, a dye, a metal or a repeat.
_DYE = r"(?:af|alexa|alexafluor|opal|atto|cy)?[ _-]?\d{3}|cy\d|fitc|pe|apc|tritc"
_METAL = r"\d{2,3}[a-z]{1,2}|[a-z]{1,2}1\d\d(?:di)?"
_DECORATION = re.compile(
    rf"\s*[(\[].*|[ _-]+(?:{_DYE}|{_METAL})$|_\d$|^(?:anti|{_METAL})[ _-]+", re.IGNORECASE
)


class Known(NamedTuple):
    name: str
    lineages: frozenset[str]
    defines_control: bool


_KNOWN = {
    spelling: Known(spellings.split("|")[0], frozenset(lineages.split()), defines_control)
    for table, defines_control in (
        (_LINEAGE_MARKERS, True),
        (_RESTRICTED_MARKERS, False),
        ({" ".join(_ANY): _STATE_MARKERS}, False),
    )
    for lineages, markers in table.items()
    for spellings in markers.split()
    for spelling in spellings.split("|")
}


def _spellings(name: str) -> list[str]:
    keys = [key(name), key(_DECORATION.sub("", name))]
    # KRT8, Keratin 8 and Cytokeratin-8 are CK8, and CK8/18 is one antibody.
    return [
        "ck" + found[1].replace(" ", "")
        if (found := re.fullmatch(r"(?:cytokeratin|keratin|krt|ck)(\d[\d ]*)", text))
        else text
        for text in keys
    ]


@lru_cache(maxsize=4096)
def recognize(name: str) -> Known | None:
    return next((_KNOWN[text] for text in _spellings(name) if text in _KNOWN), None)


@lru_cache(maxsize=1 << 16)
def exclusive(marker: str, partner: str) -> bool | None:
    """Whether cells that express `partner` are a negative control for `marker`; None if unknown."""
    first, second = recognize(marker), recognize(partner)
    if (first and first.lineages == _ANY) or (second and second.lineages == _ANY):
        return False
    if first is None or second is None:
        return None
    return second.defines_control and first.lineages.isdisjoint(second.lineages)


def implies(subset: str, marker: str) -> bool:
    """Whether cells that express `subset` are known to be a positive control for `marker`."""
    first, second = recognize(subset), recognize(marker)
    return bool(first and second and first.name in _SUBSETS.get(second.name, "").split())


def compartment_of(channel: Channel, available: Collection[str]) -> str:
    """Where a marker is judged: the user's choice, the nucleus if it lives there, else the cell.

    Where the table lacks that compartment, the nearest that it has.
    """
    known = recognize(channel.name)
    names = [known.name] if known else _spellings(channel.name)
    if any(name in _NUCLEAR.split() for name in names):
        order = ["nucleus", "cell", "ring", "membrane"]
    else:
        order = ["cell", "ring", "membrane", "nucleus"]
    if channel.compartment in SUFFIXES:
        order.insert(0, channel.compartment)
    return next((compartment for compartment in order if compartment in available), "cell")
