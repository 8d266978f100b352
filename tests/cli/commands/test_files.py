"""`diff`, `pull` and `publish --dry-run`."""

import json
import random

import pytest

from gateway.client.download import pull_into
from gateway.concurrency import silently
from gateway.errors import SitegateError
from gateway.site.artifact import Artifact, file_of
from tests.support.content import DECORATIONS, page
from tests.support.processes import Terminal
from tests.support.sites import write_folder

pytestmark = pytest.mark.anyio


@pytest.fixture
def terminal(tmp_path, gateway, api):
    return Terminal(tmp_path, gateway.url, api.token)


async def test_pull_gives_back_exactly_what_was_published(terminal, api, tmp_path):
    files = {"index.html": page("Home"), "big": random.Random(0).randbytes(9 * 2**20), "nil": b""}
    files |= {f"é/{number} #?%.txt": b"%d\r\n" % number for number in range(600)}
    await api.publish(files, **DECORATIONS)
    await api.publish({"index.html": page("Later")}, 1)
    done = await terminal.run("pull", "docs", "copy", "--version", "1")
    assert done.returncode == 0, done.stderr
    found = (path for path in (tmp_path / "copy").rglob("*") if path.is_file())
    assert {str(path.relative_to(tmp_path / "copy")): path.read_bytes() for path in found} == files
    again = await terminal.run("pull", "docs", "copy")
    assert (again.returncode, "not empty" in again.stderr) == (1, True)


@pytest.mark.parametrize("paths", [["../outside"], ["/outside"], ["damaged"]])
async def test_a_pull_that_goes_wrong_leaves_nothing(tmp_path, paths):
    class Faulty:
        async def files(self):
            return Artifact(file_of(path, b"right") for path in paths)

        async def read(self, pieces):
            return [b"wrong" if piece["path"] == "damaged" else b"right" for piece in pieces]

    (folder := tmp_path / "copy").mkdir()
    with pytest.raises(SitegateError):
        await pull_into(folder, Faulty(), silently)
    assert [*tmp_path.rglob("*")] == [folder]


async def test_a_pull_replaces_no_file_that_appears_meanwhile(tmp_path):
    class Slow:
        async def files(self):
            return Artifact([file_of("notes", b"theirs")])

        async def read(self, pieces):
            write_folder(tmp_path, {"notes": b"mine"})
            return [b"theirs"]

    with pytest.raises(SitegateError, match="no longer empty"):
        await pull_into(tmp_path, Slow(), silently)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


async def test_a_pull_that_is_refused_makes_no_folder_and_escapes_its_name(terminal, api, tmp_path):
    await api.publish({"index.html": b"live"})
    done = await terminal.run("pull", "docs", "copy", "--version", "9")
    assert (done.returncode, (tmp_path / "copy").exists()) == (1, False)
    write_folder(tmp_path / "\x1b[2J", {"file": b""})
    for folder in ("\x1b[2J", "\x1b[2J/file"):
        assert (await terminal.run("pull", "docs", folder)).stderr.startswith("sitegate: \\x1b[2J")


async def test_a_patch_shows_text_and_nothing_that_a_terminal_would_act_on(terminal, api):
    await api.publish({"index.html": b"one\ntwo\n", "gone": b"bye", "logo": b"\0a"})
    await api.publish({"index.html": b"one\n\tt\x1b[2J\xff\n", "logo": b"\0b", "nil": b""}, 1)
    assert (await terminal.run("diff", "docs", "--patch")).stdout.splitlines() == [
        *("--- a/gone", "+++ /dev/null", "@@ -1 +0,0 @@", "-bye", "\\ No newline at end of file"),
        *("--- a/index.html", "+++ b/index.html", "@@ -1,2 +1,2 @@", " one", "-two"),
        "+\tt\\x1b[2J\\udcff",
        *("Binary file logo is changed", "Empty file nil is added"),
    ]


async def test_a_dry_run_lists_the_changes_and_stores_nothing(terminal, api, store, tmp_path):
    await api.publish({"index.html": b"old", "same": b"same", "gone": b"", "kept.js": b"kept"})
    files = {"index.html": b"new", "same": b"same", "fresh": b"", ".env": b"secret"}
    folder = write_folder(tmp_path / "docs", files)
    store.calls.clear()
    done = await terminal.run("publish", "docs", "--dry-run", "--keep-assets", "*.js", "--json")
    assert json.loads(done.stdout) == {
        "added": ["fresh"],
        "changed": ["index.html"],
        "removed": ["gone"],
        "leftOut": [".env"],
    }
    (folder / "index.html").unlink()
    refused = await terminal.run("publish", "docs", "--dry-run")
    assert (refused.returncode, "has a home page" in refused.stderr) == (1, True)
    assert store.changes() == []


async def test_pull_keeps_a_file_whose_name_a_folder_has(terminal, api, tmp_path):
    await api.publish({"a": b"file", "a/b": b"inside", "a~1": b"namesake"})
    done = await terminal.run("pull", "docs", "copy")
    found = {name: (tmp_path / "copy" / name).read_bytes() for name in ("a~2", "a/b", "a~1")}
    assert ([*found.values()], "as 'a~2'" in done.stderr) == (
        [b"file", b"inside", b"namesake"],
        True,
    )

    notes = {"package.md": b"# One", "package.json.md": b"# Two"}
    count = (await api.publish(notes, 1, kind="vault")).json()["site"]["files"]
    assert (await terminal.run("pull", "docs", "vault")).returncode == 0
    assert sum(path.is_file() for path in (tmp_path / "vault").rglob("*")) == count


@pytest.mark.parametrize("command", ["rollback docs", "diff docs", "pull docs copy --version"])
async def test_an_unset_variable_does_not_pass_for_the_default_version(terminal, api, command):
    for revision in range(2):
        await api.publish({"index.html": page(f"Build {revision}")}, revision)
    done = await terminal.run(*command.split(), "")
    assert (done.returncode, "Build 1" in (await api.visit()).text) == (1, True)
