"""Read a table's header by the spellings in `tools.toml`."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.markers import COMPARTMENTS
from gpu_restore.io.tables.bookkeeping import is_descriptive
from gpu_restore.markers.channel_names import words
from gpu_restore.markers.names import key

_DATA = tomllib.loads(Path(__file__).with_name("tools.toml").read_text(encoding="utf-8"))
STATISTICS = {kind: "|".join(forms) for kind, forms in _DATA["statistics"].items()}
_INTENSITY = r"(?:[ ._]*intensity)?"
PARTS = "|".join(sorted(COMPARTMENTS, key=len, reverse=True))
_PIECES = {
    "{name}": r"(?P<name>.+?)",
    "{part}": rf"(?P<part>(?:whole|entire)[ ._]?cell|{PARTS})",
    "{stat}": rf"(?:intensity[ ._]*)?(?P<stat>{'|'.join(STATISTICS.values())}){_INTENSITY}",
    "{_}": r"[ ._:-]+",
}
MICROMETRES = "(?:um|\u00e2?\u03bcm|microns?)"  # the second also as it looks when misdecoded


class Intensity(NamedTuple):
    name: str  # as the tool has it, with any dye
    compartment: str
    statistic: str | None  # "mean", "median" or "other"; None where the name does not say


@dataclass(frozen=True)
class Tool:
    name: str
    intensities: Sequence[str]
    signature: Sequence[str] = ()
    id: Sequence[str] = ()
    sample: Sequence[str] = ()
    core: Sequence[str] = ()
    before: str | None = None
    derived: str = "(?!)"
    micrometres: str = "(?!)"


TOOLS = [Tool(**fields) for fields in _DATA["tool"]]
GENERAL = Tool("", (), id=_DATA["general"]["id"], sample=_DATA["general"]["sample"])
POSITIONS = _DATA["general"]["positions"]


def find_tool(names: Sequence[str], where: str) -> tuple[Tool, dict[int, Intensity]]:
    """The tool whose spelling the most columns have, and those columns by their position."""
    fitting = (tool for tool in TOOLS if set(tool.signature) <= set(names))
    return max(((tool, _read(tool, names, where)) for tool in fitting), key=lambda it: len(it[1]))


def statistic_of(word: str) -> str | None:
    fitting = (kind for kind, forms in STATISTICS.items() if re.fullmatch(forms, word, re.I))
    return next(fitting, None)


def one_statistic(columns: Mapping[int, Intensity]) -> dict[int, Intensity]:
    """Those of the statistic that the most channels have: by preference means, and last medians."""
    channels = defaultdict(set)
    for each in columns.values():
        channels[each.statistic].add(each.name)
    best = max(("mean", None, "median"), key=lambda statistic: len(channels[statistic]))
    return {i: each for i, each in columns.items() if each.statistic == best}


def is_in_micrometres(names: Sequence[str], x: Sequence[int]) -> bool:
    """Whether the header says so of the positions."""
    if any(key(names[i]).endswith(("px", "pixels")) for i in x):
        return False
    said = any(re.search(tool.micrometres, name, re.I) for tool in TOOLS for name in names)
    return said or any(re.search(f"{MICROMETRES}$", key(names[i])) for i in x)


def halo_dyes(analysis_inputs: str) -> dict[str, str]:
    """Older HALO columns say only `Dye 1`; its settings say that this is DAPI."""
    return dict(re.findall(r"(?:^|;)(Dye \d+):([^;]+)", analysis_inputs))


def _read(tool: Tool, names: Sequence[str], where: str) -> dict[int, Intensity]:
    matched = {}
    for index, name in enumerate(names):
        match = next(filter(None, (_pattern(t).fullmatch(name) for t in tool.intensities)), None)
        if match and not re.search(tool.derived, name, re.I) and not is_descriptive(match["name"]):
            matched[index] = defaultdict(str, match.groupdict(""))
    objects = _compartments_of({said["object"] for said in matched.values()}, where)
    found = {}
    for index, said in matched.items():
        part = COMPARTMENTS[key(said["part"])] if said["part"] else objects[said["object"]]
        found[index] = Intensity(_unmangled(said["name"]), part, statistic_of(said["stat"]))
    if tool.before:
        channels = set(names[: names.index(tool.before)])
        found = {i: each for i, each in found.items() if each.name in channels}
    return found


def _compartments_of(objects: set[str], where: str) -> dict[str, str]:
    """CellProfiler's users name their objects freely."""
    parts = {}
    for name in objects:
        said = [COMPARTMENTS[word] for word in words(name) if word in COMPARTMENTS]
        parts[name] = min(said, key=lambda part: part == "cell", default="cell")
    if len(set(parts.values())) < len(objects):
        raise InputError(
            f"{where} measures the objects {', '.join(sorted(objects))}; name them Cells, Nuclei, "
            "Cytoplasm or Membrane, or export one of them."
        )
    return parts


@cache
def _pattern(template: str) -> re.Pattern[str]:
    for placeholder, piece in _PIECES.items():
        template = template.replace(placeholder, piece)
    return re.compile(template, re.IGNORECASE)


def _unmangled(name: str) -> str:
    """R's `CD8..Opal.520.` is `CD8 (Opal 520)`."""
    match = re.fullmatch(r"(.+)\.\.(.+)\.", name)
    return f"{match[1]} ({match[2].replace('.', ' ')})" if match else name.strip()
