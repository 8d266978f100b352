"""Previews, passwords and visitors' addresses, with the settings of `deploy/`, on both Caddys."""

import json
import re
import socket
import ssl
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from playwright.sync_api import Error

from gateway.public.passwords import FREE_GUESSES
from tests.support.gateways import SECRET
from tests.support.minio import free_port
from tests.support.needs import need
from tests.support.processes import ServerProcess, sitegate, wait_for
from tests.support.reverse_proxies import CADDIES, caddy, caddy_authority
from tests.support.sites import write_folder

DEPLOY = Path(__file__).parents[1] / "deploy"
CDN = "127.0.0.7"
APP = {
    "index.html": b'<h1></h1><script type="module" src="app.js"></script><a href="/a/">Next</a>',
    "app.js": b'import("./lazy.js").then(({show}) => show())',
    "lazy.js": b"""export const show = async () => document.querySelector("h1").append(
        await (await fetch(new URL("title.json", import.meta.url))).json())""",
    "title.json": b'"Running"',
    "a/index.html": b'<h1></h1><script type="module" src="/app.js"></script><h2>Second</h2>',
    "plain.js": b"",
}


def compose_environment(service, variables):
    def value(reference):
        return variables.get(reference[1]) or reference[2] or ""

    environment = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"][service][
        "environment"
    ]
    pattern = re.compile(r"\$\{(\w+)(?::-([^}]*)|:\?[^}]*)?\}")
    return {name: pattern.sub(value, text) for name, text in environment.items()}


@pytest.fixture(scope="module", params=CADDIES)
def stack(request, tmp_path_factory):
    """The two services of `compose.yaml`, with loopback for its network."""
    folder, port = tmp_path_factory.mktemp("stack"), free_port()
    url, log = f"https://localhost:{port}", folder / "access.log"
    variables = {"PUBLIC_URL": url, "SITE_DOMAIN": "sites.localhost", "SUBNET": "127.0.0.1/32"}
    variables |= {"OBJECT_PROXY_SECRET": SECRET, "TRUSTED_PROXIES": f"{CDN}/32 2001:db8:c::/48"}
    env, of_caddy = (compose_environment(each, variables) for each in ("gateway", "caddy"))
    settings = {name: of_caddy.get(name, "") for name in ("PUBLIC_URL", "TRUSTED_PROXIES")}
    with closing(ServerProcess(folder / "data", "--access-log", log, env=env)) as server:
        upstreams = [server.wait_until_listening().url]
        with caddy(folder, upstreams, port, request.param, **settings):
            wait_for(lambda: [*folder.glob(".local/share/caddy/certificates/*/localhost/*.json")])
            env = {"SITEGATE_URL": url, "SSL_CERT_FILE": str(caddy_authority(folder))}
            yield SimpleNamespace(
                url=url, port=port, folder=folder, log=log, env=env, server=server
            )


