"""A header past a stated limit is refused before it costs much time or memory."""

import json
import resource

import numpy as np
import pandas as pd
import pytest
import tifffile

from gpu_restore import InputError
from tests.inputs.planted import NAMES, normalize, slide, table
from tests.pipeline.helpers import command, write_zarr


def zarr_of(folder, shape, chunks=(1, 64, 64)):
    path = write_zarr(folder / "a.zarr", slide(2)[0], NAMES)
    array = json.loads((path / "0/zarr.json").read_text())
    array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"] = shape, chunks
    (path / "0/zarr.json").write_text(json.dumps(array))
    return "run", path


def tiff_of(folder, description):
    tifffile.imwrite(
        folder / "a.tif", np.ones((8, 8), "u2"), description=description, metadata=None
    )
    return "run", folder / "a.tif"


def ome_of(folder, **sizes):
    sizes = {"X": 8, "Y": 8, "C": 1, "Z": 1, "T": 1} | sizes
    declared = " ".join(f'Size{axis}="{size}"' for axis, size in sizes.items())
    pixels = f'<Pixels DimensionOrder="XYCZT" Type="uint16" {declared}><TiffData/></Pixels>'
    return tiff_of(folder, f'<?xml version="1.0"?><OME><Image>{pixels}</Image></OME>')


def table_of(folder, count):
    names = [f"CD{i}" for i in range(count)]
    pd.DataFrame(np.random.default_rng(0).random((3, count)), columns=names).to_csv(
        folder / "a.csv", index=False
    )
    return "normalize", folder / "a.csv"


TOO_MUCH = {
    "a million channels": lambda folder: zarr_of(folder, [10**6, 64, 64]),
    "vast sides": lambda folder: zarr_of(folder, [4, 2**40, 2**40]),
    "tiny chunks": lambda folder: zarr_of(folder, [4, 10**5, 10**5], [1, 1, 1]),
    "OME planes": lambda folder: ome_of(folder, Z=10**8),
    "OME channels": lambda folder: ome_of(folder, C=10**6),
    "ImageJ planes": lambda folder: tiff_of(
        folder, "ImageJ=1.53\nimages=100000000\nchannels=100000000\n"
    ),
    "markers": lambda folder: table_of(folder, 3000),
    "columns": lambda folder: table_of(folder, 60_000),
}


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_past_a_limit(tmp_path, kind):
    done = command(*TOO_MUCH[kind](tmp_path), "-o", tmp_path / "out", preexec_fn=capped)
    assert done.returncode == 2 and "the limit is" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_column_of_ids_taken_for_samples():
    with pytest.raises(InputError, match="30,000 samples, and the limit is"):
        normalize(table(30_000).assign(Sample=np.arange(30_000)))
