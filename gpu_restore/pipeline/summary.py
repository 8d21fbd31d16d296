"""The few lines that end a command."""

from gpu_restore.io.results import Results


def summary(results: Results) -> str:
    info = results.info
    records = [info["slides"][slide] for slide in results.slides]
    counts = [
        _count(sum(record["cells"] for record in records), "cell"),
        _count(len(results.samples), "sample"),
        _count(len(records), "slide"),
    ]
    reused = sum(record["reused"] for record in records)
    lines = [
        "{} in {} from {}".format(*counts)
        + (f" ({reused} finished earlier)" if reused else "")
        + f", {info['timings']['total']:.1f} s on {info['backend']} ({info['device']})"
    ]
    if results.failed:
        lines.append(f"Failed: {', '.join(results.failed)}")
    if results.is_normalized and info["command"] != "quantify":
        table = results.thresholds
        parts = [f"{n} {status}" for status, n in table["status"].value_counts().items()]
        uncertain = int(table["uncertain"].sum())
        lines.append(f"Thresholds: {', '.join(parts) or 'none'}; {uncertain} uncertain")
        lines.append(f"Check them in {results.path / 'report.html'}")
    else:
        lines.append(f"Results are in {results.path}")
    return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