@pytest.fixture
def run(stack):
    def run(*arguments, token=None, stdin=None):
        env = stack.env | {"SITEGATE_TOKEN": token or stack.server.token()}
        done = sitegate(*arguments, "--json", env=env, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def publish(run, tmp_path):
    def publish(slug, files, *options, token=None):
        folder = write_folder(tmp_path / slug, files)
        return run("publish", folder, "--slug", slug, *options, token=token)

    return publish


@pytest.fixture
def new_visitor(browser):
    with ExitStack() as contexts:

        def new_visitor(password=None):
            credentials = password and {"username": "whoever", "password": password}
            context = browser.new_context(ignore_https_errors=True, http_credentials=credentials)
            return contexts.enter_context(closing(context)).new_page()

        yield new_visitor


def get(stack, url, source="127.0.0.1", headers=None, **options):
    """Asks Caddy from a loopback address, without looking the host up."""
    url, tls = httpx.URL(url), ssl.create_default_context(cafile=caddy_authority(stack.folder))
    with httpx.Client(transport=httpx.HTTPTransport(verify=tls, local_address=source)) as http:
        options["extensions"] = {"sni_hostname": url.host}
        headers = {"host": url.host} | (headers or {})
        return http.get(url.copy_with(host="127.0.0.1"), headers=headers, **options)


def shows(page, heading):
    page.get_by_role("heading", name=heading, exact=True).wait_for()


def test_a_previews_name_is_not_enough_but_its_link_is(stack, run, publish, new_visitor):
    sibling = publish("keyed", APP)["ownUrl"]
    named = publish("keyed", APP, "--preview", "pr-1")["preview"]["ownUrl"]
    for link in (named, run("versions", "keyed", 1)["urls"]["ownPreviewUrl"]):
        reviewer, stranger, host = new_visitor(), new_visitor(), httpx.URL(link).host
        reviewer.goto(link)
        shows(reviewer, "Running")
        reviewer.get_by_role("link", name="Next").click()
        shows(reviewer, "Second")
        shows(reviewer, "Running")

        assert any(stack.folder.glob(f".local/share/caddy/certificates/*/{host}"))
        assert stranger.goto(reviewer.url).status == 403
        assert "Open the whole link" in stranger.inner_text("body")

        reviewer.goto(sibling)  # It knows the name, and its requests have the reviewer's cookie.
        with pytest.raises(Error, match="Failed to load script"):
            reviewer.add_script_tag(url=link.partition("?")[0] + "plain.js")

    editor = new_visitor()  # Another site may frame a preview whose link it has.
    editor.goto(f"{stack.url}/healthz")
    editor.evaluate("src => document.body.innerHTML = `<iframe src='${src}'></iframe>`", named)
    shows(editor.frame_locator("iframe"), "Running")


def test_a_token_that_only_previews_runs_no_script_on_the_shared_origin(run, publish, new_visitor):
    live, page = publish("shared", APP)["site"]["url"], new_visitor()
    token = run("member", "add", "CI", "--scope", "preview:write", "--site", "shared")["token"]
    rules = b"""/*
      ! Content-Security-Policy
      Cross-Origin-Opener-Policy: same-origin
      Cross-Origin-Embedder-Policy: require-corp
      Cross-Origin-Resource-Policy: same-origin"""
    xml = b'<script xmlns="http://www.w3.org/1999/xhtml">window.ran = true</script>'
    files = APP | {"_headers": rules, "a.xml": xml, "404.html": b"<h1>Lost</h1>"}
    preview = publish("shared", files, "--preview", "pr-1", token=token)["preview"]["url"]
    page.goto(live)
    page.evaluate("localStorage.secret = 'mine'")

    for path in ("a.xml", "absent", ""):
        page.goto(preview + path)
        assert page.evaluate("origin") == "null"
    shows(page, "Running")
    page.add_script_tag(url="plain.js")
    for reach in ("localStorage", "document.cookie", "open(live).localStorage"):
        with pytest.raises(Error, match="SecurityError"):
            page.evaluate(f"live => {reach}", live)


def test_a_sandboxed_vault_can_be_searched(publish, new_visitor):
    notes = {"index.md": b"# Home\n\n[[Moon]]", "Moon.md": b"# Moon\n\nA syzygy."}
    page = new_visitor()
    page.goto(publish("notes", notes, "--markdown", "--preview", "pr-1")["preview"]["url"])
    page.keyboard.press("/")
    page.keyboard.type("syzygy")
    page.get_by_role("dialog").get_by_role("link", name="Moon").click()
    shows(page, "Moon")
    assert page.evaluate("origin") == "null"


def test_a_guesser_at_the_same_address_does_not_lock_a_visitor_out(
    stack, run, publish, new_visitor
):
    sibling, home = (publish(slug, APP)["ownUrl"] for slug in ("sibling", "private"))
    run("protect", "private", "--password-stdin", stdin="open sesame")
    mistaken = new_visitor("open barley")
    assert mistaken.goto(home).status == 401
    assert mistaken.inner_text("body") == "The password was wrong\n\nAny user name will do."
    reader = new_visitor("open sesame")
    reader.goto(home)
    shows(reader, "Running")
    [cookie] = reader.context.cookies()
    assert reader.evaluate("document.cookie") == ""

    reader.goto(sibling)
    for planted in (f"{cookie['name']}=x", f"={cookie['name']}=x", f"a={cookie['name']}=x"):
        reader.evaluate(
            "text => document.cookie = text", f"{planted}; Domain=sites.localhost; Secure"
        )

    guesses = (get(stack, home, auth=("", f"guess {n}")) for n in range(3 * FREE_GUESSES))
    assert any(guess.status_code == 429 for guess in guesses)
    assert reader.goto(f"{home}a/").status == 200
    assert get(stack, home, "127.0.0.2", auth=("", "open sesame")).status_code == 200
    shows(reader, "Running")

    run("protect", "private", "--password-stdin", stdin="open barley")
    assert reader.goto(f"{home}?again").status == 401


def clients_in(log, path):
    lines = map(json.loads, log.read_text().splitlines())
    return [line["client"] for line in lines if line["path"] == path]


def test_compose_sees_the_visitor_behind_a_trusted_cdn_and_believes_nobody_else(stack):
    for source in (CDN, "127.0.0.8"):
        for hops in ("192.0.2.1", "192.0.2.66, 10.0.0.1", "192.0.2.66, 2001:db8::1"):
            get(stack, f"{stack.url}/who", source, {"x-forwarded-for": hops})
    wait_for(lambda: len(clients_in(stack.log, "/who")) == 6)
    behind_the_cdn = ["192.0.2.1", "10.0.0.1", "2001:db8::1"]
    assert clients_in(stack.log, "/who") == behind_the_cdn + ["127.0.0.8"] * 3
    assert clients_in(stack.log, "/healthz") == []


@pytest.mark.parametrize("program", CADDIES)
def test_the_systemd_unit_sees_visitors_over_ipv4_and_ipv6(serve, tmp_path, program):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        need(False, "IPv6 on loopback")
    unit, log = (DEPLOY / "sitegate.service").read_text(), tmp_path / "log"
    env = dict(re.findall(r"^Environment=(SITEGATE_TRUSTED_PROXY)=(.*)", unit, re.MULTILINE))
    server = serve("--access-log", log, env=env)
    with caddy(tmp_path, [server.url], program=program, bind="127.0.0.1 [::1]") as url:
        headers = {"host": "a.localhost", "x-forwarded-for": "192.0.2.66"}
        for source, target in (("127.0.0.2", "127.0.0.1"), ("::1", "::1")):
            with httpx.Client(transport=httpx.HTTPTransport(local_address=source)) as http:
                http.get(httpx.URL(url).copy_with(host=target, path="/who"), headers=headers)
    server.stop()
    assert clients_in(log, "/who") == ["127.0.0.2", "::1"]


@pytest.mark.parametrize("slug", ["de", "xn", "ab--c"])
def test_a_slug_with_hyphens_in_the_reserved_places_gets_a_certificate(stack, publish, slug):
    receipt = publish(slug, APP)
    assert get(stack, receipt["ownUrl"]).content == APP["index.html"]
    usual = f"{slug}--{receipt['site']['key8']}.sites.localhost"
    assert httpx.get(stack.server.url, headers={"host": usual}).content == APP["index.html"]


@pytest.mark.parametrize("command", ["sites", "token list"])
def test_a_private_authority_is_met_with_the_variable_to_set(stack, tmp_path, command):
    env = {"SITEGATE_URL": stack.url, "SITEGATE_TOKEN": stack.server.token()}
    env["OBJECT_PROXY_SECRET"] = SECRET
    for more in ({}, {"SSL_CERT_FILE": str(tmp_path / "absent")}):
        done = sitegate(*command.split(), env=env | more)
        assert (done.returncode, "SSL_CERT_FILE" in done.stderr) == (1, True), done.stderr
