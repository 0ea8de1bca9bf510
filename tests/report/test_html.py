import re
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.stored_runs import HOSTILE, STORED, hostile_run, invoke, many_rows, stored_rows, write_run
from tests.support import program

pytestmark = pytest.mark.slow

_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture
def open_report(browser, workdir):
    """Opens a run's page offline, and fails the test if it makes a request or logs an error."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url)
    )

    def open_(run):
        assert invoke("report", run, "--html", "report.html").exit_code == 0
        page.goto(Path("report.html").absolute().as_uri())
        page.wait_for_selector("body[data-ready-after]")
        return page

    yield open_
    context.close()
    assert trouble == []


def traces(page, selector):
    return page.eval_on_selector_all(selector, "charts => charts.map(chart => chart.data)")


def column(page, number):
    return page.locator(f"#rows-table td:nth-child({number})").all_inner_texts()


def test_the_page_leads_with_the_verdict_and_maps_any_two_keys(open_report):
    page = open_report(STORED)
    assert page.inner_text("h1").startswith("FAILED 8 cases on kernel.py; only 91 of 110 tensors checked")
    assert page.locator("h2").first.inner_text() == "Findings"
    assert "stride_w == 2" in page.inner_text("#findings")
    assert page.locator("#devices > .wide tbody tr").last.inner_text().split()[:5] == [
        "kernel.py",
        "cpu",
        "18",
        "8",
        "4",
    ]
    assert page.input_value("#heat-device") == "kernel.py"
    assert {page.input_value("#heat-x"), page.input_value("#heat-y")} & {"stride_w", "stride_h"}
    page.select_option("#heat-device", "all")

    def rates(across, up):
        page.select_option("#heat-x", across)
        page.select_option("#heat-y", up)
        return traces(page, "#heat-chart")[0][0]["z"]

    assert rates("stride_w", "device") == [[0, 0], [0, 1]]
    page.select_option("#heat-device", "kernel.py")
    page.check("#heat-known")
    # The widths are 4, 6, 8 and 9, and it supports neither of the first two cases.
    assert rates("size_w", "stride_w") == [[None, None, 0, 1], [None, None, 1, 1]]
    assert rates("stride_w", "size_w") == [[None, None], [None, None], [0, 1], [1, 1]]

    (cpu, kernel), _ = traces(page, "#spread-charts .chart")
    beyond = [sum(y or 0 for x, y in zip(one["x"], one["y"], strict=True) if x > 1) for one in (cpu, kernel)]
    assert (beyond, cpu["name"], sum(filter(None, cpu["y"]))) == ([0, 24], "cpu (31 exact)", 20)


def shown(page):
    """How many rows the table says that it has."""
    words = re.search(r"of ([\d,]+) rows", page.inner_text("#rows-place"))
    return int(words[1].replace(",", "")) if words else 0


def test_each_filter_counts_the_rows_of_the_parquet_file(open_report):
    rows = stored_rows()
    rows.loc[rows.op == "conv1d", "dtype"] = "bfloat16"
    page = open_report(write_run("run", rows))
    for words, query in {
        "dtype=float32": "dtype == 'float32'",
        "float16": "dtype == 'float16'",
        "dtype=float16,bfloat16 output": "dtype in ['float16', 'bfloat16'] and tensor == 'output'",
        "stride=2": "stride_h.eq(2).fillna(False) | stride_w.eq(2)",
        "stride=1x2": "stride_h.eq(1).fillna(False) & stride_w.eq(2)",
        "size_w>=8 failed": "size_w >= 8 and failed",
        "device!=cpu max_abs_diff>0.5": "device != 'cpu' and max_abs_diff > 0.5",
        "message~WRONG": "message.str.contains('wrong')",
    }.items():
        page.fill("#rows-text", words)
        assert shown(page) == len(rows.query(query)), words
    for words, cause in {
        "strid=2": "no column strid",
        "dtype=flaot32": "never flaot32",
        "batch=x": "number",
    }.items():
        page.fill("#rows-text", words)
        assert cause in page.inner_text("#rows-place")


def test_every_count_leads_to_its_rows(open_report):
    page = open_report(STORED)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    links = page.locator("a.rows").all()
    assert {"against=" in link.get_attribute("href").replace("%3D", "=") for link in links} == {True, False}
    for link in links:
        link.evaluate("link => link.click()")
        figures = re.search(r"of (\d+) rows, in (\d+) cases?", page.inner_text("#rows-place")).groups()
        assert link.text_content().split()[0] in figures, page.input_value("#rows-text")
    page.locator("#against a.rows").first.click()
    assert (set(column(page, 3)), set(column(page, 6))) == ({"cpu"}, {"kernel.py"})

    page.fill("#rows-text", "device=cpu against=kernel.py agreement=beyond failed")
    assert "of which 0 fail" not in page.inner_text("#rows-place")
    assert (set(column(page, 4)) <= {"exact", "close"}, set(column(page, 7))) == (True, {"wrong"})
    apart = [float(text.partition(", ")[2]) for text in column(page, 9)]
    assert apart == sorted(apart, reverse=True)

    page.select_option("#heat-x", "stride_w")
    page.select_option("#heat-y", "device")
    page.locator("#heat-chart").scroll_into_view_if_needed()
    box = page.locator("#heat-chart .nsewdrag").bounding_box()
    page.mouse.move(x := box["x"] + 0.75 * box["width"], y := box["y"] + 0.25 * box["height"], steps=3)
    page.mouse.click(x, y)
    page.wait_for_function("() => location.hash.includes('unsupported')")
    assert shown(page) == len(
        stored_rows().query("stride_w == 2 and device != 'cpu' and status != 'unsupported'")
    )


def test_the_view_lives_in_the_address_and_the_charts_follow_the_dark(open_report):
    page = open_report(STORED)
    page.click("#rows-on")
    assert page.inner_text("#rows-place").startswith("26 to 50 of 110")
    page.fill("#rows-text", "size=8 grad_input")
    page.check("#rows-failing")
    page.click("#rows-table th >> text=n_diff")
    expected = stored_rows().query("failed and size_w == 8 and tensor == 'grad_input'")
    expected = expected.sort_values("n_diff", ascending=False)
    page.reload()
    page.wait_for_selector("body[data-ready-after]")
    assert column(page, 7) == list(map(str, expected.n_diff))
    page.locator("#rows-table tbody button").first.click()
    page.wait_for_selector("text=Copied")
    assert (
        page.evaluate("navigator.clipboard.readText()")
        == f'sweep case "{expected.case.iloc[0]}" -d kernel.py'
    )
    for _ in range(3):
        page.go_back()
    page.wait_for_selector("text=26 to 50 of 110")

    paper = "document.getElementById('heat-chart').layout.paper_bgcolor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"() => {paper} !== {light!r}")


def test_text_stays_text(open_report):
    page = open_report(hostile_run())
    page.select_option("#heat-y", "device")
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, a:not(.rows)").count() == 0
    for place in ("#verdict", "#findings", "#devices", "#rows-table", "#heat-chart", "#spread-charts"):
        assert HOSTILE in page.text_content(place), place
    assert shlex.split(page.get_attribute("#rows-table tbody button", "data-copy"))[-1] == HOSTILE


def test_a_large_night_is_all_there(open_report):
    rows = many_rows(500)
    rows.loc[rows.failed, "message"] = "<" * 2000
    page = open_report(write_run("run", rows))
    assert Path("report.html").stat().st_size < 10_000_000
    assert (shown(page), page.locator("#left-out").count()) == (55_000, 0)


def test_a_run_that_is_too_large_keeps_its_rare_failure_and_says_what_it_left_out(open_report, monkeypatch):
    monkeypatch.setattr("sweep.report.html.table_data.MOST_ROWS", 100)
    rows = many_rows(20)
    rows.loc[rows.index[rows.device == "cpu"][-1], ["status", "failed"]] = "crash", True
    page = open_report(write_run("run", rows))
    assert "Of the run's 2,200 rows, this page leaves out" in page.inner_text("#left-out")
    page.fill("#rows-text", "crash")
    assert (shown(page), "holds only 100 of" in page.inner_text("#rows-place")) == (1, True)


def test_a_run_of_one_passing_case_has_a_page_too(open_report):
    page = open_report(write_run("run", stored_rows().head(3)))
    assert page.inner_text("h1").strip() == "PASSED 3 of 3 tensors checked"
    assert "nothing to map" in page.inner_text("#heat")
