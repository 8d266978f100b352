"""What the pages show, in Chromium."""

import socket

import pytest
from playwright.sync_api import expect

from gateway.console import pages
from gateway.publishing.actions.domains import add_domain
from gateway.publishing.signed import SignedRecords
from gateway.site.keys import Address
from gateway.site.traffic import Hit
from tests.support.api import Publisher, operation
from tests.support.gateways import SECRET
from tests.support.stores import put
from tests.support.traffic import record, view

MARKUP = '<img src=x id="planted">\u202e'
PATHS = [
    *("", "versions", "previews", "activity", "password", "retention?last=1"),
    *("compare?old=1&new=2", "versions/1/restore", "previews/pr-1/promote", "previews/pr-1/end"),
]


def click(page, name):
    page.get_by_role("link", name=name).first.click()


def test_sites_are_sorted_searched_and_paged(desk, page, monkeypatch):
    monkeypatch.setattr(pages, "_SITES_A_PAGE", 2)
    for slug, views in {"blog": 3, "www": 20, "docs": 100}.items():
        desk.publish("first", slug)
        desk.do(record, desk.store, [view(Address(desk.api.key8, slug))] * views)
    page.goto(desk.url)
    names = page.locator(".name")
    for link, wanted in [
        ("Views", ["docs", "www"]),
        ("Next", ["blog"]),
        ("Views", ["blog", "www"]),
        ("Last change", ["docs", "www"]),
    ]:
        click(page, link)
        expect(names).to_have_text(wanted)
    page.get_by_role("searchbox").fill("BLO")
    page.keyboard.press("Enter")
    expect(page.locator(".total")).to_have_text(["3"])


def test_a_long_inventory_is_read_once_until_it_is_refreshed(docs, page, monkeypatch):
    monkeypatch.setattr(pages, "_MANY_SITES", 0)
    page.goto(docs.url)
    for count, refresh in enumerate([lambda: click(page, "refresh"), page.reload], 1):
        docs.publish("first", f"new-{count}")
        docs.store.calls.clear()
        click(page, "Stored")
        expect(page.locator(".name")).to_have_count(count)
        assert docs.store.reads("sites/") == []
        refresh()
        expect(page.locator(".name")).to_have_count(count + 1)


def test_only_the_operator_sees_other_namespaces(docs, page, monkeypatch):
    other = docs.do(Publisher.new, docs.gateway)
    docs.do(other.publish, {"index.html": b"theirs"}, slug="theirs")
    assert page.goto(f"{docs.url}{other.key8}/theirs/").status == 403
    page.goto(docs.url)
    expect(page.locator(".name")).to_have_text(["docs"])
    monkeypatch.setenv("OBJECT_PROXY_SECRET", SECRET)
    page.reload()
    click(page, "theirs")
    expect(page.get_by_role("link", name="Set password")).to_be_visible()


def test_bars_start_at_zero_and_are_in_proportion(docs, page):
    address = Address(docs.api.key8, "docs")
    docs.do(record, docs.store, [view(address, "guide/")] * 30, days_ago=10)
    docs.do(record, docs.store, [view(address)] * 10 + [Hit(address, "gone", 404)])
    page.goto(docs.docs)
    heights = [bar.get_attribute("height") for bar in page.locator(".chart rect + rect").all()]
    drawn = {day: round(float(each[:-1])) for day, each in enumerate(heights) if each != "0%"}
    assert (len(heights), drawn) == (30, {19: 100, 29: 33})
    expect(page.locator(".ranking li")).to_have_text(["/guide/30", "/10", "/gone1"])
    click(page, "7 days")
    click(page, "Requests")
    expect(page.locator(".metrics [aria-current]")).to_have_text("Requests 11")


def test_versions_tell_what_is_live_expired_and_the_same(docs, page, monkeypatch):
    monkeypatch.setattr(pages, "_VERSIONS_A_PAGE", 2)
    docs.call("POST", "/sites/docs/versions/1/restore", {"operation": operation(2)})
    docs.call("POST", "/sites/docs/purge", {"versions": ["2"]})
    page.goto(docs.docs + "versions")
    expect(page.locator(".builds .badge")).to_have_text(["live", "same files as 1", "expired"])
    expect(page.get_by_role("link", name="Roll back")).to_have_count(0)
    click(page, "Older")
    for fact in ("The start", "c0ffeec0ffee", "same files as live"):
        expect(page.locator(".builds li")).to_contain_text(fact)


@pytest.mark.parametrize(("tab", "edition"), [("versions", "first"), ("previews", "next")])
def test_a_build_opens_in_a_tab_that_learns_nothing_of_the_console(docs, browser, tab, edition):
    with browser.new_context() as context:
        (page := context.new_page()).goto(docs.docs + tab)
        with context.expect_page() as opened:
            page.get_by_role("link", name="Open").last.click()
        expect(opened.value.locator("p")).to_contain_text(edition)
        assert opened.value.evaluate("[document.referrer, window.opener]") == ["", None]


