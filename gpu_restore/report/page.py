"""The shell of every report: one HTML file that needs no network.

Plain strings are always shown as text. Only `Html`, which `tag` makes, is taken as markup, and
`assets/page.js` escapes every string of a figure except its hover templates.
"""

import base64
import hashlib
import html
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

UNREAD = "Its image could not be read as it was measured. It may have been moved or changed."
# Okabe and Ito's colours, then Tol's: distinct under the common kinds of colour blindness.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#ddcc77"),
    *("#882255", "#44aa99", "#999933", "#aa4499", "#117733", "#88ccee", "#661100", "#555555"),
)


class Html(str):
    """Markup that is known to be safe."""


def tag(name: str, *children: str, **attributes: object) -> Html:
    """An element. `class_` gives `class`, and `data_x` gives `data-x`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    inner = "".join(c if isinstance(c, Html) else html.escape(c) for c in children)
    return Html(f"<{name}{pairs}>{inner}</{name}>")


def section(title: str, guide: str, *children: str) -> Html:
    """A part of the page, listed in its menu. `guide` says how to read it."""
    return tag("section", tag("h2", title), tag("p", guide, class_="guide"), *children)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("tr", *(tag("th", name) for name in header))
    body = (tag("tr", *(tag("td", _cell(value)) for value in row)) for row in rows)
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")


def figure(traces: Sequence[Mapping[str, Any]], height: int = 380, **layout: Any) -> Html:
    """A plot from plotly's traces and layout, as dictionaries; they may hold arrays and NaN.

    Never put a name into a `hovertemplate`: refer to it, as in `%{x}` or `%{fullData.name}`.
    """
    content = _json({"traces": traces, "layout": layout})
    return tag("div", content, class_="figure", style=f"height:{height}px")


def side_by_side(*children: str) -> Html:
    return tag("div", *children, class_="columns")


def short(name: str, most: int = 32) -> str:
    """For an axis or a legend. Both ends stay, since long names often differ only at one."""
    return name if len(name) <= most else f"{name[: most // 2]}\u2026{name[1 - most // 2 :]}"


def asset(name: str | Path) -> Html:
    """A file of `assets`, or one by its whole path. A comment `include NAME` stands for another."""
    text = (Path(__file__).with_name("assets") / name).read_text(encoding="utf-8")
    return Html(re.sub(r"<!-- include (\S+) -->", lambda found: asset(found[1]), text))


def page(
    title: str,
    summary: str,
    sections: Sequence[Html],
    data: Mapping[str, Any] | None = None,
    assets: Sequence[str] = (),
    is_served: bool = False,
) -> str:
    """The whole file. `assets` names further scripts and styles; scripts find `data` as DATA.

    Only a page that `is_served` may make requests, and only to its own server.
    """
    from plotly.offline import get_plotlyjs

    names = ["page.css", "page.js", *assets]
    scripts = [Html(get_plotlyjs()), *(asset(n) for n in names if n.endswith(".js"))]
    hashes = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    # The browser itself then refuses any request, and any script but these.
    policy = "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src "
    policy += " ".join(f"'sha256-{digest}'" for digest in hashes)
    policy += "; connect-src 'self'" * is_served
    head = tag(
        "head",
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Html('<link rel="icon" href="data:,">'),
        tag("title", title),
        *(tag("style", asset(n)) for n in names if n.endswith(".css")),
    )
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("p", summary)),
        tag("nav"),
        tag("main", *sections),
        _json(data or {}, id="data"),
        *(tag("script", script) for script in scripts),
    )
    return "<!doctype html>\n" + tag("html", head, body, lang="en")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.3g}"
    return value if isinstance(value, str) else str(value)


def _json(content: Any, **attributes: str) -> Html:
    from plotly.utils import PlotlyJSONEncoder

    text = json.dumps(content, cls=PlotlyJSONEncoder, separators=(",", ":"))
    # Without a "<" nothing can end the element or open a comment in it.
    return tag("script", Html(text.replace("<", "\\u003c")), type="application/json", **attributes)


def is_whole_page(path: Path, with_pictures: bool = False) -> bool:
    """False for a page that is missing, or that a copy cut short."""
    text = path.read_bytes() if path.is_file() else b""
    return text.rstrip().endswith(b"</html>") and not (with_pictures and UNREAD.encode() in text)
