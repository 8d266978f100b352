"""What a publisher is told about rule files, and which rules are uploaded."""

import os
from pathlib import Path

import httpx
import pytest

from gateway.client.folder import open_folder
from gateway.client.walk import FolderOptions
from gateway.errors import PublishError
from tests.support.processes import sitegate
from tests.support.sites import write_folder

UNSUPPORTED = {
    "dist/_redirects": b"/api/* https://x.example/:splat 200\n/a /b\n/ /nz 302 Country=nz\n",
    "dist/_headers": b"/*\n  Set-Cookie: a=1\n  A: 1\n/bad path\n  B: 2\n",
}
REDIRECT = b"[[redirects]]\nfrom = '/c'\nto = '/d'\n"


@pytest.fixture
def uploaded(tmp_path, monkeypatch):
    """Opens `dist` in a project, and returns the files to upload, other than the front page."""
    monkeypatch.chdir(tmp_path)

    def run(files, skip=False):
        write_folder(tmp_path, {"dist/index.html": b""} | files)
        folder = open_folder(Path("dist"), FolderOptions(skip_unsupported_rules=skip))
        assert all((tmp_path / name).read_bytes() == body for name, body in files.items())
        return {name: folder.read(name) for name in folder.files.keys() - {"index.html"}}

    return run


@pytest.mark.parametrize("name", ["Netlify.toml", "_Redirects", "_HEADERS"])
def test_a_rule_file_in_another_letter_case_is_not_passed_over(uploaded, name):
    with pytest.raises(PublishError, match=f"rename it to {name.lower()}"):
        uploaded({f"dist/{name}": b""}, skip=True)


def test_every_unsupported_line_is_in_one_message(uploaded):
    with pytest.raises(PublishError) as refusal:
        uploaded(UNSUPPORTED)
    assert [line.partition(":")[0] for line in str(refusal.value).splitlines()] == [
        *(f"_redirects, line {number}" for number in (1, 3)),
        *(f"_headers, line {number}" for number in (2, 4, 5)),
        "--skip-unsupported-rules publishes without these lines.",
    ]


def test_skipping_names_each_line_and_keeps_the_rest(uploaded, capsys):
    assert uploaded(UNSUPPORTED, skip=True) == {
        "_redirects": b"/a /b\n",
        "_headers": b"/*\n  A: 1\n",
    }
    assert capsys.readouterr().err.count("Skipped _") == 5


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("_redirects", b"/admin/* 200! Role=admin"),
        ("_redirects", b"/admin/* /admin/:splat 200 role=admin"),
        ("_redirects", b"/* /blocked.html 451 Country=xx"),
        ("_redirects", b"/secret/:a-:b /404.html 404!"),
        ("_redirects", "/admin/* 200! Role=admin".encode("utf-16")),
        ("_headers", b"/*\n  basic-auth: me:hunter2"),
        ("_headers", b"/bad path\n  Basic-Auth: me:hunter2"),
        ("netlify.toml", REDIRECT + b"conditions = {Role = ['admin']}"),
        ("netlify.toml", b"[[headers]]\nfor = '/*'\nvalues = {Basic-Auth = 'me:hunter2'}"),
        ("netlify.toml", b"[[headers"),
        ("_headers", b"/*\n  A: 1\n/caf\xe9/*\n  Access-Control-Allow-Origin: *"),
        ("netlify.toml", b"[[context.production.headers]]\nvalues = {Basic-Auth = 'me:hunter2'}"),
    ],
)
def test_what_may_restrict_access_is_never_skipped(uploaded, name, body):
    with pytest.raises(PublishError, match="never skips") as refusal:
        uploaded({f"dist/{name}": body}, skip=True)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "line", [b"/admin/* https://gate.example/:splat 200!", b"/admin/:a-:b /login 302!"]
)
def test_a_forced_rule_is_skipped_only_if_it_hides_no_file(uploaded, line):
    files = {"dist/_redirects": line}
    assert uploaded(files, skip=True) == {"_redirects": b""}
    with pytest.raises(PublishError, match=r"hides admin/a-b\.html"):
        uploaded(files | {"dist/admin/a-b.html": b""}, skip=True)


def test_a_forced_rule_for_some_countries_hides_no_file(uploaded):
    assert uploaded({"dist/_redirects": b"/ /nz 302! Country=nz"}, skip=True) == {"_redirects": b""}


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("dist/netlify.toml", b""),
        ("netlify.toml", b"publish = 'dist'"),
        ("netlify.toml", b"publish = '/dist/'"),
        ("netlify.toml", b"base = 'dist'\npublish = '.'"),
    ],
)
def test_only_the_rules_of_netlify_toml_are_uploaded(uploaded, name, build):
    config = b"[build]\n%s\nenvironment = {KEY = 'secret'}\n%s" % (build, REDIRECT)
    files = uploaded({name: config, "dist/_redirects": b"/a /b"})
    assert files == {"_redirects": b"/a /b\n/c /d 301\n"}


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"netlify.toml": b"[build]\npublish = 'other'\n" + REDIRECT}, "is not dist"),
        ({"netlify.toml": REDIRECT}, "is not dist"),
        ({"vercel.json": b"{}"}, "vercel.json is not applied"),
        ({"dist/vercel.json": b"{}"}, "vercel.json is not applied"),
        ({"dist/_redirects": b"# A comment stays.\n/a /a"}, "line 2: it would redirect to itself"),
    ],
)
def test_a_warning_changes_no_file(uploaded, capsys, files, warning):
    inside = {name[5:]: body for name, body in files.items() if name.startswith("dist/")}
    assert uploaded(files) == inside
    assert warning in capsys.readouterr().err


