"""Previews from the command line."""

import pytest

from tests.support.processes import Terminal
from tests.support.sites import write_folder

pytestmark = pytest.mark.anyio


@pytest.fixture
def terminal(tmp_path, gateway, api):
    folder = write_folder(tmp_path / "docs", {"index.html": b"next", "app.js": b"shared"})
    return Terminal(folder, gateway.url, api.token)


async def test_a_preview_uploads_only_what_differs(terminal, gateway, api):
    await api.publish({"index.html": b"live", "app.js": b"shared"})
    rights = ("--scope", "preview:write", "--site", "docs")
    token = (await terminal.run("member", "add", "Pull requests", *rights)).stdout.strip()
    done = await Terminal(terminal.folder, gateway.url, token).publish("--preview", "pr-1")
    assert done.stdout == (await api.previews())["pr-1"]["ownUrl"] + "\n"
    assert "uploaded: 1 of 2" in done.stderr
    assert (await api.visit()).content == b"live"


async def test_a_preview_is_listed_compared_promoted_and_ended(terminal, api):
    await api.publish({"index.html": b"live", "old.js": b"old"})
    await api.preview("pr-1", {"index.html": b"next"}, commit="abc123", label="A fix")
    name, short_id, commit, *_ = (
        (await terminal.run("previews", "docs")).stdout.splitlines()[1].split()
    )
    assert (name, commit) == ("pr-1", "abc123")
    compared = await terminal.run("diff", "docs", "pr-1")
    assert compared.stdout == "changed  index.html\nremoved  old.js\n"
    stale = await terminal.run("promote", "docs", "pr-1", "--id", "0" * 12)
    assert (stale.returncode, "published again" in stale.stderr) == (1, True)
    promoted = await terminal.run("promote", "docs", "pr-1", "--id", short_id, "--expect", "1")
    assert (promoted.returncode, (await api.visit()).content) == (0, b"next")
    await terminal.run("previews", "docs", "--delete", "pr-1")
    assert await api.previews() == {}
