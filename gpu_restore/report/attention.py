"""What a reader should look at first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.report.page import Html, section, table, tag

# The reasons to look at a threshold, the most pressing first, each with its sign on the map.
KINDS = {
    "failed": "\u00d7",
    "uncertain": "?",
    "outlying": "!",
    "cohort": "\u2248",
    "unpaired": "\u25cb",
}
_EXPLAINED = {
    "outlying": "far from this marker's threshold in the other samples, allowing for overall gain",
    "unpaired": "no usable partner, so set from the marker's own background",
}
_COUNTED = {  # where the kind alone does not say what is counted; # is for the plural
    "cohort": "threshold# from the cohort",
    "cells left out": "cell# left out",
    "no pictures": "slide# without pictures",
    "hot pixels": "hot pixel# replaced",
    "levelled": "sample# levelled",
}
_MOST_REASONS = 4
_FEWEST_SAMPLES = 4  # to call one of them outlying
_DEVIATIONS = 4.0
_FOLD = 3.0  # staining that differs by less is what normalization is for
_SHARE_GAP = 0.2
_LEFT_OUT = 0.01  # of a sample's cells


class Finding(NamedTuple):
    kind: str
    subject: str
    text: str
    sample: str | None = None  # with `marker`, the square that shows it
    marker: str | None = None
    amount: int = 1  # of the thresholds, cells, samples or slides that it is about


def flag_squares(thresholds: pd.DataFrame) -> pd.DataFrame:
    """The rows that need attention, with their `kind`, in the order to go through them."""
    flagged = _by_kind(thresholds).drop_duplicates(["sample", "marker"])
    return flagged[~flagged["status"].isin(["manual", "carried"])]


def _by_kind(thresholds: pd.DataFrame) -> pd.DataFrame:
    """A row for each of KINDS that a threshold is of. The uncertain ones go by their doubt."""
    _, own = _log_gains(thresholds)
    far = _far(own, np.log2(_FOLD)).stack()
    # A marker that a slide lacks has no compartment, and there is nothing to do about it.
    rows = thresholds.assign(column=thresholds["marker"].factorize()[0]).query("compartment != ''")
    is_far = pd.MultiIndex.from_frame(rows[["sample", "marker"]]).isin([*far.index[far]])
    is_automatic = ~rows["status"].isin(["manual", "carried"])
    chosen = {"uncertain": rows["uncertain"].astype(bool), "outlying": is_far & is_automatic}
    rows = rows.assign(sure=1 - rows["doubt"].where(chosen["uncertain"], 0))
    parts = (rows[chosen.get(kind, rows["status"] == kind)].assign(kind=kind) for kind in KINDS)
    return pd.concat(part.sort_values(["sure", "column"], kind="stable") for part in parts)


def threshold_findings(thresholds: pd.DataFrame) -> Iterator[Finding]:
    """A line for each kind and marker, in which each reason has its own samples."""
    for (kind, marker), rows in _by_kind(thresholds).groupby(["kind", "marker"], sort=False):
        by_reason = defaultdict(list)
        for sample, note in zip(rows["sample"], rows["note"], strict=True):
            by_reason[_EXPLAINED.get(kind) or note].append(sample)
        groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
        texts = [f"In {some(own, 'samples')}: {why}." for why, own in groups[:_MOST_REASONS]]
        if rest := sum(len(own) for _, own in groups[_MOST_REASONS:]):
            texts.append(f"For {rest} more, see the notes in thresholds.csv.")
        yield Finding(kind, marker, " ".join(texts), rows["sample"].iloc[0], marker, len(rows))


def outlying_samples(thresholds: pd.DataFrame, cells: Mapping[str, int]) -> Iterator[Finding]:
    gains, _ = _log_gains(thresholds)
    for sample in gains.index[_far(gains.to_frame(), np.log2(_FOLD)).iloc[:, 0]]:
        way = "higher" if gains[sample] > 0 else "lower"
        text = f"Its thresholds are typically {2 ** abs(gains[sample]):.1f} times {way}."
        yield Finding("outlying sample", sample, text + " Check the staining.", sample)

    shares = _grid(thresholds, "positive_fraction")
    gaps = shares - shares.median()
    distance = (gaps**2).mean(axis=1) ** 0.5
    is_far = _far(distance.to_frame(), _SHARE_GAP / 2).iloc[:, 0] & (distance > _SHARE_GAP)
    for sample in distance.index[is_far]:
        marker = gaps.loc[sample].abs().idxmax()
        own, usual = shares.loc[sample, marker], shares[marker].median()
        text = f"Its positive shares are unusual, above all {marker}: {own:.0%}, not {usual:.0%}."
        yield Finding("outlying sample", sample, text, sample, marker)

    usual = np.median(list(cells.values())) if len(cells) >= _FEWEST_SAMPLES else 0
    for sample, count in cells.items():
        if count < usual / 10:
            text = f"It has {count:,} usable cells, where most samples have about {usual:,.0f}."
            yield Finding("outlying sample", sample, text, sample)


def left_out(samples: Sequence[Mapping[str, Any]]) -> Iterator[Finding]:
    """A line for each sample that lost many cells, and one for all those that lost a few."""
    few: dict[str, dict[str, int]] = defaultdict(dict)
    for sample in samples:
        name, total = sample["name"], sample["cells"] + sum(sample["excluded"].values())
        for reason, count in sample["excluded"].items():
            if count < _LEFT_OUT * total:
                few[reason][name] = count
            else:
                text = f"{count:,} of {total:,} cells ({count / total:.0%}): {reason}."
                yield Finding("cells left out", name, text, name, amount=count)
    for reason, counts in few.items():
        total = sum(counts.values())
        text = f"{total:,} cells, under {_LEFT_OUT:.0%} of any sample: {reason}."
        yield Finding("cells left out", some(list(counts), "samples"), text, amount=total)


def about_slides(kind: str, reasons: Iterable[tuple[str, str]]) -> list[Finding]:
    """From pairs of a slide and a reason: a line for each reason, with all of its slides."""
    slides = defaultdict(list)
    for slide, why in reasons:
        slides[why].append(slide)
    return [Finding(kind, some(own, "slides"), why, amount=len(own)) for why, own in slides.items()]


def attention_section(findings: list[Finding], samples: list[str], markers: list[str]) -> Html:
    def subject(finding: Finding) -> str:
        if finding.sample is None:
            return finding.subject
        row, column = samples.index(finding.sample), markers.index(finding.marker or markers[0])
        return tag("button", finding.subject, class_="link", data_square=f"{row} {column}")

    def badge(kind: str) -> Html:
        label = f"{KINDS[kind]} {kind}" if kind in KINDS else kind
        return tag("span", label, class_="badge grave" if "failed" in kind else "badge")

    if not findings:
        guide = "Nothing stands out. Pairs still deserve a look: step through the map below."
        return section("Needs attention", guide)
    rows = [(badge(finding.kind), subject(finding), finding.text) for finding in findings]
    guide = f"{', '.join(_counted(findings))}."
    if samples:
        guide += " A name leads to its evidence, and the N key steps through the flagged squares."
    listed = tag("div", table(["What", "Where", "Why"], rows), id="findings")
    return section("Needs attention", guide, listed)


def _counted(findings: list[Finding]) -> Iterator[str]:
    totals = Counter[str]()
    # One sample can be outlying in several ways.
    for finding in {f[:2] if f.kind == "outlying sample" else f: f for f in findings}.values():
        totals[finding.kind] += finding.amount
    for kind, count in totals.items():
        words = _COUNTED.get(kind, f"{kind} threshold#" if kind in KINDS else f"{kind}#")
        yield f"{count:,} {words.replace('#', 's' * (count != 1))}"


def some(names: list[str], kind: str) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more {kind}"


def _grid(thresholds: pd.DataFrame, column: str) -> pd.DataFrame:
    return thresholds.pivot(index="sample", columns="marker", values=column).astype(float)


def _log_gains(thresholds: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Log2 thresholds against the cohort's, as each sample's overall part and the rest."""
    levels = np.log2(_grid(thresholds, "threshold")).dropna(how="all").dropna(axis=1, how="all")
    gaps = levels - levels.median()
    gains = gaps.median(axis=1)
    return gains, gaps.sub(gains, axis=0)


def _far(values: pd.DataFrame, least: float) -> pd.DataFrame:
    """Which values lie several robust deviations, and at least `least`, from their column's."""
    values = values.loc[:, values.count() >= _FEWEST_SAMPLES].reindex(columns=values.columns)
    gaps = (values - values.median()).abs()
    return gaps > np.maximum(_DEVIATIONS * 1.4826 * gaps.median(), least)
