"""Tell by its name a column that describes a cell from one that measures a marker."""

import re
from collections.abc import Sequence

from gpu_restore.markers.channel_names import words
from gpu_restore.markers.names import key

# These may part a table into samples, or be regions of one. The first kind may be images.
_FIELDS = "slide|core|roi|fov|image|file|(unique)?region|acquisition|spot|field|point|tile|frame"
_END = "(id|name|num(ber)?|location)?"
FIELD_NAME = re.compile(rf"({_FIELDS}|scene){_END}|annotationid|samplename")
GROUP_NAME = re.compile(rf"({_FIELDS}|batch|patient|donor|specimen){_END}|patients")

# No marker has one of these words in its name. A position's name may have one of the first kind.
_PLACES = words("""
    centroid position coord coords coordinate coordinates location slide roi fov tile region scene
    image axis
""")
_ANYWHERE = _PLACES + words("""
    area areas perimeter eccentricity solidity extent orientation circularity roundness
    convexity compactness diameter radius caliper feret length width height volume shape
    size bbox euler moments inertia distance dist density neighbors neighbours neighborhood
    neighbourhood xmin xmax ymin ymax
    cluster clusters metacluster leiden louvain kmeans phenograph flowsom umap tsne pca
    phenotype celltype classification classifier annotation category label labels
    batch sample patient donor subject specimen tma
    replicate condition treatment timepoint cohort experiment dataset barcode unnamed index idx
    confidence probability prob score ratio fraction percent excluded qc doublet outlier quality
    hull concavities convex touching zernike dice homogeneity formfactor granularity texture
    positive negative gated comment comments notes remarks
""")
# These also occur in markers' names (MHC class II, H2A.X, collagen type IV, mast cell tryptase),
# so they count only in a name that has no other word.
_ALONE = words("""
    x y z xc yc xt yt cx cy row col column cell cells object id name class type group core well
    plate field frame spot section tissue case run lab parent level number num no nr n count counts
    genes total mean sum min max center centre pos global local spatial px pixel pixels um \u03bcm
    micron microns mm time date day week year age sex gender stage grade status response survival
    weight dose note mask cycle round angle major minor depth slice source file path of in is keep
    site visit animal mouse block acquisition point community niche domain gate elongation
    truth true gain rep state fsc ssc event zone reg circ groups patients
""")
_LOOKALIKES = re.compile(r"id[1-4]|cy\d+( \d+)?|col\d+|cx\d\d")  # ID2, Cy5, Col4, Cx43
_DERIVED = re.compile(
    r"form factor|.+ (id|pos|neg|call|class|group|status|median|std|sd|stdev|std dev|var"
    r"|variance|min|max|sum)"
    r"|(is|has|num|pct|log 1 p) .+|pc \d+"
)


def find_column(wanted: Sequence[str], names: Sequence[str]) -> int | None:
    keys = [key(name) for name in names]
    for name in wanted:
        if name in names:
            return names.index(name)
        if key(name) in keys:
            return keys.index(key(name))
    return None


def is_descriptive(name: str) -> bool:
    """Whether the name has a word, such as area or batch, that no marker's has."""
    # Akoya calls its autofluorescence channel `Sample AF`.
    return key(name) != "sampleaf" and any(word in _ANYWHERE for word in _stems(name))


def is_no_place(name: str) -> bool:
    """Whether it is a size, a score or an embedding, which may come as x and y too."""
    stems = [*_stems(name), key(name)[:4]]  # tSNE falls into two words
    return any(word in _ANYWHERE and word not in _PLACES for word in stems)


def is_bookkeeping(name: str) -> bool:
    if not words(name) or name.endswith(("+", "-")) or is_descriptive(name):
        return True
    if _LOOKALIKES.fullmatch(key(name)):
        return False
    stems = _stems(name)
    common = bool(stems) and all(word in _ALONE for word in stems)
    return common or _DERIVED.fullmatch(" ".join(words(name))) is not None


def _stems(name: str) -> list[str]:
    """The words without numbers; `slideid` counts as slide, but centroid stays whole."""
    whole = (word for word in words(name) if not word.isdigit())
    return [word if word in _ANYWHERE else re.sub(r"(?<=...)id$", "", word) for word in whole]
