import json

import numpy as np
import pytest
import shapely
from skimage.measure import points_in_poly

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.sheets.regions import read_regions, write_regions
from gpu_restore.tma.regions import Region, locate


def ring(left, top, side):
    right, bottom = left + side, top + side
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def feature(coordinates=None, kind="Polygon", **properties):
    geometry = {"type": kind, "coordinates": coordinates or [ring(0, 0, 10)]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8"):
        path = tmp_path / "drawn.geojson"
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        path.write_text(text, encoding=encoding)
        return read_regions(path)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_collection_a_list_and_one_feature_are_the_same(read, encoding):
    one = feature(name="Rand ä")
    for content in ({"type": "FeatureCollection", "features": [one]}, [one], one):
        [(name, geometry)] = read(content, encoding)
        assert name == "Rand ä"
        assert geometry.equals(shapely.box(0, 0, 10, 10))


def test_names_come_from_the_object_then_its_class_and_are_distinct(read):
    regions = read(
        [
            feature(name=" Left\u00a0side", classification={"name": "Tumor"}),
            feature(classification={"name": "Tumor", "color": [200, 0, 0]}),
            feature(name=" ", classification="tumor"),
            feature(classification={"names": ["Stroma", "Dense"]}),
            feature() | {"properties": None},
            feature()["geometry"],
            feature(name=7),
        ]
    )
    expected = ["Left side", "Tumor_1", "tumor_2", "Stroma: Dense", "Region5", "Region6", "7"]
    assert [region.name for region in regions] == expected


def test_missing_cores_and_cells_are_no_regions(read):
    regions = read(
        [
            feature(objectType="tmaCore", name="A-1", isMissing=False),
            feature(objectType="tmaCore", name="A-2", isMissing=True),
            feature(objectType="cell"),
            feature(object_type="detection"),
        ]
    )
    assert [region.name for region in regions] == ["A-1"]


def test_holes_and_several_parts(read):
    regions = read(feature([[ring(0, 0, 10), ring(4, 4, 2)], [ring(20, 0, 5)]], "MultiPolygon"))
    assert locate(regions, [1, 5, 15, 22, np.nan], [1, 5, 1, 1, 1]).tolist() == [0, -1, -1, 0, -1]


def test_outlines_that_cross_or_overlap_themselves_keep_all_their_area(read):
    bow = feature([[[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]])
    overlapping = feature([[ring(0, 0, 10)], [ring(5, 0, 10)]], "MultiPolygon")
    assert [region.geometry.area for region in read([bow, overlapping])] == [50, 150]


def test_points_and_lines_are_left_out_with_a_warning(read):
    with pytest.warns(InputWarning, match="2 of its objects have no area"):
        regions = read([feature([1, 2], "Point"), feature(), feature(ring(0, 0, 5), "LineString")])
    assert len(regions) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not plain GeoJSON"),
        ('{"type": "Feature", "geo', "not plain GeoJSON"),
        ([1, 2], "not GeoJSON"),
        ({"features": 3}, "not GeoJSON"),
        ({"a": 1}, "object 1 has no valid"),
        (feature() | {"properties": "x"}, "object 1 is not valid"),
        ([feature(), feature([[[0, 0], [1, 1]]])], "object 2 has no valid"),
        (feature([[["a", 0], [1, 1], [2, 0], ["a", 0]]]), "no valid"),
        (feature(kind="Circle"), "no valid"),
        (feature([[[0, 0], [float("nan"), 1], [2, 0], [0, 0]]]), "not a number"),
        (feature([1, 2], "Point"), "no area"),
    ],
)
def test_invalid_files_are_refused_by_name_and_cause(read, content, cause):
    with pytest.raises(InputError, match=f"drawn.geojson.*{cause}"):
        read(content)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.geojson: No such file"):
        read_regions(tmp_path / "absent.geojson")


def test_written_regions_read_back(tmp_path):
    holed = shapely.Polygon(ring(0.25, 0, 10), [ring(4, 4, 2)])
    regions = [Region('a "b" β', holed), Region("s_A1", holed | shapely.box(20, 0, 30, 5))]
    write_regions(regions, tmp_path / "r.geojson")
    assert read_regions(tmp_path / "r.geojson") == regions


@pytest.mark.parametrize("seed", range(5))
def test_locate_matches_scikit_image_and_the_smallest_region_wins(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    spokes = np.column_stack([np.cos(angles), np.sin(angles)])
    stars = [rng.uniform(0, 100, 2) + spokes * rng.uniform(5, 40, (12, 1)) for _ in range(6)]
    regions = [Region("", shapely.Polygon(star)) for star in stars]
    points = rng.uniform(0, 100, (3000, 2))
    expected = np.full(len(points), -1)
    for index in np.argsort([-region.geometry.area for region in regions]):
        expected[points_in_poly(points, stars[index])] = index
    assert np.array_equal(locate(regions, *points.T), expected)


def test_a_cell_on_a_shared_edge_is_in_one_region():
    regions = [Region("a", shapely.box(0, 0, 5, 5)), Region("b", shapely.box(5, 0, 10, 5))]
    assert locate(regions, [5, 0, 10], [2, 0, 5]).tolist() == [0, 0, 1]
    assert locate([], [1], [1]).tolist() == [-1]


def test_names_that_differ_in_a_sign_are_not_numbered(read):
    features = [feature(name=name) for name in ("HER2+", "HER2-")]
    found = read({"type": "FeatureCollection", "features": features})
    assert [region.name for region in found] == ["HER2+", "HER2-"]
