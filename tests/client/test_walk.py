import hashlib
import os

import pytest

from gateway.client.publish import Publisher, read_baseline
from gateway.client.remote import Remote
from gateway.client.walk import Folder, FolderOptions
from gateway.data_folder import DataFolder
from gateway.errors import PublishError
from gateway.site.artifact import SiteSize
from tests.support.sites import write_folder


@pytest.fixture
def root(tmp_path):
    return write_folder(tmp_path / "site", {"index.html": b"home"})


def paths(root, **rules):
    return sorted(Folder(root, FolderOptions(**rules)).files)


def test_the_digest_covers_paths_and_bytes_in_code_point_order(root):
    write_folder(root, {"Z/e\u0301": b""})
    lines = [("Z/é", b""), ("index.html", b"home")]
    text = "".join(f"{path}\0{hashlib.sha256(body).hexdigest()}\n" for path, body in lines)
    assert Folder(root, FolderOptions()).hash().digest == hashlib.sha256(text.encode()).hexdigest()


def test_dot_files_are_left_out_and_reported(root):
    write_folder(root, {".env": b"", ".git/a": b"", "a/.b": b"", ".well-known/c": b""})
    assert list(Folder(root, FolderOptions()).left_out) == [".env", ".git", "a/.b"]
    assert paths(root) == [".well-known/c", "index.html"]
    assert paths(root, include_hidden=[".b"]) == [".well-known/c", "a/.b", "index.html"]


@pytest.mark.parametrize(
    ("glob", "included"),
    [
        (".b", [".b", "a/.b", "a/c/.b"]),
        ("a/.?", ["a/.b"]),
        ("a/**", ["a/.b", "a/c/.b"]),
        ("a", []),
        (".config/", [".config/d"]),
    ],
)
def test_a_dot_file_is_included_only_by_its_own_name_or_path(root, glob, included):
    write_folder(root, dict.fromkeys([".b", "a/.b", "a/c/.b", ".config/d", ".config/.env"], b""))
    assert paths(root, include_hidden=[glob]) == [*included, "index.html"]


def test_the_data_folder_is_never_published_by_any_name(root):
    write_folder(root, {"state/secret": b""})
    (root / "alias").symlink_to("state/secret")
    assert paths(root, data_folder=root / "state", include_hidden=["*"]) == ["index.html"]
    with pytest.raises(PublishError, match="data folder"):
        paths(root / "state", data_folder=root / "state")


def test_links_inside_the_folder_are_followed(root, tmp_path):
    write_folder(root, {"v2/a": b""})
    (root / "latest").symlink_to("v2")
    (tmp_path / "current").symlink_to(root)
    assert paths(tmp_path / "current") == ["index.html", "latest/a", "v2/a"]


def test_a_link_that_leaves_needs_the_option(root, tmp_path):
    write_folder(tmp_path, {"site-private/key": b""})
    (root / "out").symlink_to("../site-private")
    with pytest.raises(PublishError, match="'out' is a link that leaves"):
        paths(root)
    assert paths(root, follow_outside_links=True) == ["index.html", "out/key"]


@pytest.mark.parametrize("target", [".env", "drafts", "drafts/a.html", "v2"])
def test_a_link_does_not_publish_what_is_left_out(root, target):
    write_folder(root, dict.fromkeys([".env", "drafts/a.html", "v2/staff.html"], b""))
    (root / "alias").symlink_to(target)
    exclude = ["drafts", "/v2/staff.html"]
    with pytest.raises(PublishError, match=f"'alias.*' is a link to '{target}.*', which is left"):
        paths(root, exclude=exclude)
    assert paths(root, exclude=[*exclude, "alias"]) == ["index.html"]
    assert paths(root, exclude=exclude, follow_outside_links=True)[0].startswith("alias")


@pytest.mark.parametrize(
    ("target", "reason"), [("nowhere", "does not exist"), (".", "loops"), ("bad", "symbolic links")]
)
def test_a_broken_link_is_named(root, target, reason):
    (root / "bad").symlink_to(target)
    with pytest.raises(PublishError, match=f"'bad' .*{reason}"):
        paths(root, follow_outside_links=True)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["é", "e\u0301"], "one name in Unicode"),
        (["a\nb"], r"'a\\nb' cannot be published"),
        (["\udcff"], "cannot be published"),
        (["a" * 220 + "/" + "b" * 220], "bbb' cannot be published"),
    ],
)
def test_a_name_that_cannot_be_stored_is_named(root, names, message):
    write_folder(root, dict.fromkeys(names, b""))
    with pytest.raises(PublishError, match=message):
        paths(root)


def test_a_pipe_is_refused_instead_of_read(root):
    os.mkfifo(root / "pipe")
    with pytest.raises(PublishError, match="'pipe' is not a regular file"):
        paths(root)


def test_an_empty_folder_cannot_blank_a_site(tmp_path):
    with pytest.raises(PublishError, match="no files"):
        paths(write_folder(tmp_path, {".gitkeep": b""}))


def test_sizes_are_checked_before_anything_is_read(root):
    for number in range(64):
        (root / str(number)).touch()
        os.truncate(root / str(number), 64 * 2**20)
    with pytest.raises(PublishError, match="over 4 GiB"):
        paths(root)
    os.truncate(root / "0", 2 * 2**30 + 1)
    with pytest.raises(PublishError, match="'0' is over the 2 GiB"):
        paths(root)


def test_the_count_of_files_is_bounded():
    tally = SiteSize()
    for _ in range(100_000):
        tally.add("a", 0)
    with pytest.raises(PublishError, match="over 100,000 files"):
        tally.add("a", 0)


@pytest.mark.anyio
@pytest.mark.parametrize("rewritten", [b"HOME", b"", b"home, longer", None])
@pytest.mark.parametrize("revision", [0, 1], ids=["in a pack", "with the request"])
async def test_a_file_that_changes_after_hashing_stops_the_publication(
    root, gateway, api, tmp_path, rewritten, revision
):
    artifact, file = Folder(root, FolderOptions()).hash(), root / "index.html"
    file.unlink() if rewritten is None else file.write_bytes(rewritten)
    if revision:
        await api.publish({"index.html": b"old"})
    async with Remote(gateway.url, api.token, DataFolder(tmp_path / "client")) as remote:
        live = await read_baseline(remote, "docs")
        with pytest.raises(PublishError, match=r"'index\.html' (changed|cannot be read)"):
            await Publisher("docs").publish(remote, artifact, live)
        assert await remote.revision("docs") == revision


def test_another_servers_data_folder_is_left_out_too(root):
    write_folder(root, {"old/secret": b"", "old/stamps": b"", "old/store/spool/a": b""})
    (root / "alias").symlink_to("old/secret")
    assert paths(root) == ["index.html"]


@pytest.mark.parametrize(
    "name",
    ["a.html~", "#a.html#", "a.html.~2~", "a.html.BAK", "a.css.orig", "a.swp", "a.js___jb_old___"],
)
def test_an_editors_backup_is_left_out_like_a_dot_file(root, name):
    write_folder(root, {f"d/{name}": b""})
    assert list(Folder(root, FolderOptions()).left_out) == [f"d/{name}"]
    assert paths(root, include_hidden=[name]) == [f"d/{name}", "index.html"]


def test_names_that_only_resemble_a_backup_are_published(root):
    names = ["C#", "a~b.js", "bak", "index.html", "v1.old/a.html", "~/Deno.html"]
    assert paths(write_folder(root, dict.fromkeys(names, b""))) == names
