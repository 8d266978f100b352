"""Who can reach the console, and the command that runs it."""

import re
import signal
import socket
from contextlib import closing

import httpx
import pytest
from starlette.responses import HTMLResponse

from tests.support.api import operation
from tests.support.listening import listening
from tests.support.processes import ServerProcess, sitegate, wait_for


def ask(method, url, **options):
    return httpx.request(method, url, verify=False, **options)


def rollback_form():
    return {"operation": operation()["id"], "revision": "2"}


@pytest.mark.parametrize("policy", ["no-referrer", "origin"])
def test_a_page_on_another_port_can_neither_read_nor_act_even_with_the_key(docs, browser, policy):
    fields = "".join(f'<input name="{k}" value="{v}">' for k, v in rollback_form().items())
    markup = f"""<meta name="referrer" content="{policy}"><iframe src="{docs.url}"></iframe>
        <form method="post" action="{docs.docs}versions/1/restore">{fields}<button>Go</button>"""
    with browser.new_context() as context:
        (page := context.new_page()).goto(docs.enter(listening(HTMLResponse(markup))))
        assert "docs" not in page.frames[1].content()
        for mode in ("cors", "no-cors"):
            read = f"url => fetch(url, {{mode: '{mode}'}}).then(() => 'read', () => 'refused')"
            assert page.evaluate(read, docs.url) == "refused"
        with page.expect_navigation() as sent:
            page.get_by_role("button").click()
        assert sent.value.status == 403
    assert "second" in docs.live()


def test_the_host_the_key_and_the_origin_are_each_checked(docs):
    url, own = docs.docs + "versions/1/restore", {"origin": docs.origin}
    for target, headers, status in [
        (url, own | {"host": "elsewhere.example"}, 403),
        (url.replace("/key/", "/kex/"), own, 404),
        (url.replace("/key/", "/keys/"), own, 404),
        (url, {}, 403),
        (url, {"origin": "null"}, 403),
        (url, {"origin": docs.gateway.url, "sec-fetch-site": "same-origin"}, 403),
        (url, own, 303),
    ]:
        assert "second" in docs.live()
        reply = ask("POST", target, headers=headers, data=rollback_form())
        assert (reply.status_code, reply.headers["referrer-policy"]) == (status, "no-referrer")


def test_bad_input_gets_a_page_that_names_the_cause(docs):
    for path, cause in {
        "?days=many": "days must be a whole number",
        "?days=91": "days",
        "versions?before=-1": "before must be a whole number",
        "versions/9/restore": "no version",
        "compare?old=%20&new=1": "has no old",
        "compare?old=1&new=absent": "no preview",
        "previews/absent/promote": "has ended",
        "retention?last=0": "last",
        "../absent/": "There is no site",
        "../a%3Fb/": "No site can have this address",
    }.items():
        reply = ask("GET", docs.docs + path)
        assert (reply.is_client_error, cause in reply.text) == (True, True), (path, reply.text)
    for path in ("previews/pr-1/end", "previews/pr-1/promote", "password", "retention"):
        reply = ask("POST", docs.docs + path, headers={"origin": docs.origin}, content=b"\xff")
        assert (reply.status_code, "Nothing was changed" in reply.text) == (400, True)


def test_the_command_prints_its_address_opens_it_and_stops_on_ctrl_c(serve, tmp_path):
    server = serve("examples/hello")
    server.site_url()
    assert f"sitegate console --data {server.data}" in server.stderr
    opened, program = tmp_path / "opened", tmp_path / "browser"
    program.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    program.chmod(0o700)
    console = ServerProcess(server.data, verb="console", env={"BROWSER": str(program)})
    with closing(console):
        url = console.site_url()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/\n", console.stdout)
        entrance = wait_for(lambda: opened.exists() and opened.read_text()).strip()
        assert url.split("/")[3] not in entrance
        assert url.endswith(ask("GET", entrance, timeout=30).headers["location"])
        assert ask("GET", entrance).status_code == 404
        assert "hello" in ask("GET", url, timeout=30).text
        console.process.send_signal(signal.SIGINT)
        assert (console.process.wait(30), console.stderr.count("\n")) == (0, 1)


def test_the_command_needs_credentials_and_a_free_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        options = ("--no-browser", "--url", f"http://127.0.0.1:{port}", "--port", port)
        without = sitegate("console", *options, cwd=tmp_path)
        busy = sitegate("console", *options, env={"SITEGATE_TOKEN": "wc_pub_" + "0" * 48})
    assert (without.returncode, without.stdout, busy.returncode, busy.stdout) == (1, "", 1, "")
    assert "set SITEGATE_TOKEN" in without.stderr
    assert "Choose another with --port" in busy.stderr
