"""The page as a scientist uses it: choose a square, correct it, save, and run again."""

import numpy as np
import pandas as pd
import pytest

import gpu_restore
from gpu_restore.viewer.study import Study
from tests.report.browser import draw_everything
from tests.report.helpers import choose, report, save, settle, shown_share, square, table

SAMPLES = ["001", "=1+1", '<img src=x onerror="alert(1)">', 'a, "b"; ü 1,5', "2024-01-05"]
MARKERS = {"CD3": "</script><!--x", "aSMA": "<b>x</b>&amp;%{y}", "Ki67": "'-Ki67"}
MANUAL = (SAMPLES[1], "CD45", 456.789012345678)


def normalize(out, gates):
    frames = [table(i, gains=1 + i / 2).assign(Sample=name) for i, name in enumerate(SAMPLES)]
    frames[4] = frames[4][:60]  # too few cells for thresholds of its own
    cells = pd.concat(frames, ignore_index=True).drop(columns="CellID").rename(columns=MARKERS)
    cells[["X_centroid", "Y_centroid"]] = np.random.default_rng(0).uniform(0, 500, (len(cells), 2))
    rules = pd.DataFrame({"": ["all"], "name": ["<i>Tumour</i>"], "PanCK": ["pos"]})
    return gpu_restore.normalize({"t": cells}, out, gates=gates, cell_types=rules, clusters=4)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    gates = pd.DataFrame([MANUAL], columns=["sample", "marker", "threshold"])
    return normalize(tmp_path_factory.mktemp("review") / "<out>", gates)


def by_square(results, column):
    return results.thresholds.set_index(["sample", "marker"])[column]


def test_corrections_survive_the_round_trip_through_gates(results, browser, tmp_path):
    expected, shares = {MANUAL[:2]: MANUAL[2]}, {}
    typed = [
        (SAMPLES[1], MARKERS["Ki67"], "987.654"),  # a formula's first sign, and an unclear number
        (SAMPLES[3], MARKERS["aSMA"], "1.25e3"),
        (SAMPLES[4], "PanCK", "1500"),  # a threshold from the cohort
    ]
    with report(results, browser) as page:
        choose(page, results, SAMPLES[0], "PanCK")
        before = shown_share(page)
        page.hover("#handle")
        plot = page.locator("#gate").bounding_box()
        page.mouse.down()
        page.mouse.move(plot["x"] + 0.8 * plot["width"], plot["y"] + 100, steps=3)
        dragged = shares[SAMPLES[0], "PanCK"] = shown_share(page)  # before the button is let go
        page.mouse.up()
        assert dragged < before - 0.1
        handle = page.locator("#handle").bounding_box()
        assert handle["x"] + handle["width"] / 2 == pytest.approx(
            plot["x"] + 0.8 * plot["width"], abs=1.5
        )
        on_map = square(page, results, SAMPLES[0], "PanCK").text_content()
        assert int(on_map) == pytest.approx(100 * dragged, abs=0.55)
        expected[SAMPLES[0], "PanCK"] = float(page.input_value("#threshold"))

        for sample, marker, text in typed:
            choose(page, results, sample, marker)
            page.fill("#threshold", text)
            expected[sample, marker], shares[sample, marker] = float(text), shown_share(page)

        choose(page, results, SAMPLES[2], "PanCK")
        page.press("#handle", "ArrowRight")
        assert page.text_content("#save") == "Save 6 gates"
        page.click("#reset")
        page.fill("#threshold", "-3")
        assert page.text_content("#save") == "Save 5 gates"
        gates = save(page, tmp_path)

    assert "\n'=1+1," in gates.read_text(encoding="utf-8")
    again = normalize(tmp_path / "again", gates)
    manual = by_square(again, "status") == "manual"
    assert by_square(again, "threshold")[manual].to_dict() == expected
    for key, share in shares.items():
        assert by_square(again, "positive_fraction")[key] == pytest.approx(share, abs=0.003)


