"""Segmentation on the CPU; see `protocol.segment` for what each function does."""

from gpu_restore.backends.numpy.hops import draw, vote
from gpu_restore.backends.numpy.pieces import keep_largest
from gpu_restore.backends.numpy.resample import extremes, resample
from gpu_restore.backends.numpy.ring import ring
from gpu_restore.backends.numpy.watershed import watershed

__all__ = ["draw", "extremes", "keep_largest", "resample", "ring", "vote", "watershed"]
