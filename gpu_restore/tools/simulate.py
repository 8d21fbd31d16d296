"""Write a simulated cohort, and the truth about it."""

from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from gpu_restore.api.parameters import documented
from gpu_restore.errors import InputError
from gpu_restore.executor.opening import open_executor
from gpu_restore.executor.progress import bar
from gpu_restore.inputs.naming import as_names
from gpu_restore.inputs.types import AnyPath, Names
from gpu_restore.io.images.zarr_writer import ImageWriter, LabelWriter, create_image, create_labels
from gpu_restore.io.results.folder import claim, read_info, scratch
from gpu_restore.io.results.swap import Swap
from gpu_restore.io.sheets.sheet import write_sheet
from gpu_restore.markers.names import lookup
from gpu_restore.simulation.artefacts import ARTEFACTS, spoil
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.simulation.slide import PIXEL_SIZE, SimulatedSlide
from gpu_restore.window import Window, tiles

_CHUNK = 1024
_CORE_PITCH = 512  # pixels; a core then has about 180 cells
_LARGEST = 65_536  # 6 million cells, whose list is held in memory


@documented(
    out="The folder for the slides, their sheet and their truth.",
    slides="How many slides.",
    size="Their side in pixels, from 64 to 65,536.",
    channels="Their channels, from 2 to 60.",
    seed="Another seed gives other tissue.",
    tma="Make them adjacent sections of one tissue microarray; `replicates.csv` pairs the cores.",
    margin="The share of the width that is left as bare glass on each side.",
    artefacts='Any of "gradient" (twofold), "shading" (4 x 4 fields, corners at 60%), "fold", '
    '"hot-pixels" (0.1%) and "shift" (a second cycle, with its own DNA, 3 px to the right).',
)
def simulate(
    out: AnyPath,
    *,
    slides: int = 3,
    size: int = 1024,
    channels: int = 8,
    seed: int = 0,
    tma: bool = False,
    margin: float = 0.0,
    artefacts: Names = (),
    workers: int | None = None,
    progress: bool = False,
) -> Path:
    """Write square OME-Zarr slides with known cells, types and gains; return their sample sheet.

    `truth/` holds `<slide>.csv` (a row per cell), `<slide>.ome.zarr` (labels) and `gains.csv`.
    """
    _check("slides", slides, 1, 10_000)
    _check("size", size, 64, _LARGEST)
    _check("seed", seed, 0, 2**63 - 1)
    if tma and margin:
        raise InputError("A margin is for whole sections; drop it, or drop --tma.")
    kinds = [lookup(kind, ARTEFACTS, "--artefacts", "artefact") for kind in as_names(artefacts)]
    side = max(2, size // _CORE_PITCH)
    settings: dict[str, Any] = {"size": size, "channels": channels, "seed": seed, "margin": margin}
    names = [f"slide{number + 1}" for number in range(slides)]
    chunks = (min(size, _CHUNK),) * 2
    windows = list(tiles((size, size), chunks))

    with (
        claim(out, "simulation") as folder,
        scratch(folder) as work,
        open_executor("numpy", workers, local=True) as executor,
        bar("Simulate", progress, slides) as shown,
    ):
        gains, replicates = [], []
        for index, name in enumerate(names):
            slide = cohort_slide(index, **settings, grid=(side, side) if tma else None)
            store = f"{name}.ome.zarr"
            image = create_image(
                work / store,
                slide.shape,
                "uint16",
                slide.names + ["DAPI2"] * ("shift" in kinds),
                chunks,
                PIXEL_SIZE,
            )
            labels = create_labels(
                work / "truth" / store, slide.shape, "uint32", chunks, pixel_size=PIXEL_SIZE
            )
            executor.map(partial(_write_window, slide, kinds, image, labels), windows, shown.update)
            cells = slide.cells()
            core = cells.pop("Region")
            cells.insert(1, "Sample", f"{name}_" + core if tma else name)
            write_sheet(cells, work / "truth" / f"{name}.csv")
            gains += [(name, *pair) for pair in zip(slide.names, slide.gains, strict=True)]
            replicates += [(f"{name}_{patch.name}", patch.name) for patch in slide.patches]

        sheet = pd.DataFrame({"image": [f"{name}.ome.zarr" for name in names], "sample": names})
        write_sheet(sheet, work / "samples.csv")
        write_sheet(
            pd.DataFrame(gains, columns=["slide", "marker", "gain"]), work / "truth/gains.csv"
        )
        if tma:
            write_sheet(
                pd.DataFrame(replicates, columns=["sample", "group"]), work / "replicates.csv"
            )
        plain = {key: int(value) for key, value in settings.items()} | {"margin": float(margin)}
        _replace(Swap(folder, work), {**plain, "tma": bool(tma), "artefacts": kinds})
    return folder / "samples.csv"


def _check(name: str, value: int, lowest: int, highest: int) -> None:
    if not (isinstance(value, Integral) and lowest <= value <= highest):
        raise InputError(
            f"--{name} must be a whole number from {lowest} to {highest}, not {value}."
        )


def _write_window(
    slide: SimulatedSlide, kinds: list[str], image: ImageWriter, labels: LabelWriter, window: Window
) -> None:
    image.write(window, spoil(slide, kinds, window) if kinds else slide.render(window))
    for kind, array in zip(("cells", "nuclei"), slide.labels(window), strict=True):
        labels.write(kind, window, array)


def _replace(swap: Swap, settings: dict[str, Any]) -> None:
    """Swap an earlier simulation's files for the finished ones. The user's own files stay."""
    finished = sorted(path.name for path in swap.work.iterdir())
    earlier = read_info(swap.out, "simulation").get("files", [])
    for path in swap.out.iterdir():
        if path.name in earlier:
            swap.drop(path)
        elif path.name in finished:
            raise InputError(f"{path} is not from a simulation; move it, or name another folder.")
    for name in finished:
        swap.put(name)
    swap.commit("simulation", settings=settings, files=finished)
