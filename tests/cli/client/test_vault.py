"""What `publish --markdown` sends, and what it tells the author."""

import json

import pytest

from tests.support.api import Publisher
from tests.support.processes import Terminal
from tests.support.sites import write_folder

pytestmark = pytest.mark.anyio

VAULT = {
    "index.md": b"[[plan|A plan]] ![[used.png]]",
    "old/plan.md": b"An old plan",
    "plan.md": b"---\ndraft: true\n---\nSECRET ![[SECRET.png]]",
    "diary/SECRET.md": b"SECRET",
    "day.md": b"---\ncreated: {{date}}\n---\nSECRET",
    "week.md": b"---\ncreated: {{date}}\n---\nSECRET",
    "SECRET.png": b"SECRET",
    "used.png": bytes(2**21),  # A vault this large is stored before it is rendered.
}


@pytest.fixture
async def api(gateway):
    return await Publisher.new(gateway)


@pytest.fixture
def publish(tmp_path, gateway, api):
    terminal = Terminal(write_folder(tmp_path / "docs", VAULT), gateway.url, api.token)

    def run(*arguments, excludes=("diary/*",)):
        (tmp_path / "options.json").write_text(json.dumps({"selection": {"excludes": excludes}}))
        return terminal.publish("--markdown", "--options", "../options.json", *arguments)

    return run


async def test_nothing_of_a_withheld_note_reaches_the_store(publish, api, tmp_path):
    done = await publish(excludes=["diary/*", "attic"])
    assert "Notes: 2 to publish, 4 withheld. Attachments: 1" in done.stderr
    for warning in ("'day.md' has a key", "'week.md' has a key", "'attic' matches no note"):
        assert warning in done.stderr
    assert '<span class="unresolved" title="Not published">A plan' in (await api.visit()).text
    stored = b"".join(p.read_bytes() for p in (tmp_path / "store").rglob("*") if p.is_file())
    assert b"An old plan" in stored
    assert b"SECRET" not in stored


async def test_a_dry_run_lists_the_notes_and_sends_nothing(publish, api):
    done = await publish("--dry-run", "--json")
    assert json.loads(done.stdout) == {
        "notes": ["index.md", "old/plan.md"],
        "attachments": ["used.png"],
        "withheld": {
            "day.md": "it may be private",
            "diary/SECRET.md": "excluded by 'diary/*'",
            "plan.md": "private: `draft` in its front matter",
            "week.md": "it may be private",
        },
    }
    assert "'plan' is missing, ambiguous or withheld" in done.stderr
    assert (await api.get()).status_code == 404


async def test_an_exclusion_that_nearly_matches_stops_the_command(publish, api):
    done = await publish(excludes=["dairy"])
    assert "'dairy' matches no note, but nearly matches 'diary/'" in done.stderr
    assert (done.returncode, (await api.get()).status_code) == (1, 404)
