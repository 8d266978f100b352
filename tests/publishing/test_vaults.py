"""What a vault's publication needs from the server, beyond the renderer."""

import pytest

from gateway.render.markdown.options import MAX_NOTES
from tests.support.api import Publisher, operation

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
