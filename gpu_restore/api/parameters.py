"""Each shared parameter's description, written once for every function that takes it."""

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from gpu_restore.backends.protocol import Result

Function = TypeVar("Function", bound=Callable)
Keywords = ParamSpec("Keywords")
Options = TypeVar("Options")

SHARED = {
    "images": "A path, URL or array (channels first), a list of them, a dict from slide names to "
    "them, or a sample sheet.",
    "out": "The results folder. Without one, results live in a temporary folder for as long as the "
    "returned object.",
    "results": "The results, or their folder.",
    "markers": "The channels' names in order: a list, or a marker file or DataFrame, which can "
    "also give cycles, compartments and backgrounds. By default the input's own names.",
    "nuclear": "The name of the nuclear channel. By default the first DAPI, DNA or Hoechst.",
    "nucleus_diameter": "The width of a typical nucleus in pixels, from 3 to 250. By default it is "
    "estimated for each slide.",
    "expand": "The width in pixels of the ring that makes a cell of a nucleus, from 0 to 100. By "
    "default 0.18 of the diameter.",
    "segmenter": "Your own model: a function from a block of the nuclear channel to a 2-D array of "
    "labels, or its name as MODULE:FUNCTION. It is called from several threads.",
    "segmenter_channels": "The channels that the segmenter gets instead, channels first.",
    "segmenter_finds": 'What its labels are: "nuclei", which get a ring; whole "cells"; or "both", '
    "as a pair of cells and nuclei.",
    "mask": "Labels of cells that were segmented elsewhere. Their ids are kept.",
    "nuclear_mask": "Nuclei for the cells of `mask`, matched to them by overlap.",
    "pixel_size": "The width of a pixel in \u00b5m, in place of the file's own. It helps to "
    "estimate the size of nuclei, and to lay regions over positions in \u00b5m.",
    "exclude": "Channels that are measured but are no markers, so get no threshold.",
    "tma": "Find the cores of a tissue microarray, and make each a sample.",
    "regions": "A GeoJSON file whose outlines are the samples of one slide.",
    "ignore_regions": "A GeoJSON file of folds and bubbles, whose cells are left out.",
    "keep_artefacts": "Keep what is left out by default: hot pixels, and the cells of folds and "
    "bubbles.",
    "levelling": "Whether to level a clear gradient, or the shading of the camera's fields, before "
    "gating. Stored measurements stay as they are.",
    "metadata": "A table with a `sample` column, and others to carry into the exports.",
    "reset_corrections": "Drop the gates, rules, ignored regions and drawn areas that the folder "
    "keeps from earlier commands and from the viewer. A copy of them stays.",
    "sample_column": "The column that splits a table into samples. By default `Sample`, or the "
    "name that the table's own tool uses.",
    "pairs": "Exclusive partners for some markers, in place of the automatic ones: "
    '`{"CD3": ["PanCK"]}`, rows of (marker, partner), a file or a DataFrame.',
    "gates": 'Your own thresholds: `{"CD3": 250}` for every sample, `{"slide1": {"CD3": 250}}` for '
    "one, rows of (sample, marker, threshold, carry), a file or a DataFrame.",
    "cell_types": 'Rules that name cells: `{"T cell": {"CD3": "pos"}, "CD8 T": {"parent": '
    '"T cell", "CD8": "pos"}}`, a list of such dicts with a "name", or a file or DataFrame in '
    "scimap's layout. By default the common lineages, as far as the panel has their markers.",
    "clusters": "The number of k-means clusters, up to 1,000. 0 or None turns them off.",
    "method": 'How a pair\'s cells are split to find the negative control: "ssc", "nmf" or "gmm".',
    "rule": 'How that control becomes a threshold: "background", "max", "mean3sd" or "p99".',
    "scope": 'A threshold for each sample ("local"), or one from all samples together ("global").',
    "report": "Whether to write `report.html`.",
    "backend": '"cuda", "numpy", or "auto" for the GPU if there is one. "cuda" never falls back.',
    "tile": "The side of a tile in pixels, from 16 to 16,384. It changes no result, and by default "
    "is fitted to the machine.",
    "workers": "The most threads that work at once, those of libraries included. By default one "
    "for each core.",
    "scheduler": "A Dask cluster to run on: its address, or a `Client`.",
    "progress": "Whether to say what was understood of the inputs, and show progress bars.",
}


def documented(**own: str) -> Callable[[Function], Function]:
    """Add every parameter to a docstring: by the function's `own` words, else the shared ones."""

    def add(function: Function) -> Function:
        described = {name: (SHARED | own)[name] for name in inspect.signature(function).parameters}
        entries = (
            f"{name}\n{textwrap.fill(text, 88, initial_indent='    ', subsequent_indent='    ')}"
            for name, text in described.items()
        )
        summary = inspect.getdoc(function)
        function.__doc__ = "\n".join([f"{summary}\n\nParameters\n----------", *entries])
        return function

    return add


def takes(
    options: Callable[Keywords, Options], **own: str
) -> Callable[[Callable[[Options], Result]], Callable[Keywords, Result]]:
    """Make a `documented` public function, whose arguments are the fields of that dataclass."""

    def decorate(function: Callable[[Options], Result]) -> Callable[Keywords, Result]:
        @wraps(function)
        def public(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            return function(options(*arguments, **keywords))

        returns = inspect.signature(function).return_annotation
        vars(public)["__signature__"] = inspect.signature(options).replace(
            return_annotation=returns
        )
        return documented(**own)(public)

    return decorate
