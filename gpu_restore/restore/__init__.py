"""RESTORE: each marker's background, read from the cells that cannot express it."""

from gpu_restore.restore.inputs import METHODS, RULES, Sample, Settings
from gpu_restore.restore.lineages import compartment_of
from gpu_restore.restore.loss import dna_ratios, lost_cells
from gpu_restore.restore.scale import scale_warning
from gpu_restore.restore.subsample import representative
from gpu_restore.restore.thresholds import find_thresholds, negative_controls

__all__ = [
    "METHODS",
    "RULES",
    "Sample",
    "Settings",
    "compartment_of",
    "dna_ratios",
    "find_thresholds",
    "lost_cells",
    "negative_controls",
    "representative",
    "scale_warning",
]
