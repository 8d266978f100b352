"""`publish` as a process of its own, against a gateway whose store the test can watch and stop."""

import json
import signal

import pytest

from tests.support.api import Publisher, fail_head_writes
from tests.support.content import COUNTER, DECORATIONS, page
from tests.support.processes import Terminal
from tests.support.sites import write_folder
from tests.support.stores import fail, nothing, packed_bytes

pytestmark = pytest.mark.anyio


@pytest.fixture
async def api(gateway):
    return await Publisher.new(gateway)


@pytest.fixture
def terminal(tmp_path, gateway, api):
    folder = write_folder(
        tmp_path / "docs", {"index.html": b"one", "big": bytes(2**21), "nil": b""}
    )
    return Terminal(folder, gateway.url, api.token)


def interrupt_after_writing(prefix, terminal, store):
    """Ctrl-C comes between the write and its reply."""

    async def interrupt(method, key):
        if method == "write" and key.startswith(prefix):
            store.after = nothing
            terminal.process.send_signal(signal.SIGINT)
            await terminal.process.wait()

    store.after = interrupt


@pytest.fixture
async def committed_unseen(terminal, store):
    interrupt_after_writing("sites/", terminal, store)
    done = await terminal.publish()
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (130, "", False)
    (request,) = terminal.pending()
    return request["operation"]["id"]


@pytest.fixture
async def left_pending(terminal, store):
    store.before = fail_head_writes
    done = await terminal.publish()
    store.before = nothing
    (request,) = terminal.pending()
    assert done.returncode == 1
    assert f"run this again to settle operation {request['operation']['id']}" in done.stderr
    return request["operation"]["id"]


async def test_republishing_uploads_only_the_changed_file(terminal, api, store, gateway):
    done = await terminal.publish()
    assert (done.returncode, done.stdout) == (0, f"{gateway.url}/p/{api.key8}/docs/\n")
    terminal.edit(b"two")
    store.calls.clear()
    done = await terminal.publish("--json")
    assert json.loads(done.stdout)["site"] == (await api.get()).json()["site"]
    assert "Published revision 2 (uploaded: 1 of 3)" in done.stderr
    assert sum(packed_bytes(store)) < 2000
    assert ((await api.visit()).content, terminal.pending()) == (b"two", [])


async def test_a_rerun_gets_the_receipt_and_publishes_nothing(terminal, api, committed_unseen):
    await api.publish({"index.html": b"a colleague's"}, 1)
    done = await terminal.publish("--json")
    receipt = json.loads(done.stdout)
    assert (receipt["operation"]["id"], receipt["idempotent"]) == (committed_unseen, True)
    assert "Revision 2 has replaced it" in done.stderr
    assert ((await api.visit()).content, terminal.pending()) == (b"a colleague's", [])


async def test_a_rerun_after_an_edit_publishes_the_edit(terminal, api, committed_unseen):
    terminal.edit(b"two")
    site = json.loads((await terminal.publish("--json")).stdout)["site"]
    assert (site["revision"], site["files"], (await api.visit()).content) == (2, 3, b"two")


async def test_a_rerun_resumes_a_pending_operation(terminal, left_pending):
    receipt = json.loads((await terminal.publish("--json")).stdout)
    assert (receipt["operation"]["id"], receipt["site"]["revision"]) == (left_pending, 1)


@pytest.mark.parametrize("body", [b"one", b"edited"])
async def test_a_rerun_reports_a_conflict_instead_of_overwriting(terminal, api, left_pending, body):
    await api.publish({"index.html": b"a colleague's"})
    terminal.edit(body)
    done = await terminal.publish()
    assert (done.returncode, "REVISION_CONFLICT" in done.stderr) == (1, True)
    assert ((await api.visit()).content, terminal.pending()) == (b"a colleague's", [])


async def test_an_older_build_that_finishes_last_fails_visibly(terminal, api):
    await api.publish({"index.html": b"newer"})
    done = await terminal.publish("--expect", "0")
    assert (done.returncode, done.stdout, (await api.visit()).content) == (1, "", b"newer")
    assert "at revision 1, not the expected 0" in done.stderr


async def test_an_upload_that_fails_once_is_tried_again(terminal, api, store):
    async def fail_once(method, key):
        if method == "write" and key.startswith("pack/") and packed_bytes(store)[-1] > 2**20:
            store.after = nothing
            await fail()

    store.after = fail_once
    assert (await terminal.publish()).returncode == 0
    assert (store.after, (await api.visit("big")).content) == (nothing, bytes(2**21))


