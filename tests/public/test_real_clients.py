"""One site as Chromium, apt and wget see it."""

import gzip
import hashlib
import os
import shutil
import subprocess
from contextlib import closing

import brotli
import httpx
import pytest

from tests.support.needs import need
from tests.support.processes import ServerProcess
from tests.support.sites import write_folder

DEB = b"These bytes stand for a package. " * 99
PACKAGES = (
    "Package: tides\nVersion: 1.0\nArchitecture: all\nFilename: ./tides_1.0_all.deb\n"
    f"Size: {len(DEB)}\nSHA256: {hashlib.sha256(DEB).hexdigest()}\nDescription: a test\n"
)
GAME = """<script src="g.framework.js.gz"></script><script>
WebAssembly.instantiateStreaming(fetch("g.wasm.br")).then(() => document.title = framework)
</script>"""
SVG = """<svg xmlns="http://www.w3.org/2000/svg"><script>window.ran = true</script></svg>"""
TITLES = {"shift_jis": "潮見表", "windows-1252": "Marées à 5 €"}
FILES = {
    **{
        f"{name}.html": f'<meta charset="{name}"><title>{title}</title>'.encode(name)
        for name, title in TITLES.items()
    },
    "about": "<!doctype html><title>Über</title>".encode(),
    "opengraph-image": b"\x89PNG\r\n\x1a\n",
    ".well-known/apple-app-site-association": b'{"applinks": {}}',
    "index.html": b"<title>Home</title>",
    "game.html": GAME.encode(),
    "g.framework.js.gz": gzip.compress(b"var framework = 'running'"),
    "g.wasm.br": brotli.compress(b"\0asm\1\0\0\0"),
    "a.svg": SVG.encode(),
    "open/a.json": b'"shared"',
    "closed/a.json": b'"private"',
    "_headers": b"/open/*\n  Access-Control-Allow-Origin: *\n  Access-Control-Allow-Headers: *",
    "apt/Packages": PACKAGES.encode(),
    "apt/tides_1.0_all.deb": DEB,
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    home = tmp_path_factory.mktemp("clients")
    with closing(ServerProcess(home / "data", write_folder(home / "site", FILES))) as server:
        yield server.wait_until_listening().site_url()


@pytest.fixture
def own_url(url):
    address = httpx.URL(url)
    _, _, key8, slug, _ = address.path.split("/")
    return f"http://{slug}--{key8}.localhost:{address.port}/"


@pytest.fixture
def page(browser):
    with closing(browser.new_page()) as page:
        yield page


def run(program, *arguments, **options):
    need(shutil.which(program), f"{program} on the PATH")
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C"} | options.pop("env", {})
    done = subprocess.run([program, *arguments], capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_a_page_is_read_in_its_own_charset(page, url):
    for path, title in (TITLES | {"about": "Über"}).items():
        page.goto(url + path)
        assert page.title() == title


def test_a_file_without_an_extension_has_its_real_type(url):
    types = {
        "opengraph-image": "image/png",
        ".well-known/apple-app-site-association": "application/json",
    }
    assert {path: httpx.get(url + path).headers["content-type"] for path in types} == types


def test_a_game_build_runs(page, url):
    page.goto(url + "game")
    page.wait_for_function("document.title == 'running'", timeout=10_000)


def test_another_origin_can_fetch_with_a_preflight_only_where_it_is_allowed(page, url, own_url):
    page.goto(own_url)
    script = "url => fetch(url, {headers: {'x-key': '1'}}).then(r => r.json(), () => 'blocked')"
    answers = [page.evaluate(script, f"{url}{folder}/a.json") for folder in ("open", "closed")]
    assert answers == ["shared", "blocked"]


def test_a_script_in_svg_runs_only_at_the_sites_own_origin(page, url, own_url):
    for root, expected in {own_url: True, url: None}.items():
        page.goto(root + "a.svg")
        assert page.evaluate("window.ran") == expected


def test_wget_downloads_an_unchanged_file_once(url, tmp_path):
    first, second = (run("wget", "--no-config", "-SN", url + "a.svg", cwd=tmp_path) for _ in "12")
    assert ("200 OK" in first.stderr, "304 Not Modified" in second.stderr) == (True, True)


def test_apt_downloads_from_a_flat_repository(url, tmp_path):
    """Its paths have a `./` in them. This configuration keeps apt away from the machine's own."""
    files = {
        "etc/apt/sources.list": f"deb [trusted=yes] {url}apt ./",
        "apt.conf": f'Dir "{tmp_path}"; Dir::State::status "{tmp_path}/status";',
        **dict.fromkeys(["status", "var/lib/apt/lists/partial/a", "var/cache/apt/a"], ""),
    }
    write_folder(tmp_path, {path: text.encode() for path, text in files.items()})
    options = {"cwd": tmp_path, "env": {"APT_CONFIG": str(tmp_path / "apt.conf")}}
    run("apt-get", "update", **options)
    run("apt-get", "download", "tides", **options)
    assert (tmp_path / "tides_1.0_all.deb").read_bytes() == DEB
