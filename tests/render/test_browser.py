"""The HTML report in headless Chromium. Only files that these tests write are opened."""

import shutil
from pathlib import Path

import pytest

from heldout import compare
from heldout.render import draw
from support import pair_of

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
).split()


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, NAMES)), None)
    if path is None:
        pytest.skip("browser tests need Chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="browser tests need Playwright")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Open a page. It must then ask for nothing else, and log no error or blocked resource."""
    page = browser.new_page()
    requests, complaints, opened = [], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)

    def show(result):
        path = Path(f"page{len(opened)}.html").resolve()
        path.write_text(result if isinstance(result, str) else draw(result, "html"))
        opened.append(path.as_uri())
        page.goto(opened[-1])
        return page

    show.complaints = complaints
    yield show
    page.close()
    assert (requests, complaints) == (opened, [])


def listed(page):
    return page.locator(".case:visible h3").all_inner_texts()


def test_search_and_filters(visit, report):
    page = visit(report)
    assert listed(page) == ["q07", *(f"q{n}" for n in range(31, 40))]
    page.get_by_label("Search").fill("WHAT 35")
    assert listed(page) == ["q35"]
    page.get_by_label("Search").fill("expected")
    assert (listed(page), page.inner_text("#count")) == ([], "No listed case matches.")
    page.get_by_label("Search").fill("")
    page.select_option("#direction", "regressed")
    assert listed(page) == ["q07"]
    page.select_option("#direction", "")
    page.select_option("#field", "topic = large")
    assert listed(page) == [f"q{n}" for n in range(31, 40)]


def test_the_keyboard_is_enough(visit):
    page = visit(compare(*pair_of(30, 10, 0)))
    assert len(listed(page)) == 25
    for key in ("/", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert len(listed(page)) == 40
    assert page.locator(":focus h3").inner_text() == "q015"
    page.keyboard.type("/q03")
    assert listed(page) == [f"q03{n}" for n in range(10)]
    for key in ("Tab", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert listed(page) == []


def test_hostile_text_is_shown_and_does_nothing(visit, hostile, hostile_text, hostile_ranking):
    for result in (hostile_ranking, hostile):
        page = visit(result)
        assert page.evaluate("window.hacked") is None
        assert (page.locator("script").count(), page.locator("img, a").count()) == (1, 0)
        assert hostile_text.partition("\x1b")[0] in page.inner_text("main")
    page.select_option("#field", index=1)
    assert len(listed(page)) == 1


def test_the_policy_stops_a_script_that_is_not_ours(visit, report):
    page = visit(draw(report, "html").replace("<main>", "<main><script>window.hacked=1</script>"))
    assert page.evaluate("window.hacked") is None
    assert "Content Security Policy" in visit.complaints.pop()


def test_no_width_scrolls_sideways(visit, report, cycle, hostile, hostile_ranking):
    for result in (report, cycle, hostile, hostile_ranking):
        page = visit(result)
        for width in (320, 900):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_follows_the_colour_scheme(visit, report):
    page = visit(report)
    for scheme, background in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(18, 21, 26)")):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background


def test_a_notebook_cell_holds_a_working_page(visit):
    frame = visit(compare(*pair_of(30, 10, 0))._repr_html_()).frame_locator("iframe")
    frame.get_by_label("Search").fill("q007")
    assert listed(frame) == ["q007"]