def test_the_command_publishes_the_rules_that_are_left(serve, tmp_path):
    config = b"[build]\npublish = 'dist'\n" + REDIRECT
    project = write_folder(tmp_path / "project", UNSUPPORTED | {"netlify.toml": config})
    arguments = ("--data", serve().data, "--skip-unsupported-rules")
    done = sitegate("publish", "dist", *arguments, cwd=project)
    assert done.returncode == 0, done.stderr
    replies = [httpx.get(done.stdout.strip() + path) for path in ("a", "c", "api/x")]
    assert [reply.status_code for reply in replies] == [301, 301, 404]


HIDE = b"\n[[redirects]]\nfrom = '/staff/*'\nto = '/404.html'\nstatus = 404\nforce = true\n"


@pytest.fixture
def rules_from(tmp_path, monkeypatch):
    """Opens `web/build` of a repository from one of its folders, and returns its `_redirects`."""

    def run(files, directory):
        write_folder(tmp_path, {"repo/.git/HEAD": b"", "repo/web/build/index.html": b""})
        monkeypatch.chdir(write_folder(tmp_path / "repo", files) / directory)
        folder = Path(os.path.relpath(tmp_path / "repo/web/build"))
        return open_folder(folder, FolderOptions()).read("_redirects")

    return run


@pytest.mark.parametrize("directory", [".", "web", "web/build", ".."])
@pytest.mark.parametrize(
    "files",
    [
        {"web/netlify.toml": b"[build]\npublish = 'build'" + HIDE},
        {"web/netlify.toml": b"\xef\xbb\xbf[build]\r\npublish = './build/'\r" + HIDE},
        {"web/netlify.toml": b"[build]\npublish = 'web/build'" + HIDE},
        {"netlify.toml": b"[build]\npublish = 'Web\\Build'" + HIDE},
        {"web/netlify.toml": b"[context.production]\npublish = 'build'" + HIDE},
        {"netlify.toml": b"[build]\nbase = 'web'\npublish = 'build'" + HIDE},
        {"netlify.toml": b"[build]\nbase = 'web'\npublish = 'web/build'" + HIDE},
        {"netlify.toml": b"[build]\nbase = 'web/build'" + HIDE},
        {"web/netlify.toml": b"[build]\npublish = 'build'" + HIDE, "netlify.toml": b"[["},
        {"web/netlify.toml": b"", "netlify.toml": b"[build]\npublish = 'web/build'" + HIDE},
        {"web/build/netlify.toml": HIDE, "web/build/.git": b""},
        {"web/netlify.toml": b"[build]\npublish = 'build'" + HIDE, "web/build/.git": b""},
    ],
)
def test_netlify_toml_is_found_from_the_folder_upwards(rules_from, files, directory):
    assert rules_from(files, directory) == b"/staff/* /404.html 404!\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"[[", "cannot be read"),
        ("[build]".encode("utf-16"), "cannot be read"),
        (b"[build]\npublish = ['build']", "cannot be read"),
        (HIDE, "set build.publish"),
        (b"[build]\npublish = 'web/renamed'" + HIDE, "set build.publish"),
        (b"[build]\nbase = 'web/'" + HIDE, "set build.publish"),
    ],
)
def test_a_netlify_toml_that_may_be_the_folders_stops_the_publication(rules_from, body, message):
    with pytest.raises(PublishError, match=rf"repo/netlify\.toml .*{message}"):
        rules_from({"netlify.toml": body}, "web")


@pytest.mark.parametrize(
    "files",
    [
        {"other/netlify.toml": b"[["},
        {"other/netlify.toml": b"[build]\npublish = 'web/build'" + HIDE},
        {"netlify.toml": b"[build]\nbase = 'other'" + HIDE},
        {"netlify.toml": b"[build]\npublish = 'other'" + HIDE},
        {"netlify.toml": b"[build]\npublish = 'other/unbuilt'" + HIDE},
        {"../netlify.toml": b"[["},
    ],
)
def test_another_folders_netlify_toml_changes_nothing(rules_from, files):
    assert rules_from(files | {"other/a": b""}, "other") == b""


def test_the_current_directorys_netlify_toml_may_name_a_folder_beside_it(rules_from):
    assert rules_from({"src/netlify.toml": b"[build]\npublish = '../web/build'" + HIDE}, "src")


def test_a_folder_that_all_users_share_gives_no_rules(rules_from, tmp_path):
    write_folder(tmp_path, {"repo/web/netlify.toml": b"[build]\npublish = 'build'" + HIDE})
    (tmp_path / "repo/web").chmod(0o1777)
    assert rules_from({}, ".") == b""
