import pytest

from tests.support.api import Publisher, refusal, spend_quota
from tests.support.retention import files_of
from tests.support.stores import fail, nothing

pytestmark = pytest.mark.anyio

POLICY = "/sites/docs/retention"


async def three_versions(api):
    for revision, name in enumerate("abc"):
        await api.publish(files_of(name), revision)
    return api


async def test_a_policy_is_replaced_whole(api):
    assert refusal(await api.call("GET", POLICY)) == (404, "NOT_FOUND")
    assert (await api.call("PUT", POLICY, {"last": 1})).json()["live"] is False
    await api.publish(files_of("a"))
    assert (await api.call("GET", POLICY)).json()["last"] == 1
    for rules in ({"last": 2, "days": 7}, {"days": 1}, {}):
        wanted = {"ok": True, "last": None, "days": None, "live": True} | rules
        assert (await api.call("PUT", POLICY, rules)).json() == wanted
        assert (await api.call("GET", POLICY)).json() == wanted
    for rules in ({"last": 0}, {"days": "7"}, {"weeks": 1}):
        assert refusal(await api.call("PUT", POLICY, rules)) == (400, "BAD_REQUEST")


async def test_a_collection_stays_within_the_tokens_namespace(gateway, api):
    other = await Publisher.new(gateway)
    for each in (api, other):
        await (await three_versions(each)).call("PUT", POLICY, {"last": 1})

    async def expired(**request):
        return (await api.call("POST", "/gc", request)).json()["report"]["expiredVersions"]

    assert [await expired(), await expired(grace=0, dryRun=True)] == [0, 2]
    assert [await expired(grace=0), await expired(grace=0)] == [2, 0]
    assert (await api.restore(1, 3)).is_client_error
    assert (await other.restore(1, 3)).is_success


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (["1", "3"], (409, "VERSION_LIVE")),
        (["1", "9"], (404, "NOT_FOUND")),
        ([], (400, "BAD_REQUEST")),
    ],
)
async def test_one_wrong_version_stops_the_whole_purge(api, store, names, wanted):
    await three_versions(api)
    store.calls.clear()
    assert refusal(await api.call("POST", "/sites/docs/purge", {"versions": names})) == wanted
    assert store.changes() == []


async def test_a_purge_that_fails_says_so(api, store):
    await three_versions(api)
    store.before = lambda method, _: fail() if method == "delete" else nothing()
    reply = await api.call("POST", "/sites/docs/purge", {"versions": ["1"]})
    assert reply.json()["report"]["problems"] == ["injected"]


async def test_a_self_registered_token_has_a_quota(gateway, store):
    api = await Publisher.new(gateway, trusted=False)
    await spend_quota(store, f"key8/{api.key8}", "collections", 20)
    assert refusal(await api.call("POST", "/gc", {})) == (429, "RATE_LIMITED")


@pytest.mark.parametrize(
    ("rules", "wanted"), [({"last": 1}, [2]), ({"last": 2}, []), ({"days": 1}, []), ({}, [])]
)
async def test_a_dry_run_names_the_versions_that_a_collection_then_expires(
    api, store, rules, wanted
):
    await three_versions(api)
    await api.call("POST", "/sites/docs/purge", {"versions": ["1"]})
    store.calls.clear()
    assert (await api.call("PUT", POLICY, rules | {"dryRun": True})).json()["expiring"] == wanted
    assert store.changes() == []
    await api.call("PUT", POLICY, rules)
    assert "expiring" not in (await api.call("POST", "/gc", {"grace": 0})).json()["report"]
    expired = [each["versionNumber"] for each in await api.versions() if each["expired"]]
    assert expired == [*wanted, 1]


async def test_a_dry_run_that_cannot_read_the_history_does_not_say_that_all_stays(api, store):
    await three_versions(api)
    store.before = lambda _, key: fail() if key.endswith("receipt.json") else nothing()
    reply = await api.call("PUT", POLICY, {"last": 1, "dryRun": True})
    assert refusal(reply) == (502, "STORAGE_UNAVAILABLE")


@pytest.mark.parametrize(
    "change",
    [
        ("PUT", POLICY, {"last": 1}),
        ("PUT", "/sites/docs/password", {"password": "the third password"}),
        ("DELETE", "/sites/docs/password"),
    ],
)
async def test_a_change_of_settings_can_be_made_to_undo_no_other(api, scrypts, change):
    async def reviewed():
        site = (await api.call("GET", "/inventory/docs")).json()["site"]
        return {"settingsId": site["settingsId"]}

    await api.call("PUT", "/sites/docs/password", {"password": "the first password"})
    stale = await reviewed()
    await api.call("PUT", "/sites/docs/password", {"password": "the second password"})
    fresh = await reviewed()
    assert refusal(await api.call(*change, params=stale)) == (409, "SETTINGS_CHANGED")
    await api.publish(files_of("a"))
    await api.preview("next", files_of("b"))
    assert await reviewed() == fresh
    for _ in range(2):  # A repeat, as after a lost reply, succeeds too.
        assert (await api.call(*change, params=fresh)).is_success
    assert await reviewed() != fresh
