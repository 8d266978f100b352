"""`sitegate emulate` and its control routes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support import processes
from tests.support.needs import need

ROUTES = [("POST", "reset"), ("POST", "clock"), ("POST", "faults"), ("GET", "requests")]


@pytest.fixture
def control(sitegate, http):
    def control(method, route, body=None, **headers):
        headers = {"authorization": f"Bearer {sitegate.secret}"} | headers
        return http.request(method, f"/_emulator/{route}", content=body, headers=headers)

    return control


def test_node_drives_the_command_through_a_fault_and_a_clock_change():
    need(shutil.which("node"), "node")
    command = [processes.SITEGATE, "emulate", "--port", "0", "--strict"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as emulator:
        try:
            url, secret = emulator.stdout.readline().strip(), emulator.stdout.readline().strip()
            env = os.environ | {"OBJECTS_URL": url} | dict([secret.split("=")])
            script = Path(__file__).with_name("drive.mjs")
            seen = json.loads(subprocess.check_output(["node", script], env=env, timeout=60))
            assert httpx.get(f"{url}/healthz", verify=False).json() == {"error": "expired"}
        finally:
            emulator.terminate()
        assert (emulator.communicate(timeout=60), emulator.returncode) == (("", ""), 0)
    assert url.startswith("http://127.0.0.1:")
    assert (seen["writes"], seen["stored"]) == ([200, "cut"], "two")
    assert (seen["later"], seen["afterReset"]) == ({"error": "expired"}, 404)
    log = [(each["method"], each["status"], each["fault"]) for each in seen["requests"]]
    assert log == [
        ("PUT", 200, None),
        ("PUT", 200, "lost_reply"),
        ("GET", 200, None),
        ("GET", 403, None),
    ]
    assert [fault["mode"] for fault in seen["unfired"]] == ["busy"]


def test_the_command_names_a_short_secret_and_a_taken_port(sitegate):
    short = processes.sitegate("emulate", "--port", 0, env={"OBJECT_PROXY_SECRET": "short"})
    assert (short.returncode, "32 characters" in short.stderr) == (1, True)
    taken = processes.sitegate("emulate", "--port", httpx.URL(sitegate.url).port)
    assert (taken.returncode, "in use" in taken.stderr, "Traceback" in taken.stderr) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("route", "body", "allowed"),
    [
        ("faults", '{"method": "PUT", "key": "*", "mode": "drop"}', "'lost_reply', 'slow'"),
        ("faults", '{"method": "PUT", "glob": "*", "mode": "slow"}', "method, key, mode, times"),
        ("faults", "{", "Invalid JSON"),
        ("clock", '{"advance": -1}', "greater than or equal to 0"),
        ("clock", "", "with advance"),
        ("time", "", "POST /_emulator/clock"),
    ],
)
def test_a_malformed_request_lists_what_is_allowed(control, route, body, allowed):
    reply = control("POST", route, body)
    assert reply.status_code == (404 if route == "time" else 400)
    assert allowed in reply.json()["error"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer é".encode()}, 401),
        ({"origin": "http://app.example"}, 403),
        ({"sec-fetch-site": "same-origin"}, 403),
        ({"host": "rebound.example:8787"}, 403),
    ],
)
def test_only_a_local_program_with_the_secret_has_control(sitegate, control, headers, status):
    sitegate.storage.put("q/a", b"x")
    assert {control(*route, **headers).status_code for route in ROUTES} == {status}
    assert sitegate.keys() == ["q/a"]


def test_a_page_that_knows_the_secret_has_no_control(sitegate, browser):
    attempt = """async ([url, method, secret]) => {
        const headers = {authorization: `Bearer ${secret}`};
        return fetch(url, {method, headers}).then(reply => reply.status, () => "blocked");
    }"""
    url, page = sitegate.publish("docs", {"index.html": "<p>Hello"}), browser.new_page()
    for origin, answer in (("127.0.0.1", 403), ("localhost", "blocked")):
        page.goto(url.replace("127.0.0.1", origin))
        for method, route in ROUTES:
            terms = [f"{sitegate.url}/_emulator/{route}", method, sitegate.secret]
            assert page.evaluate(attempt, terms) == answer
    assert sitegate.keys("sites/")


def test_serve_has_no_control_route(serve):
    server = serve()
    headers = {"authorization": f"Bearer {(server.data / 'secret').read_text().strip()}"}
    with httpx.Client(base_url=server.url, headers=headers, verify=False) as http:
        for method, route in ROUTES:
            assert http.request(method, f"/_emulator/{route}").json() == {"error": "not_found"}
