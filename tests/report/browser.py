"""Pages in headless Chromium, which must raise no error and ask the network for nothing."""

import os
import shutil
from contextlib import contextmanager

import pytest

FLAGS = ["--disable-gpu", "--disable-webgl", "--disable-quic", "--disable-background-networking"]


@contextmanager
def chromium(offline=True):
    """A window of the browser, to open pages in."""
    path = shutil.which("chromium")
    if path is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on the PATH")
    # Not at the top: the GPU check collects these modules on nodes that have only pytest.
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        # The blank page keeps it open between tests: a new window costs more than most do.
        window = browser.new_context(viewport={"width": 1440, "height": 960}, offline=offline)
        window.new_page()
        yield window
        browser.close()


@contextmanager
def open_page(path, browser=None):
    """`path` is a file, or the address of a server of ours."""
    if browser is None:
        with chromium() as browser, open_page(path, browser) as page:
            yield page
        return
    faults, url = [], path if isinstance(path, str) else path.absolute().as_uri()

    def requested(request):
        if not request.url.startswith((url, "data:", "blob:")):
            faults.append(request.url)

    with browser.new_page() as page:
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", requested)
        page.goto(url)
        try:
            yield page
        finally:
            assert not faults


def draw_everything(page):
    """Figures are drawn as they come into view."""
    drawn = ".figure, #gate-plot:visible, #scores, #tissue-clusters"
    for figure in page.locator(drawn).all():
        figure.scroll_into_view_if_needed()
        figure.locator(".main-svg").first.wait_for()
