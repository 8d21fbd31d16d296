"""For mypy alone: each module of both backends has the functions that its protocol asks for."""

import gpu_restore.backends.cuda.chunks
import gpu_restore.backends.cuda.device
import gpu_restore.backends.cuda.kmeans
import gpu_restore.backends.cuda.labels
import gpu_restore.backends.cuda.measure
import gpu_restore.backends.cuda.network
import gpu_restore.backends.cuda.objects
import gpu_restore.backends.cuda.segment
import gpu_restore.backends.cuda.ssc
import gpu_restore.backends.numpy.chunks
import gpu_restore.backends.numpy.device
import gpu_restore.backends.numpy.kmeans
import gpu_restore.backends.numpy.labels
import gpu_restore.backends.numpy.measure
import gpu_restore.backends.numpy.network
import gpu_restore.backends.numpy.objects
import gpu_restore.backends.numpy.segment
import gpu_restore.backends.numpy.ssc  # noqa: F401
from gpu_restore.backends import cuda, numpy
from gpu_restore.backends.protocol.chunks import ChunkOps
from gpu_restore.backends.protocol.device import DeviceOps
from gpu_restore.backends.protocol.kmeans import KMeansOps
from gpu_restore.backends.protocol.labels import LabelOps
from gpu_restore.backends.protocol.measure import MeasureOps
from gpu_restore.backends.protocol.network import NetworkOps
from gpu_restore.backends.protocol.objects import ObjectOps
from gpu_restore.backends.protocol.segment import SegmentOps
from gpu_restore.backends.protocol.ssc import SscOps

chunks: list[ChunkOps] = [numpy.chunks, cuda.chunks]
device: list[DeviceOps] = [numpy.device, cuda.device]
kmeans: list[KMeansOps] = [numpy.kmeans, cuda.kmeans]
labels: list[LabelOps] = [numpy.labels, cuda.labels]
measure: list[MeasureOps] = [numpy.measure, cuda.measure]
network: list[NetworkOps] = [numpy.network, cuda.network]
objects: list[ObjectOps] = [numpy.objects, cuda.objects]
segment: list[SegmentOps] = [numpy.segment, cuda.segment]
ssc: list[SscOps] = [numpy.ssc, cuda.ssc]
