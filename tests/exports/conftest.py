import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile

import gpu_restore

NAMES = ["DAPI", "CD4", "CD8 (a/b)"]
SHAPE = (200, 240)


def make_slide(folder, name, gain, first_id=1, names=NAMES):
    """480 square cells, each bright in one of two markers."""
    random = np.random.default_rng(gain)
    grid = np.arange(480, dtype=np.uint64).reshape(20, 24)
    mask = np.kron(first_id + 3 * grid, np.pad(np.ones((7, 7), np.uint64), (1, 2)))
    kind = random.integers(0, 2, grid.shape)
    levels = np.stack([np.ones(grid.shape), kind, 1 - kind]) * 900 + 60
    levels = np.kron(levels * random.lognormal(0, 0.15, levels.shape), np.ones((10, 10)))
    image = random.poisson(gain * levels[: len(names)]).astype(np.uint16)
    about = {"axes": "CYX", "Channel": {"Name": names}, "PhysicalSizeX": 0.5}
    tifffile.imwrite(folder / f"{name}.ome.tif", image, photometric="minisblack", metadata=about)
    tifffile.imwrite(folder / f"{name}.mask.tif", mask)
    return {"image": str(folder / f"{name}.ome.tif"), "mask": str(folder / f"{name}.mask.tif")}


def write_regions(path, **shapes):
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"name": name}}
        for name, shape in shapes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Slide `a` is one sample; `b` has two regions, cells outside both, and 64-bit ids."""
    folder = tmp_path_factory.mktemp("cohort")
    left, right = (
        shapely.Polygon([(0, 0), (93, 0), (123, 200), (0, 200)]),
        shapely.box(152, 0, 240, 200),
    )
    regions = write_regions(folder / "regions.geojson", left=left, right=right)
    sheet = pd.DataFrame(
        [
            {**make_slide(folder, "a", 1), "patient id": "=001"},
            {**make_slide(folder, "b", 4, 2**63), "regions": regions},
        ]
    )
    sheet.to_csv(folder / "sheet.csv", index=False)
    (folder / "gates.csv").write_text("sample,marker,threshold\nb_right,CD4,1500\n")
    rules = pd.DataFrame({"group": ["all"], "phenotype": ["Helper"], "CD4": ["pos"]})
    options = {"gates": folder / "gates.csv", "cell_types": rules, "clusters": 3}
    return gpu_restore.run(folder / "sheet.csv", folder / "out", backend="numpy", **options)


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    """Panels that differ, and a slide with no cells."""
    folder = tmp_path_factory.mktemp("uneven")
    rows = [make_slide(folder, "full", 1), make_slide(folder, "short", 2, names=NAMES[:2])]
    rows.insert(0, make_slide(folder, "blank", 3))
    tifffile.imwrite(rows[0]["mask"], np.zeros(SHAPE, np.uint8))
    with pytest.warns(gpu_restore.InputWarning, match="No cells"):
        return gpu_restore.run(pd.DataFrame(rows), folder / "out", backend="numpy")
