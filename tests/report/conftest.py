import pytest

from gpu_restore.report import embedding
from tests.report.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module", autouse=True)
def small_embedding():
    """t-SNE would be most of the time of these tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedding, "_CELLS", (60, 60))
        yield
