"""The store, the clock, the faults and the log."""

import json
import re
import socket
import threading
from pathlib import Path

import httpx
import pytest

from gateway.emulator import Emulator, UnfiredFault
from gateway.errors import PublishError
from signer import (
    ABSENT,
    Code,
    Grant,
    OutcomeUnknown,
    Refusal,
    Signer,
    SyncStorageClient,
    Unavailable,
)
from tests.support.processes import wait_for


def signed(sitegate, *grant, **terms):
    action, key, *rest = grant
    return sitegate.signer.sign(Grant(action, key, sitegate.signer.expiry(), *rest), **terms)


def test_it_ignores_the_environment_and_leaves_nothing_behind(monkeypatch, tmp_path):
    monkeypatch.setenv("SITEGATE_STORE", "not a store")
    monkeypatch.setenv("SITEGATE_PORT", "not a port")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    threads = set(threading.enumerate())
    with Emulator() as emulator:
        emulator.storage.put("q/a", bytes(10**6))
        assert list(tmp_path.glob("*/store/files/*"))
        emulator.reset()
        assert not list(tmp_path.glob("*/store/files/*"))
        # Neither a held request nor an unfinished body keeps it from closing.
        emulator.fail("PUT", "*", "slow", times=2, seconds=3600)
        clients = [
            socket.create_connection(("127.0.0.1", httpx.URL(emulator.url).port)) for _ in "ab"
        ]
        for client, body in zip(clients, ("xx", "x"), strict=True):
            head = (
                f"PUT {signed(emulator, 'PUT', 'q/a', 2)} HTTP/1.1\r\nhost: a\r\ncontent-length: 2"
            )
            client.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_for(lambda: len(emulator.requests) == 2)
    for client in clients:
        client.close()
    assert list(tmp_path.iterdir()) == []
    wait_for(lambda: set(threading.enumerate()) <= threads)


def test_a_reset_forgets_everything_but_the_address_and_the_secret(sitegate, http):
    url = sitegate.publish("docs", {"index.html": "café"})
    assert http.get(url).text == "café"
    sitegate.storage.put("q/a", b"x")
    sitegate.advance(9999)
    sitegate.fail("*", "*", "before")
    sitegate.reset()
    assert (sitegate.keys(), sitegate.requests, http.get(url).status_code) == ([], [], 404)
    with SyncStorageClient(sitegate.url, Signer(sitegate.secret)) as storage:
        assert storage.get("q/a") is None


@pytest.mark.parametrize("strict", [False, True])
def test_publishing_writes_what_the_worker_serves_and_is_not_logged(sitegate, http, strict):
    sitegate.reset(strict=strict)
    sitegate.publish("docs", {"index.html": b"one"}, owner="a" * 64)
    first = sitegate.read("sites/aaaaaaaa/docs.json")
    url = sitegate.publish("docs", {"index.html": b"two", "a.css": b"p{}"}, owner="a" * 64)
    head = json.loads(sitegate.read("sites/aaaaaaaa/docs.json"))
    assert sitegate.read(f"s/aaaaaaaa/{head['site']['digest']}/index.html") == b"two"
    assert (head["revision"], http.get(url).content) == (2, b"two")
    assert http.get(url + "a.css").headers["content-type"].startswith("text/css")
    assert list(map(sitegate.read, sitegate.keys("ops/"))) == [first]
    assert (sitegate.requests, sitegate.read("q/absent")) == ([], None)


@pytest.mark.parametrize(
    ("slug", "path", "owner", "named"),
    [("A", "a", "a" * 64, "slug"), ("a", "../a", "a" * 64, "path"), ("a", "a", "me", "owner")],
)
def test_a_bad_publication_writes_nothing(sitegate, slug, path, owner, named):
    with pytest.raises((PublishError, ValueError), match=named):
        sitegate.publish(slug, {path: b"x"}, owner=owner)
    assert sitegate.keys() == []


