"""How each tool spells the mean intensity of a marker in a compartment."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpu_restore.io.markers import COMPARTMENTS
from gpu_restore.io.tables.bookkeeping import is_descriptive
from gpu_restore.names import key


class Intensity(NamedTuple):
    name: str  # as the tool has it, with any dye
    compartment: str


_PART = r"(?P<part>Nucleus|Cytoplasm|Membrane|Cell)"
# R turns every space and bracket into a dot, and Python users turn them into underscores.
_GAP = r"[ ._]+"
_SPELLINGS = {
    "inForm": [
        rf"(?:Entire{_GAP})?{_PART}{_GAP}(?P<name>.+?)[ ._]Mean"
        rf"{_GAP}\(?(?:Normalized|Raw|Counts|Total|Optical|OD)\b.*",
        # phenoptr drops the units.
        rf"(?:Entire )?{_PART} (?P<name>.+) Mean",
    ],
    "HALO": [rf"(?P<name>.+?)[ ._]{_PART}{_GAP}Intensity"],
    "CellProfiler": [r"Intensity_MeanIntensity_(?P<name>.+)"],
    "QuPath": [
        rf"(?P<name>.+): {_PART}: Mean",
        rf"{_PART}: (?P<name>.+?):? mean",
        r"(?P<name>.+): Mean",
        rf"(?P<name>.+)\.\.{_PART}\.\.Mean",
        rf"{_PART}\.\.(?P<name>.+?)\.+mean",
    ],
}
# QuPath's smoothed and texture features repeat the spelling of the real ones.
_DERIVED = re.compile(r"^(Smoothed|Delaunay)\b| per pixel: ", re.I)
_SUFFIX = re.compile(
    r"(?P<name>.+)_(?P<part>cell|nucleus|nuclei|nuc|ring|cytoplasm|cyto|membrane)(?:(?:Ring)?Mask)?",
    re.I,
)


def vendor_intensities(names: Sequence[str]) -> dict[int, Intensity]:
    """The intensity columns, by position; none if the table is no vendor's."""
    readings = [_read(names, patterns) for patterns in _SPELLINGS.values()]
    return max(readings, key=len)


def _read(names: Sequence[str], patterns: Sequence[str]) -> dict[int, Intensity]:
    found = {}
    for index, name in enumerate(names):
        for pattern in patterns:
            if match := re.fullmatch(pattern, name, re.I):
                part = match.groupdict().get("part", "cell")
                found[index] = Intensity(_unmangle(match["name"]), COMPARTMENTS[key(part)])
                break
    return {
        index: one
        for index, one in found.items()
        if not _DERIVED.search(names[index]) and not is_descriptive(one.name)
    }


def _unmangle(name: str) -> str:
    """R's `CD8..Opal.520.` is `CD8 (Opal 520)`."""
    match = re.fullmatch(r"(.+)\.\.(.+)\.", name)
    return f"{match[1]} ({match[2].replace('.', ' ')})" if match else name.strip()


def plain_intensity(name: str) -> Intensity:
    """`CD8`, our `CD8_nucleus`, or an older mcquant's `CD8_cellMask`."""
    match = _SUFFIX.fullmatch(name)
    if match:
        return Intensity(match["name"], COMPARTMENTS[key(match["part"])])
    return Intensity(name, "cell")


def halo_dyes(analysis_inputs: str) -> dict[str, str]:
    """Older HALO columns say only `Dye 1`; its settings say that this is DAPI."""
    return dict(re.findall(r"(?:^|;)(Dye \d+):([^;]+)", analysis_inputs))
