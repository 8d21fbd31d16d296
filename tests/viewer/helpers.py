import json
import zlib
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np

from gpu_restore.viewer.server import serving
from tests.report.browser import open_page


def ask(address, path="", body=None, host=None, **query):
    """The status and the content. A path that starts with a slash has no token."""
    parts = urlsplit(address)
    whole = (path if path.startswith("/") else parts.path + path) + "?" + urlencode(query)
    connection = HTTPConnection(parts.netloc, timeout=60)
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(method, whole, content, {"Host": host} if host else {})
    response = connection.getresponse()
    content = response.read()
    connection.close()
    is_packed = response.getheader("Content-Encoding") == "deflate"
    return response.status, zlib.decompress(content) if is_packed else content


@contextmanager
def viewer(results, browser):
    with serving(results) as address, open_page(address, browser) as page:
        page.set_viewport_size({"width": 1366, "height": 650})
        settle(page)
        yield page


def settle(page):
    page.wait_for_selector("#evidence[aria-busy=false]", state="attached")
    page.wait_for_selector("#stage[aria-busy=false]")


def go_to(page, sample, marker):
    page.select_option("#marker", label=marker)
    page.fill("#find", sample)
    page.press("#find", "Enter")
    settle(page)


def saved(page):
    page.locator("#told", has_text="Saved in").wait_for()


def view_of(page):
    page.wait_for_timeout(150)  # until the address has it
    return np.array(
        parse_qs(urlsplit(page.evaluate("location.href")).fragment)["view"][0].split("_"), float
    )


def on_screen(page, cells):
    (*middle, scale), box = view_of(page), page.locator("#stage").bounding_box()
    xy = cells[["X_centroid", "Y_centroid"]].to_numpy() + 0.5
    return (xy - middle) / scale + [box["width"] / 2, box["height"] / 2]
