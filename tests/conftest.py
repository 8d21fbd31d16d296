import os
from pathlib import Path

import pytest

from gpu_restore.backends import get_backend


@pytest.fixture(params=["numpy"])
def backend(request):
    return get_backend(request.param)


@pytest.fixture(scope="session")
def data():
    """The folder of public data."""
    if not os.environ.get("GPU_RESTORE_DATA"):
        pytest.skip("GPU_RESTORE_DATA is not set")
    return Path(os.environ["GPU_RESTORE_DATA"]).resolve()
