"""RESTORE: each marker's background, read from the cells that cannot express it.

`estimate` takes each sample through `first_look`, `partners`, `controls` and `evidence` to the
`network`'s scores. `thresholds` then joins the samples, through `cohort` and `notes`.
"""

from gpu_restore.markers.lineages import compartment_of
from gpu_restore.restore.controls import Border
from gpu_restore.restore.estimate import Estimates, estimate_samples
from gpu_restore.restore.inputs import METHODS, RULES, Sample, Settings
from gpu_restore.restore.notes import UNCERTAIN
from gpu_restore.restore.subsample import cells_per_sample, representative
from gpu_restore.restore.thresholds import conclude, find_thresholds

__all__ = [
    "METHODS",
    "RULES",
    "UNCERTAIN",
    "Border",
    "Estimates",
    "Sample",
    "Settings",
    "cells_per_sample",
    "compartment_of",
    "conclude",
    "estimate_samples",
    "find_thresholds",
    "representative",
]
