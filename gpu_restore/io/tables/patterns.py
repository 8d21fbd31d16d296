"""Read the header of a table from no known tool, by the patterns that its columns repeat.

A pattern is what stands before and after the channel's name: `Nuclei/Mean (` and `)`. The columns
of known markers show where in a name the channel is, and the others follow them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from os.path import commonprefix

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.markers import COMPARTMENTS
from gpu_restore.io.tables.bookkeeping import is_bookkeeping
from gpu_restore.io.tables.spellings import PARTS, STATISTICS, Intensity, statistic_of
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import some
from gpu_restore.markers.search import find_marker

Pattern = tuple[str, str]
_TERM = re.compile(
    rf"(?i:ringmask|mask|whole|entire|intensity|{PARTS}|{'|'.join(STATISTICS.values())})"
)
_EDGE = r"(?:(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_TERMS = rf"{_EDGE}(?:{_TERM.pattern})+{_EDGE}"  # a word that says what was measured
_ENDS = re.compile(rf"((?:{_TERMS}[\W_]+)*).+?((?:[ _.:/(\[-]+{_TERMS})+[)\]]?)?", re.DOTALL)


def general_intensities(names: Mapping[int, str]) -> dict[int, Intensity]:
    """The columns that measure a channel, with the compartment and statistic that each names."""
    members: dict[Pattern, dict[int, str]] = {}
    free = dict(names)
    for before, after in sorted(_patterns(names.values()), key=lambda p: (-len("".join(p)), p)):
        form = re.compile(rf"{re.escape(before)}(.+?)[\s_.:/-]*{re.escape(after)}")
        fits = {i: m[1] for i, name in free.items() if (m := form.fullmatch(name))}
        channels = {i: name for i, name in fits.items() if not is_bookkeeping(name)}
        # One column may fit by chance, as `Nuclear lamin` does; but not `FOXP3_nucleus`.
        is_part = re.fullmatch(rf"([_.]| ?[-:(] ?)(?i:{PARTS})(?i:(ring)?mask)?\)?", after)
        # Total ERK is an antibody, unless ERK is there in another statistic too.
        is_antibody = before.casefold().rstrip(" _.-") == "total" and all(
            sum(name in other for other in names.values()) == 1 for name in channels.values()
        )
        if (len(channels) > 1 and not is_antibody) or (not before and (is_part or not after)):
            members[before, after] = channels
            free = {i: name for i, name in free.items() if i not in fits}

    meant = {pattern: _meaning(pattern) for pattern, own in members.items() if own}
    kinds = {
        p: {"known" if parse(n).known else parse(n).kind for n in members[p].values()}
        for p in meant
    }
    kept = [p for p in meant if not _describes(p, meant[p][1])]
    if not any("known" in kinds[p] for p in kept):  # then `Slide1_CD3` says nothing of slides
        kept += [p for p in meant if "dna" in kinds[p] or meant[p][1] == "mean"]
    # Where a program has put its pattern on the markers, a column without it is something else.
    if "known" not in kinds.get(("", ""), ()) and any(
        meant[p][0] == "cell" and "known" in kinds[p] and ("dna" in kinds[p] or _terms("".join(p)))
        for p in kept
    ):
        kept = [p for p in kept if any(p)]
    return {i: Intensity(name, *meant[p]) for p in kept for i, name in members[p].items()}


def refuse_unclear(names: Sequence[str], found: Mapping[int, Intensity], where: str) -> None:
    """Most markers must not come several times over, told apart by words that we do not know."""
    forms = defaultdict(set)
    for i, (name, compartment, _) in found.items():
        if (parsed := parse(name)).known:  # a dye or a cycle's number is understood
            rest = names[i].replace(name if parsed.is_plain else parsed.marker, " ")
            forms[parsed.marker, compartment].add(rest)
    several = {marker: rests for (marker, _), rests in forms.items() if len(rests) > 1}
    if len(several) > 1 and 2 * sum(len(rests) > 1 for rests in forms.values()) > len(forms):
        marker, rests = next(iter(several.items()))
        unclear = sorted(filter(None, (rest.strip(" _.:") for rest in rests)))
        raise InputError(
            f"{where}: {marker} and other markers have several columns each, and it is unclear "
            f"what {some(unclear)} stands for. List the columns of mean intensities with --markers."
        )


def _patterns(names: Iterable[str]) -> set[Pattern]:
    found, sides = {("", "")}, []
    for name in names:
        marker, known = find_marker(name)
        if not known and (stain := re.search("dapi|hoechst", name, re.IGNORECASE)):
            marker = stain[0]
        if known or marker != name:
            before, _, after = name.partition(marker)
            sides.append((before, after, is_bookkeeping(name), name))
        if ends := _ENDS.fullmatch(name):
            found.add((ends[1], ends[2] or ""))
    # Besides the words that we understand, a pattern has those that all known markers share.
    usual = [side for side in sides if not side[2]] or sides
    start = end = ""
    if len(usual) > 1 and all(odd or not parse(name).is_plain for *_, odd, name in usual):
        start, end = _shared([s[0] for s in usual]), _shared([s[1][::-1] for s in usual])[::-1]
    for before, after, *_ in sides:
        head = re.match(rf".*{_TERMS}[\W_]*", before)
        tail = re.search(rf"[ _.:/(\[-]*{_TERMS}.*", after)
        before = max(head[0] if head else "", start, key=len)
        closing = {"(": ")", "[": "]"}.get(before[-1:], "")
        found.add((before, max(tail[0] if tail else "", end, closing, key=len)))
    return found


def _shared(texts: list[str]) -> str:
    """The whole words that all begin with."""
    found = re.match(r".*[^\W\d_]{2}.*[\W_]", commonprefix(texts))  # noqa: RUF071 (no paths)
    return found[0] if found else ""


def _terms(text: str) -> list[str]:
    return [term.lower() for word in re.findall(_TERMS, text) for term in _TERM.findall(word)]


def _without_settings(text: str) -> str:
    """In `Cells (distance 5 px)/Mean`, the brackets do not say what was measured."""
    return re.sub(r"\([^()]*\)", " ", text)


def _meaning(pattern: Pattern) -> tuple[str, str | None]:
    outside, terms = (_terms(" ".join(each)) for each in (map(_without_settings, pattern), pattern))
    parts = [COMPARTMENTS[term] for term in outside + terms if term in COMPARTMENTS]
    statistics = {*map(statistic_of, outside)} - {None} or {*map(statistic_of, terms)}
    statistic = next((kind for kind in ("other", "median", "mean") if kind in statistics), None)
    return min(parts, key=lambda part: part == "cell", default="cell"), statistic


def _describes(pattern: Pattern, statistic: str | None) -> bool:
    """Whether it makes something else than an intensity of a marker, as `Distance to` does."""
    sides = map(_without_settings, pattern) if statistic else pattern
    return is_bookkeeping(" M1 ".join(re.sub(_TERMS, " ", side) for side in sides).strip(" -"))
