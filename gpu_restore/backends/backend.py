"""A backend: a module for each family of primitives, matching a protocol in `protocol`."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from gpu_restore.backends.protocol.device import DeviceOps
from gpu_restore.backends.protocol.kmeans import KMeansOps
from gpu_restore.backends.protocol.labels import LabelOps
from gpu_restore.backends.protocol.measure import MeasureOps
from gpu_restore.backends.protocol.network import NetworkOps
from gpu_restore.backends.protocol.objects import ObjectOps
from gpu_restore.backends.protocol.segment import SegmentOps
from gpu_restore.backends.protocol.ssc import SscOps


@dataclass(frozen=True)
class Backend:
    """Only a name, so it pickles to workers; a family is imported when it is first used."""

    name: str

    def describe(self) -> str:
        return self.device.describe()

    def _family(self, family: str) -> Any:
        return import_module(f"gpu_restore.backends.{self.name}.{family}")

    @property
    def device(self) -> DeviceOps:
        return self._family("device")

    @property
    def network(self) -> NetworkOps:
        return self._family("network")

    @property
    def segment(self) -> SegmentOps:
        return self._family("segment")

    @property
    def measure(self) -> MeasureOps:
        return self._family("measure")

    @property
    def ssc(self) -> SscOps:
        return self._family("ssc")

    @property
    def kmeans(self) -> KMeansOps:
        return self._family("kmeans")

    @property
    def objects(self) -> ObjectOps:
        return self._family("objects")

    @property
    def labels(self) -> LabelOps:
        return self._family("labels")
