"""Bring what earlier releases stored into today's shape, as it is read. No file is changed.

No other module knows of earlier formats. A field that a record lacks takes its default.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_restore.errors import InputError
from gpu_restore.io.atomic import read_json
from gpu_restore.io.results.folder import read_info
from gpu_restore.io.results.layout import RULES, STUDY_SHEETS
from gpu_restore.io.results.records import FINGERPRINT_KIND, Json, is_edited, read_normalization
from gpu_restore.markers.names import some

if TYPE_CHECKING:
    import pandas as pd

_ADDED_IN_3 = {"controls.csv": ["sample", "marker", "partner"], RULES: ["parent", "name"]}


def read_run(out: Path) -> Json:
    """A results folder's `run.json`."""
    info = read_info(out, "results")
    if "slides" in info:
        info["slides"] = {name: upgraded_slide(slide) for name, slide in info["slides"].items()}
    if (how := info.get("normalization")) and how.get("gates") is None:
        from gpu_restore.io.sheets.sheet import read_written

        manual = []  # format 1 listed only the gates of slides that failed
        with suppress(InputError, KeyError):
            table = read_written(out / "thresholds.csv", ["sample", "marker"])
            table = table.loc[table["status"] == "manual", ["sample", "marker", "threshold"]]
            manual = table.to_numpy().tolist()
        how["gates"] = [[*row, False] for row in (*manual, *how.get("unused_gates", ()))]
    return info


def upgraded_slide(stored: Json) -> Json:
    """A fingerprint of an earlier kind cannot be made again, so it counts as unknown."""
    is_known = stored.get("fingerprint", FINGERPRINT_KIND).startswith(FINGERPRINT_KIND)
    return stored if is_known else stored | {"fingerprint": ""}


def upgraded_sheet(name: str, info: Json, read: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    import pandas as pd

    columns = (_ADDED_IN_3 | STUDY_SHEETS).get(name)
    if columns and name not in info["normalization"].get("checksums", ()):
        return pd.DataFrame(columns=columns)
    table = read()
    if name == "thresholds.csv" and "background" not in table:  # format 1
        table = table.assign(background=table["threshold"], doubt=table["uncertain"] * 1.0)
    if name == "thresholds.csv" and "automatic" not in table:  # format 2
        is_gate = table["status"].isin(["manual", "carried"])
        table = table.assign(automatic=table["threshold"].mask(is_gate), unit=float("nan"))
    return table


def earlier_corrections(out: Path, info: Json, notes: list[str]) -> tuple[Json, list[list]]:
    """For a folder without `corrections.json`: its fields, and gates newer than the viewer's.

    Before format 4 a folder had only its last command's corrections, and the viewer's beside them.
    """
    if info["format_version"] >= 4 or not (how := read_normalization(info)):
        return {}, []
    from gpu_restore.io.sheets.sheet import read_written

    kept: Json = {}
    if source := info["settings"].get("gates"):
        kept["gate_files"] = {source if Path(source).is_absolute() else "": how.gates}
    has_rules = info["settings"].get("cell_types") and RULES in how.checksums
    if has_rules and not is_edited(out / RULES, how):
        markers = [
            c["name"] for slide in info["slides"].values() for c in slide.get("channels", ())
        ]
        kept["rules"] = read_written(out / RULES, ["parent", "name", *markers]).to_dict("list")
    if slides := [s for s, found in how.slides.items() if "ignored region" in found.excluded]:
        notes.append(
            f"An earlier release kept no copy of the ignored regions of {some(slides)}; unless "
            "this command gave them, give them once more."
        )
    seen_by_viewer = read_json(out / ".resume/viewer.json").get("gates", ())
    return kept, [gate for gate in how.gates if gate not in seen_by_viewer]