def test_a_correction_can_be_carried(results, browser, tmp_path):
    automatic = by_square(results, "threshold").xs("PanCK", level="marker")
    with report(results, browser) as page:
        choose(page, results, SAMPLES[0], "PanCK")
        assert page.is_disabled("#carry")
        page.fill("#threshold", str(2 * automatic[SAMPLES[0]]))
        page.check("#carry")
        choose(page, results, SAMPLES[2], "PanCK")
        foreseen = float(page.input_value("#threshold"))
        gates = save(page, tmp_path)
    again = normalize(tmp_path / "again", gates)
    assert by_square(again, "status")[SAMPLES[2], "PanCK"] == "carried"
    assert by_square(again, "threshold")[SAMPLES[2], "PanCK"] > 1.5 * automatic[SAMPLES[2]]
    assert by_square(again, "threshold")[SAMPLES[2], "PanCK"] == pytest.approx(foreseen, rel=1e-4)
    with report(again, browser) as page:
        choose(page, again, SAMPLES[0], "PanCK")
        assert page.is_checked("#carry")
        assert page.text_content("#save") == "Save 2 gates"


def test_corrections_outlast_a_reload_and_a_refused_download(results, browser, tmp_path):
    with report(results, browser) as page:
        choose(page, results, SAMPLES[0], "PanCK")
        page.fill("#threshold", "700")
        with page.expect_download() as download:
            page.click("#save")
        download.value.cancel()
        assert "Saved" not in page.text_content("#told")
        page.reload()
        settle(page)
        assert page.text_content("#told").startswith("1 correction not yet run")
        choose(page, results, SAMPLES[2], "PanCK")
        page.fill("#threshold", "800")
        assert pd.read_csv(save(page, tmp_path))["threshold"].tolist()[1:] == [700, 800]
        page.once("dialog", lambda dialog: dialog.accept())
        page.click("#discard")
        assert page.text_content("#save") == "Save 1 gate"


@pytest.mark.filterwarnings("ignore:This run")
def test_a_saved_correction_does_not_come_back_over_a_later_gate(browser, tmp_path):
    results = normalize(tmp_path / "out", None)
    with report(results, browser) as page:
        for sample in SAMPLES[:2]:
            choose(page, results, sample, "PanCK")
            page.fill("#threshold", "500")
        gates = pd.read_csv(save(page, tmp_path))
        page.fill("#threshold", "600")  # never saved, so it still waits
        normalize(tmp_path / "out", gates.assign(threshold=[700, 500]))
        page.reload()
        settle(page)
        assert pd.read_csv(save(page, tmp_path))["threshold"].tolist() == [700, 600]


@pytest.mark.filterwarnings("ignore::gpu_restore.InputWarning")
def test_a_gate_that_is_set_again_counts_again_and_one_that_is_saved_again_does_not(
    browser, tmp_path
):
    def run(gates, report=False):
        return gpu_restore.normalize({"a": table(0)}, out, gates=gates, clusters=0, report=report)

    out, gates = tmp_path / "out", tmp_path / "gates.csv"
    gates.write_text("sample,marker,threshold\na,CD3,500\n")
    run(gates)
    results = run({"a": {"CD3": 700}}, report=True)
    with report(results, browser) as page:
        for later in (800, 900):
            choose(page, results, "a", "CD3")
            page.fill("#threshold", "")
            page.fill("#threshold", "500")
            assert run(save(page, tmp_path)).gates == [["a", "CD3", 500, False]]
            run({"a": {"CD3": later}})
            assert run(save(page, tmp_path)).gates == [["a", "CD3", later, False]]


@pytest.mark.filterwarnings("ignore:This run")
def test_newer_corrections_outlast_a_run_with_an_older_file_and_an_older_tab(browser, tmp_path):
    tables, out = {name: table(i) for i, name in enumerate("abc")}, tmp_path / "out"
    results = gpu_restore.normalize(tables, out, gates={"a": {"CD3": 400}}, clusters=0)
    with report(results, browser) as old:
        choose(old, results, "a", "CD3")
        old.click("#reset")
        choose(old, results, "b", "CD3")
        old.fill("#threshold", "500")
        gates = pd.read_csv(save(old, tmp_path))
        for sample in "ab":
            choose(old, results, sample, "CD3")
            old.fill("#threshold", "600")
        save(old, tmp_path)
        gpu_restore.normalize(tables, out, gates=gates, clusters=0)
        with report(results, browser) as new:
            kept = [[sample, "CD3", 600, False] for sample in "ab"]
            assert new.evaluate("GATES.corrections") == kept
            choose(old, results, "c", "CD3")
            old.fill("#threshold", "700")
            new.wait_for_function("() => GATES.now.has(gateKey(['c', 'CD3']))")
            assert new.evaluate("GATES.corrections") == [*kept, ["c", "CD3", 700, False]]


