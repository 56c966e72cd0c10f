"""The HTML report in headless Chromium. Only files that these tests write are opened."""

import re
import shutil
from pathlib import Path

import pytest

from heldout import compare
from heldout.core.report import History, Point
from heldout.report import draw
from heldout.report.html import draw_history
from support import pair_of, run_of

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

    show.complaints, show.opened = complaints, opened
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


@pytest.fixture(scope="module")
def crowded():
    """1,200 changes in two slices, a failing slice whose ids come last, and a failed guard."""
    topics = ["ants", "bees"] * 600 + ["zebras"] * 40
    texts = [f"n{n} caf\u00e9 <b>&amp; 'x'" for n in range(1240)]
    old = run_of([1, 0, 0] * 400 + [1] * 40, topic=topics, tokens=[100] * 1240)
    new = run_of([0, 1, 1] * 400 + [0] * 40, topic=topics, tokens=range(200, 1440), text=texts)
    for row in old + new:
        row["id"] = f"q{int(row['id'][1:]):04d}"
    return draw(compare(old, new, slice="topic", guard="tokens:10%", include_text=True), "html")


def test_a_click_on_a_slice_or_guard_shows_its_cases(visit, crowded):
    page = visit(crowded)
    slices = page.get_by_role("table", name="Slices").get_by_role("button")
    assert slices.first.inner_text() == "topic = zebras"
    page.get_by_label("Search").fill("nothing has this")
    slices.first.click()
    assert page.inner_text("#count") == "Showing 25 of 40."
    assert all(case >= "q1200" for case in listed(page))
    assert 0 <= page.locator("#controls").bounding_box()["y"] < 300
    page.get_by_role("table", name="Guards").get_by_role("cell", name="fail").click()
    assert listed(page)[:5] == [f"q{n}" for n in range(1239, 1234, -1)]


def test_every_case_is_searched_but_few_are_laid_out(visit, crowded):
    page = visit(crowded)
    assert page.locator(".case").count() == 25
    for number in (0, 1199):
        page.get_by_label("Search").fill(f"q{number:04d} CAF\u00c9 <b>&amp; 'x'")
        assert listed(page) == [f"q{number:04d}"]
        assert f"n{number} caf\u00e9 <b>&amp; 'x'" in page.inner_text(".case")
    page.get_by_label("Search").fill("article")
    assert listed(page) == []


def test_after_back_the_list_agrees_with_the_filters(visit, report):
    page = visit(report)
    page.select_option("#direction", "improved")
    page.select_option("#field", "topic = large")
    page.get_by_label("Search").fill("q35")
    visit("<!doctype html><title>Elsewhere</title>")
    page.go_back()
    visit.opened.append(page.url)
    page.wait_for_selector("#count:has-text('of 1.')")
    controls = [page.input_value(name) for name in ("#search", "#direction", "#field")]
    assert (controls, listed(page)) == (["q35", "improved", "topic = large"], ["q35"])


def test_a_case_tells_its_conversation_trials_and_answers(visit):
    def rows(*answers):
        chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2+2?"}]
        case = {"id": "a", "input": chat, "choices": ["3", "4"], "expected": "B"}
        return [case | {"trial": n, "text": f"It is {a}."} for n, a in enumerate(answers, 1)]

    runs = rows(*"BBB"), rows(*"BAB")
    page = visit(compare(*runs, extract=r"is (\w)", trials="all", include_text=True))
    assert page.inner_text(".conversation").split() == "system Be brief. user 2+2?".split()
    assert "A) 3\nB) 4" in page.inner_text(".case") and "{" not in page.inner_text(".case")
    before, after = page.locator(".outputs > div").all()
    trials = after.locator(".trial").all_inner_texts()
    assert trials == ["trial 2: fail", "trial 1: pass", "trial 3: pass"]
    assert after.locator(".answer code").all_inner_texts() == list("ABB")
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    page.set_viewport_size({"width": 390, "height": 800})
    upper, lower = before.bounding_box(), after.bounding_box()
    assert lower["y"] >= upper["y"] + upper["height"] and lower["width"] > 300


def test_a_query_shows_the_documents_that_moved(visit):
    cases = [{"id": name, "expected": {"d1": 2}} for name in "qr"]
    old, new = (
        [{"id": n, "items": ["d1", "d2"]} for n in "qr"],
        [{"id": "q", "items": ["d3", "d1"]}],
    )
    page = visit(compare(old, new, cases=cases, metric="nDCG@10", include_text=True))
    page.get_by_label("Search").fill("d3")
    assert [row.split("\t") for row in page.locator(".documents tbody tr").all_inner_texts()] == [
        ["d1", "2", "1", "2"],
        ["d3", "unjudged", "not retrieved", "1"],
        ["d2", "unjudged", "2", "not retrieved"],
    ]
    text = page.inner_text("main")
    assert "1 query not in the run" in text and "holes" not in text and "{" not in text


