"""A folder's project and commit, and publishing from several projects and builds at once."""

import asyncio
import subprocess

import pytest

from gateway.client.project import (
    commit_of,
    project_of,
    refuse_generator_source,
    refuse_project_root,
)
from gateway.errors import CommandError
from tests.support.processes import Terminal
from tests.support.sites import write_folder
from tests.support.stores import nothing

pytestmark = pytest.mark.anyio


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def checkout(root, remote):
    write_folder(root, {"web/dist/index.html": b"web", "blog/dist/index.html": b"blog"})
    git(root, "init")
    git(root, "remote", "add", "origin", remote)
    return root


def test_every_checkout_of_a_repository_is_one_project(tmp_path, monkeypatch):
    remotes = [
        "https://git.example/Team/site",
        "https://ci:password@git.example/team/site.git/",
        "git@git.example:team/site.git",
        "ssh://git@git.example:2222/team/site.git",
    ]
    roots = [checkout(tmp_path / str(n), remote) for n, remote in enumerate(remotes)]
    [project] = {project_of(root / "web/dist") for root in roots}
    other = checkout(tmp_path / "other", "https://git.example/team/other")
    assert project not in (project_of(roots[0] / "blog/dist"), project_of(other / "web/dist"))

    job = write_folder(tmp_path / "job", {"web/dist/index.html": b"downloaded"})
    assert project_of(job / "web/dist") != project
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.example")
    monkeypatch.setenv("GITHUB_REPOSITORY", "team/site")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(job))
    assert project_of(job / "web/dist") == project


def test_the_commit_is_the_given_one_or_the_jobs_or_the_checkouts(tmp_path, monkeypatch):
    assert commit_of(tmp_path, None) is None
    assert commit_of(checkout(tmp_path, "https://git.example/a"), None) is None
    git(tmp_path, "commit", "--allow-empty", "-m", "First")
    assert commit_of(tmp_path / "web/dist", None) == git(tmp_path, "rev-parse", "HEAD")
    monkeypatch.setenv("CI_COMMIT_SHA", "abc123")
    assert (commit_of(tmp_path, None), commit_of(tmp_path, "def456")) == ("abc123", "def456")
    with pytest.raises(CommandError, match="--commit"):
        commit_of(tmp_path, "not a commit")


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ("prod.env dist/index.html", "publish .*/dist`"),
        ("package.json index.html dist/index.html", "publish .*/dist`"),
        ("public/index.html build/index.html", "publish .*/build`"),
        ("dist/app/browser/index.html", "publish .*/dist/app/browser`"),
        ("package.json src/main.js", "build it"),
        ("index.html dist/index.html", None),
        ("package.json index.html public/index.html", None),
        ("en/index.html report.pdf", None),
    ],
)
def test_a_projects_root_is_told_from_a_site(tmp_path, names, advice):
    write_folder(tmp_path, dict.fromkeys(names.split(), b""))
    if advice:
        with pytest.raises(CommandError, match=advice):
            refuse_project_root(tmp_path)
    else:
        refuse_project_root(tmp_path)


async def test_neither_another_project_nor_a_projects_root_replaces_a_site(tmp_path, gateway, api):
    first, second = (
        Terminal(write_folder(tmp_path / name, files), gateway.url, api.token)
        for name in ("first", "second")
        for files in [{"dist/index.html": name.encode(), "prod.env": b"secret"}]
    )
    await first.run("publish", "dist", "--label", "First", "--commit", "abc123")
    refused = await second.run("publish", "dist")
    assert (refused.returncode, "another project" in refused.stderr) == (1, True)
    refused = await first.run("publish", ".", "--slug", "dist")
    assert (refused.returncode, "`sitegate publish dist`" in refused.stderr) == (1, True)
    assert (await api.visit(slug="dist")).content == b"first"
    assert (await first.run("versions", "dist")).stdout.split()[-2:] == ["abc123", "First"]
    assert (await second.run("publish", ".", "--slug", "dist", "--allow-no-index")).returncode == 0


@pytest.mark.parametrize(("slow", "quick"), [("1", "2"), ("2", "1")])
async def test_the_newest_build_wins_whichever_finishes_first(
    tmp_path, gateway, api, store, slow, quick
):
    reached, resume = asyncio.Event(), asyncio.Event()

    async def hold_the_commit(method, key):
        if method == "write" and key.startswith("sites/"):
            store.before = nothing
            reached.set()
            await resume.wait()

    async def build(number):
        folder = write_folder(tmp_path / number, {"index.html": number.encode()})
        terminal = Terminal(folder, gateway.url, api.token)
        return await terminal.publish("--slug", "docs", "--sequence", number)

    store.before = hold_the_commit
    late = asyncio.create_task(build(slow))
    await asyncio.wait_for(reached.wait(), 30)
    assert (await build(quick)).returncode == 0
    resume.set()
    outcome = ((await late).returncode, "SUPERSEDED" in (await late).stderr)
    assert outcome == ((1, True) if slow == "1" else (0, False))
    assert (await api.visit()).content == b"2"


@pytest.mark.parametrize("sign", ["build/index.html", "out/index.html", "vite.config.ts"])
def test_a_bundlers_project_is_refused_although_it_has_a_home_page(tmp_path, sign):
    refuse_project_root(write_folder(tmp_path, {"index.html": b"", "package.json": b"{}"}))
    with pytest.raises(CommandError, match="looks like a project"):
        refuse_project_root(write_folder(tmp_path, {sign: b""}))


@pytest.mark.parametrize(
    ("names", "vault", "generator"),
    [
        ("hugo.toml content/a.md", ".", "Hugo"),
        ("config/_default/params.toml content/posts/a.md", "content/posts", "Hugo"),
        ("site/config.toml site/content/a.md", ".", "Hugo"),
        ("_config.yml _notes/a.md", "_notes", "Jekyll"),
        ("_posts/a.md", ".", "Jekyll"),
        ("dendron.yml vault/a.md", "vault", "Dendron"),
        ("root.schema.yml a.md", ".", "Dendron"),
        ("config.toml a.md", ".", None),
        ("site/hugo.toml site/content/a.md docs/a.md", "docs", None),
        ("_config.yml notes/.git/HEAD notes/docs/a.md", "notes/docs", None),
    ],
)
def test_a_generators_source_is_told_from_a_vault(tmp_path, names, vault, generator):
    vault = write_folder(tmp_path, dict.fromkeys(names.split(), b"")) / vault
    notes = [str(path.relative_to(vault)) for path in vault.rglob("*.md")]
    if generator:
        with pytest.raises(CommandError, match=f"folder that {generator} builds"):
            refuse_generator_source(vault, notes)
    else:
        refuse_generator_source(vault, notes)
