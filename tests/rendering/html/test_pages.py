"""The HTML pages, in a real browser."""

import os
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import suffice
from tests.support.rendering import MARKUP

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE_WIDTH = 360
VIEWPORT_WIDTHS = [PHONE_WIDTH, pytest.param(1200, marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def browser():
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser_path and driver_path):
        assert not os.environ.get("SUFFICE_BROWSER"), "Chromium is not installed"
        pytest.skip("Chromium is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as chromium:
        yield chromium


def open_page(browser, page, directory, width=1000):
    """Load a page, assert that it is inert, self-contained and fits `width`; return its text."""
    path = directory / "page.html"
    path.write_text(page, "utf-8")
    viewport = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", viewport)
    browser.get(path.as_uri())
    assert not browser.get_log("browser")
    assert browser.title != "1"  # The scripts in `MARKUP` would set it.
    for image in browser.find_elements(By.TAG_NAME, "img"):
        assert image.get_attribute("src").startswith("data:")
        assert image.get_property("naturalWidth")
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    return browser.find_element(By.TAG_NAME, "main").text


def open_details(browser):
    browser.execute_script("document.querySelectorAll('details').forEach((d) => d.open = true)")


def get_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return browser.execute_script(script, selector)


@pytest.mark.slow
@pytest.mark.parametrize("width", VIEWPORT_WIDTHS)
def test_question_page_leads_with_the_summary_and_folds_the_rest(
    browser, wide_ranker, tmp_path, width
):
    explainer, X = wide_ranker
    question = explainer.why_above(X.iloc[100], X.iloc[400]).named([MARKUP, "商品"])
    text = open_page(browser, question.report(notes=[MARKUP]), tmp_path, width)
    for phrase in ["ranks above", "Proved:", "fails in", "Nearest change", "Families: none"]:
        assert phrase in text
    assert get_texts(browser, ".note") == [MARKUP]
    assert MARKUP in get_texts(browser, ".waterfall td.name")
    assert len(get_texts(browser, ".waterfall td svg")) == len(
        get_texts(browser, ".waterfall td.name")
    )
    assert not get_texts(browser, "script")

    assert "ranges do not overlap" not in text
    open_details(browser)
    assert "ranges do not overlap" in browser.find_element(By.TAG_NAME, "main").text
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    names = get_texts(browser, "details:first-of-type td:first-child")
    assert sorted(names) == sorted(X.columns)


@pytest.mark.parametrize(
    ("kind", "options", "expected_badges"),
    [
        ("short", {}, ["Measured, not proved"]),
        ("check", {"features": [MARKUP]}, ["Refuted"]),
        pytest.param("contrastive", {}, [], marks=pytest.mark.slow),
        pytest.param("what_if", {}, [], marks=pytest.mark.slow),
        pytest.param("enumerate", {"limit": 2}, [], marks=pytest.mark.slow),
    ],
)
def test_question_page_labels_no_other_answer_as_a_proof(
    browser, wide_ranker, tmp_path, kind, options, expected_badges
):
    explainer, X = wide_ranker
    question = explainer.why_top(X[::50], 2, 5)
    page = question.report(answer=question.ask(kind, **options))
    open_page(browser, page, tmp_path, PHONE_WIDTH)
    assert get_texts(browser, ".stamp") == expected_badges


def test_question_page_escapes_markup_in_categories(browser, tmp_path):
    X = pd.DataFrame({"job": ["<b>cook</b>", "<i>"]})
    model = make_pipeline(OneHotEncoder(), DecisionTreeRegressor()).fit(X, [1, 0])
    page = suffice.Explainer(model, X).why_cutoff(X.iloc[0], 0.5).report()
    assert "from <b>cook</b> to <i>" in open_page(browser, page, tmp_path)
    assert not get_texts(browser, "b, i")


@pytest.mark.slow
@pytest.mark.parametrize("width", VIEWPORT_WIDTHS)
def test_audit_page_sorts_its_table_by_the_selected_column(browser, wide_audit, tmp_path, width):
    text = open_page(browser, wide_audit.report(), tmp_path, width)
    assert "Proxies are not ruled out" in text
    assert len(get_texts(browser, "img")) == 2
    open_details(browser)
    for column_name in ("rank", "score"):
        index = get_texts(browser, ".sortable th").index(column_name)
        for is_descending in (False, True):
            browser.find_elements(By.CSS_SELECTOR, ".sortable th button")[index].click()
            values = list(map(float, get_texts(browser, f".sortable td:nth-child({index + 1})")))
            assert len(values) >= 13
            assert values == sorted(values, reverse=is_descending)
