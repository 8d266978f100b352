"""An outside API server's signed requests, made through one Locust user."""

import hashlib
import os
import uuid

from gateway.emulator.sites import head_for
from gateway.site.content_types import HTML
from gateway.site.keys import Address, artifact_prefix
from gateway.site.records import decode_head
from loadtests.ledger import Attempt, SiteLedger, page
from signer import Condition, Grant, Signer

PAGES = ["index.html", "about.html", "guide/index.html", "blog/first.html"]
REDIRECTS = {"old": "about", "posts/first": "blog/first"}


class ApiServer:
    def __init__(self, client):
        self.client = client
        self.signer = Signer(os.environ["OBJECT_PROXY_SECRET"])

    def request(self, method, key, *terms, expect=(200,), **options):
        url = self.signer.sign(Grant(method, key, self.signer.expiry(), *terms))
        name = f"/o/{key.partition('/')[0]}/…"  # never the URL, which holds the signature
        with self.client.request(method, url, name=name, catch_response=True, **options) as reply:
            if reply.status_code in expect:
                reply.success()
            else:
                reply.failure(f"status {reply.status_code}")
        return reply

    def read(self, key):
        """The body, and the condition that it is still there."""
        reply = self.request("GET", key, expect=(200, 404))
        if reply.status_code != 200:
            return None, Condition(None)
        return bytes(reply.content), Condition(reply.headers["x-object-etag"])

    def swap(self, key, body, condition):
        terms = (len(body), condition, hashlib.sha256(body).hexdigest())
        return self.request("PUT", key, *terms, data=body, expect=(200, 412)).status_code == 200

    def publish(self, address: Address, ledger: SiteLedger):
        """Upload a new artifact and race for the head. Returns the violation, if there is one."""
        head, unchanged = self.read(address.head_key)
        revision = decode_head(head, address).revision + 1 if head else 1
        name = uuid.uuid4().hex
        digest = name * 2
        ledger.attempts[name] = Attempt(revision)
        for path in PAGES:
            body, key = page(ledger.path, path, name), artifact_prefix(address.key8, digest) + path
            self.request("PUT", key, len(body), data=body, headers={"content-type": HTML})
        rules = "".join(f"/{old} /{new}\n" for old, new in REDIRECTS.items()).encode()
        key = artifact_prefix(address.key8, digest) + "_redirects"
        self.request("PUT", key, len(rules), data=rules)
        new = head_for(address.key8 * 8, address.slug, digest, revision)
        won = self.swap(address.head_key, new.encode(), unchanged)
        return ledger.settle(name, won=won)
