import base64
import json
import re
import zlib
from contextlib import contextmanager

import numpy as np

from benchmarks.simulated_tables import simulate_table
from gpu_restore.executor.opening import open_executor
from gpu_restore.pipeline.report.write import write_report
from gpu_restore.simulation.cohort import MAKE_UPS
from tests.report.browser import open_page


def table(index, cells=600, channels=6, **options):
    return simulate_table(
        cells, MAKE_UPS[index % 3], channels=channels, seed=index, **options
    ).cells


def page_data(results):
    text = (results.path / "report.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


def unpack(text):
    return json.loads(zlib.decompress(base64.b64decode(text)))


def grid(raster):
    codes = np.array([ord(code) for code in raster["codes"]]) - ord("0")
    return codes.reshape(raster["height"], raster["width"])


@contextmanager
def report(results, browser):
    with open_page(results.path / "report.html", browser) as page:
        settle(page)
        try:
            yield page
        finally:
            page.evaluate("localStorage.clear()")


def settle(page):
    page.wait_for_selector("#evidence[aria-busy=false]")


def square(page, results, sample, marker):
    row = page.locator("#map tbody tr").nth(list(results.samples).index(sample))
    return row.locator("td").nth(results.markers.index(marker))


def choose(page, results, sample, marker):
    square(page, results, sample, marker).click()
    settle(page)


def shown_share(page):
    return float(re.match(r"[\d.]+", page.locator("#share").text_content())[0]) / 100


def save(page, folder):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(folder / "gates.csv")
    return folder / "gates.csv"


def rewrite_report(results):
    with open_executor("numpy") as executor:
        return write_report(results, executor)
