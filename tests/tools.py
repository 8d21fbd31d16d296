import os

import pytest


def require(lack):
    """Skip a test for the lack of a tool, if there is one. CI has to have every tool."""
    if lack and os.environ.get("CI") == "true":
        pytest.fail(f"{lack}, and CI may not skip its tests")
    if lack:
        pytest.skip(lack)


def validate_zarr_store(path):
    # Not at the top: the GPU check collects every module on nodes that have only pytest.
    import yaozarrs

    yaozarrs.validate_zarr_store(path)
