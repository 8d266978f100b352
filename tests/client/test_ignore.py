"""What `--exclude` and the ignore lists leave out."""

import subprocess
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.client.folder import open_folder
from gateway.client.walk import Folder, FolderOptions
from gateway.errors import PublishError
from tests.support.processes import sitegate
from tests.support.sites import write_folder

SITE = dict.fromkeys(["index.html", "a.map", "d/b.map", "d/c.txt", "[id].html"], b"")


def left_out(root, files, **rules):
    """Returns what is left out of `SITE` once `files` are added to it."""
    folder = Folder(write_folder(root, SITE | files), FolderOptions(**rules))
    return " ".join(sorted(SITE.keys() - folder.files.keys()))


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.map", "a.map d/b.map"),
        ("/*.MAP", "a.map"),
        ("./d/", "d/b.map d/c.txt"),
        ("d/**", "d/b.map d/c.txt"),
        ("dist/d/*.txt", "d/c.txt"),
        ("[id].html", "[id].html"),
        ("\uff44", "d/b.map d/c.txt"),
    ],
)
def test_exclude_is_read_widely(tmp_path, monkeypatch, glob, expected):
    monkeypatch.chdir(tmp_path)
    assert left_out(Path("dist"), {".sitegateignore": b"!*"}, exclude=[glob]) == expected


@pytest.mark.parametrize(
    "name", [".sitegateignore", ".assetsignore", ".surgeignore", ".SurgeIgnore"]
)
def test_a_list_is_applied_as_windows_saves_it(tmp_path, name):
    text = b"\xef\xbb\xbf*.MAP \r\n\r\n# d\r\n!d/*.map\r\n"
    assert left_out(tmp_path, {name: text}) == "a.map"
    with pytest.raises(PublishError, match=f"{name}' is not UTF-8"):
        left_out(tmp_path, {name: "*.map".encode("utf-16")})


def test_only_a_vault_follows_git_and_its_own_list_overrules_that(tmp_path):
    files = {".gitignore": b"*", "d/.gitignore": b"!*"}
    assert left_out(tmp_path, files) == ""
    with pytest.raises(PublishError, match=r"no files to publish \(see \.gitignore\)"):
        left_out(tmp_path, files, is_vault=True)
    assert left_out(tmp_path, {".sitegateignore": b"!*\n*.txt"}, is_vault=True) == "d/c.txt"


def test_lists_above_the_folder_apply_as_far_as_the_repositorys_root(tmp_path):
    files = {
        ".sitegateignore": b"*",
        "repo/.sitegateignore": b"/docs/a.map\n/index.html",
        "repo/.gitignore": b"docs/d/*.map",
        "repo/.git/info/exclude": b"*.txt",
    }
    root = write_folder(tmp_path, files) / "repo/docs"
    assert left_out(root, {}) == "a.map"
    assert left_out(root, {}, is_vault=True) == "a.map d/b.map d/c.txt"
    assert left_out(root, {".git/HEAD": b""}, is_vault=True) == "a.map"


@pytest.mark.parametrize("where", ["config/git/ignore", "mine", "repo/.git/info/exclude"])
def test_a_vault_follows_the_lists_that_git_keeps_elsewhere(tmp_path, monkeypatch, where):
    def git(*arguments):
        subprocess.run(["git", "-C", tmp_path / "repo", *arguments], check=True)

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path))
    write_folder(tmp_path, {"repo/a": b""})
    git("init")
    git("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-mA")
    git("worktree", "add", "../branch")
    if where == "mine":
        git("config", "core.excludesFile", "~/mine")
    write_folder(tmp_path, {where: b"*.map"})
    assert left_out(tmp_path / "branch", {".gitignore": b"!a.map"}, is_vault=True) == "d/b.map"


def test_a_list_never_takes_a_sites_rules_away(tmp_path):
    files = {"_redirects": b"/a /b", "_headers": b"", "_worker.js": b"", "index.html": b""}
    write_folder(tmp_path, files | {".assetsignore": b"_worker.js\n_headers\n_redirects"})
    artifact = Folder(tmp_path, FolderOptions(exclude=["_r*"])).hash()
    assert list(artifact.by_path()) == ["_headers", "_redirects", "index.html"]


def test_the_publisher_is_told_what_is_left_out_and_why(tmp_path, capsys):
    write_folder(tmp_path, SITE | {"d/.surgeignore": b"*.txt"})
    open_folder(tmp_path, FolderOptions(exclude=["*.map", "*.pdf"]))
    assert capsys.readouterr().err.splitlines() == [
        "Left out: 'a.map', 'd/b.map' (see --exclude)",
        "Left out: 'd/.surgeignore' (see --include-hidden)",
        "Left out: 'd/c.txt' (see d/.surgeignore)",
        "warning: --exclude '*.pdf' leaves nothing out",
    ]


def test_both_commands_take_exclude_and_only_serve_its_variable(serve, tmp_path):
    site, variable = write_folder(tmp_path / "site", SITE), {"SITEGATE_EXCLUDE": "*.map"}
    server = serve(site, env=variable)
    url = server.site_url()

    def statuses():
        return [httpx.get(url + path).status_code for path in ("a.map", "d/c.txt")]

    assert statuses() == [404, 200]
    sitegate("publish", site, "--data", server.data, "--exclude", "d", env=variable)
    assert statuses() == [200, 404]


NAMES = ["a", "b", "ab", "a.b", "1", "a b", "[a]", "!a", "#a", "a ", "-", "]"]
PIECES = [*NAMES, "*", "?", "a*", "*b", "[ab]", "[!a]", "[^0-9]", "[b-a]", "[]-]", "[[:digit:]]"]
PIECES += [r"\[a]", r"\!a", r"\#a", r"a\ ", r"[\]a]", "[", "a\\", "**", "***", "[^/]"]
LINES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "/", " ", "\r"]),
)
LISTS = st.lists(LINES, max_size=8).map(lambda lines: "\n".join([*lines, ""]).encode())


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folders = ["", "x/", "x/a/", "y/b/ab/"]
    paths = {folder + name for folder in folders for name in NAMES} - {"x/a"}
    root = write_folder(tmp_path_factory.mktemp("vault"), dict.fromkeys(paths, b""))
    subprocess.run(["git", "init", "-q", root], check=True)
    return root


@settings(max_examples=200)
@given(top=LISTS, nested=LISTS)
def test_a_vault_has_the_files_that_git_would_add(repository, top, nested):
    write_folder(repository, {".gitignore": top + b"!/1", "x/.gitignore": nested})
    command = ["git", "ls-files", "-oz", "--exclude-per-directory=.gitignore"]
    listed = subprocess.run(command, cwd=repository, capture_output=True, text=True, check=True)
    expected = {path for path in listed.stdout.split("\0")[:-1] if ".gitignore" not in path}
    assert Folder(repository, FolderOptions(is_vault=True)).files.keys() == expected
