"""The commands for tokens and sites, against real servers."""

import json
import socket
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import httpx
import pytest

from gateway.cli.main import COMMANDS
from tests.support.processes import sitegate, spawn
from tests.support.sites import write_folder


@pytest.fixture
def run(tmp_path):
    write_folder(tmp_path, {"site/index.html": b"home", "bad.json": b'{"selection":{"tag":1}}'})
    return partial(sitegate, cwd=tmp_path, start=spawn)


def test_beside_the_server_a_site_needs_no_set_up(serve, run, tmp_path):
    server = serve("--public-url", "https://sites.example", data=tmp_path / ".sitegate")
    receipt = json.loads(run("publish", "site", "--title", "A\x1b[2J", "--json").stdout)
    url = receipt["site"]["url"]
    assert httpx.get(url.replace("https://sites.example", server.url)).content == b"home"
    assert run("sites").stdout.splitlines()[1].split()[:2] == ["site", "1"]
    assert r"A\x1b[2J" in run("status", "site").stdout
    assert run("delete", "site").stdout == "Deleted site at revision 2\n"
    assert run("status", "site").stdout.split()[:4] == ["status", "deleted", "revision", "2"]
    assert "committed" in run("status", "site", "--operation", receipt["operation"]["id"]).stdout
    assert "no site is live" in run("delete", "site").stderr
    elsewhere = run("sites", "--url", server.url.replace("127.0.0.1", "localhost"))
    assert "set SITEGATE_TOKEN" in elsewhere.stderr


def test_an_operator_creates_revokes_and_replaces_tokens_of_a_separate_api(serve, run):
    secret = {"OBJECT_PROXY_SECRET": "s" * 32}
    gateway = serve("--no-api", env=secret)
    operator = partial(run, "token", env=secret | {"SITEGATE_URL": gateway.url})
    api = serve("--url", gateway.url, verb="api", env=secret)

    def publish(token):
        return run("publish", "site", env={"SITEGATE_URL": api.url, "SITEGATE_TOKEN": token})

    minted = json.loads(operator("create", "--label", "ci", "--json").stdout)
    url = publish(minted["token"]).stdout.strip()
    assert (url, httpx.get(url).content) == (f"{minted['urlBase']}site/", b"home")
    assert operator("revoke", minted["key8"]).returncode == 0
    assert "revoked" in publish(minted["token"]).stderr
    replacement = operator("create", "--namespace", minted["key8"]).stdout.strip()
    assert publish(replacement).stdout.strip() == url
    rows = [line.split()[1:3] for line in operator("list").stdout.splitlines()[1:]]
    assert rows == [[minted["key8"], "revoked"], [minted["key8"], "anything"]]
    assert (api.stop(), api.stderr) == (0, f"Listening on {api.url}\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["publish", "site"], "no answer from http://127.0.0.1:"),
        (["publish", "site", "--markdown", "--options", "bad.json"], "selection.tag"),
        (["status", ".."], "is not a slug"),
        (["status", "../tokens"], "is not a namespace"),
        (["token", "revoke", "wc_pub_mistyped"], "give a token"),
        (["token", "create", "--label", "😀" * 41], "UTF-16"),
        (["sites", "--url", "127.0.0.1:1"], "--url (SITEGATE_URL): must be an origin"),
        (["serve", "--workers", "two"], "--workers (SITEGATE_WORKERS)"),
        (["serve", "--trusted-proxy", "nginx"], "--trusted-proxy"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, cause):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        done = run(*arguments, env={"SITEGATE_URL": url, "SITEGATE_TOKEN": "wc_pub_" + "0" * 48})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
    assert "wc_pub_" not in done.stderr


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("gateway.cli.main", {"pydantic", "httpx"}),
        ("gateway.cli.commands.publish", {"pydantic", "sqlite3", "starlette", "jinja2"}),
        ("gateway.app", {"mcp", "markdown_it", "jinja2"}),
    ],
)
def test_heavy_libraries_are_imported_only_when_used(module, heavy, monkeypatch):
    monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)  # Coverage imports sqlite3.
    script = f"import sys, {module}; print(*sys.modules)"
    assert heavy.isdisjoint(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


def test_a_publication_never_loads_pydantic(serve, tmp_path, run):
    serve(data=tmp_path / ".sitegate")
    done = run("publish", "site", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.returncode, "httpx" in done.stderr, "pydantic" in done.stderr) == (0, True, False)


@pytest.mark.parametrize(
    "name", [names[0] for modules in COMMANDS.values() for names in modules.values()]
)
def test_each_module_of_commands_loads_without_the_others(run, name):
    done = run(name, "--help")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_version_is_the_packages(run):
    assert run("--version").stdout == f"sitegate {version('sitegate')}\n"


def test_only_the_proxy_for_the_gateway_counts(serve, run, tmp_path):
    server = serve(data=tmp_path / ".sitegate")
    direct = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy", "no_proxy"), "")
    direct |= {name.upper(): "" for name in direct}

    def sites(**variables):
        return run("sites", env=direct | variables)

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"user:hunter2@127.0.0.1:{unused.getsockname()[1]}"
        for proxy in (f"socks5://{place}", f"socks://{place}", "http://[", place):
            assert sites(all_proxy=proxy, no_proxy="a.example,127.0.0.1").returncode == 0
            assert sites(https_proxy=proxy).returncode == 0
            said = sites(all_proxy=proxy).stderr
            assert (said.count("\n"), "hunter2" in said) == (1, False), said
    # The gateway takes a request in a proxy's form, so it can stand in for one.
    env = {"SITEGATE_URL": "http://gateway.invalid", "SITEGATE_TOKEN": server.token()}
    assert sites(http_proxy=server.url, **env).returncode == 0
    env |= {"OBJECT_PROXY_SECRET": (server.data / "secret").read_text().strip()}
    assert run("token", "list", env=direct | env | {"http_proxy": server.url}).returncode == 0


def test_the_operator_is_told_why_there_is_no_connection(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        said = run("token", "list", "--url", url, env={"OBJECT_PROXY_SECRET": "s" * 32}).stderr
    assert ("cannot connect to 127.0.0.1: " in said, "sig=" in said) == (True, False)


def test_a_domain_may_be_typed_in_any_alphabet(serve, run, tmp_path):
    server = serve("--site-domain", "Straße.example", data=tmp_path / ".sitegate")
    receipt = json.loads(run("publish", "site", "--json").stdout)
    assert ".xn--strae-oqa.example:" in receipt["ownUrl"]
    added = run("domain", "add", "Bücher.example", f"{receipt['site']['key8']}/site")
    assert added.stdout.startswith("xn--bcher-kva.example serves")
    assert httpx.get(server.url, headers={"host": "xn--bcher-kva.example"}).content == b"home"
    assert run("domain", "remove", "bücher.example").returncode == 0
    assert "is not a domain" in run("domain", "remove", "bü_cher.example").stderr
