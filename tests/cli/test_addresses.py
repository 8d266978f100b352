"""Every command prints the address at which a site works."""

import asyncio
import json
import re

import pytest

from tests.support.api import served_files
from tests.support.content import DECORATIONS, page
from tests.support.processes import Terminal
from tests.support.sites import write_folder

pytestmark = pytest.mark.anyio


def build(base="/"):
    links = f'<link rel="stylesheet" href="{base}a.css"><a href="{base}about">'
    return {"index.html": page(links), "about.html": page("About"), "a.css": b""}


@pytest.fixture
def terminal(tmp_path, gateway, api):
    return Terminal(write_folder(tmp_path / "docs", build()), gateway.url, api.token)


async def test_no_command_prints_an_address_at_which_the_links_fail(terminal, gateway, api):
    own = f"http://docs--{api.key8}.localhost:{gateway.port}/"
    receipt = json.loads((await terminal.publish("--json")).stdout)
    assert receipt["site"]["url"] == f"{gateway.url}/p/{api.key8}/docs/"
    assert receipt["ownUrl"] == receipt["workingUrl"] == own
    terminal.edit(build()["index.html"] + b"next")
    await terminal.publish("--preview", "next")
    for command in (
        "promote docs next",
        "snippet add docs note about.html",
        "style add docs hero color=red",
        "patch docs --disable note --yes",
        "rollback docs 1",
    ):
        done = await terminal.run(*command.split())
        assert (done.stdout, "take a minute" in done.stderr) == (f"{own}\n", True), done.stderr
        assert (gateway.url in done.stderr, "broken" in done.stderr) == (False, False)
    for command in ("sites", "status docs", "versions docs 3", "previews docs"):
        [url] = re.findall(r"http\S+", (await terminal.run(*command.split())).stdout)
        assert url.endswith(f"{api.key8}.localhost:{gateway.port}/")


async def test_status_leaves_digests_to_json(terminal):
    await terminal.publish("--label", "First")
    rows = dict(
        line.split(maxsplit=1)
        for line in (await terminal.run("status", "docs")).stdout.splitlines()
    )
    assert " ".join(rows) == "status address version published label files versions stored"
    assert "sourceDigest" in (await terminal.run("status", "docs", "--json")).stdout


@pytest.mark.parametrize("options", [[], ["--dry-run"], ["--preview", "next"]])
async def test_a_build_for_a_base_path_is_told_so(terminal, options):
    write_folder(terminal.folder, build("/handbook/"))
    said = (await terminal.publish(*options)).stderr
    assert ("built for /handbook/" in said, "use its own origin" in said) == (True, False)


@pytest.mark.parametrize("base", ["/", "/handbook/"])
async def test_the_report_calls_only_a_link_to_nothing_broken(api, base):
    files = build(base) | {"about.html": page(f'<a href="{base}gone">')}
    await api.publish(files, **DECORATIONS)
    [issue] = (await api.version("1"))["qualityReport"]["issues"]
    assert issue["detail"].startswith("'gone' is not in the site")


async def test_lists_read_no_page(api, store):
    await api.publish(build())
    store.calls.clear()
    [site] = (await api.call("GET", "/sites")).json()["sites"]
    [version] = await api.versions()
    assert site["workingUrl"] == version["workingUrl"] == site["ownUrl"]
    assert store.reads("pack/") == []


async def test_the_pages_are_read_while_a_changed_file_is_written(terminal, gateway, api, store):
    """So they add no round trip. Each side waits here until the other has begun."""
    await api.publish(build())
    pack = (await served_files(gateway, api))["about.html"].extents[0].pack
    reading, writing = asyncio.Event(), asyncio.Event()

    async def meet(method, key):
        if key.endswith(pack) or (method == "write" and key.startswith("pack/")):
            (writing if method == "write" else reading).set()
            await asyncio.wait_for(asyncio.gather(reading.wait(), writing.wait()), 20)

    store.before = meet
    write_folder(terminal.folder, {"a.css": b"p {}"})
    assert ((await terminal.publish()).returncode, reading.is_set()) == (0, True)
