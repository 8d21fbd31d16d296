"""Servers that stumble, hide what they lack, or want no credentials."""

import os
import re
import shutil
import subprocess
import sys
import threading

import pytest
import zarr

from gpu_restore.errors import InputError
from gpu_restore.io.images.chunked import RETRIES
from gpu_restore.io.images.opening import open_image, open_mask
from tests.images.helpers import assert_reads, pixels, whole, write_ome_zarr
from tests.images.server import serving

READ = (
    "import sys; from gpu_restore.io.images.opening import open_image;"
    "from gpu_restore import Window;"
    "image = open_image(sys.argv[1]); print(image.read([0, 1, 2], Window.whole(image.shape)).sum())"
)


@pytest.fixture
def server(tmp_path):
    data = pixels()
    data[2] = 0  # so its chunks are absent
    write_ome_zarr(tmp_path / "bucket/a.zarr", data)
    with serving(tmp_path) as server:
        server.data, server.image = data, f"{server.url}/bucket/a.zarr"
        yield server


def total_in_a_new_process(source, **environment):
    known = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    command = [sys.executable, "-c", READ, source]
    options = {"env": known | environment, "stderr": subprocess.PIPE, "text": True}
    return int(subprocess.check_output(command, timeout=40, **options))


@pytest.mark.parametrize("fault", ["busy", "cut"])
def test_one_bad_answer_is_asked_for_again(server, fault):
    server.once = [fault] * 2
    assert (whole(open_image(server.image)) == server.data).all()
    assert not server.once and not server.heads


def test_a_server_that_is_busy_for_ten_seconds_is_waited_for(tmp_path):
    write_ome_zarr(tmp_path / "a.zarr", pixels())
    with serving(tmp_path, RETRIES) as server:
        image, server.failing = open_image(f"{server.url}/a.zarr"), True
        threading.Timer(10, setattr, (server, "failing", False)).start()
        assert (whole(image) == pixels()).all()


def test_a_stalled_answer_is_given_up_and_asked_for_again(server):
    server.once = ["stalled"]
    total = total_in_a_new_process(server.image, TENSORSTORE_CURL_LOW_SPEED_TIME_SECONDS="1")
    assert total == server.data.sum() and not server.once


def test_403_for_what_is_absent(server):
    server.absent = 403
    assert_reads(open_image(server.image), server.data)
    assert sum(bool(re.search("[0-9a-f]{32}$", path)) for path in server.asked) == 1


def test_403_for_everything_is_not_blank_glass(server):
    image, server.query = open_image(server.image), "?expired"
    with pytest.raises(InputError, match="went away"):
        whole(image)


@pytest.mark.parametrize("shards", [None, (1, 64, 64)])
@pytest.mark.parametrize(
    ("absent", "status"), [(404, 401), (404, 403), (404, 410), (403, 401), (403, 410)]
)
@pytest.mark.parametrize("denied", ["/c/1/1/1$", "/c/1/"])
def test_a_denied_chunk_is_not_blank_glass(server, tmp_path, shards, absent, status, denied):
    write_ome_zarr(tmp_path / "bucket/a.zarr", server.data, shards=shards)
    server.absent, server.ranges = absent, True
    assert_reads(open_image(server.image), server.data)
    server.refused = {denied: status}
    with pytest.raises(InputError, match=f"HTTP {status}"):
        whole(open_image(server.image))


@pytest.mark.parametrize("status", [401, 403, 410])
@pytest.mark.parametrize("denied", ["/labels/", "/cells/zarr.json", "/cells/full/c/0/1/1"])
def test_a_denied_mask_is_not_blank_nor_replaced_by_its_image(server, tmp_path, status, denied):
    path, ids = tmp_path / "bucket/a.zarr", pixels((1, 70, 90), seed=1)
    write_ome_zarr(path, server.data[:1], names=None)
    write_ome_zarr(path / "labels/cells", ids, names=None)
    zarr.open_group(path / "labels").attrs["ome"] = {"labels": ["cells"]}
    assert_reads(open_mask(server.image, (70, 90)), ids)
    server.refused = {denied: status}
    with pytest.raises(InputError, match=f"HTTP {status}"):
        whole(open_mask(server.image, (70, 90)))


def test_denied_chunks_in_folders_are_not_sought_under_other_names(server, tmp_path):
    nested = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    path = write_ome_zarr(tmp_path / "bucket/a.zarr", server.data, version=2, **nested)
    metadata = path / "full/.zarray"
    metadata.write_text(metadata.read_text().replace('"dimension_separator": "/",', ""))
    assert "separator" not in metadata.read_text()
    assert_reads(open_image(server.image), server.data)
    server.refused = {r"/full/\d/": 403}
    with pytest.raises(InputError, match="HTTP 403"):
        whole(open_image(server.image))


def test_a_server_that_forbids_names_with_a_dot_first(server, tmp_path):
    shutil.copytree(tmp_path / "bucket/a.zarr", tmp_path / "scenes.zarr/0")
    server.refused = {r"/\.": 403}
    assert_reads(open_image(f"{server.url}/scenes.zarr"), server.data)


def test_a_public_bucket_needs_no_credentials(server, tmp_path):
    server.absent = 403
    only_here = {"AWS_ENDPOINT_URL": server.url, "AWS_EC2_METADATA_DISABLED": "true"}
    nowhere = dict.fromkeys(
        ["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"], str(tmp_path / "none")
    )
    assert total_in_a_new_process("s3://bucket/a.zarr", **only_here, **nowhere) == server.data.sum()
    assert not server.authorized
    server.absent, server.refused = 404, {"/c/1/1/1": 403}
    with pytest.raises(subprocess.CalledProcessError) as failure:
        total_in_a_new_process("s3://bucket/a.zarr", **only_here, **nowhere)
    assert "cannot be fetched: HTTP 403" in failure.value.stderr
