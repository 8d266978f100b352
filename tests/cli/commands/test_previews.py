"""Previews from the command line."""

import re

import pytest

from gateway.client.remote import preview_name
from gateway.errors import CommandError
from gateway.site.keys import PREVIEW_NAME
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


def test_every_branch_has_a_name_of_its_own_that_the_api_takes():
    branches = ["pr-1", "fix/a", "fix-a", "fix/A", "fix//a", "12", "12-fix", "../..", "-", "修正"]
    branches += ["更新", "a" * 300, "a" * 301, "dependabot/npm/@x/y-1.2", "a?b#c%2f", "\udcff\n"]
    names = list(map(preview_name, branches))
    assert all(re.fullmatch(PREVIEW_NAME, name) for name in names)
    assert len(set(names)) == len(branches)
    assert list(map(preview_name, names)) == names
    assert preview_name("\u00e9") == preview_name("e\u0301")
    with pytest.raises(CommandError, match="empty"):
        preview_name("")


async def test_every_command_takes_a_branchs_name(terminal, api):
    await api.publish({"index.html": b"live", "app.js": b"shared"})
    branch = "12-fix/été #1"
    assert (await terminal.publish("--preview", branch, "--sequence", "2")).returncode == 0
    late = await terminal.publish("--preview", branch, "--sequence", "1", "--dry-run")
    assert (late.returncode, "too late: 2 has been published" in late.stderr) == (1, True)
    assert (await terminal.run("diff", "docs", branch)).stdout == "changed  index.html\n"
    assert (await terminal.run("pull", "docs", "copy", "--version", branch)).returncode == 0
    await terminal.run("promote", "docs", branch)
    assert (await api.visit()).content == b"next"
    await terminal.run("previews", "docs", "--delete", branch)
    assert await api.previews() == {}


async def test_a_name_that_could_be_a_version_is_never_guessed_at(terminal, api):
    live = (await api.publish({"index.html": b"live", "app.js": b"shared"})).json()["operation"][
        "id"
    ]
    like_an_id = "abcdef01-2345-4678-89ab-cdef01234567"
    for name in ("123", like_an_id):
        await terminal.publish("--preview", name)
        assert (await terminal.run("diff", "docs", name)).stdout == "changed  index.html\n"
    for name in ("1", live):
        await terminal.publish("--preview", name)
        for command in (["diff", "docs", name], ["pull", "docs", "copy", "--version", name]):
            done = await terminal.run(*command)
            assert (done.returncode, f"version:{name} or preview:{name}" in done.stderr) == (
                1,
                True,
            )
    for name, body in {"version:1": b"live", "preview:1": b"next", "123": b"next"}.items():
        await terminal.run("pull", "docs", name, "--version", name)
        assert (terminal.folder / name / "index.html").read_bytes() == body
    assert (await terminal.run("promote", "docs", "preview:1")).returncode == 0
    assert (await terminal.run("rollback", "docs", "version:1")).returncode == 0
