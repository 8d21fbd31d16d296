"""`unmix`: subcellular patterns."""

from gpu_restore.api.parameters import takes
from gpu_restore.inputs.options import UnmixOptions
from gpu_restore.pipeline.unmix.study import Unmixing, unmix_study


@takes(
    UnmixOptions,
    sheet="A file or DataFrame with `image`, and any of `sample`, `pattern`, `channel`, `mask` and "
    "`markers`; an image, or a list of them that are a sample each; or a dict from samples to an "
    "image or a list of them.",
    channel="The name of the tagged channel.",
    patterns="The number of basic patterns. By default it is estimated.",
    method='"lda", "basis" or "supervised". "auto" is supervised if the sheet names patterns, '
    'else "lda".',
    per_cell="Treat each cell of the sheet's masks as a sample.",
)
def unmix(options: UnmixOptions) -> Unmixing:
    """Find the basic subcellular patterns of a set of images, and each sample's share of each."""
    return unmix_study(options)
