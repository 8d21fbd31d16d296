"""A backend: a module for each family of primitives, matching a protocol in `protocol`."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from gpu_restore.backends.protocol.chunks import ChunkOps
from gpu_restore.backends.protocol.device import DeviceOps
from gpu_restore.backends.protocol.kmeans import KMeansOps
from gpu_restore.backends.protocol.labels import LabelOps
from gpu_restore.backends.protocol.measure import MeasureOps
from gpu_restore.backends.protocol.network import NetworkOps
from gpu_restore.backends.protocol.objects import ObjectOps
from gpu_restore.backends.protocol.segment import SegmentOps
from gpu_restore.backends.protocol.ssc import SscOps
from gpu_restore.host import is_cupy

Families = tuple[
    ChunkOps, DeviceOps, KMeansOps, LabelOps, MeasureOps, NetworkOps, ObjectOps, SegmentOps, SscOps
]


@dataclass(frozen=True)
class Backend:
    """Only a name, so it pickles to workers; a family is imported when it is first used."""

    name: str
    chunks: ClassVar[ChunkOps]
    device: ClassVar[DeviceOps]
    kmeans: ClassVar[KMeansOps]
    labels: ClassVar[LabelOps]
    measure: ClassVar[MeasureOps]
    network: ClassVar[NetworkOps]
    objects: ClassVar[ObjectOps]
    segment: ClassVar[SegmentOps]
    ssc: ClassVar[SscOps]

    def describe(self) -> str:
        return self.device.describe()

    if not TYPE_CHECKING:  # or mypy would take any name for a family

        def __getattr__(self, family: str) -> Any:
            if family not in Backend.__annotations__:
                raise AttributeError(family)
            return import_module(f"gpu_restore.backends.{self.name}.{family}")


def like(given: Any, result: Any) -> Any:
    """`result` on the GPU that holds `given`, if one does. It is not copied if it is there."""
    if not is_cupy(given):
        return result
    with given.device:
        return Backend("cuda").device.to_device(result)
