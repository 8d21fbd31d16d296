import pytest

import gpu_restore
from gpu_restore.simulation.cohort import cohort_slide


@pytest.fixture(scope="session")
def slides():
    """The pixels of two slides, and their channels' names."""
    made = [cohort_slide(index, size=420, channels=6) for index in range(2)]
    return {f"s{i}": slide.render() for i, slide in enumerate(made)}, made[0].names


@pytest.fixture(scope="session")
def whole_run(slides):
    images, names = slides
    rules = {"T cell": {"CD3": "pos"}}
    options = {"clusters": 4, "cell_types": rules, "report": False, "backend": "numpy"}
    return gpu_restore.run(images, markers=names, **options)