def test_a_ranking_names_its_metric_at_the_top(visit, ranking):
    assert f"metric {ranking.metric}" in visit(ranking).inner_text("header")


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


def test_the_header_has_the_decision_and_the_next_step(visit, cycle):
    page = visit(cycle)
    assert page.inner_text("h1 .label") == "FAIL: ROLL BACK"
    assert page.inner_text("header .next").startswith("Next: Roll back")


def test_a_reason_is_beside_its_output_and_is_searched(visit):
    old = run_of([1, 1], text=["a", "b"], reason=["fine"] * 2)
    new = run_of([0, 0], text=["c", "d"], reason=["rude", "too long"])
    page = visit(compare(old, new, include_text=True))
    page.get_by_label("Search").fill("rude")
    arms = page.locator(".outputs > div").all()
    assert [arm.locator(".text").all_inner_texts() for arm in arms] == [
        ["a", "fine"],
        ["c", "rude"],
    ]


@pytest.mark.parametrize(("field", "name"), [("expected", "class c"), ("desk", "desk = c")])
def test_a_collapsed_group_leads_a_pass_and_a_click_shows_it(visit, field, name):
    groups = {field: ["a"] * 100 + ["b"] * 100 + ["c"] * 16}
    old, new = (
        run_of([0, 1] * 100 + [1, 1, 1, 0] * 4, **groups),
        run_of([1] * 200 + [0] * 16, **groups),
    )
    page = visit(compare(old, new, include_text=True))
    assert re.search(f"(?s)PASS.*{name}.* 75.0% to 0.0% .not tested", page.inner_text(".verdict"))
    page.get_by_role("button", name=name).click()
    assert len(listed(page)) == 12


def test_the_page_counts_the_tied_cases_that_it_does_not_list(visit):
    old, new = (run_of([1] * 469, tokens=[tokens] * 469) for tokens in (100, 181))
    assert "25 of 469 cases" in visit(compare(old, new, guard="tokens:10%")).inner_text("#changes")


def test_a_search_for_an_id_finds_that_case_first(visit):
    def rows(score):
        return [{"id": name, "score": score, "input": "see q9"} for name in ("a", "aq9", "q9")]

    page = visit(compare(rows(1), rows(0), include_text=True))
    page.get_by_label("Search").fill("Q9")
    assert listed(page) == ["q9", "aq9", "a"]


def test_a_text_that_is_cut_short_says_so(visit):
    old, new = run_of([1], text=["short"]), run_of([0], text=["word " * 130])
    page = visit(compare(old, new, include_text=True))
    button, text = page.get_by_role("button", name="Show the rest"), page.locator(".text").last
    assert button.count() == 0
    page.set_viewport_size({"width": 320, "height": 700})
    button.wait_for()
    assert text.evaluate("text => text.scrollHeight > text.clientHeight")
    button.click()
    assert text.evaluate("text => text.scrollHeight === text.clientHeight") and not button.count()


def test_slash_works_after_a_pick_and_back_keeps_the_place(visit, crowded):
    page = visit(crowded)
    page.get_by_role("table", name="Slices").get_by_role("button", name="bees").click()
    page.keyboard.press("/")
    assert page.evaluate("document.activeElement.id") == "search"
    page.click("#more")
    page.locator(".case").nth(80).scroll_into_view_if_needed()
    cases, top = listed(page), page.evaluate("scrollY")
    visit("<!doctype html><title>Elsewhere</title>")
    page.go_back()
    visit.opened.append(page.url)
    page.wait_for_function("top => Math.abs(scrollY - top) < 2", arg=top)
    assert listed(page) == cases and len(cases) == 125


def test_filters_go_by_data_and_not_by_text(visit):
    old, new = run_of([1], text=["ok"]), run_of([0], text=['<article class="case improved">'])
    page = visit(compare(old, new, include_text=True))
    page.select_option("#direction", "improved")
    assert listed(page) == []


def test_a_history_has_dates_and_a_cost_rises(visit):
    blank = dict.fromkeys(("commit", "model", "lower", "upper", "drift"))
    saves = tuple(
        Point(
            save=f"s{n}",
            saved_at=f"2026-0{n}-01T09:00",
            anchor=n == 1,
            n=9,
            holes=0,
            score=n,
            **blank,
        )
        for n in range(1, 6)
    )
    none = {"noise": None, "noise_save": None, "flaky": (), "never_passed": (), "warnings": ()}
    about = {"name": "m", "metric": "cost", "rate": False, "lower_is_better": True, "alpha": 0.05}
    page = visit(draw_history(History(**about, anchor="s1", drop_began="s3", saves=saves, **none)))
    dates = page.locator(".dates text").all_text_contents()
    assert dates == ["2026-01-01", "2026-03-01", "2026-05-01"]
    assert "rise began" in page.inner_text("main") and "drop" not in page.inner_text("main")
