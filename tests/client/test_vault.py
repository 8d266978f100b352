"""What `publish --markdown` sends, and what it tells the author."""

import json

import pytest

from tests.support.api import Publisher, operation
from tests.support.processes import Terminal, sitegate
from tests.support.sites import write_folder
from tests.support.stores import files_with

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
    assert "'(not published)' is missing, ambiguous or withheld" in done.stderr
    assert (await api.get()).status_code == 404


@pytest.mark.parametrize(("options", "excludes"), [([], ["dairy"]), (["--exclude=dairy"], [])])
async def test_an_exclusion_that_nearly_matches_stops_the_command(publish, api, options, excludes):
    done = await publish(*options, excludes=excludes)
    assert "'dairy' matches no note, but nearly matches 'diary/'" in done.stderr
    assert (done.returncode, (await api.get()).status_code) == (1, 404)


async def test_what_git_ignores_or_an_exclusion_names_is_not_sent(publish, tmp_path):
    files = {
        ".gitignore": b"/journal/\r\n",
        "index.md": b"![[a.png]] ![[b.png]] ![[used.png]]",
        **dict.fromkeys(["journal/a.md", "journal/a.png", "diary/b.png"], b"SECRET"),
    }
    write_folder(tmp_path / "docs", files)
    done = await publish()
    assert "Left out: 'journal' (see .gitignore)" in done.stderr
    assert (done.returncode, "Attachments: 1" in done.stderr) == (0, True)
    assert files_with(tmp_path / "store", "SECRET") == []


async def test_an_opt_in_vault_stops_until_its_author_chooses(publish, api, tmp_path):
    write_folder(tmp_path / "docs", {"post.md": b"---\ndg-publish: true\n---\n"})
    done = await publish()
    assert (done.returncode, "--only-marked or --all-notes" in done.stderr) == (1, True)
    for choice, status in (("--only-marked", 404), ("--all-notes", 200)):
        assert (await publish(choice)).returncode == 0
        assert (await api.visit("n/post/")).status_code == 200
        assert (await api.visit("n/old/plan/")).status_code == status


async def test_the_api_follows_the_same_rules(api):
    files = {
        "post.md": "---\npublish: true\n---\n",
        "diary.md": "",
        "soon.md": "---\npublish: true\npublishDate: 2999-01-01\n---\n",
    }
    refusal = await api.put({"operation": operation(0), "files": files})
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (422, "BAD_SELECTION")
    body = {"operation": operation(0), "files": files, "selection": {"onlyMarked": True}}
    assert (await api.put(body)).is_success
    replies = [await api.visit(f"n/{name}/") for name in ("post", "diary", "soon")]
    assert [reply.status_code for reply in replies] == [200, 404, 404]


async def test_a_generators_source_is_rendered_only_on_request(publish, api, tmp_path):
    write_folder(tmp_path / "docs", {"_config.yml": b""})
    done = await publish()
    assert "Publish the folder that Jekyll builds" in done.stderr
    assert (done.returncode, (await api.get()).status_code) == (1, 404)
    assert (await publish("--all-notes")).returncode == 0


@pytest.mark.parametrize("how", [".gitignore", ".sitegateignore", "--exclude"])
async def test_what_is_left_out_still_cascades_and_is_never_named(publish, api, tmp_path, how):
    left_out = ["_index.md", "journal"]
    files = {
        "index.md": b"[[SECRET day]] ![[SECRET scan.png]] ![[used.png]] ![[logo.png]]",
        "trip/_index.md": b"---\ncascade: {draft: true}\n---\n",
        **dict.fromkeys(["journal/2024/SECRET day.md", "journal/SECRET scan.png"], b""),
        **dict.fromkeys(["trip/a.md", "journal/logo.png"], b"SECRET"),
        "img/logo.png": b"A namesake of what is left out",
    }
    options = [f"--exclude={glob}" for glob in left_out] if how == "--exclude" else []
    write_folder(
        tmp_path / "docs", files if options else files | {how: "\n".join(left_out).encode()}
    )
    done = await publish(*options, "--exclude", ".*ignore")
    assert (done.returncode, "Attachments: 2" in done.stderr) == (0, True)
    assert (await api.visit()).text.count(">(not published)<") == 2
    assert files_with(tmp_path / "store", "SECRET") == []


async def test_a_generators_source_that_is_excluded_stops_nothing(publish, tmp_path):
    write_folder(tmp_path / "docs", {"diary/_config.yml": b""})
    assert (await publish()).returncode == 0


async def test_a_filter_may_name_a_link_to_a_note_that_it_leaves_out(tmp_path, gateway, api):
    files = {"Books.md": b"", "Emma.md": b"---\nkind: '[[Books]]'\n---\n"}
    selection = {"filters": [{"kind": "equals", "path": "kind", "value": "[[Books]]"}]}
    (tmp_path / "options.json").write_text(json.dumps({"selection": selection}))
    terminal = Terminal(write_folder(tmp_path / "docs", files), gateway.url, api.token)
    await terminal.publish("--markdown", "--options", "../options.json")
    assert (await api.visit("n/emma/")).status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "stops"),
    [
        (".obsidian/publish.json", b'{"included": [], "excluded": [\r\n"Diary"]}', True),
        (".obsidian/publish.json", b'{"included": ["Public"], "excluded": []}', True),
        (".obsidian/publish.json", b'{"included": [], "excluded": []}', False),
        ("mkdocs.yml", b"site_name: A\r\ndraft_docs: |\r\n  Diary/", True),
        ("mkdocs.yaml", b"\xef\xbb\xbfexclude_docs: Diary/", True),
        ("mkdocs.yml", b"site_name: A\n# draft_docs: Diary/", False),
        ("quartz.config.ts", b'ignorePatterns: ["Diary"]', True),
    ],
)
def test_another_publishers_private_folders_stop_the_command(tmp_path, path, body, stops):
    vault = write_folder(tmp_path / "vault", {"a.md": b"A", "Diary/b.md": b"B", path: body})
    command = ("publish", vault, "--markdown", "--dry-run")
    done = sitegate(*command, cwd=tmp_path)
    assert (done.returncode, "--all-notes" in done.stderr) == (int(stops), stops)
    assert sitegate(*command, "--all-notes", cwd=tmp_path).returncode == 0