def test_one_clock_is_behind_signatures_cached_heads_and_expiry(sitegate, http):
    url, read = sitegate.publish("docs", {"index.html": b"x"}), signed(sitegate, "GET", "up/a")
    sitegate.storage.put("up/a", b"x", condition=ABSENT)
    assert http.get(url).headers["age"] == "1"
    sitegate.advance(30)
    assert int(http.get(url).headers["age"]) > 30
    sitegate.advance(170)
    assert (http.get(read).status_code, http.get(url).headers["age"]) == (200, "1")
    sitegate.advance(100)
    assert http.get(read).json() == {"error": "expired"}
    assert sitegate.storage.get("up/a").body == b"x"
    sitegate.advance(86_400)
    assert sitegate.keys("up/") == []


def test_the_clock_ends_a_collections_grace(sitegate):
    orphan = f"s/abcd1234/{'0' * 64}/index.html"
    sitegate.storage.put(orphan, b"x")
    for _ in range(3):
        sitegate.storage.collect("abcd1234", b"{}")
    assert sitegate.keys("s/") == [orphan]
    for _ in range(3):
        sitegate.advance(86_400)
        sitegate.storage.collect("abcd1234", b"{}")
    assert sitegate.keys("s/") == []


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), "1"])
def test_the_clock_only_goes_forward(sitegate, seconds):
    with pytest.raises(ValueError, match="advance"):
        sitegate.advance(seconds)


@pytest.mark.parametrize(
    ("mode", "status", "error"), [("before", 502, "put_failed"), ("busy", 503, "busy")]
)
def test_a_refusing_fault_applies_nothing(sitegate, http, mode, status, error):
    sitegate.fail("put", "q/*", mode)
    reply = http.put(signed(sitegate, "PUT", "q/a/b", 10**6), content=bytes(10**6))
    assert (reply.status_code, reply.json(), sitegate.keys()) == (status, {"error": error}, [])
    assert reply.headers.get("retry-after") == ("1" if mode == "busy" else None)
    assert http.put(signed(sitegate, "PUT", "q/a/b", 1), content=b"x").is_success


def test_a_lost_reply_applies_and_sends_not_a_byte(sitegate, caplog):
    sitegate.fail("PUT", "q/a", "lost_reply")
    with socket.create_connection(("127.0.0.1", httpx.URL(sitegate.url).port)) as client:
        head = f"PUT {signed(sitegate, 'PUT', 'q/a', 1)} HTTP/1.1\r\nhost: a\r\ncontent-length: 1"
        client.sendall(f"{head}\r\n\r\nx".encode())
        assert client.recv(1) == b""
    assert sitegate.read("q/a") == b"x"
    assert str(sitegate.requests[0]) == "PUT 'q/a' -> 200 [lost_reply]"
    assert caplog.records == []


@pytest.mark.parametrize(("held", "advanced"), [(200, 200), (200, 9000), (600, 600)])
def test_a_slow_write_has_landed_once_the_clock_has_passed_it(sitegate, held, advanced):
    sitegate.fail("PUT", "q/a", "slow", seconds=held)
    with (
        SyncStorageClient(sitegate.url, sitegate.signer, timeout=0.2) as impatient,
        pytest.raises(OutcomeUnknown, match="Timeout"),
    ):
        impatient.put("q/a", b"late")
    wait_for(lambda: sitegate.requests)
    assert sitegate.storage.get("q/a") is None
    sitegate.advance(advanced)
    assert sitegate.read("q/a") == b"late"


def test_a_weak_etag_waits_for_a_reply_that_has_one(sitegate, http):
    sitegate.fail("GET", "q/a", "weak_etag")
    assert sitegate.storage.get("q/a") is None
    identity = sitegate.storage.put("q/a", b"x").identity
    weakened, plain = (http.get(signed(sitegate, "GET", "q/a")).headers for _ in range(2))
    assert (weakened["etag"], weakened["x-object-etag"]) == (f"W/{identity}", identity)
    assert plain["etag"] == identity