def test_a_trial_gives_way_to_the_viewer_and_outlasts_a_new_table(browser, tmp_path):
    tables, out = {name: table(i) for i, name in enumerate("abc")}, tmp_path / "out"
    results = gpu_restore.normalize({name: tables[name] for name in "ab"}, out, clusters=0)
    with report(results, browser) as page:
        for sample in "ab":
            choose(page, results, sample, "CD3")
            page.fill("#threshold", "500")
        Study(results).correct([["a", "CD3", 700, False]])
        gpu_restore.normalize(tables, out, clusters=0)
        page.reload()
        settle(page)
        assert page.evaluate("GATES.corrections") == [["b", "CD3", 500, False]]
        gates = gpu_restore.normalize(tables, out, gates=save(page, tmp_path), report=False).gates
    assert gates == [["a", "CD3", 700, False], ["b", "CD3", 500, False]]


def test_automatic_takes_one_sample_out_of_a_carried_gate(browser, tmp_path):
    results = normalize(tmp_path / "out", [(SAMPLES[0], "PanCK", 900, True)])
    with report(results, browser) as page:
        choose(page, results, SAMPLES[1], "PanCK")
        page.click("#reset")
        assert page.text_content("#reset") == "As the others"
        status = by_square(normalize(tmp_path / "out", save(page, tmp_path)), "status")
    assert [status[sample, "PanCK"] for sample in SAMPLES[:3]] == ["manual", "paired", "carried"]


def test_a_gate_of_the_run_can_be_made_automatic(results, browser, tmp_path):
    with report(results, browser) as page:
        choose(page, results, *MANUAL[:2])
        assert "Partners: " in page.text_content("#square-facts")
        assert page.is_visible("#with-control")
        page.click("#reset")
        shown = float(page.input_value("#threshold")), shown_share(page)
        again = normalize(tmp_path / "again", save(page, tmp_path))
    row = again.thresholds.set_index(["sample", "marker"]).loc[MANUAL[:2]]
    assert row["status"] == "paired"
    assert shown == pytest.approx((row["threshold"], row["positive_fraction"]), rel=1e-4, abs=0.003)


def test_what_is_typed_is_what_is_kept(results, browser):
    with report(results, browser) as page:

        def levels():
            return page.evaluate("GATES.corrections.map((row) => row[2])")

        page.click("#threshold")
        page.keyboard.type("3000n2000")
        page.mouse.wheel(0, 120)
        assert levels() == [3000, 2000]
        texts = {
            "1500,5": 1500.5,
            "1,500.5": 1500.5,
            "1.500,5": 1500.5,
            "1 500": 1500,
            "0,125": 0.125,
        }
        for text, level in (texts | dict.fromkeys(["1,500", "15x", "0", "1,2,3"])).items():
            page.keyboard.press("Control+a")
            page.keyboard.type(text)
            assert levels() == [3000, *([level] if level else [])], text


def test_the_plot_stays_where_it_is(results, browser):
    with report(results, browser) as page:
        page.set_viewport_size({"width": 1366, "height": 650})
        page.fill("#threshold", "500")
        tops = set()
        for _ in range(14):
            tops.add(page.evaluate("byId('gate').getBoundingClientRect().top + scrollY"))
            page.click("#next")
            settle(page)
        assert len(tops) == 1


