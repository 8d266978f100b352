from datetime import UTC, datetime

import pytest

from gateway.render.errors import Finding
from gateway.render.quality import MAX_LISTED, Inspection
from tests.render.contents import example, files_of
from tests.render.markdown import vaults

ROOT = "/p/0123abcd/site/"
NOW = datetime(2030, 1, 2, tzinfo=UTC)
TITLED = b"<title>a</title>"
SITE = {
    **dict.fromkeys(("index.html", "about.html", "guide/index.html", "café & co.html"), TITLED),
    "_redirects": b"/old /about\n/far https://example.com\n/app/* /index.html 200\n"
    b"/lost /nowhere\n/gone /about.html 410\n/ping /pong\n/pong /ping\n"
    b"/blog /post\n/post id=:id /about\n",
}


def report_on(files, root=ROOT):
    inspection = Inspection(files, root)
    for path, body in files.items():
        if path.endswith(".html") or path == "_redirects":
            inspection.page(path, body)
    return inspection.report(NOW.timestamp)


def found_in(markup, root=ROOT):
    report = report_on(SITE | {"guide/a.html": TITLED + markup.encode()}, root)
    return [issue.id for issue in report.issues]


def test_a_sound_site_has_a_clean_report():
    report = report_on(SITE)
    assert report.can_publish
    assert report.model_dump() == {
        "generatedAt": "2030-01-02T00:00:00.000Z",
        "score": 100,
        "issues": [],
        "omittedIssues": 0,
    }


def test_the_sites_that_we_render_have_clean_reports():
    vault = vaults.render(vaults.example())
    assert report_on(dict.fromkeys(vault.assets, b"") | vault.files).issues == []
    assert report_on(files_of(example())).issues == []


def test_a_site_needs_a_home_page_or_a_rule_for_one():
    report = report_on({"en/index.html": TITLED})
    assert (report.can_publish, report.score, report.issues[0].id) == (False, 0, "no_home_page")
    assert report_on({"en/index.html": TITLED, "_redirects": b"/ /en/"}).can_publish


@pytest.mark.parametrize(
    "href",
    [
        *("", "#top", "?a=1", ".", "..", "a", "../about", "../guide", " ..\\about.html?a#b "),
        *("../caf%C3%A9 &amp; co.html", "../cafe\u0301%20&%20co", ROOT + "about", ROOT[:-1]),
        *("../about/", "..//about", "../post?id=7", "../blog?id=7#a", "../post?a&amp;id=7"),
        *("../old", "../far", "../app/any/route", "/p/0123abcd/another/"),
        *("https://example.com/a", "//example.com", "mailto:a@example.com", "http://["),
    ],
)
def test_a_link_that_the_gateway_answers_is_not_reported(href):
    assert found_in(f'<a href="{href}">') == []


@pytest.mark.parametrize(
    "href",
    [
        *("about.html", "../About.html", "/about", "../_redirects"),
        *("../post", "../post?page=7", "../post#?id=7"),
        *("../lost", "../gone", "../ping", pytest.param("a&#" + "9" * 5000, id="long")),
    ],
)
def test_a_link_that_the_gateway_does_not_answer_is_a_warning(href):
    assert found_in(f'<img src="{href}">') == ["broken_link"]


def test_links_start_from_the_origin_or_the_base():
    assert found_in("<a href=/about><a href=../../about>", root="/") == []
    assert found_in("<base href=..><a href=about>") == []
    assert found_in("<base href=https://example.com><a href=nowhere>") == []


def test_what_only_looks_like_a_link_is_not_checked():
    assert found_in("<!--<a href=x>--><script>'<a href=x>'</script><a data-href=x>") == []


def test_a_page_needs_a_title_of_its_own_but_a_fragment_does_not():
    files = {"index.html": b"<svg><title>a</title></svg>", "part.html": b"<a href=x>"}
    [issue] = report_on(files | {"google12.html": b"<html>"}).issues
    assert (issue.id, issue.detail) == ("missing_title", "index.html needs a <title>.")


def test_one_broken_address_is_one_warning():
    [issue] = report_on(dict.fromkeys(("index.html", "a.html"), TITLED + b"<a href=x>")).issues
    assert issue.detail == "'x' is not in the site. It is linked from a.html and 1 more."


def test_a_report_is_bounded_and_the_same_in_any_order():
    files = {f"{n}.html": b"<body><a href=x%d>" % n for n in range(100)}
    report = report_on(files)
    assert report.issues[0].id == "no_home_page"
    assert (len(report.issues), report.omitted_issues) == (1 + 2 * MAX_LISTED, 160)
    assert report == report_on(dict(reversed(files.items())))


def test_an_issue_added_for_every_page_is_listed_once():
    inspection = Inspection(["index.html"], ROOT)
    inspection.add([Finding.PAGE_HAS_POLICY.issue("a")] * 3)
    report = inspection.report()
    assert (len(report.issues), report.score, report.can_publish) == (1, 90, True)
