"""Imaging mass cytometry: a `.mcd` file of several acquisitions, or one acquisition's `.txt`."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu_restore.io.images.image import Image, as_damage
from gpu_restore.io.images.whole import Whole

IMC_HEADER = "Start_push\t"


def is_imc_text(path: Path) -> bool:
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(IMC_HEADER)) == IMC_HEADER.encode()


def acquisitions(path: Path) -> dict[int, Any]:
    """For each acquisition that has pixels, what opens it."""
    return {n: partial(_open_acquisition, path, each) for n, each in _listed(path).items()}


def _open_acquisition(path: Path, found: Any, source: str, planes: int | None) -> Image:
    shape = found.num_channels, found.height_px, found.width_px
    image = Whole(source, path, shape, np.float32, partial(_read_mcd, path, found.id))
    image.describe(_names(found), found.pixel_size_x_um)
    return image


def open_imc_text(path: Path) -> Image:
    from readimc import TXTFile

    with as_damage(path), TXTFile(path) as file:
        names, pixels = _names(file), file.read_acquisition()
        if np.isnan(pixels[-1, -1, -1]):
            raise ValueError("its last line is cut short")
    image = Whole(str(path), path, pixels.shape, np.float32, partial(_read_text, path))
    image.describe(names, None)
    return image


def _listed(path: Path) -> dict[int, Any]:
    from readimc import MCDFile

    with as_damage(path), MCDFile(path) as file:
        # An acquisition that was drawn and never run has no data.
        return {
            each.id: each
            for slide in file.slides
            for each in slide.acquisitions
            if int(each.metadata["DataEndOffset"]) > int(each.metadata["DataStartOffset"])
        }


def _names(acquisition: Any) -> list[str]:
    """With their metals, as the instrument writes them."""
    pairs = zip(acquisition.channel_labels, acquisition.channel_names, strict=True)
    return [f"{label}({metal}Di)" if label else f"{metal}Di" for label, metal in pairs]


def _read_mcd(path: Path, number: int) -> np.ndarray:
    from readimc import MCDFile

    with MCDFile(path) as file:
        # Instruments cut the last shot short, or count its last byte in. Neither is damage.
        warnings.filterwarnings("ignore", "MCD file .* adjusting data size")
        return file.read_acquisition(_listed(path)[number], strict=False)


def _read_text(path: Path) -> np.ndarray:
    from readimc import TXTFile

    with TXTFile(path) as file:
        return file.read_acquisition()
