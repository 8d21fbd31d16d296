"""Ids of a mask that lie on several distant cells, whose means would belong to none of them."""

from collections.abc import Iterable, Mapping

import numpy as np

from gpu_restore.errors import InputError

_LEAST_FILL = 0.15  # of the ellipse with the same moments; two discs seven widths apart fill this
_LONGEST = 10  # times the side of the usual cell
_TOLERATED = 0.02  # the share of such ids that may be real cells, such as neurons


def count_scattered(batches: Iterable[Mapping], dtype: np.dtype, where: str) -> int:
    """Count such ids in a cell table. Refuse the mask if they are many, or if its ids ran out."""
    names = "CellID", "Area", "MajorAxisLength", "MinorAxisLength"
    columns = [[np.asarray(batch[name].to_numpy(), float) for name in names] for batch in batches]
    ids, area, major, minor = np.hstack(columns)
    if not len(ids):
        return 0
    is_thin = area < _LEAST_FILL * np.pi / 4 * major * minor
    count = np.count_nonzero(is_thin & (major > _LONGEST * np.sqrt(np.median(area))))
    ran_out = dtype.kind in "iu" and ids.max() == np.iinfo(dtype).max
    if count > (0 if ran_out else max(2, _TOLERATED * len(ids))):
        cause = f"{dtype} has too few ids" if ran_out else "ids were used again in each tile"
        raise InputError(
            f"{where}: {count:,} of its {len(ids):,} ids lie on several distant cells, as if "
            f"{cause}. Save the mask as uint32, with an id of its own for every cell."
        )
    return int(count)