def test_faults_count_only_the_requests_that_they_match(sitegate):
    sitegate.fail("GET", "q/[id]*", "before", times=2, skip=1)
    sitegate.fail("LIST", "q/", "before")
    for key in ("q/[id]", "q/i", "q/[id]/a", "q/[id]", "q/[id]"):
        sitegate.storage.put(key, b"")
        try:
            sitegate.storage.get(key)
        except Unavailable:
            continue
    with pytest.raises(Unavailable):
        list(sitegate.storage.keys("q/"))
    statuses = [each.status for each in sitegate.requests if each.method != "PUT"]
    assert statuses == [200, 200, 502, 502, 200, 502]


@pytest.mark.parametrize(
    ("terms", "allowed"),
    [
        (("PUT", "*", "drop"), "'before', 'lost_reply', 'slow', 'busy' or 'weak_etag'"),
        (("FETCH", "*", "slow"), "'GET', 'HEAD', 'PUT', 'DELETE', 'LIST'"),
        (("PUT", "*", "slow", 0), "greater than or equal to 1"),
    ],
)
def test_a_malformed_fault_lists_what_is_allowed(sitegate, terms, allowed):
    with pytest.raises(ValueError, match=allowed):
        sitegate.fail(*terms)


def test_leaving_the_block_reports_a_fault_that_never_fired():
    def mistake():
        with Emulator() as emulator:
            emulator.fail("PUT", "site/*", "before")
            emulator.storage.put("sites/a", b"{}", condition=ABSENT)

    with pytest.raises(UnfiredFault, match=r"(?s)'site/\*'.*PUT 'sites/a' if absent -> 200"):
        mistake()


def test_a_wrong_signature_is_logged_with_the_text_to_sign(sitegate, http):
    grant = Grant("PUT", "q/a", sitegate.signer.expiry(), 5)
    assert http.put(Signer("w" * 32).sign(grant)).json() == {"error": "forbidden"}
    (request,) = sitegate.requests
    assert (request.method, request.key, request.status) == ("PUT", "q/a", 403)
    assert repr(f"PUT\nq/a\n{grant.expires}\n5") in request.reason


def test_a_refusal_is_logged_with_its_code_and_its_reason(sitegate):
    sitegate.storage.put("ns/a", b"", condition=ABSENT)
    with pytest.raises(Refusal):
        sitegate.storage.put("ns/a", b"", condition=ABSENT)
    last = sitegate.requests[-1]
    facts = (last.condition, last.status, last.error, last.reason)
    assert facts == ("absent", 412, "precondition_failed", "the key exists")


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("path", ["/objects", "/api/v1", "/healthz"])
def test_a_wrong_objects_url_is_logged_and_is_not_an_absent_key(sitegate, strict, path):
    sitegate.reset(strict=strict)
    with (
        SyncStorageClient(sitegate.url + path, sitegate.signer) as lost,
        pytest.raises(Refusal, match="invalid_key"),
    ):
        lost.get("q/a")
    (request,) = sitegate.requests
    assert request.key == f"{path}/o/q/a"
    assert ("has only /o/" if strict else "check the objects URL") in request.reason


def test_a_request_takes_one_line_of_the_log_whatever_it_holds(sitegate, http):
    http.put(f"/o/q/%0A%FF?exp={sitegate.signer.expiry()}&v=2&condition=%0A%FF")
    assert str(sitegate.requests[0]).isprintable()


def test_the_proxy_and_the_signer_give_a_reason_with_every_refusal():
    root = Path(__file__).parents[2]
    files = [*root.glob("gateway/proxy/*.py"), *root.glob("signer/*.py")]
    source = "".join(file.read_text() for file in files if file.name != "client.py")
    bare = re.findall(r"Refusal\(Code\.(\w+)\)", source)
    assert [Code[name] for name in bare] == []