def test_names_stay_text_in_every_part(results, browser):
    with report(results, browser) as page:
        choose(page, results, SAMPLES[2], MARKERS["aSMA"])
        assert page.text_content("#square-name") == f"{MARKERS['aSMA']} in {SAMPLES[2]}"
        draw_everything(page)
        assert page.text_content("h1") == "gpu_restore: <out>"
        assert page.locator("#map tbody th").all_text_contents() == SAMPLES
        assert page.locator("#tissue-choice option").all_text_contents() == SAMPLES
        assert page.locator("#scores .xtick text").all_text_contents() == results.markers
        assert page.text_content("#gate-plot .xtitle") == MARKERS["aSMA"]
        types = page.locator("section", has_text="The share of each").locator(".figure").first
        assert types.locator(".ytick text").all_text_contents() == SAMPLES
        assert "<i>Tumour</i>" in types.locator(".legendtext").all_text_contents()
        types.scroll_into_view_if_needed()
        types.locator(".trace .point").nth(2).hover(force=True)
        assert SAMPLES[2] in types.locator(".hovertext").text_content()
        assert page.locator("main img, svg a, svg tspan[style*=font]").count() == 0


def test_the_keyboard_steps_through_flagged_squares_first(results, browser):
    rows = results.thresholds
    flagged = rows[rows["status"].isin(["cohort", "unpaired"]) | rows["uncertain"]]
    with report(results, browser) as page:
        seen = []
        while "flagged" in page.text_content("#progress"):
            seen.append(page.text_content("#square-name"))
            page.keyboard.press("n")
            settle(page)
        assert sorted(seen) == sorted(flagged["marker"] + " in " + flagged["sample"])
        doubtful = results.uncertain["marker"] + " in " + results.uncertain["sample"]
        assert seen[: len(doubtful)] == list(doubtful)
        page.keyboard.press("p")
        settle(page)
        assert page.text_content("#square-name") == seen[-1]

        page.locator("#findings button", has_text="CD45").first.click()
        page.press("#map", "ArrowUp")
        settle(page)
        assert page.text_content("#square-name") == f"CD45 in {SAMPLES[3]}"
        expected = by_square(results, "positive_fraction")[SAMPLES[3], "CD45"]
        assert shown_share(page) == pytest.approx(expected, abs=0.00051)


def test_the_share_is_close_at_any_threshold(browser, tmp_path):
    rng, count = np.random.default_rng(0), 40_000
    rare = rng.random(count) < 0.001
    cells = pd.DataFrame(
        {
            "rare": rng.lognormal(5, 0.3, count) * np.where(rare, 12, 1),
            "counts": rng.poisson(np.where(rng.random(count) < 0.2, 9, 0.7)),
            "tenths": rng.poisson(3, count) / 10,
            "narrow": rng.normal(30_000, 2, count),
            "subtracted": rng.normal(0, 1e-3, count) + (rng.random(count) < 0.3) * 0.02,
            "gaps": np.where(rng.random(count) < 0.3, np.nan, rng.lognormal(0, 3, count)),
        }
    )
    results = gpu_restore.normalize({"s": cells}, tmp_path / "out", clusters=2)
    usable = cells[results.normalized("s")["Excluded"].to_numpy() == ""]
    ask = "async ([i, ts]) => (await loadSquares())[0].flatMap((s) => s.column === i ? ts.map((t) => s.shareAbove(t)) : [])"  # noqa: E501
    with report(results, browser) as page:
        for column, marker in enumerate(results.markers):
            values = usable[marker].dropna().to_numpy()
            own = np.r_[rng.choice(values, 300), np.sort(values)[-200:]]
            tried = np.r_[own, np.linspace(values.min(), values.max(), 300)]
            shown = np.array(page.evaluate(ask, [column, tried.tolist()]))
            true = (values > tried[:, None]).mean(axis=1)
            assert np.abs(shown - true).max() < 0.0035, marker
            # Of a rare marker's few positive cells, at most a quarter may be miscounted.
            assert (np.abs(shown - true) <= 0.25 * true + 1.01 / len(values)).all(), marker


def test_the_browsers_own_undo_sets_no_gate(results, browser):
    with report(results, browser) as page:
        page.click("#threshold")
        page.keyboard.type("900")
        page.press("#find", "Control+z")
        assert page.evaluate("GATES.corrections.map((row) => row[2])") == [900]
