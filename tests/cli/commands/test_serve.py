import re
import shutil
import signal
import socket
from pathlib import Path

import httpx
import pytest

from gateway.client.folder import slug_for
from gateway.publishing.access.tokens import digest_of
from signer import Grant, Signer
from tests.support.processes import sitegate, wait_for
from tests.support.sites import new_site, publish, write_folder


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "My Site", {"index.html": b"one", ".env": b"private"})


def test_a_folder_keeps_its_address_across_restarts_and_edits(serve, folder, tmp_path):
    def restart():
        server = serve(folder)
        url = server.site_url()
        body = httpx.get(url).content
        assert (server.stop(), server.stdout) == (0, f"{url}\n")
        assert "Left out: '.env'" in server.stderr
        return url.removeprefix(server.url), body, server.stderr.splitlines()[-2].partition(" (")[0]

    path, *first = restart()
    assert path.endswith("/my-site/")
    assert first == [b"one", "Published revision 1"]
    assert restart() == (path, b"one", "Unchanged since revision 1")
    (folder / "index.html").write_bytes(b"two")
    assert restart() == (path, b"two", "Published revision 2")
    shutil.rmtree(tmp_path / "data/store")
    assert restart() == (path, b"two", "Published revision 1")


def test_a_restart_undoes_no_later_change(serve, folder, tmp_path):
    other = write_folder(tmp_path / "other", {"index.html": b"other"})
    server = serve(folder)
    path = server.site_url().removeprefix(server.url)

    def restart_after(*command):
        nonlocal server
        if command:
            assert sitegate(*command, "--data", server.data).returncode == 0
        assert server.stop() == 0
        server = serve(folder)
        wait_for(lambda: "(files: " in server.stderr)
        reply = httpx.get(server.url + path)
        return reply.content if reply.is_success else None

    assert restart_after("publish", other, "--slug", "my-site") == b"other"
    assert "Revision 2 has replaced it" in server.stderr
    (folder / "index.html").write_bytes(b"two")
    assert restart_after() == b"two"
    assert restart_after("rollback", "my-site", 2) == b"other"
    (folder / "index.html").write_bytes(b"one")  # as it was, but not as `serve` last saw it
    assert restart_after() == b"one"
    assert restart_after("delete", "my-site") is None
    assert ("Revision 6 has deleted it" in server.stderr, server.stdout) == (True, "")


@pytest.mark.anyio
@pytest.mark.parametrize("first", [b"one", b"another"])
async def test_a_history_without_labels_is_searched_to_its_start(serve, folder, first):
    """Such is the history that the first release left, and `publish` leaves."""
    server = serve()
    async with server.storage() as storage:
        site = new_site(storage, "my-site", digest_of(server.token()))
        for body in (first, *[b"later"] * 18):
            await publish(site, {"index.html": body})
    server.stop()
    async with httpx.AsyncClient() as http:
        reply = await http.get(serve(folder).site_url())
    assert reply.content == (b"later" if first == b"one" else b"one")


def test_its_folders_variables_do_not_reach_publish(serve, folder, tmp_path):
    env = {
        "SITEGATE_SLUG": "docs",
        "SITEGATE_INCLUDE_HIDDEN": ".env",
        "SITEGATE_KEEP_ASSETS": "*.js",
        "SITEGATE_FOLLOW_LINKS": "1",
    }
    server = serve(folder, env=env)
    served = server.site_url()
    other = write_folder(tmp_path / "other", {"index.html": b"", ".env": b"", "old.js": b""})

    def publish_other():
        return sitegate("publish", other, "--data", server.data, env=env)

    publish_other()
    (other / "old.js").unlink()
    url = publish_other().stdout.strip()
    assert (url.endswith("/other/"), httpx.get(served).content) == (True, b"one")
    assert httpx.get(f"{served}.env").content == b"private"
    assert [httpx.get(url + name).status_code for name in (".env", "old.js")] == [404, 404]
    (other / "outside").symlink_to(folder / ".env")
    assert "outside" in publish_other().stderr


