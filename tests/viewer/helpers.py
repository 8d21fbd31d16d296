import json
import zlib
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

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
