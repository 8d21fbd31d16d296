"""For mypy alone: each module of both backends has the functions that its protocol asks for."""

from gpu_restore.backends.backend import Families


def numpy_families() -> Families:
    from .numpy import chunks, device, kmeans, labels, measure, network, objects, segment, ssc

    return chunks, device, kmeans, labels, measure, network, objects, segment, ssc


def cuda_families() -> Families:
    from .cuda import chunks, device, kmeans, labels, measure, network, objects, segment, ssc

    return chunks, device, kmeans, labels, measure, network, objects, segment, ssc
