"""Look for a known marker among the words of a name, whatever else stands there."""

import re
import tomllib
import unicodedata
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

TABLES = tomllib.loads(Path(__file__).with_name("lineages.toml").read_text(encoding="utf-8"))
ANY = frozenset(cells for group in TABLES["lineages"] for cells in group["cells"])
_GREEK = dict(enumerate(["alpha", "beta", "gamma", "delta", "epsilon", "zeta"], 0x3B1))
_GREEK |= {0x3BA: "kappa", 0x3BB: "lambda"}
# Where glued words part: antiCD3, hCD45, CD3FITC, CD8aCy5, SMAOpal, PanCK488. Never within a
# number, or CD31 would be CD3; nor before a letter or two, or p53BP1 would be p53.
_JOINT = (
    r"(?<=[a-z]{2})[A-Z]|(?<=[a-z\d])CD\d|(?<=\d)(?i:[a-z]{3}|cy\d|af\d|pe\b)"
    r"|(?<=\d[a-z])[A-Z]|(?<=[A-Z]{2})[A-Z][a-z]{2}|(?<=[A-Za-z]{3})\d{3}"
)
_WORD = re.compile(rf"[^\W_](?:(?!{_JOINT})[^\W_])*")
CHANGES_NEXT = re.compile(TABLES["changes"]["before"], re.IGNORECASE | re.VERBOSE)
_CHANGES_LAST = re.compile(TABLES["changes"]["after"], re.IGNORECASE | re.VERBOSE)
_LIKE_METALS, _THEIR_MASSES = ("er", "pr", "ar"), re.compile(r"(?<!\d)(141|16[2-8]|170)(?!\d)")
_LEAST_CLIPPED, _MOST_WORDS = 5, 6


class Known(NamedTuple):
    name: str
    lineages: frozenset[str]  # none, if only its spellings are known
    defines_control: bool


KNOWN = {
    spelling: Known(spellings.split("|")[0], frozenset(group["cells"]), kind == "controls")
    for group in [*TABLES["lineages"], *TABLES["spelt"], {"cells": ANY, "others": TABLES["states"]}]
    for kind in ("controls", "others")
    for spellings in group.get(kind, ())
    for spelling in spellings.split("|")
}


@lru_cache(maxsize=1 << 15)
def key(name: str) -> str:
    """A name without case or punctuation. `CD3_1` keeps its break, or it would be `CD31`."""
    text = unicodedata.normalize("NFKC", name).casefold().translate(_GREEK)
    text = re.sub(r"[\W_]+", " ", text)
    return re.sub(r"(?<!\d) | (?!\d)", "", text) or name


def spelt(name: str) -> Known | None:
    """The marker that is called just so. KRT8 and Keratin 8 are CK8; CK8/18 is one antibody."""
    found = re.fullmatch(r"(?:cytokeratin|keratin|krt|ck)(\d[\d ]*)", text := key(name))
    return KNOWN.get("ck" + found[1].replace(" ", "") if found else text)


def is_changed(name: str, start: int, end: int) -> bool:
    """Whether the words round the marker at `name[start:end]` make another molecule of it."""
    return bool(CHANGES_NEXT.search(name[:start]) or _CHANGES_LAST.match(name, end))


@lru_cache(maxsize=1 << 15)
def find_marker(name: str) -> tuple[str, Known | None]:
    """The part of a name that is a known marker. All of it and None, if none is or several are."""
    words, found, reached = list(_WORD.finditer(name)), [], 0
    for i, first in enumerate(words):
        for last in reversed(words[i : i + _MOST_WORDS]):  # CD45 RO before CD45
            start, end = first.start(), last.end()
            if start >= reached and (known := spelt(name[start:end])):
                reached = end
                if not is_changed(name, start, end):
                    found.append((name[start:end], known))
    if len(found) > 1 or (len(words) > 1 and _THEIR_MASSES.search(name)):
        found = [each for each in found if key(each[0]) not in _LIKE_METALS]
    # A cocktail, such as CK8/CK18, is as good as its first antibody if all show the same cells.
    if len({known.lineages if known.defines_control else known for _, known in found}) == 1:
        return found[0]
    # Instruments cut long names short. Only numbers may follow, or TNF alpha would be alpha-SMA.
    cut = re.fullmatch(r"(.*?[a-z])(?:[\W_]+\d[^\W_]*)*[\W_]*", name, re.IGNORECASE)
    if cut and not reached and len(start_of := key(cut[1])) >= _LEAST_CLIPPED:
        fits = {text: known for text, known in KNOWN.items() if text.startswith(start_of)}
        # A number tells a family's members apart: Claudin 18 is not Claudin 5.
        is_sibling = re.search(r"\d", name[cut.end(1) :]) and not any(map(str.isalpha, fits))
        if len({*fits.values()}) == 1 and not is_sibling:
            return cut[1], fits.popitem()[1]
    return name, None
