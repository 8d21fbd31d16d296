"""The commands and their options. An option that is not given takes the function's default."""

import argparse
from typing import Any, NoReturn

from gpu_restore import __doc__ as description
from gpu_restore import __version__

_OPTIONS: dict[str, dict[str, Any]] = {
    "markers": {"metavar": "CSV", "help": "channel names, as MCMICRO or steinbock list them"},
    "nuclear": {"metavar": "NAME", "help": "the nuclear channel (the first DAPI, DNA or Hoechst)"},
    "nucleus-diameter": {"metavar": "PX", "type": float, "help": "typical width (estimated)"},
    "expand": {"metavar": "PX", "type": int, "help": "ring width (a share of the diameter)"},
    "segmenter": {"metavar": "MODULE:FUNCTION", "help": "your own model, from pixels to labels"},
    "segmenter-channels": {
        "metavar": "NAME,NAME",
        "type": lambda names: [name.strip() for name in names.split(",")],
        "action": "extend",
        "help": "the channels that it gets, in order (the nuclear one)",
    },
    "segmenter-finds": {"metavar": "nuclei|cells|both", "help": "what it returns (nuclei)"},
    "mask": {"metavar": "PATH", "help": "cell labels made elsewhere; their ids are kept"},
    "nuclear-mask": {"metavar": "PATH", "help": "nuclei for those cells, matched by overlap"},
    "pixel-size": {"metavar": "UM", "type": float, "help": "in micrometres (the file's own)"},
    "exclude": {"metavar": "NAME", "action": "append", "help": "not a marker; repeatable"},
    "sample-column": {"metavar": "NAME", "help": "splits a table into samples (Sample)"},
    "tma": {"action": "store_true", "help": "find the cores; each is a sample, as SLIDE_A1"},
    "regions": {"metavar": "GEOJSON", "help": "samples drawn by hand, as in QuPath"},
    "ignore-regions": {"metavar": "GEOJSON", "help": "folds and bubbles to leave out"},
    "keep-artefacts": {"action": "store_true", "help": "keep hot pixels and folds in"},
    "no-levelling": {
        "dest": "levelling",
        "action": "store_false",
        "help": "leave gradients as they are",
    },
    "metadata": {"metavar": "CSV", "help": "sample, and any columns to carry into exports"},
    "reset-corrections": {
        "action": "store_true",
        "help": "drop the folder's gates, rules, ignored regions and drawn areas; keeps a copy",
    },
    "pairs": {"metavar": "CSV", "help": "marker,partner rows (automatic)"},
    "gates": {"metavar": "CSV", "help": "your thresholds: marker,threshold[,sample][,carry]"},
    "cell-types": {"metavar": "CSV", "help": "rules in scimap's layout (built-in lineages)"},
    "clusters": {"metavar": "K", "type": int, "help": "k-means clusters; 0 for none (10)"},
    "no-report": {"dest": "report", "action": "store_false", "help": "write no report.html"},
    "method": {"metavar": "ssc|nmf|gmm", "help": "how the negative control is found (ssc)"},
    "rule": {"metavar": "background|max|mean3sd|p99", "help": "control to threshold (background)"},
    "scope": {"metavar": "local|global", "help": "a threshold per sample, or pooled (local)"},
    "backend": {"choices": ["auto", "numpy", "cuda"], "help": "cuda never falls back (auto)"},
    "tile": {"metavar": "PX", "type": int, "help": "tile size (fitted to the machine)"},
    "workers": {"metavar": "N", "type": int, "help": "threads (all cores)"},
    "scheduler": {"metavar": "ADDRESS", "help": "an existing Dask cluster"},
    "channel": {"metavar": "NAME", "help": "the tagged channel"},
    "patterns": {"metavar": "N", "type": int, "help": "number of basic patterns (estimated)"},
    "per-cell": {"action": "store_true", "help": "each cell of the sheet's masks is a sample"},
}
_CELLS = "nuclear nucleus-diameter expand mask nuclear-mask"
_CELLS += " segmenter segmenter-channels segmenter-finds"
_SAMPLES = "markers pixel-size exclude tma regions ignore-regions keep-artefacts metadata"
_SAMPLES += " reset-corrections"
_THRESHOLDS = "pairs gates cell-types clusters method rule scope no-levelling no-report"
_MACHINE = "backend workers scheduler"


