"""The simulated cell types, and the antibodies that stain them."""

from collections.abc import Mapping
from numbers import Integral
from typing import NamedTuple

from gpu_restore.errors import InputError


class CellType(NamedTuple):
    name: str
    size: float  # nucleus width, over the slide's typical one
    elongation: float  # long axis over short axis
    cytoplasm: float  # its depth, over the typical nucleus width
    dna: float  # compact nuclei stain more brightly


TYPES = (
    CellType("Tumour", 1.12, 1.25, 0.36, 0.85),
    CellType("Fibroblast", 0.9, 2.0, 0.28, 0.9),
    CellType("Endothelial", 0.9, 1.7, 0.26, 0.95),
    CellType("Macrophage", 0.98, 1.35, 0.34, 0.9),
    CellType("Helper T", 0.84, 1.1, 0.22, 1.2),
    CellType("Cytotoxic T", 0.84, 1.1, 0.22, 1.2),
    CellType("Regulatory T", 0.84, 1.1, 0.22, 1.2),
    CellType("B cell", 0.84, 1.1, 0.22, 1.2),
)
TYPE_NAMES = tuple(kind.name for kind in TYPES)


class Marker(NamedTuple):
    name: str
    nuclear: bool
    chances: Mapping[str, float]  # for each type, the share of its cells that are positive


def _on(*types: str, chance: float = 1.0) -> dict[str, float]:
    return dict.fromkeys(types, chance)


_STROMA = TYPE_NAMES[1:3]
_IMMUNE = TYPE_NAMES[3:]
_LYMPHOID = TYPE_NAMES[4:]
_T = TYPE_NAMES[4:7]

# A smaller panel is the start of this one, so the most telling markers come first.
_CHANCES = {
    "PanCK": _on("Tumour"),
    "CD45": _on(*_IMMUNE),
    "CD3": _on(*_T),
    "aSMA": _on("Fibroblast"),
    "Ki67": _on("Tumour", chance=0.3) | _on(*_LYMPHOID, chance=0.1),
    "CD8": _on("Cytotoxic T"),
    "CD68": _on("Macrophage"),
    "CD20": _on("B cell"),
    "CD4": _on("Helper T", "Regulatory T"),
    "CD31": _on("Endothelial"),
    "FOXP3": _on("Regulatory T"),
    "ECAD": _on("Tumour", chance=0.9),
    "Vimentin": _on(*_STROMA, "Macrophage"),
    "CK19": _on("Tumour", chance=0.75),
    "CK5": _on("Tumour", chance=0.25),
    "HER2": _on("Tumour", chance=0.5),
    "ER": _on("Tumour", chance=0.55),
    "PD1": _on(*_T, chance=0.35),
    "CD163": _on("Macrophage", chance=0.6),
    "CK7": _on("Tumour", chance=0.7),
    "CK8": _on("Tumour", chance=0.8),
    "CK14": _on("Tumour", chance=0.2),
    "CK17": _on("Tumour", chance=0.2),
    "PR": _on("Tumour", chance=0.35),
    "PDL1": _on("Tumour", chance=0.15) | _on("Macrophage", chance=0.4),
    "CD45RO": _on(*_T, chance=0.6),
    "CD45RA": _on("B cell") | _on(*_T, chance=0.3),
    "CD11b": _on("Macrophage", chance=0.8),
    "CD11c": _on("Macrophage", chance=0.5),
    "CD14": _on("Macrophage", chance=0.85),
    "CD16": _on("Macrophage", chance=0.45),
    "CD206": _on("Macrophage", chance=0.4),
    "HLA-DR": _on("Macrophage", "B cell"),
    "CD19": _on("B cell"),
    "CD21": _on("B cell", chance=0.6),
    "CD79a": _on("B cell"),
    "PAX5": _on("B cell"),
    "CD2": _on(*_T),
    "CD5": _on(*_T, chance=0.9),
    "CD7": _on(*_T, chance=0.8),
    "CD25": _on("Regulatory T") | _on("Helper T", chance=0.15),
    "CD27": _on(*_LYMPHOID, chance=0.5),
    "CD57": _on("Cytotoxic T", chance=0.3),
    "CD103": _on("Cytotoxic T", chance=0.4),
    "GZMB": _on("Cytotoxic T", chance=0.5),
    "LAG3": _on(*_T, chance=0.15),
    "TIM3": _on(*_T, "Macrophage", chance=0.2),
    "CD34": _on("Endothelial"),
    "vWF": _on("Endothelial", chance=0.8),
    "PDGFRB": _on("Fibroblast", chance=0.8),
    "FAP": _on("Fibroblast", chance=0.5),
    "Desmin": _on("Fibroblast", chance=0.3),
    "EpCAM": _on("Tumour", chance=0.9),
    "EGFR": _on("Tumour", chance=0.3),
    "CD44": _on("Tumour", chance=0.3) | _on(*_IMMUNE, chance=0.7),
    "GATA3": _on("Tumour", chance=0.6),
    "AR": _on("Tumour", chance=0.3),
    "p53": _on("Tumour", chance=0.4),
    "PCNA": _on("Tumour", chance=0.45) | _on(*_LYMPHOID, chance=0.15),
}
_NUCLEAR = {"Ki67", "FOXP3", "ER", "PR", "PAX5", "GATA3", "AR", "p53", "PCNA"}
_PANEL = (
    Marker("DAPI", True, _on(*TYPE_NAMES)),
    *(Marker(name, name in _NUCLEAR, chances) for name, chances in _CHANCES.items()),
)


def panel(channels: int) -> tuple[Marker, ...]:
    """DAPI, then `channels - 1` markers."""
    if not (isinstance(channels, Integral) and 2 <= channels <= len(_PANEL)):
        raise InputError(f"A simulated panel has 2 to {len(_PANEL)} channels, not {channels}.")
    return _PANEL[:channels]
