import pytest

from gpu_restore.pipeline import evaluate
from gpu_restore.pipeline.report import write
from tests.pipeline.helpers import small_slide


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """The report has its own tests, and would be most of the time of these."""
    for module in (write, evaluate):
        monkeypatch.setattr(module, "write_report", lambda *_: None)


@pytest.fixture(scope="session")
def slides(tmp_path_factory):
    """Three small slides that no test may change."""
    folder = tmp_path_factory.mktemp("slides")
    return [small_slide(folder, index) for index in range(3)]
