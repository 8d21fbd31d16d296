"""What the public functions take."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar, Union

import numpy as np

if TYPE_CHECKING:  # these are slow to import
    from distributed import Client
    from distributed.deploy import Cluster
    from pandas import DataFrame


class AnyArray(Protocol):
    """A NumPy, CuPy, Dask, Zarr or xarray array, or a `LazyImage`."""

    @property
    def shape(self) -> tuple[Any, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


class CupyArray(AnyArray, Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class AnnDataLike(Protocol):
    """AnnData ships no types, so it is told from other tables by these."""

    @property
    def obsm(self) -> Any: ...
    @property
    def var_names(self) -> Any: ...


Annotated = TypeVar("Annotated", bound=AnnDataLike)
OnGpu = TypeVar("OnGpu", bound=CupyArray)

AnyPath: TypeAlias = str | PathLike[str]
Sheet: TypeAlias = Union[AnyPath, "DataFrame"]
ImageLike: TypeAlias = AnyPath | AnyArray
Images: TypeAlias = Union[ImageLike, Sequence[ImageLike], Mapping[str, ImageLike], "DataFrame"]
TableLike: TypeAlias = Union[AnyPath, "DataFrame", AnnDataLike, AnyArray]
Tables: TypeAlias = TableLike | Sequence[TableLike] | Mapping[str, TableLike]
Markers: TypeAlias = Sheet | Sequence[str]
Names: TypeAlias = str | Sequence[str]
Rows: TypeAlias = Sequence[Sequence[str | float | bool] | Mapping[str, str | float | bool]]
Pairs: TypeAlias = Sheet | Mapping[str, Names] | Rows
Gates: TypeAlias = (
    Sheet | Mapping[str, float | Mapping[str, float]] | Mapping[tuple[str, str], float] | Rows
)
Rules: TypeAlias = (
    Sheet | Mapping[str, Mapping[str, str | bool]] | Sequence[Mapping[str, str | bool]]
)
Segmenter: TypeAlias = Callable[[np.ndarray], np.ndarray | tuple[np.ndarray, np.ndarray]]
Scheduler: TypeAlias = Union[str, "Client", "Cluster"]

BackendName: TypeAlias = Literal["auto", "numpy", "cuda"]
Finds: TypeAlias = Literal["nuclei", "cells", "both"]
Method: TypeAlias = Literal["ssc", "nmf", "gmm"]
Rule: TypeAlias = Literal["background", "max", "mean3sd", "p99"]
Scope: TypeAlias = Literal["local", "global"]
ExportFormat: TypeAlias = Literal["h5ad", "csv", "scimap-gates", "geojson", "ome-zarr"]
UnmixMethod: TypeAlias = Literal["auto", "lda", "basis", "supervised"]


class NormalizeKeywords(TypedDict, total=False):
    """For the overloads of `normalize`."""

    sample_column: str | None
    markers: Markers | None
    pixel_size: float | None
    exclude: Names
    tma: bool
    regions: AnyPath | None
    ignore_regions: AnyPath | None
    metadata: Sheet | None
    reset_corrections: bool
    pairs: Pairs | None
    gates: Gates | None
    cell_types: Rules | None
    clusters: int | None
    method: Method
    rule: Rule
    scope: Scope
    levelling: bool
    keep_artefacts: bool
    report: bool
    backend: BackendName
    workers: int | None
    scheduler: Scheduler | None
    progress: bool
    layer: str | None
    key_added: str


class SegmentKeywords(TypedDict, total=False):
    """For the overloads of `segment`."""

    markers: Markers | None
    nuclear: str | None
    nucleus_diameter: float | None
    expand: int | None
    pixel_size: float | None
    segmenter: Segmenter | str | None
    segmenter_channels: Names | None
    segmenter_finds: Finds
    backend: BackendName
    tile: int | None
    workers: int | None
