"""Each difference in docs/worker.md, with the Worker's answer and with Sitegate's."""

import hashlib
import hmac
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlencode

import pytest

from gateway.app import open_api
from gateway.emulator.strict import WORKER_POLICY
from gateway.errors import SitegateError
from gateway.settings import Settings
from signer import Condition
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

    def raw(self, method, path, key=None, body=None, **more):
        """Sends the path as it is written, and no Content-Length unless there is a body."""
        query = self.query(method, key or path, 9 if method == "PUT" else "") | more
        with closing(HTTPConnection("127.0.0.1", self.http.base_url.port, timeout=30)) as client:
            client.putrequest(method, f"/o/{path}?{urlencode(query)}")
            if body is not None:
                client.putheader("content-length", len(body))
            client.endheaders(body)
            reply = client.getresponse()
            return 200 if reply.status == 200 else json.load(reply)["error"]

    def metadata(self, *headers):
        self.put("q/a", headers=headers)
        return self.sitegate.storage.get("q/a").metadata

    def visit(self, **members):
        """Visits a site whose head has these members."""
        url, key = self.sitegate.publish("docs", {"index.html": "x"}, owner="a" * 64), HEAD
        head, identity = (
            json.loads(self.sitegate.read(key)),
            self.sitegate.storage.get(key).identity,
        )
        head["site"] |= members
        self.sitegate.storage.put(key, json.dumps(head).encode(), condition=Condition(identity))
        return outcome(self.http.get(url))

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


INVALID, MISMATCH, BAD_HEAD = "invalid_key", "digest_mismatch", "invalid_site_head"
HEAD, LONG = "sites/aaaaaaaa/docs.json", "q/" + "漢" * 400
# Each has a request, the Worker's answer and Sitegate's. `q/a`, `q/b` and `s/a` exist already.
DIFFERENCES = {
    "dots in a name": (lambda wire: wire.put("q/[...slug].js"), INVALID, 200),
    "dots in a prefix": (lambda wire: wire.listing("q/a.."), "invalid_list", []),
    "a control character": (lambda wire: wire.put("q/a\nb"), 200, INVALID),
    "NUL": (lambda wire: wire.put("q/a\0b"), INVALID, INVALID),
    "an empty segment": (lambda wire: wire.put("q/a//b"), 200, INVALID),
    "a dot segment": (lambda wire: wire.put("q/./a"), 200, INVALID),
    "a final slash": (lambda wire: wire.put("q/a/"), 200, INVALID),
    "over 1,024 bytes": (lambda wire: wire.put(LONG), "put_failed", INVALID),
    "reading or deleting such a key": (
        lambda wire: {wire.send(method, LONG).status_code for method in ("GET", "HEAD", "DELETE")},
        {500},
        {400},
    ),
    "a wrong digest, unsigned": (
        lambda wire: (
            [wire.raw("PUT", "q/a", body=b"x", sha256=each) for each in ("0" * 64, "é")],
            wire.sitegate.read("q/a"),
        ),
        ([MISMATCH] * 2, b"old"),
        ([MISMATCH] * 2, b"old"),
    ),
    "a right digest, unsigned": (
        lambda wire: wire.raw("PUT", "q/a", body=b"x", sha256=hashlib.sha256(b"x").hexdigest()),
        200,
        200,
    ),
    "an unescaped %": (
        lambda wire: {wire.raw("PUT", f"q/100{end}", body=b"x") for end in ("%", "%2", "%zz")},
        {INVALID},
        {200},
    ),
    "a dot segment between plain slashes": (
        lambda wire: {wire.raw("PUT", path, body=b"x") for path in ("q/./a", "q/a/.")},
        {"forbidden"},
        {INVALID},
    ),
    "a path that a URL parser rewrites": (
        lambda wire: [wire.raw("GET", path, "q/a") for path in ("q/%2E/a", "q/b/../a", "q\\a")],
        [200] * 3,
        [INVALID] * 3,
    ),
    "a plain backslash": (lambda wire: wire.raw("PUT", "q/a\\b", body=b"x"), "forbidden", 200),
    "no body and no length": (lambda wire: wire.raw("PUT", "q/a"), "too_large", 200),
    "that, unsigned": (lambda wire: wire.raw("PUT", "q/a", sig="0"), "forbidden", "forbidden"),
    "no body and a length": (lambda wire: wire.raw("PUT", "q/a", body=b""), 200, 200),
    "a repeated header": (
        lambda wire: wire.metadata(("x-meta-a", "1"), ("X-Meta-A", "2")),
        {"a": "1, 2"},
        {"a": "1, 2"},
    ),
    "a head at the limits": (
        lambda wire: wire.visit(files=3500, notes=3500, bytes=2**28, title="😀" * 100),
        200,
        200,
    ),
    "a head with too many files": (lambda wire: wire.visit(files=3501), BAD_HEAD, 200),
    "a head with too many notes": (lambda wire: wire.visit(notes=3501), BAD_HEAD, 200),
    "a head with too many bytes": (lambda wire: wire.visit(bytes=2**28 + 1), BAD_HEAD, 200),
    "a head with a long title": (lambda wire: wire.visit(title="😀" * 101), BAD_HEAD, 200),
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


@pytest.mark.parametrize(
    ("strict", "members", "named"),
    [
        (False, {"size": 1}, "site.size"),
        (False, {"revision": 2}, "site.revision"),
        (True, {"updatedAt": "today"}, "site.updatedAt"),
        (True, {"files": 3501}, "site.files"),
    ],
)
def test_the_log_names_the_member_that_keeps_a_head_from_being_served(
    sitegate, http, strict, members, named
):
    sitegate.reset(strict=strict)
    assert Wire(sitegate, http).visit(**members) == BAD_HEAD
    write = sitegate.requests[-1]
    assert (write.method, write.status, write.error) == ("PUT", 200, None)
    assert (named in write.reason, BAD_HEAD in write.reason) == (True, True)


def test_the_log_finds_no_fault_with_a_head_that_is_served(sitegate, http):
    assert Wire(sitegate, http).visit(files=3501) == 200
    assert [each.reason for each in sitegate.requests] == [None, None]


@pytest.mark.anyio
async def test_the_api_alone_says_at_start_that_the_worker_will_not_do(sitegate):
    settings = Settings(OBJECT_PROXY_SECRET=sitegate.secret)
    async with open_api(settings, sitegate.url):
        sitegate.reset(strict=True)
    with pytest.raises(SitegateError, match="needs a Sitegate gateway"):
        async with open_api(settings, sitegate.url):
            pass
