"""Tell by its name a column that describes a cell from one that measures a marker."""

import re
from collections.abc import Sequence

from gpu_restore.names import key, words

# In order of preference, in any case or punctuation.
ID_NAMES = ("CellID", "Object ID", "Object", "ObjectNumber", "cell_label", "ID")
SAMPLE_NAMES = (
    *("Sample", "Sample Name", "imageid", "sample_id", "Image", "Image Location"),
    *("Image File Name", "scene"),
)
X_NAMES = (
    *("X_centroid", "Centroid X px", "Centroid X \xb5m", "Centroid X", "Cell X Position"),
    *("Cell X", "centroid-1", "column_centroid", "X_position", "Pos_X", "Location_Center_X", "x"),
)
Y_NAMES = (
    *("Y_centroid", "Centroid Y px", "Centroid Y \xb5m", "Centroid Y", "Cell Y Position"),
    *("Cell Y", "centroid-0", "row_centroid", "Y_position", "Pos_Y", "Location_Center_Y", "y"),
)

# No marker has one of these words in its name.
_ANYWHERE = frozenset(
    words("""
    area areas perimeter centroid eccentricity solidity extent orientation circularity roundness
    convexity compactness elongation diameter radius caliper feret axis length width height
    volume size bbox euler moments inertia distance dist density neighbors neighbours
    neighborhood neighbourhood position coord coords coordinate coordinates location xmin xmax
    ymin ymax cluster clusters metacluster leiden louvain kmeans phenograph flowsom umap tsne
    pca phenotype celltype classification classifier annotation category label labels batch
    slide sample patient donor subject specimen roi fov tile region scene image imageid tma
    replicate condition treatment timepoint cohort barcode unnamed index idx confidence
    probability prob score ratio fraction percent excluded qc positive negative gate gated
    comment comments notes
    """)
)
# These also occur in markers' names (MHC class II, H2A.X, collagen type IV, mast cell tryptase,
# ID2), so they count only in a name that has no other word.
_ALONE = frozenset(
    words("""
    x y z xc yc cx cy row col column cell cells object nucleus nuclei cytoplasm membrane id name
    class type group core well plate field frame spot section tissue tumor tumour stroma case
    run lab parent level number num no nr n count counts total mean sum min max center centre
    pos global local spatial px pixel pixels um \u03bcm micron microns mm time date day week
    year age sex gender stage grade status response survival weight dose note mask cycle round
    angle major minor depth slice source file path of in is keep valid
    """)
)
_LOOKALIKES = re.compile(r"id[1-4]|cy\d+( \d+)?|col\d+|pc[1-9]\d{2,}|nr\d.*|cx\d+|min\d+|max")
_STATISTIC = re.compile(
    r".+ (id|pos|neg|call|class|status|median|std|sd|stdev|var|variance|min|max|sum)"
    r"|(is|has|n|num|pct|log 1 p) .+|pc \d+"
)


def find_column(wanted: Sequence[str], names: Sequence[str]) -> int | None:
    keys = [key(name) for name in names]
    for name in wanted:
        if name in names:
            return names.index(name)
        if key(name) in keys:
            return keys.index(key(name))
    return None


def is_bookkeeping(name: str) -> bool:
    parts = words(name)
    letters = [part for part in parts if not part.isdigit()]
    if not parts or _ANYWHERE.intersection(parts) or name.endswith(("+", "-")):
        return True
    if _LOOKALIKES.fullmatch(key(name)):
        return False
    if key(name) in {key(known) for known in (*ID_NAMES, *X_NAMES, *Y_NAMES)}:
        return True
    return bool((letters and _ALONE.issuperset(letters)) or _STATISTIC.fullmatch(" ".join(parts)))
