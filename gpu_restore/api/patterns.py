"""`unmix`: subcellular patterns."""

from collections.abc import Mapping, Sequence

from gpu_restore.api.parameters import documented
from gpu_restore.inputs.types import (
    AnyPath,
    BackendName,
    ImageLike,
    Images,
    Markers,
    Scheduler,
    UnmixMethod,
)
from gpu_restore.steps.tiling import check_tile
from gpu_restore.pipeline.unmix.images import open_study
from gpu_restore.pipeline.unmix.study import Unmixing, unmix_study


@documented(
    sheet="A file or DataFrame with `image`, and any of `sample`, `pattern`, `channel`, `mask` and "
    "`markers`; an image, or a list of them that are a sample each; or a dict from samples to an "
    "image or a list of them.",
    channel="The name of the tagged channel.",
    patterns="The number of basic patterns. By default it is estimated.",
    method='"lda", "basis" or "supervised". "auto" is supervised if the sheet names patterns, '
    'else "lda".',
    per_cell="Treat each cell of the sheet's masks as a sample.",
)
def unmix(
    sheet: Images | Mapping[str, ImageLike | Sequence[ImageLike]],
    out: AnyPath | None = None,
    *,
    channel: str | None = None,
    nuclear: str | None = None,
    markers: Markers | None = None,
    patterns: int | None = None,
    method: UnmixMethod = "auto",
    per_cell: bool = False,
    backend: BackendName = "auto",
    tile: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    progress: bool = False,
) -> Unmixing:
    """Find the basic subcellular patterns of a set of images, and each sample's share of each."""
    arguments = dict(locals())
    check_tile(tile)
    study = open_study(sheet, channel, nuclear, markers, patterns, method, per_cell)
    return unmix_study(study, arguments)
