"""The one parser of channel names, for lineages, stains, blanks, files and table columns alike.

Instruments and people decorate a marker's name with dyes, metals, dilutions, cycles and more:
`Er(170)_170Er-CD3`, `CD45_200_TRITC`, `cyc002_ch002_CD8`. Those that tell something of the channel
are read and taken off. `search.py` then finds a known marker in what is left.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from gpu_restore.markers.search import Known, find_marker, is_changed, spelt

# A dye: nothing but a dye, filter or metal. An element: the tissue's or the slide's own, by mass.
Kind = Literal["marker", "dna", "blank", "dye", "element"]


class ChannelName(NamedTuple):
    marker: str  # as it is spelt in the name; the whole name if it has none
    kind: Kind
    known: Known | None = None
    is_plain: bool = False  # a known marker, with nothing beside it that is not understood
    is_metal: bool = False  # so the panel was imaged at once, by mass, and has no cycles
    cycle: int | None = None
    region: str = ""  # of the slide, where a file's name says
    is_file_name: bool = False  # in an instrument's convention


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_CONVENTIONS = [
    # MACSima: C-001_S-000_S_APC_R-01_W-A-1_ROI-01_A-CD3_C-REA613. B for S is a bleached image.
    _pattern(
        r"(?:.*_)?C(?:YC)?-(?P<cycle>\d+)_S\w*-\d+_(?:ST-)?(?:S|(?P<blank>B))_(?:(?P<label>[^_]+)_)??"
        r"(?P<region>R-.*?)_A-(?P<marker>.*?)(?:_(?:C|D|EXP)-.*)?"
    ),
    # Cell DIVE: slide_2.0.4_R000_Cy5_CD45-AF647_FINAL_AFR_F, and slide_2.0.4_R000_DAPI__FINAL_F.
    _pattern(
        r"(?P<region>.+)_(?P<cycle>\d+)\.\d+\.\d+_(?P<part>R\d{3})_(?P<label>[^_]+)"
        r"(?:_(?P<marker>.*?))??(?:_FINAL.*|_[A-Z])?"
    ),
    # The CODEX processor: reg001_cyc002_ch002_CD8, and CD3 - T cells:Cyc_16_ch_4.
    _pattern(r"(?:(?P<region>.*)_)?cyc_?(?P<cycle>\d+)_cha?_?\d+[_: ]+(?P<marker>.+)"),
    _pattern(r"(?P<marker>.+): ?cyc_?(?P<cycle>\d+)_cha?_?\d+"),
]

_ELEMENTS = (
    "Y|Rh|Pd|Cd|In|Sn|Te|I|Xe|Cs|Ba|La|Ce|Pr|Nd|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Ir|Pt|Pb|Bi|Ar|Ru"
)
_MASS = r"(?:8\d|9\d|1\d\d|20\d)"
# In the elements' own letter case, or cadmium would take CD112 and tin the clone SN110.
_METAL = (
    rf"(?-i:(?:{_ELEMENTS})\({_MASS}\)|{_MASS}(?:{_ELEMENTS})(?:Di)?"
    rf"|(?!Cd\d+(?!\d|Di))(?:{_ELEMENTS}){_MASS}(?:D[id])?)|(?:{_ELEMENTS}){_MASS}Di"
)
# MIBI's other channels. Of the elements with one letter, only their own masses: P62 is a protein.
_ELEMENT = re.compile(
    r"\d*[ _]?(Na|Mg|Al|Si|Cl|Ca|Ti|Mn|Fe|Co|Ni|Cu|Zn|Se|Br|Mo|Ag|Ta|Au|Hg)[ _(-]?(\d{2,3}\)?)?"
    r"|[CNOPSK]|12C|14N|16O|31P|32S|39K|C12|N14|O16|P31|S32|K39"
    r"|(chan|mass)_\d{2,3}|(?i:noodle|noise)"
)
_DYE = (
    r"(?:opal(?:.?polaris)?|alexa(?:.?fluor)?|af|a|atto|cf|dylight|dl|argo(?:.?fluor)?|e(?:fluor|f)?|bv)"
    r"[ _.-]?[3-8]\d\d[lr]?|cy[ .]?[2357](?:[._]5)?|fitc|tritc|texas.?red|pe"
)
_WAVELENGTH = r"405|480|488|520|540|546|550|555|568|570|594|620|647|650|660|690|750|780|790"
_EDGE = r"[\s_:|.-]"
_TAG = r"(?:r|c|cy|cyc|cycle|round|rd|ch|chan|channel)[ _-]?\d{1,3}"
_RUN = r"\d{6,}|(?:run|slide|roi|reg|scan|exp|tma|fov)[ -]?\d+"
_PART = r"cell|nucleus|nuclear|nuclei|cytoplasm|cyto|membrane"

# Each is taken off in turn, again and again, for as long as something is left.
_DECORATIONS = [
    _pattern(rf"^\d*?(?P<label>{_METAL})(?:{_EDGE}+(?=\w)|(?=(?-i:[A-Z][A-Z\d])))"),
    _pattern(rf"{_EDGE}*[(\[](?P<label>[^()\[\]]*)[)\]]$"),
    _pattern(
        rf"(?:{_EDGE}+|(?<=[\d)]))(?P<label>{_METAL})$|(?P<glued>(?-i:(?:{_ELEMENTS}){_MASS}Di))$"
    ),
    _pattern(rf"^(?:\d{{1,2}}{_EDGE}+)?(?P<label>{_DYE}|apc){_EDGE}+(?=\w)"),
    _pattern(
        rf"(?:_1?[:-]?\d{{2,4}}x?)?{_EDGE}+(?P<label>{_DYE}|apc|(?-i:Ir|Pt)"
        rf"|(?:{_WAVELENGTH})(?: ?nm)?)$"
    ),
    _pattern(rf"^(?:anti|{_TAG}(?<!cy\d)(?=_)|{_RUN}|\d{{1,3}}(?=_)){_EDGE}+(?=\w)"),
    _pattern(rf"(?:_{_TAG}|_(?:{_PART})| - (?P<note>.*))$"),
]

# These match the words of a marker's name, in lower case and joined by spaces.
_STAIN = re.compile(
    r"\b(dapi(r|c|ch|cy|cyc|cycle|round)?|hoe?chst|hoescht|h 33(342|258)|draq [57]|iridium"
    r"|intercalator|(?<!ds )dna [1-9]"
    r"|ir 19[13]|19[13] ir|syto \d+|sytox\w*|to ?pro 3|[ty]o[ty]o [13]|nuc ?blue|propidium)\b"
)
_NUMBERING = r"(\d+|[a-z]|ch|cy|cyc|cycle|round|channel|stain|nd|st|rd|th)"
# The word alone, or DNA-PKcs and DNA ligase would be stains.
_DNA = re.compile(rf"({_NUMBERING} )*(dna[rc]?|nuclei|nucleus|nuclear)( {_NUMBERING})*")
_COLOUR = r"blue|green|yellow|orange|red|far|uv|nir"
_HOST = r"(goat|gt|rabbit|rbt?|mouse|ms|rat|donkey|hamster|sheep|chicken|normal)"
# An antibody's class with its animal, or a class that people lack. Human IgG and IgG4 are markers.
_CLASS = r" ?ig ?[gmy]( \d+| [a-ck\u03ba]| kappa)*"
_ISOTYPE = rf"(anti )?({_HOST} ?|[mr]){{1,2}}{_CLASS}|(?=.*( 2 [a-c]| k|\u03ba)){_CLASS}"
_BESIDE = (
    rf"({_NUMBERING}|{_COLOUR}|opal|alexa|fluor|fitc|tritc|texas|sample|negative|neg|only|anti"
    rf"|{_HOST}|ig ?g)"
)
_CONTROL = (
    r"(af|autofluo|autofl|background|bckg|bkgd|bkg|bg|bleach|bleached|controls?|ctrl?|secondary"
    r"|iso|no primary|no ab|neg|negative)"
)
_BLANK = re.compile(
    r"\b(blank|empty|unused|unstained|auto ?fluorescence|masks?|segmentation)\b"
    # These only with no antibody's name beside them: `CD3 background removed` is a marker.
    rf"|^({_BESIDE} )*{_CONTROL}( ({_BESIDE}|{_CONTROL}))*$"
    rf"|^(none|na|n a|{_ISOTYPE})( \d+)*$"
    r"|^(\d+ )?(ar ?ar|xe)( \d+)?\b"  # a mass cytometer's carrier gas
)
_ONLY_LABEL = _pattern(
    rf"(?:{_DYE}|{_METAL}|(?:{_WAVELENGTH})(?: ?nm)?)(?:{_EDGE}*(?:\d{{1,2}}|{_TAG}))?"
)
# These count wherever they stand in a name, in its brackets too.
_NO_TARGET = re.compile(
    rf"\b(iso ?type|fmo|mopc|(iso|{_CLASS}|rea( s)?) (control|ctrl?)|^{_CLASS} {_HOST})\b"
)
_ANY_METAL = _pattern(rf"(?<![a-z])(?![YI]\d)(?:{_METAL})(?![a-z\d])")  # Y188 is a clone
_SITE = re.compile(r"(?<=[\W_])((p[STY]|p?(Ser|Thr|Tyr) ?)\d\d|[Pp]hospho\b)")  # `EGFR (pY1068)`
_PHOSPHO = re.compile(r"p\D|P-|(?i:phospho|.*h2a\W?x)")  # names that need no site to say so
# A bare number is one unless it may be a dilution, an exposure or a mass.
_RESIDUE = rf"[STYr] ?\d\d|(?<![\d:])(?!({_MASS}|\d*[05]0)(?!\d))\d{{2,4}}(?![\da-z])"
_LETTERS = {"Ser": "S", "Thr": "T", "Tyr": "Y"}
_VARIANT = re.compile(r"(?<![^\W_])(m?RNA|F?ISH|[A-Z]\d{2,4}[A-Z])(?![^\W_])")  # or a mutation
_LABEL = _pattern(
    rf"{_EDGE}*[(\[]?(?<![^\W_])(?:{_DYE}|{_METAL}|{_WAVELENGTH}|{_TAG})(?![^\W_])[)\]]?"
)
_LONGEST = 300  # characters; no real name is longer, and the patterns would be slow on one


@lru_cache(maxsize=1 << 15)
def parse(name: str) -> ChannelName:
    text = once(unicodedata.normalize("NFKC", name).strip()[:_LONGEST])
    found = next(filter(None, (convention.fullmatch(text) for convention in _CONVENTIONS)), None)
    said = {part: value for part, value in found.groupdict().items() if value} if found else {}
    text = said.get("marker") or said.get("label") or text
    bare, labels = _undecorated(text)
    labels += [said["label"]] if "label" in said else []
    is_metal = any(re.fullmatch(rf"{_METAL}|Ir|Pt|{_MASS}", label) for label in (*labels, bare))
    # In a file's name the label is only the filter, and DAPI's may serve an antibody too.
    kind = _kind(bare, [] if said or spelt(bare) else labels)
    kind = "blank" if "blank" in said or _NO_TARGET.search(" ".join(words(text))) else kind
    marker, known = bare, None
    # What was taken off may have been the marker itself, as in `Opal 520 (CD8)`.
    for place in () if kind in ("dna", "blank") else (text if spelt(text) else bare, *labels):
        if (hit := find_marker(place))[1]:
            (marker, known), kind = hit, "marker"
            break
    if kind == "marker" and _SITE.search(text) and not _PHOSPHO.match(marker):
        marker, known = text, spelt(f"phospho{marker}")  # another antibody than the protein's
    elif known and is_changed(text, at := text.find(marker), at + len(marker)):
        marker, known = text, None  # by what was taken for a decoration, as in `ER (beta)`
    return ChannelName(
        marker,
        kind,
        known,
        bool(spelt(text) or spelt(re.sub(r"_\d\d?$", "", bare))),
        is_metal or bool(_ANY_METAL.search(text)),
        int(said["cycle"]) if "cycle" in said else None,
        said.get("region", "") + said.get("part", ""),
        "region" in said,
    )


def is_by_mass(names: Sequence[str]) -> bool:
    """Whether a panel's labels are metals. One bare number may be a clone, as in `Bcl-2 (124)`."""
    tagged = [name for name in names if parse(name).is_metal]
    if any(parse(name).kind == "dna" or re.search(rf"{_METAL}|Ir|Pt", name) for name in tagged):
        return True
    return len({re.findall(r"\d+", name)[-1] for name in tagged if re.search(r"\d", name)}) > 2


