"""Segmentation on the CPU; see `protocol.segment` for what each function does."""

from gpu_restore.backends.numpy.filters import blur, despeckle, shrink
from gpu_restore.backends.numpy.outline import outline
from gpu_restore.backends.numpy.rays import probe
from gpu_restore.backends.numpy.ring import draw, ring
from gpu_restore.backends.numpy.watershed import watershed

__all__ = ["blur", "despeckle", "draw", "outline", "probe", "ring", "shrink", "watershed"]
