"""Previews from the command line."""

import pytest

from tests.support.processes import Terminal
from tests.support.sites import write_folder

pytestmark = pytest.mark.anyio


@pytest.fixture
def terminal(tmp_path, gateway, api):
    folder = write_folder(tmp_path / "docs", {"index.html": b"next", "app.js": b"shared"})
    return Terminal(folder, gateway.url, api.token)


async def test_a_preview_uploads_only_what_differs(terminal, api):
    await api.publish({"index.html": b"live", "app.js": b"shared"})
    done = await terminal.publish("--preview", "pr-1")
    assert done.stdout == (await api.previews())["pr-1"]["ownUrl"] + "\n"
    assert "uploaded: 1 of 2" in done.stderr
    assert (await api.visit()).content == b"live"