@lru_cache(maxsize=1 << 15)
def antibody_of(name: str) -> str:
    """What other slides may call the same stain: its marker, unless more of the name matters.

    `pAKT (S473)` and `pAKT (T308)` are two antibodies, and so are `CD8` and `CD8 RNA`.
    """
    marker = parse(name).marker
    if (at := name.find(marker)) < 0:
        return marker
    rest = _LABEL.sub("", name.replace(marker, " ", 1))
    has_site = re.match(r"p-?[A-Z]|P-|(?i:phospho)", marker) and re.search(_RESIDUE, rest)
    is_other = not parse(name).known and is_changed(name, at, at + len(marker))
    if not (has_site or is_other or _VARIANT.search(rest)):
        return marker
    return re.sub(r"(Ser|Thr|Tyr) ?(?=\d)", lambda m: _LETTERS[m[1]], _LABEL.sub("", name)).strip()


def label_of(name: str) -> str:
    """The dye or metal in a name; the name itself if it has none."""
    return found[0].strip(" _:|.-()[]") if (found := _LABEL.search(name)) else name


def once(name: str) -> str:
    """Exports of FCS files say each name twice, as in `x:x`, or after R as `x.x`."""
    return found[1] if (found := re.fullmatch(r"([^\W\d].*|.+(?=:))[:.]\1", name)) else name


def words(name: str) -> list[str]:
    """Lower-case words and numbers: `MajorAxis_2` gives major, axis, 2."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"\d+|[^\W\d_]+", text.casefold())


def _undecorated(text: str) -> tuple[str, list[str]]:
    """The marker, and the labels that stood round it."""
    labels: list[str] = []
    while not _ONLY_LABEL.fullmatch(text):
        for found in filter(None, (decoration.search(text) for decoration in _DECORATIONS)):
            rest = (text[: found.start()] + text[found.end() :]).strip()
            if re.search(r"[^\W\d_]", rest) and rest.casefold() != "cd":
                labels += filter(None, found.groupdict().values())
                text = rest
                break
        else:
            break
    return text, labels


def _kind(marker: str, labels: list[str]) -> Kind:
    spaced = " ".join(words(marker)[:12])
    if _DNA.fullmatch(spaced) or any(_STAIN.search(" ".join(words(t))) for t in (marker, *labels)):
        return "dna"
    if _ONLY_LABEL.fullmatch(marker) and not _BLANK.search(spaced.removeprefix("af ")):
        return "dye"
    if _ELEMENT.fullmatch(marker):
        return "element"
    return "blank" if _BLANK.search(spaced) else "marker"
