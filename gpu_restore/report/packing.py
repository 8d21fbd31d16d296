"""Compact text for the page's data; `assets/unpack.js` reads it back."""

import base64
import json
import math
import zlib
from typing import Any

import numpy as np


def pack(content: Any) -> str:
    text = json.dumps(content, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode(), 4)).decode()


def raster(codes: np.ndarray) -> dict[str, Any]:
    """A grid of small whole numbers, a character each, which `pack` shrinks as well as PNG."""
    characters = (codes + ord("0")).astype("<u2").tobytes().decode("utf-16-le")
    return {"width": codes.shape[1], "height": codes.shape[0], "codes": characters}


def picture(brightness: np.ndarray, quality: int = 75) -> str:
    """A grey picture, from 0 to 1, as a data URL."""
    from imagecodecs import jpeg8_encode

    levels = np.rint(np.nan_to_num(brightness).clip(0, 1) * 255).astype(np.uint8, order="C")
    encoded = jpeg8_encode(levels, level=quality, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(encoded).decode()


def number(value: float, digits: int = 17) -> float | None:
    """JSON has no NaN."""
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
