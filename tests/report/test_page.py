"""The page as a real browser shows it."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from graphdsl.core.writing import write_text
from graphdsl.datasets.counts import Count
from graphdsl.report.content import Probe, Row, Search, Trial
from graphdsl.report.page import page_of
from tests.report import samples
from tests.report.samples import Classes, Numbers

MARKUP = '"><img src=x id=hit>{{ 7 }}'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("needs `chromium` on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Open a report. It must load without a complaint from the browser, and ask for nothing but itself."""
    page = browser.new_page()
    page.set_default_timeout(300_000)  # the machine may be busy
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def opened(report):
        path = tmp_path / "report.html"
        with np.errstate(all="raise", under="ignore"):
            write_text(path, page_of(report))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert complaints == []
        return page

    yield opened
    page.close()


def test_a_full_report(show, tmp_path):
    page = show(samples.prices())
    assert page.locator("h2").all_inner_texts() == [
        "Scores on the test rows",
        "Cross-validation",
        "Learning curves",
        "Predictions of price",
        "Parameter search",
        "What was filled or dropped",
        "Model",
    ]
    assert page.locator(".score").first.inner_text().split() == ["loss", "24.31", "always", "guessing:", "61.2"]
    assert page.locator("footer").inner_text() == "keras 3.16.0 · numpy 2.4.6"
    assert page.locator("#folds td").all_inner_texts() == ["price", "loss", "22", "25", "28", "25 ± 3"]
    assert "mean percentage error" in page.locator(".output .facts").inner_text()
    assert page.locator(".importance th").all_inner_texts() == ["area", "bathrooms", "door number"]
    assert page.locator("#search td:first-child").all_inner_texts() == ["3", "1", "2", "0"]
    assert page.locator(".miss img").evaluate_all("all => all.map(image => image.naturalWidth)") == [16] * 8
    assert (tmp_path / "report.html").stat().st_size < 150_000  # with 10,000 epochs


def test_a_falling_loss_is_drawn_falling_and_inside_its_chart(show):
    line = show(samples.prices()).locator("#learning .train .line").first
    start, end = line.evaluate("l => [0, l.getTotalLength()].map(at => l.getPointAtLength(at)).map(p => [p.x, p.y])")
    assert 62 <= start[0] < 80 < 420 < end[0] <= 444
    assert 16 <= start[1] < 40 < 200 < end[1] <= 248


def test_every_kind_of_output_fits_a_phone(show):
    page = show(samples.every_kind())
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator(".output").count() == 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    cells = page.locator(".confusion").first.locator(".right, .wrong, .none").all_inner_texts()
    assert (len(cells), sum(map(int, cells))) == (9, 600)


@pytest.mark.parametrize(("scheme", "sign"), [("light", 1), ("dark", -1)])
def test_the_page_follows_the_colour_scheme(show, scheme, sign):
    page = show(samples.report("bare", {}))
    page.emulate_media(color_scheme=scheme)
    green = "name => +getComputedStyle(document.body)[name].split(',')[1]"
    assert sign * (page.evaluate(green, "backgroundColor") - page.evaluate(green, "color")) > 180


def test_users_text_stays_text(show):
    answers = Classes([MARKUP, "b\udcff"], np.array([0, 1]), np.eye(2))
    numbers = Numbers([MARKUP], np.ones((2, 1)), np.ones((2, 1)))
    places = {MARKUP: [("x", 0)], "b": [("x", 1)]}
    probe = Probe(
        {"x": np.eye(2)},
        {MARKUP: answers, "n": numbers},
        places,
        lambda given: {MARKUP: given["x"], "n": given["x"][:, :1]},
        9,
    )
    page = show(
        samples.report(
            f"</title>{MARKUP}",
            {MARKUP: {MARKUP: 1}, "n": {}},
            folds=samples.folds(MARKUP, MARKUP, 1.0, 1.0),
            description=MARKUP,
            facts={MARKUP: MARKUP},
            notices=[MARKUP],
            history={MARKUP: [1, 2]},
            answers={MARKUP: answers, "n": numbers},
            row=lambda at: Row(MARKUP, {MARKUP: MARKUP}, {MARKUP: np.zeros((2, 2))}),
            probe=probe,
            repairs=[Count("filled", MARKUP, 1)],
            search=Search(MARKUP, [Trial(0, MARKUP, {MARKUP: MARKUP}, note=MARKUP)]),
        )
    )
    assert page.locator("#hit").count() == 0
    assert page.locator("h1").inner_text() == f"</title>{MARKUP}"
    assert page.locator(".confusion th[scope=row]").first.inner_text() == MARKUP


def test_a_run_that_went_wrong_still_has_a_page(show):
    broken = np.array([[np.nan], [np.inf]])
    page = show(
        samples.report(
            "diverged",
            {"lost": {"loss": np.nan}, "flat": {"loss": 0.0}},
            guessing={"lost": {"loss": 1.0}, "flat": {"loss": 0.0}},
            history={"loss": [3.0, np.inf, np.nan], "val_loss": [np.nan] * 3, "accuracy": [0.0]},
            answers={
                "lost": Numbers(["y"], np.ones((2, 1)), broken),
                "flat": Numbers(["y"], np.zeros((1, 1)), np.zeros((1, 1))),
            },
        )
    )
    assert page.locator(".score .value").all_inner_texts() == ["undefined", "0"]
    assert page.locator("#learning circle").count() == 2
    assert page.locator(".output h2").all_inner_texts() == ["Predictions of lost", "Predictions of flat"]