class _Once(argparse.Action):
    """A second file or column would take the first one's place without a word."""

    def __call__(self, parser: Any, given: Any, value: Any, flag: str | None = None) -> None:
        if self.metavar in ("CSV", "GEOJSON", "PATH", "COLUMN") and self.dest in given:
            parser.error(f"{flag} is given twice, and takes only one")
        setattr(given, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`.\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gpu-restore", description=description)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, about: str, options: str = "", bars: bool = False) -> Any:
        sub = commands.add_parser(
            name, help=about, description=about, argument_default=argparse.SUPPRESS
        )
        sub.register("action", None, _Once)  # of the options that name no action
        for option in options.split():
            sub.add_argument(f"--{option}", **_OPTIONS[option])
        if bars:
            quiet = {"dest": "progress", "action": "store_false", "default": True}
            sub.add_argument("-q", "--quiet", **quiet, help="no progress bars or preview")  # type: ignore[arg-type]
        return sub

    def output(sub: Any, about: str = "the results folder", required: bool = True) -> None:
        sub.add_argument("-o", "--out", required=required, help=about)

    for name, about, options in (
        ("run", "images to cells, thresholds, clusters and a report", _THRESHOLDS),
        ("quantify", "images to labels and cell tables", ""),
    ):
        sub = command(name, about, f"{_CELLS} {_SAMPLES} {options} {_MACHINE} tile", bars=True)
        sub.add_argument("images", nargs="+", metavar="IMAGE", help="images, or one sample sheet")
        output(sub)

    about = "cell tables to thresholds, clusters and a report"
    sub = command("normalize", about, f"sample-column {_SAMPLES} {_THRESHOLDS} {_MACHINE}", True)
    sub.add_argument("tables", nargs="+", metavar="TABLE", help="cell tables, or a results folder")
    output(sub)

    sub = command("view", "check and correct gates on the tissue, in a browser")
    sub.add_argument("results", metavar="OUT", help="a results folder")
    sub.add_argument("--port", type=int, metavar="N", help="on 127.0.0.1 (any that is free)")
    sub.add_argument(
        "--no-browser", dest="browser", action="store_false", help="only print the address"
    )

    sub = command("compare", "differences between groups of samples or patients")
    sub.add_argument("results", metavar="OUT", help="a results folder, made with --metadata")
    sub.add_argument(
        "--by", required=True, metavar="COLUMN", help="the groups, as the metadata has them"
    )
    sub.add_argument("--unit", metavar="COLUMN", help="such as the patient (each sample)")

    sub = command("evaluate", "agreement between replicate sections", "backend")
    sub.add_argument("out", metavar="OUT", help="a results folder")
    sub.add_argument("--replicates", required=True, metavar="CSV", help="sample,group rows")

    sub = command("export", "hand results to other tools", "workers", bars=True)
    sub.add_argument("results", metavar="OUT", help="a results folder")
    sub.add_argument("--to", required=True, metavar="h5ad|csv|scimap-gates|geojson|ome-zarr")
    output(sub, "where to write")

    options = f"channel nuclear markers patterns per-cell {_MACHINE} tile"
    sub = command("unmix", "subcellular patterns and each sample's share of them", options, True)
    about = "images, or one sheet of image,sample[,pattern][,mask] rows"
    sub.add_argument("sheet", nargs="+", metavar="IMAGE", help=about)
    sub.add_argument("--method", metavar="auto|lda|basis|supervised", help="how to unmix (auto)")
    output(sub)

    sub = command("simulate", "slides with known cells, types and gains", bars=True)
    sub.add_argument("--slides", type=int, metavar="N", help="how many (3)")
    sub.add_argument("--size", type=int, metavar="PX", help="their side (1024)")
    sub.add_argument("--channels", type=int, metavar="N", help="their channels (8)")
    sub.add_argument("--seed", type=int, metavar="N", help="another gives other tissue (0)")
    sub.add_argument("--tma", action="store_true", help="arrays of cores")
    about = "gradient, shading, fold, hot-pixels or shift"
    sub.add_argument("--artefacts", nargs="+", action="extend", metavar="KIND", help=about)
    output(sub, "the folder for the slides, their sheet and their truth")

    sub = command("demo", "simulate a small cohort and run it", "backend", bars=True)
    output(sub, "the results folder (demo-results)", required=False)

    command("doctor", "versions, the device and its self-check")

    options = "markers nuclear backend workers tile"
    sub = command("bench", "throughput on this machine", options, bars=True)
    sub.add_argument("image", nargs="?", metavar="IMAGE", help="your own slide (a simulated one)")
    sub.add_argument("--size", type=int, metavar="PX", help="side of the simulated slide (4096)")
    sub.add_argument("--channels", type=int, metavar="N", help="its channels (20)")
    sub.add_argument("--json", action="store_true", help="print JSON, not a table")
    return parser