def test_a_long_change_is_cut_short_until_it_is_asked_for(desk, page):
    lines = "".join(f"line {number}\n" for number in range(100))
    minified = "<b>word</b>" * 500 + "{}" + "<i>more</i>" * 500
    for revision, word in enumerate(["old", "new"]):
        files = {"index.html": minified.format(word), "a.txt": lines * revision}
        files["a.png"] = "\0" + word
        desk.do(desk.api.publish, {path: text.encode() for path, text in files.items()}, revision)
    page.goto(desk.docs + "versions")
    click(page, "Changes")
    expect(page.locator(".added mark")).to_contain_text("new")
    text = page.locator("main").text_content()
    assert (len(text) < 4000, "line 99" in text, "Binary file a.png" in text) == (True, False, True)
    page.get_by_role("link", name="Show the whole change").last.click()
    expect(page.locator(".file")).to_contain_text("line 99")


def test_every_page_fits_a_phone_keeps_text_as_text_and_changes_nothing(desk, browser):
    address, long = Address(desk.api.key8, "docs"), MARKUP + "w" * 150
    for revision in range(2):
        files = {"index.html": b"home", f"{MARKUP[:-1]}{'w' * 150}": (long * revision).encode()}
        desk.do(desk.api.publish, files, revision, label=MARKUP[:-1] + "w" * 150).raise_for_status()
    desk.preview(MARKUP)
    desk.do(record, desk.store, [view(address, long), Hit(address, long, 404)])
    desk.store.calls.clear()
    with browser.new_context(viewport={"width": 390, "height": 800}) as context:
        page, asked, complaints = context.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: message.type == "error" and complaints.append(message))
        for url in (f"{desk.url}?q={MARKUP}", desk.url, *(desk.docs + path for path in PATHS)):
            assert page.goto(url).ok, url
            assert page.evaluate("document.documentElement.scrollWidth") == 390, url
            assert page.locator("#planted, script").count() == 0, url
            assert "\u202e" not in page.content()
            assert desk.api.token not in page.content()
        page.goto(desk.docs)
        expect(page.locator(".requests li")).to_contain_text(MARKUP[:-1])
    assert [url for url in asked if not url.startswith(desk.url)] == complaints == []
    assert desk.store.changes() == []


def test_damage_is_marked_and_fails_nothing_else(docs, page):
    docs.publish("first", "broken")
    docs.do(put, docs.store, f"sites/{docs.api.key8}/broken.json", b"{}")
    for _ in range(2):
        docs.do(record, docs.store, [view(Address(docs.api.key8, "docs"))])
    docs.do(put, docs.store, docs.do(docs.store.keys, "traffic/", 1)[0], b"lost")
    page.goto(docs.url)
    expect(page.locator("tbody .badge")).to_have_text(["damaged"])
    expect(page.locator(".warning")).to_contain_text("may be too low")
    click(page, "broken")
    expect(page.locator(".warning")).to_contain_text("sitegate check")
    page.goto(docs.docs)
    expect(page.locator(".chart .incomplete")).to_contain_text("at least 1")


def test_every_kind_of_event_is_put_into_words(docs, page):
    docs.do(add_domain, SignedRecords(docs.gateway.storage), "a.example", f"{docs.api.key8}/docs")
    docs.do(docs.api.promote, "pr-1", 2)
    docs.do(docs.api.set_content, 3, codeSnippets=[])
    docs.call("POST", "/sites/docs/purge", {"versions": ["1", "2"]})
    docs.call("PUT", "/sites/docs/retention", {"last": 5, "days": 7})
    docs.do(docs.api.delete, 4)
    page.goto(docs.docs + "activity")
    expect(page.locator(".events p:first-child")).to_contain_text(
        [
            "Deleted the site",
            "Chose to keep the last 5, and those that were live in the last 7 days",
            "Purged version 1, version 2",
            "Published version 4",
            "Promoted pr-1 as version 3",
            "Added a.example",
            "Published the preview pr-1",
            "Published version 2",
            "Published version 1: The start",
        ]
    )


def test_each_dead_end_says_what_to_do(desk, page, monkeypatch):
    def check(status, advice):
        assert page.goto(desk.url).status == status
        expect(page.locator("main")).to_contain_text(advice)

    check(200, f"0 sites in the namespace {desk.api.key8}")
    check(200, "sitegate publish FOLDER")
    member = desk.do(desk.api.member, "preview:write")
    monkeypatch.setenv("SITEGATE_TOKEN", member.token)
    check(403, "needs the scope sites:read")
    desk.call("DELETE", f"/members/{member.id}")
    check(401, "Get a new token")
    with socket.socket() as closed:  # The port is ours, and nothing listens on it.
        closed.bind(("127.0.0.1", 0))
        desk.client.url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        check(502, f"Check that it is running at {desk.client.url}")
