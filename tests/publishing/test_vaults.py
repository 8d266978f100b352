"""What a vault's publication needs from the server, beyond the renderer."""

import pytest

from gateway.publishing import vaults
from gateway.render.markdown.options import MAX_NOTES
from tests.support.api import Publisher, operation
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio


@pytest.fixture
async def api(gateway):
    return await Publisher.new(gateway)


async def test_a_note_keeps_its_address_when_its_rival_is_removed(api):
    await api.put({"operation": operation(), "files": {"C.md": "Plain", "C#.md": "Sharp"}})
    await api.put({"operation": operation(1), "files": {"C#.md": "Sharp", "C++.md": "Plus"}})
    assert "Sharp</p>" in (await api.visit("n/c-2/")).text
    assert (await api.visit("n/c/")).status_code == 404


async def test_the_renderers_warnings_are_in_the_versions_report(api):
    request = {"files": {"a.md": "[[gone]]"}, "selection": {"excludes": ["diary"]}}
    await api.put({"operation": operation()} | request)
    issues = (await api.version(1))["qualityReport"]["issues"]
    assert [issue["id"] for issue in issues] == ["broken_link", "idle_exclusion"]


async def test_the_limit_on_notes_applies_after_selection(api):
    files = {f"{number}.md": b"" for number in range(MAX_NOTES + 1)}
    reply = await api.publish(files, kind="vault", selection={"includes": ["7"]})
    assert reply.json()["site"]["notes"] == 1
    refused = await api.publish(files, 1, kind="vault")
    assert refused.json()["error"]["code"] == "SITE_TOO_LARGE"


RING = {f"{n}.md": f"# Note {n}\n\nText [[{(n + 1) % 50}]]".encode() for n in range(50)}


async def test_a_second_publication_keeps_pages_and_equals_a_fresh_one(api, monkeypatch):
    renders, in_child = [], vaults.in_child

    async def recorded(*job):
        renders.append(await in_child(*job))
        return renders[-1]

    monkeypatch.setattr(vaults, "in_child", recorded)
    await api.publish(RING, kind="vault")
    snippet = {"id": "a", "slot": "head", "code": "once()", "enabled": True}
    await api.set_content(1, codeSnippets=[snippet])
    edited = RING | {"7.md": RING["7.md"] + b"\n\nMore"}
    second = await api.publish(edited, 2, kind="vault")
    assert (await api.visit("n/20/")).text.count("once()") == 1
    fresh = await api.publish(edited, 3, kind="vault", fresh=True)
    assert [len(site.kept) for site in renders] == [0, 2 * 49, 0]
    assert second.json()["site"]["digest"] == fresh.json()["site"]["digest"]


async def test_a_fresh_publication_keeps_the_addresses_that_damage_has_spared(api, real_store):
    await api.publish({"C.md": b"Plain words", "C#.md": b"Sharp"}, kind="vault")
    for key in await real_store.keys("pack/", 100):
        await put(real_store, key, (await get(real_store, key)).replace(b"Plain", b"Wrong"))
    assert (await api.publish({"C#.md": b"Sharp"}, 1, kind="vault", fresh=True)).is_success
    assert "Sharp</p>" in (await api.visit("n/c-2/")).text
