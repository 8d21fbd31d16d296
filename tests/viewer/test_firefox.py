"""A correction's way from each page back into the results, in Firefox."""

import shutil
import socket
import subprocess
import time

import pytest
from shapely import contains_xy
from shapely.geometry import shape

import gpu_restore
from gpu_restore.viewer.server import serving
from tests.report.helpers import table
from tests.tools import require


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    require(None if path else "firefox is not on the PATH")
    # Not at the top: the GPU check collects these modules on nodes that have only pytest.
    from marionette_driver.marionette import Marionette

    profile, downloads = tmp_path_factory.mktemp("profile"), tmp_path_factory.mktemp("downloads")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "marionette.port": port,
        "browser.download.folderList": 2,
        "browser.download.dir": f'"{downloads}"',
        "browser.download.alwaysOpenPanel": "false",
        "network.dns.disabled": "true",  # the browser's own services stay out of the test
    }
    lines = (f'user_pref("{name}", {value});\n' for name, value in settings.items())
    (profile / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            browser = Marionette(port=port)
            browser.start_session(timeout=90)
            browser.timeout.implicit = 30
            browser.set_window_rect(width=1366, height=768)
            yield browser, downloads
            browser.delete_session()
        finally:
            process.terminate()


def find(browser, selector):
    return browser.find_element("css selector", selector)


def wait_for(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def correct(browser, text):
    """Returns the square that was corrected, after a reload."""
    find(browser, "#evidence[aria-busy=false]")
    marker, sample = find(browser, "#square-name").text.split(" in ")
    find(browser, "#threshold").click()
    find(browser, "#threshold").send_keys(text)
    wait_for(lambda: find(browser, "#told").text.startswith(("Saved in", "1 correction")))
    browser.refresh()
    find(browser, "#evidence[aria-busy=false]")
    return [sample, marker]


def test_the_report(firefox, tmp_path):
    (browser, downloads), tables = firefox, {"a": table(0)}
    browser.navigate(
        (gpu_restore.normalize(tables, tmp_path / "out").path / "report.html").as_uri()
    )
    square, gates = correct(browser, "1500,5"), downloads / "gates.csv"
    find(browser, "#save").click()
    wait_for(lambda: gates.exists() and gates.stat().st_size)
    assert gpu_restore.normalize(tables, gates=gates, report=False).gates == [
        [*square, 1500.5, False]
    ]


def test_a_drawn_area_is_left_out(firefox, results):
    browser, _ = firefox
    with serving(results) as address:
        browser.navigate(address)
        stage = find(browser, "body:has(#evidence[aria-busy=false]) #stage[aria-busy=false]")
        find(browser, "#leave").click()
        mouse = browser.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(-80, -80, origin=stage).pointer_down()
        for corner in ((80, -80), (80, 80), (-80, 80)):
            mouse.pointer_move(*corner, origin=stage)
        mouse.pointer_up().perform()
        wait_for(lambda: find(browser, "#told").text.startswith("Saved in"))
        find(browser, "#apply").click()
        browser.find_element("xpath", "//*[@id='told'][contains(., 'are applied')]")
    after = gpu_restore.Results(results.path)
    (slide,) = after.normalization.drawn
    area, cells = shape(after.normalization.drawn[slide][0]["geometry"]), after.cells(slide)
    inside = contains_xy(area, cells["X_centroid"] + 0.5, cells["Y_centroid"] + 0.5)
    assert inside.sum() > 10
    assert list(after.normalized(slide)["Excluded"] == "ignored region") == list(inside)


def test_the_viewer(firefox, results):
    browser, _ = firefox
    with serving(results) as address:
        browser.navigate(address)
        square = correct(browser, "1500,5")
        find(browser, "#stage[aria-busy=false]")
        assert find(browser, "#stage-note").text == ""
        find(browser, "#apply").click()
        browser.find_element("xpath", "//*[@id='told'][contains(., 'are applied')]")
    assert gpu_restore.Results(results.path).gates == [[*square, 1500.5, False]]
