"""Servers that stumble, hide what they lack, or want no credentials."""

import os
import subprocess
import sys

import pytest

from gpu_restore.errors import InputError
from gpu_restore.io.images import open_image
from tests.images.helpers import assert_reads, pixels, whole, write_ome_zarr
from tests.images.server import serving

READ = (
    "import sys; from gpu_restore.io.images import open_image; from gpu_restore import Window;"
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
    return int(subprocess.check_output(command, env=known | environment, timeout=40))


@pytest.mark.parametrize("fault", ["busy", "cut"])
def test_one_bad_answer_is_asked_for_again(server, fault):
    server.once = [fault] * 2
    assert (whole(open_image(server.image)) == server.data).all()
    assert not server.once and not server.heads


def test_a_stalled_answer_is_given_up_and_asked_for_again(server):
    server.once = ["stalled"]
    total = total_in_a_new_process(server.image, TENSORSTORE_CURL_LOW_SPEED_TIME_SECONDS="1")
    assert total == server.data.sum() and not server.once


def test_403_for_what_is_absent(server):
    server.absent = 403
    assert_reads(open_image(server.image), server.data)


def test_403_for_everything_is_not_blank_glass(server):
    image, server.query = open_image(server.image), "?expired"
    with pytest.raises(InputError, match="went away"):
        whole(image)


def test_a_public_bucket_needs_no_credentials(server, tmp_path):
    server.absent = 403
    only_here = {"AWS_ENDPOINT_URL": server.url, "AWS_EC2_METADATA_DISABLED": "true"}
    nowhere = dict.fromkeys(
        ["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"], str(tmp_path / "none")
    )
    assert total_in_a_new_process("s3://bucket/a.zarr", **only_here, **nowhere) == server.data.sum()
    assert not server.authorized
