import html
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from heldout.report import draw, escape

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
FORMATS = ["text", "json", "markdown", "html", "junit"]


def assert_safe_in_a_log(drawn):
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", drawn)
    assert not re.search(r"^\s*::|##\[", drawn, re.MULTILINE)


@pytest.mark.parametrize("format", FORMATS)
def test_no_format_can_act_on_a_terminal_or_a_ci_log(hostile, hostile_ranking, format):
    assert_safe_in_a_log(draw(hostile, format))
    if format != "junit":
        assert_safe_in_a_log(draw(hostile_ranking, format))


def test_markdown_has_the_structure_that_plain_text_gives(hostile, with_text_of):
    def tags(result):
        return re.findall("<[^>]*>", MARKDOWN.render(draw(result, "markdown")))

    assert tags(hostile) == tags(with_text_of("plain"))


@given(st.text("\\`*_[]()<>|~&#;!-+=.1a :", min_size=1, max_size=12).filter(str.strip))
def test_markdown_reads_back_as_it_was_written(text):
    rendered = MARKDOWN.render(f"- {escape.markdown(text)}")
    inner = re.fullmatch("<ul>\n<li>([^<]*)</li>\n</ul>\n", rendered)[1]
    assert html.unescape(inner).replace("\u2060", "") == escape.inert(text).strip()


@pytest.mark.parametrize(
    "text",
    ["@octocat", "@1", "a@b.test", "#12", "GH-12", ":smile:", "https://a.test", "www.a.test"],
)
def test_github_finds_nothing_to_link(text):
    rendered = MARKDOWN.render(escape.markdown(text))
    assert text not in rendered
    assert text in rendered.replace("\u2060", "")


def test_ordinary_names_are_left_alone():
    assert escape.markdown("pass@1 of snake_case, -2.5.") == "pass@1 of snake_case, -2.5."


@pytest.mark.parametrize("letter", ["w", "@", "\x00", "\U0001f600"])
def test_markdown_fits_a_github_comment(with_text_of, letter):
    drawn = draw(with_text_of(letter * 700, times=55), "markdown")
    assert len(drawn.encode()) <= 60_000
    assert "FAIL: roll back." in drawn


def test_junit_stays_well_formed(hostile):
    drawn = draw(hostile, "junit")
    tags = {element.tag for element in ElementTree.fromstring(drawn).iter()}
    assert tags <= set(
        "testsuites testsuite properties property testcase failure skipped system-out".split()
    )
    assert "[[ATTACHMENT|" not in drawn
