"""RESTORE: each marker's background, read from the cells that cannot express it.

`estimate` takes each sample through `pair_scores`, `partners`, `controls`, `background` and `gate`.
`thresholds` then joins the samples, through `cohort` and `doubt`.
"""

from gpu_restore.lineages import compartment_of
from gpu_restore.restore.controls import Border
from gpu_restore.restore.doubt import UNCERTAIN
from gpu_restore.restore.estimate import Estimates, estimate_samples
from gpu_restore.restore.inputs import METHODS, RULES, Sample, Settings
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
