"""Write `docs/reference.md` from the docstrings: `python -m tests.api.reference`."""

import inspect
import re
from pathlib import Path

import gpu_restore
from gpu_restore.api.parameters import SHARED

GROUPS = {
    "Commands": "run quantify normalize view compare export evaluate unmix",
    "Single steps": "segment measure find_thresholds apply_thresholds cluster name_cells",
    "Tools": "simulate demo bench doctor",
}
MEMBERS = (
    "slides samples markers failed thresholds uncertain gates pair_scores composition metadata "
    "cell_types zones positivity sample_quality cell_type_rules "
    "cells normalized scaled raw image labels regions channels to_anndata plot_gate plot_outlines "
    "plot_cells plot_composition summary"
)
OTHERS = "LazyImage Window GpuRestoreError InputError BackendError InputWarning"
START = """# Python reference

The public names of `gpu_restore`, as `help()` gives it. [The Python API](python.md) has examples.
"""


def call(name, function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}"


def flowed(text):
    return "\n\n".join(" ".join(part.split()) for part in text.split("\n\n"))


def described(thing):
    summary, _, listed = inspect.getdoc(thing).partition("Parameters\n----------\n")
    entries = re.findall(r"^(\w+)\n((?:    .*\n?)+)", listed, re.M)
    own = [
        f"- `{name}`: {flowed(text)}" for name, text in entries if flowed(text) != SHARED.get(name)
    ]
    return "\n\n".join(filter(None, [flowed(summary.strip()), "\n".join(own)]))


def reference():
    parts = [START.strip()]
    for title, names in GROUPS.items():
        parts.append(f"## {title}")
        for name in names.split():
            function = getattr(gpu_restore, name)
            parts += [f"### {name}", f"`{call(name, function)}`", described(function)]
    parts += [
        "## Shared parameters",
        "\n".join(f"- `{name}`: {text}" for name, text in SHARED.items()),
    ]
    parts += ["## Results", "`Results(path, images=None)`", described(gpu_restore.Results)]
    members = {name: getattr(gpu_restore.Results, name) for name in MEMBERS.split()}
    titles = {call(n, each) if callable(each) else n: each for n, each in members.items()}
    entries = [f"- `{title}`: {' '.join(each.__doc__.split())}" for title, each in titles.items()]
    entries.append("- `path`, `info`: The folder, and its `run.json` as a dict.")
    others = (
        f"- `{n}`: {' '.join(getattr(gpu_restore, n).__doc__.split())}" for n in OTHERS.split()
    )
    return "\n\n".join([*parts, "\n".join(entries), "## Other classes", "\n".join(others)]) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[2] / "docs/reference.md").write_text(reference())