@pytest.mark.parametrize(("count", "stored"), [(10, 0), (257, 1)])
async def test_a_vault_of_any_size_is_rendered(gateway, real_store, tmp_path, count, stored):
    stranger = await Publisher.new(gateway, trusted=False)
    notes = {f"n{number}.md": b"# Note %d" % number for number in range(count + 1)}
    terminal = Terminal(write_folder(tmp_path / "docs", notes), gateway.url, stranger.token)
    (tmp_path / "options.json").write_text('{"selection": {"excludes": ["n7"]}}')
    done = await terminal.publish("--markdown", "--options", "../options.json", "--json")
    assert json.loads(done.stdout)["site"]["notes"] == count
    assert len(await real_store.keys("plan/", 500)) == stored
    assert "Note 8" in (await stranger.visit("n/n8/")).text
    assert "MARKDOWN_ONLY" in (await terminal.publish("--no-markdown")).stderr


async def test_a_vault_is_not_published_raw_or_with_half_its_exclusions(terminal, api, tmp_path):
    (terminal.folder / "index.html").rename(terminal.folder / "diary.md")
    (tmp_path / "options.json").write_text('{"selection": {"excludes": ["diary"], "excludes": []}}')
    assert "--markdown` renders" in (await terminal.publish()).stderr
    assert "twice" in (await terminal.publish("--markdown", "--options", "../options.json")).stderr
    assert (await api.get()).status_code == 404


async def test_a_rerun_of_an_interrupted_upload_overwrites_nobody(terminal, api, store):
    interrupt_after_writing("pack/", terminal, store)
    assert (await terminal.publish()).returncode == 130
    await api.publish({"index.html": b"a colleague's"})
    assert "REVISION_CONFLICT" in (await terminal.publish()).stderr
    assert ((await api.visit()).content, terminal.pending()) == (b"a colleague's", [])


async def test_an_interrupted_rollback_is_not_undone_by_its_rerun(terminal, api, store):
    await api.publish({"index.html": b"good"})
    await api.publish({"index.html": b"bad"}, 1)
    interrupt_after_writing("sites/", terminal, store)
    assert (await terminal.run("rollback", "docs")).returncode == 130
    assert "Restored version 1 as version 3" in (await terminal.run("rollback", "docs")).stderr
    assert ((await api.visit()).content, len(await api.versions())) == (b"good", 3)


@pytest.mark.parametrize("command", ["style add docs .hero color=red", "style remove docs round"])
async def test_a_rerun_settles_an_interrupted_change_of_content(terminal, api, store, command):
    await api.publish({"index.html": page("Hi")}, **DECORATIONS)
    interrupt_after_writing("sites/", terminal, store)
    assert (await terminal.run(*command.split())).returncode == 130
    assert "Published version 2" in (await terminal.run(*command.split())).stderr
    assert (len(await api.versions()), terminal.pending()) == (2, [])


@pytest.mark.parametrize("command", ["rollback", "delete"])
async def test_a_rerun_that_was_overtaken_does_not_pass_for_done(terminal, api, store, command):
    for revision in (0, 1):
        await api.publish({"index.html": page(revision)}, revision)
    interrupt_after_writing("sites/", terminal, store)
    await terminal.run(command, "docs")
    await api.publish({"index.html": b"broken"}, 3)
    done = await terminal.run(command, "docs")
    assert (done.returncode, "revision 4 has replaced it" in done.stderr) == (1, True)
    assert (await api.visit()).content == b"broken"
    assert (await terminal.run(command, "docs")).returncode == 0
    assert (await api.visit()).content != b"broken"


async def test_publish_shows_warnings_and_patch_takes_any_stored_snippet(terminal, api):
    await api.publish({"index.html": page("Hi")}, codeSnippets=[COUNTER | {"name": "Counter"}])
    terminal.edit(page('<a href="absent">Lost</a>'))
    assert "warning: " in (await terminal.publish()).stderr
    assert (await terminal.run("patch", "docs", "--disable", "counter", "--yes")).returncode == 0


async def test_an_upload_that_is_overtaken_is_sent_again(terminal, api, store, real_store):
    async def collect(method, key):
        if method == "write" and key.endswith("/intent.json"):
            store.after = nothing
            for pack in await real_store.keys("p", 100):
                await real_store.delete(pack)

    store.after = collect
    assert (await terminal.publish()).returncode == 0
    assert (store.after, (await api.visit("big")).content) == (nothing, bytes(2**21))
