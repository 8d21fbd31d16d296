"""Where the CUDA C++ is, and how it is compiled."""

import re
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
# Inside the package in a wheel, and beside it in a checkout.
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

# A multiply and an add are fused only where a kernel says fmaf, so they round as on the CPU.
OPTIONS = ("--std=c++17", "--fmad=false")


def source_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.cu"))


def source_text(name: str) -> str:
    """A source with its headers written in, for CuPy's cache does not notice a changed header."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        text = (FOLDER / file).read_text(encoding="utf-8").replace("#pragma once", "")
        return re.sub(r'^#include "(.+)"', lambda match: expand(match[1]), text, flags=re.M)

    return expand(f"{name}.cu")
