"""Drives the search page in Chromium, as a person would."""

from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright
from support import program

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=10_000)


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


def visit(page, url, **state):
    """Opens the page of the wrapper at `url` with this in its address, and waits for its lists."""
    page.goto(f"{url}/ui?{urlencode(state)}")
    if "q" in state:
        loaded(page)


def loaded(page):
    expect(page.locator(".results:not([hidden]) ol[aria-busy=false]").first).to_be_attached()
    expect(page.locator(".results:not([hidden]) ol[aria-busy=true]")).to_have_count(0)


def search(page, query):
    page.fill("#q", query)
    page.press("#q", "Enter")
    loaded(page)


def grade(page, query, judge):
    """Searches, and grades both sides' hits. `judge` gets the text that a hit shows, and gives 0 to 3, or None."""
    search(page, query)
    rows = page.locator("main li:has(.grades)")
    for at, text in enumerate(rows.all_inner_texts()):
        value = judge(text)
        if value is not None:
            choice = rows.nth(at).locator(f"[data-grade='{value}']")
            if choice.get_attribute("aria-pressed") != "true":  # a second press takes the grade away
                choice.press("Enter")


def download(page, folder):
    """The paths of the topics and the qrels."""
    paths = []
    for button in ("#topics", "#qrels"):
        with page.expect_download() as started:
            page.click(button)
        paths.append(Path(folder, started.value.suggested_filename))
        started.value.save_as(paths[-1])
    return paths


def scores(page):
    """Each side's running nDCG@10."""
    expect(page.locator(".mean")).to_have_count(page.locator(".results:not([hidden])").count(), timeout=60_000)
    return [float(text) for text in page.locator(".mean").all_inner_texts()]


def grade_and_download(browser, url, queries, judge, folder, **state):
    """Grades each query by `judge(query, text of a hit)`. Returns the topics, the qrels and the sides' scores."""
    with browser.new_context() as context:
        page = context.new_page()
        visit(page, url, **state)
        for query in queries:
            grade(page, query, lambda text, query=query: judge(query, text))
        running = scores(page)
        return *download(page, folder), running