def test_credentials_are_private_and_never_printed(serve, folder):
    server = serve(folder)
    server.site_url()
    assert server.data.stat().st_mode & 0o777 == 0o700
    for file in (server.data / "secret", server.data / "token"):
        assert file.stat().st_mode & 0o777 == 0o600
        assert file.read_text().strip() not in server.stdout + server.stderr


def test_options_come_from_the_environment_too(serve, folder):
    env = {"SITEGATE_SLUG": "docs", "SITEGATE_PUBLIC_URL": "https://sites.example/"}
    url = serve(folder, env=env).site_url()
    assert url.startswith("https://sites.example/p/")
    assert url.endswith("/docs/")


def test_every_worker_accepts_the_previous_secret(serve):
    env = {"OBJECT_PROXY_SECRET": "n" * 32, "OBJECT_PROXY_SECRET_PREVIOUS": "o" * 32}
    server = serve("--workers", 2, env=env)
    for letter, status in (("n", 404), ("o", 404), ("x", 403)):
        signer = Signer(letter * 32)
        url = server.url + signer.sign(Grant("GET", "q/a", signer.expiry()))
        assert {httpx.get(url, verify=False).status_code for _ in range(10)} == {status}
    assert not (server.data / "secret").exists()


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["nowhere"], {}, "'nowhere' does not exist"),
        (["site", "--slug", "Bad Slug"], {}, "'Bad Slug' is not a slug"),
        (["--workers", "0"], {}, "--workers"),
        (["--public-url", "example.com/a"], {}, "must be an origin"),
        (["--custom-host", "www.example"], {}, "is not HOST=KEY8/SLUG"),
        (["--site-domain", "https://a"], {}, "is not a host name"),
        (["--data", "site/index.html"], {}, "site/index.html"),
        ([], {"OBJECT_PROXY_SECRET": "hunter2"}, "OBJECT_PROXY_SECRET: String should have at"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, env, cause):
    write_folder(tmp_path, {"site/index.html": b""})
    done = sitegate("serve", "--port", 0, *arguments, env=env, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
    assert "hunter2" not in done.stderr


def test_a_taken_port_gets_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = sitegate("serve", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.endswith("Address already in use\n")


def test_a_failed_publication_stops_the_server(folder, tmp_path):
    write_folder(tmp_path, {".sitegate/token": b"junk"})
    done = sitegate("serve", folder, "--port", 0, "--workers", 2, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("does not hold a token\n")


@pytest.mark.parametrize(
    ("name", "slug"), [("My Site", "my-site"), ("_Café 2.0_", "cafe-2-0"), ("a/b/..", "a")]
)
def test_default_slug(name, slug):
    assert slug_for(Path(name)) == slug


def test_an_interrupted_publication_says_so_and_fails(serve, tmp_path):
    files = {f"{number}.html": b"%d" % number for number in range(3000)}
    server = serve(write_folder(tmp_path / "site", files), "--workers", 2)
    server.process.send_signal(signal.SIGINT)
    assert (server.process.wait(60), server.stdout) == (1, "")
    assert server.stderr.endswith("run this again to finish it\n")
    assert "Traceback" not in server.stderr


def test_a_build_that_needs_the_root_is_pointed_to_its_own_origin(serve, tmp_path):
    folder = write_folder(tmp_path / "app", {"index.html": b'<script src="/a.js"></script>'})
    server = serve(folder)
    assert re.fullmatch(rf"http://app--\w{{8}}\.localhost:{server.port}/", server.site_url())
    assert f"so use its own origin, and not {server.url}/p/" in server.stderr


def test_a_bad_rule_stops_the_publication_with_its_line(tmp_path):
    write_folder(tmp_path, {"site/index.html": b"", "site/_redirects": b"/a /b\n/c /d 999"})
    done = sitegate("serve", "site", "--port", 0, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("sitegate: _redirects, line 2: '999' is not one of")


def test_a_projects_root_is_not_served_in_place_of_its_build(tmp_path):
    project = write_folder(tmp_path / "app", {"prod.env": b"KEY=1", "dist/index.html": b"built"})
    done = sitegate("serve", project, "--port", 0, "--data", tmp_path / "data")
    assert (done.returncode, "app/dist" in done.stderr) == (1, True)
