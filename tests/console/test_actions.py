"""Changes, made in Chromium as a person makes them."""

import asyncio

import pytest
from playwright.sync_api import expect

from tests.support.processes import wait_for
from tests.support.stores import fail, nothing

PASSWORD = "correct horse battery"


def follow(page, *links):
    for name in links:
        page.get_by_role("link", name=name).first.click()


def rolling_back(desk, page):
    follow(page, "Versions", "Roll back to version 1")
    return "Roll back to version 1"


def promoting(desk, page):
    follow(page, "Previews", "Promote pr-1")
    return "Promote pr-1"


def ending(desk, page):
    follow(page, "Previews", "End pr-1")
    return "End pr-1"


def protecting(desk, page):
    follow(page, "Set password")
    page.get_by_label("New password").fill(PASSWORD)
    return "Set the password"


def unprotecting(desk, page):
    desk.protect(PASSWORD)
    page.reload()
    follow(page, "Change password")
    return "Make the site public"


def retaining(desk, page):
    follow(page, "Set retention")
    page.get_by_label("Keep the last").fill("1")
    page.keyboard.press("Enter")
    return "Set the retention"


def button_for(way, desk, page):
    """Goes from the first page to the one that asks, and returns its button."""
    page.goto(desk.url)
    follow(page, "docs")
    button = page.get_by_role("button", name=way(desk, page))
    button.wait_for()
    return button


OUTCOMES = {
    rolling_back: ("Restored version 1 as version 3", "rollback", {"restores": 1}),
    promoting: ("Promoted pr-1 as version 3", "promote", {"promotes": "pr-1"}),
    ending: ("pr-1 has ended", "preview", {"ended": True}),
    protecting: ("Set the password", "protect", {"protected": True}),
    unprotecting: ("Removed the password", "protect", {"protected": False}),
    retaining: ("Set the retention", "retention", {"last": 1, "days": None}),
}


def check_made_once(way, desk, page, earlier):
    told, action, details = OUTCOMES[way]
    expect(page.get_by_role("status")).to_contain_text(told, timeout=20_000)
    [event] = [each for each in desk.events() if each not in earlier]
    assert event["action"] == action
    assert details.items() <= event["details"].items()


@pytest.mark.parametrize("way", OUTCOMES)
def test_a_double_click_acts_once(docs, page, way):
    async def until_both_have_come(method, _):
        if method == "write":
            await asyncio.to_thread(wait_for, lambda: docs.posts == 2)

    button = button_for(way, docs, page)
    button.scroll_into_view_if_needed()
    place, earlier = button.bounding_box(), docs.events()
    docs.store.before = until_both_have_come
    for clicks in (1, 2):
        page.mouse.click(place["x"] + 5, place["y"] + 5)
        wait_for(lambda clicks=clicks: docs.posts == clicks)
    check_made_once(way, docs, page, earlier)


@pytest.mark.parametrize(
    ("way", "meanwhile"),
    [
        (rolling_back, lambda desk: desk.publish("third")),
        (promoting, lambda desk: desk.publish("third")),
        (promoting, lambda desk: desk.preview("unreviewed")),
        (ending, lambda desk: desk.preview("unreviewed")),
        (protecting, lambda desk: desk.protect("another password")),
        (unprotecting, lambda desk: desk.protect("another password")),
        (retaining, lambda desk: desk.call("PUT", "/sites/docs/retention", {"days": 90})),
    ],
)
def test_a_stale_tab_changes_nothing(docs, page, way, meanwhile):
    button = button_for(way, docs, page)
    meanwhile(docs)
    earlier = docs.events()
    button.click()
    expect(page.locator("h1")).to_have_text("That page was out of date")
    assert docs.events() == earlier


@pytest.mark.parametrize(("way", "edition"), [(rolling_back, "first"), (promoting, "next")])
def test_visitors_get_what_the_question_showed(docs, page, way, edition):
    button = button_for(way, docs, page)
    expect(page.locator(".removed mark")).to_have_text("second")
    expect(page.locator(".added mark")).to_have_text(edition)
    assert "second" in docs.live()
    button.press("Enter")
    expect(page.locator(".builds li").first).to_contain_text("live")
    assert edition in docs.live()


def test_a_lower_retention_names_what_will_expire(docs, page):
    for edition in ("third", "fourth", "fifth"):
        docs.publish(edition)
    docs.call("POST", "/sites/docs/purge", {"versions": ["2"]})
    button_for(retaining, docs, page)
    expect(page.locator(".warning")).to_have_text("3 versions will expire: 1, 3 to 4.")
    assert docs.call("GET", "/sites/docs/retention")["last"] is None


def test_a_preview_that_changed_since_the_list_says_so(docs, page):
    page.goto(docs.docs + "previews")
    docs.preview("unreviewed")
    follow(page, "Promote pr-1")
    expect(page.locator(".warning")).to_contain_text("published again")


def test_a_change_whose_outcome_is_unknown_is_settled_by_reloading(docs, page):
    async def lose_the_store(method, key):
        if method == "write" and key.startswith("sites/"):
            docs.store.before = fail
            await fail()

    button, earlier = button_for(rolling_back, docs, page), docs.events()
    docs.store.after = lose_the_store
    button.click()
    expect(page.locator("h1")).to_contain_text("may or may not")
    docs.store.before = docs.store.after = nothing
    page.reload()
    check_made_once(rolling_back, docs, page, earlier)


@pytest.mark.parametrize("trouble", ["deleted", "damaged"])
def test_a_site_with_nothing_to_compare_can_be_rolled_back(desk, page, trouble):
    desk.publish("first")
    indexes = desk.do(desk.store.keys, "index/", 10)
    desk.publish("second")
    if trouble == "deleted":
        desk.do(desk.api.delete, 2)
    else:
        desk.do(desk.store.delete, *{*desk.do(desk.store.keys, "index/", 10)} - {*indexes})
    button_for(rolling_back, desk, page).click()
    expect(page.get_by_role("status")).to_contain_text("Restored version 1")
    assert "first" in desk.live()


@pytest.mark.parametrize(
    ("scopes", "offered"),
    [([], []), (["preview:write"], ["End"]), (["publish:write"], ["Roll back", "End", "Promote"])],
)
def test_a_member_sees_only_the_buttons_that_it_may_use(docs, page, monkeypatch, scopes, offered):
    docs.publish("other", slug="other")
    member = docs.do(docs.api.member, "sites:read", *scopes, site="docs")
    monkeypatch.setenv("SITEGATE_TOKEN", member.token)
    page.goto(docs.url)
    expect(page.locator(".name")).to_have_text(["docs"])
    found = []
    for name in ("docs", "Versions", "Previews"):
        follow(page, name)
        page.wait_for_load_state()
        found += page.locator("a.button").all_inner_texts()
    assert found == offered
