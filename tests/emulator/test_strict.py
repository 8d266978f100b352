"""Each difference in docs/protocol.md, with the Worker's answer and with Sitegate's."""

import hashlib
import hmac
from urllib.parse import quote

import pytest

from gateway.app import open_api
from gateway.emulator.strict import WORKER_POLICY
from gateway.errors import SitegateError
from gateway.settings import Settings
from signer.keys import AREAS


class Wire:
    """It signs by hand, since the signer refuses to make some of these requests."""

    def __init__(self, sitegate, http):
        self.sitegate, self.http = sitegate, http

    def query(self, action, target, cap="", *terms):
        expires = self.sitegate.signer.expiry()
        text = "\n".join(map(str, [action, target, expires, cap, *terms])).encode()
        signature = hmac.new(self.sitegate.secret.encode(), text, "sha256").hexdigest()
        return {"exp": expires, "max": cap, "sig": signature}

    def send(self, method, key, body=None, headers=None, absent=False):
        terms, more = (), {}
        if absent:
            more = {
                "v": 2,
                "condition": "absent",
                "etag": "",
                "sha256": hashlib.sha256(body).hexdigest(),
            }
            terms = more.values()
        query = self.query(method, key, "" if body is None else len(body), *terms) | more
        url = f"/o/{quote(key, safe='')}"
        return self.http.request(method, url, params=query, content=body, headers=headers)

    def put(self, key, body=b"x", headers=None, absent=False):
        return outcome(self.send("PUT", key, body, headers, absent))

    def listing(self, prefix, method="GET", **more):
        query = self.query("LIST", prefix) | {"prefix": prefix, "limit": 9} | more
        reply = self.http.request(method, "/o-list", params=query)
        return reply.json().get("keys", outcome(reply))

    def post(self, action, prefix):
        digest = hashlib.sha256(b"[]").hexdigest()
        query = self.query(action, prefix, "", digest) | {"prefix": prefix, "sha256": digest}
        return outcome(self.http.post(f"/o-{action.lower()}", params=query, content=b"[]"))

    def headers(self, names, *request, **options):
        return [name in self.send(*request, **options).headers for name in names.split()]


def outcome(reply):
    return reply.status_code if reply.is_success else reply.json()["error"]


INVALID = "invalid_key"
# Each has a request, the Worker's answer and Sitegate's. `q/a`, `q/b` and `s/a` exist already.
DIFFERENCES = {
    "dots in a name": (lambda wire: wire.put("q/[...slug].js"), INVALID, 200),
    "dots in a prefix": (lambda wire: wire.listing("q/a.."), "invalid_list", []),
    "a control character": (lambda wire: wire.put("q/a\nb"), 200, INVALID),
    "NUL": (lambda wire: wire.put("q/a\0b"), INVALID, INVALID),
    "an empty segment": (lambda wire: wire.put("q/a//b"), 200, INVALID),
    "a dot segment": (lambda wire: wire.put("q/./a"), 200, INVALID),
    "a final slash": (lambda wire: wire.put("q/a/"), 200, INVALID),
    "over 1,024 bytes": (lambda wire: wire.put("q/" + "漢" * 400), "put_failed", INVALID),
    "an empty object": (lambda wire: wire.put("q/c", b""), "invalid_max", 200),
    "other bytes for an artifact": (
        lambda wire: (wire.put("s/a", b"new"), wire.sitegate.read("s/a")),
        (200, b"new"),
        ("artifact_immutable", b"old"),
    ),
    "deleting a prefix": (
        lambda wire: (outcome(wire.send("DELETE", "q/")), wire.sitegate.keys("q/")),
        (200, ["q/a", "q/b"]),
        ("prefix_delete_refused", ["q/a", "q/b"]),
    ),
    "a write's identity": (
        lambda wire: wire.headers("etag x-object-etag", "PUT", "q/a", b"x"),
        [False, False],
        [True, True],
    ),
    "a read's safety headers": (
        lambda wire: wire.headers("x-content-type-options content-security-policy", "GET", "q/a"),
        [False, False],
        [True, True],
    ),
    "a range": (
        lambda wire: wire.send("GET", "q/a", headers={"range": "bytes=0-0"}).content,
        b"old",
        b"o",
    ),
    "If-None-Match": (
        lambda wire: wire.put("q/a", headers={"if-none-match": "*"}),
        200,
        "precondition_failed",
    ),
    "If-Match": (
        lambda wire: wire.put("q/a", headers={"if-match": '"stale"'}),
        200,
        "precondition_failed",
    ),
    "a preflight": (lambda wire: outcome(wire.send("OPTIONS", "up/a")), "method_not_allowed", 204),
    "CORS": (
        lambda wire: wire.headers("access-control-allow-origin", "GET", "up/a"),
        [False],
        [True],
    ),
    "resuming a list": (lambda wire: wire.listing("q/", after="q/a"), ["q/a", "q/b"], ["q/b"]),
    "posting a list": (lambda wire: wire.listing("q/", "POST"), INVALID, "method_not_allowed"),
    "copying": (lambda wire: wire.post("COPY", "s/abcd1234/"), INVALID, "invalid_copy"),
    "collecting": (lambda wire: wire.post("COLLECT", "pack/abcd1234/"), INVALID, "invalid_collect"),
    "an unknown route": (lambda wire: outcome(wire.http.get("/other")), "expired", "not_found"),
    "a health check": (lambda wire: outcome(wire.http.get("/healthz")), "expired", 200),
    "Sitegate's own records": (
        lambda wire: {
            wire.put(f"{area}/a", absent=True) for area in AREAS.keys() - WORKER_POLICY.areas.keys()
        },
        {INVALID},
        {200},
    ),
}


@pytest.mark.parametrize("strict", [True, False], ids=["worker", "sitegate"])
@pytest.mark.parametrize("difference", DIFFERENCES)
def test_each_mode_gives_its_own_answer(sitegate, http, difference, strict):
    sitegate.reset(strict=strict)
    for key in ("q/a", "q/b", "s/a"):
        sitegate.storage.put(key, b"old")
    request, workers, ours = DIFFERENCES[difference]
    assert request(Wire(sitegate, http)) == (workers if strict else ours)


@pytest.mark.anyio
async def test_the_api_alone_says_at_start_that_the_worker_will_not_do(sitegate):
    settings = Settings(OBJECT_PROXY_SECRET=sitegate.secret)
    async with open_api(settings, sitegate.url):
        sitegate.reset(strict=True)
    with pytest.raises(SitegateError, match="needs a Sitegate gateway"):
        async with open_api(settings, sitegate.url):
            pass
