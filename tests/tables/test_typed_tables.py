"""DataFrames, Parquet and AnnData."""

import io
import json
import pickle
from dataclasses import asdict

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from gpu_restore.errors import InputError
from gpu_restore.io.tables.table import open_table
from gpu_restore.markers.channel import Channel

VALUES = np.array([[0, 2.5], [3, 0], [5, 6]], np.float32)


def names(table):
    return [channel.name for channel in table.channels]


@pytest.mark.parametrize("stored", [False, True], ids=["DataFrame", "Parquet"])
def test_types_and_order_are_kept(tmp_path, stored):
    frame = pd.DataFrame(
        {
            "H2A": VALUES[:, 0],
            "H2A.X": [4, 5, 6],
            "sample": [2, 1, 2],
            "tumour": [True, False, True],
            "T": [0, 1, 1],
            "state": pd.Categorical([3, 4, 5]),
        },
        pd.Index(np.array([2**63 + 1, 5, 3], np.uint64), name="cell_id"),
    )
    before = frame.copy()
    frame.to_parquet(tmp_path / "a.parquet")
    table = pickle.loads(pickle.dumps(open_table(tmp_path / "a.parquet" if stored else frame)))
    cells = table.read()
    assert names(table) == ["H2A", "H2A.X"]
    assert cells.H2A.dtype == np.float32
    assert cells.iloc[:, :4].to_dict("list") == {
        "CellID": [2**63 + 1, 5, 3],
        "Sample": ["2", "1", "2"],
        "H2A": [0, 3, 5],
        "H2A.X": [4, 5, 6],
    }
    pd.testing.assert_frame_equal(frame, before)


def test_any_carried_object_can_be_written_to_parquet():
    frame = pd.DataFrame(
        {
            "CD3": pd.array([1.5, None, 2], "Float64"),
            "mixed": [1, "a", "b"],
            "lists": [[1], {"a": 1}, None],
            "bins": pd.cut([1, 2, 3], 2),
            "when": pd.to_datetime(["2020-01-01"] * 3),
        },
        [7, 7, 1],
    )
    cells = open_table(frame).read()
    cells.to_parquet(stream := io.BytesIO())
    assert list(pd.read_parquet(stream).mixed) == ["1", "a", "b"]
    np.testing.assert_array_equal(cells.CD3, [1.5, np.nan, 2])


def test_text_among_numbers_is_refused():
    with pytest.raises(InputError, match="row 2, column CD3: 'oops'"):
        open_table(pd.DataFrame({"CD3": [1.5, "oops", 2]})).read()


@pytest.mark.parametrize("rows", [0, 3])
def test_our_parquet_keeps_its_panel(tmp_path, rows):
    channels = [Channel("p53", marker=False, cycle=2), Channel("Score", compartment="ring")]
    columns = {
        "CellID": [4, 5, 6],
        "Sample": ["a", None, "b"],
        "p53": VALUES[:, 0],
        "Score": VALUES[:, 1],
        "Score_ring": [1, np.nan, 0],
        "Area": [1, 2, 3],
        "Excluded": ["", "ignored region", ""],
    }
    metadata = {"gpu_restore": json.dumps({"channels": [asdict(c) for c in channels]})}
    pq.write_table(pa.table(columns, metadata=metadata)[:rows], tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet")
    assert table.channels == channels
    text = {"Sample": "string"}
    expected = pd.read_parquet(tmp_path / "a.parquet").astype(text)
    pd.testing.assert_frame_equal(table.read().astype(text), expected, check_dtype=False)


def test_fingerprints_follow_the_data(write):
    frame = pd.DataFrame(VALUES, columns=["A", "B"])
    for make in (lambda f: f, lambda f: annotated(f.to_numpy())):
        assert open_table(make(frame)).fingerprint() == open_table(make(frame.copy())).fingerprint()
        assert open_table(make(frame)).fingerprint() != open_table(make(frame * 2)).fingerprint()
    before = open_table(write("A\n2\n")).fingerprint()
    assert open_table(write("A\n22\n")).fingerprint() != before


def annotated(matrix, **obs):
    index = pd.Index(["c1", "c2", "c3"], dtype=object)
    variables = pd.DataFrame(index=pd.Index(["DAPI", "CD3"], dtype=object))
    return anndata.AnnData(matrix, obs=pd.DataFrame(obs, index), var=variables)


@pytest.fixture(params=["memory", "file"])
def opened(request, tmp_path):
    def opened(data, **options):
        if request.param == "file":
            data.write_h5ad(tmp_path / "a.h5ad")
        return open_table(tmp_path / "a.h5ad" if request.param == "file" else data, **options)

    return opened


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata(opened, form):
    data = annotated(form(VALUES), depth_of_stain=[1.5, 2.5, 3.5], CD3=[1, 2, 3])
    data.obsm["spatial"] = np.array([[1, 2], [3, 4], [5, 6]])
    table = opened(data)
    assert names(table) == ["DAPI", "CD3"]
    cells = table.read()
    assert cells.CD3.dtype == np.float32
    assert cells.to_dict("list") == {
        "CellID": ["c1", "c2", "c3"],
        "DAPI": [0, 3, 5],
        "CD3": [2.5, 0, 6],
        "X_centroid": [1, 3, 5],
        "Y_centroid": [2, 4, 6],
        "depth_of_stain": [1.5, 2.5, 3.5],
        "CD3_input": [1, 2, 3],
    }


@pytest.mark.parametrize("markers", [None, ["DAPI", "CD3"]])
@pytest.mark.parametrize("obs", [["CD3"], ["Cell: CD8 mean", "Nucleus: CD8 mean"]])
def test_a_column_of_obs_is_never_a_channel(opened, obs, markers):
    table = opened(annotated(VALUES, **{name: [1.5, 2, 3] for name in obs}), markers=markers)
    assert table.positions == {"DAPI": 0, "CD3": 1}


def test_scimap_is_read_from_raw_because_its_x_is_logged(opened):
    data = annotated(
        VALUES.copy(),
        CellID=[1, 2, 1],
        imageid=pd.Categorical(["01", "01", "02"]),
        X_centroid=1.0,
        Y_centroid=2.0,
    )
    data.raw = data.copy()
    data.X, data.uns["all_markers"] = np.log1p(VALUES), ["DAPI", "CD3"]
    cells = opened(data[:, ["CD3"]].copy()).read()
    assert cells.to_numpy().tolist() == [
        [1, "01", 2.5, 1, 2],
        [2, "01", 0, 1, 2],
        [1, "02", 6, 1, 2],
    ]


def test_a_layer_in_place_of_x(opened):
    data = annotated(None)
    data.layers["counts"] = VALUES
    assert list(opened(data, layer="counts").read().CD3) == [2.5, 0, 6]
    with pytest.raises(InputError, match="no layer 'raw'; it has counts"):
        opened(data, layer="raw")
    with pytest.raises(InputError, match="X is empty"):
        opened(data)


def test_other_objects_are_refused():
    with pytest.raises(InputError, match="not list"):
        open_table(VALUES.tolist())


@pytest.mark.parametrize("dtype", [np.longdouble, ">f8", ">i4"])
def test_numbers_of_a_type_that_arrow_lacks(dtype):
    frame = pd.DataFrame({"CellID": [1, 2, 3], "Sample": [7, 7, 8], "CD3": [2, 4, 6]})
    table = open_table(frame.astype(dtype))
    assert table.fingerprint()
    assert table.read().to_dict("list") == open_table(frame).read().to_dict("list")
