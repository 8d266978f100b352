"""Visitors, an API server and republishers. They check what they get, not only its status.

The ledger is in memory, so run Locust as one process, against one gateway that nobody else writes.
"""

import itertools
import os
import random
import secrets
import time
from collections import Counter

from gevent.pool import Pool
from locust import FastHttpUser, between, events, task
from locust.contrib.fasthttp import FastHttpSession

from gateway.site.keys import Address
from loadtests.api_server import PAGES, REDIRECTS, ApiServer
from loadtests.ledger import SiteLedger
from loadtests.visitors import browser_headers

RUN = secrets.token_hex(4)
SITES = [Address(RUN, f"site-{rank}") for rank in range(int(os.environ.get("LOAD_SITES", "500")))]
POPULARITY = list(itertools.accumulate(1 / rank for rank in range(1, len(SITES) + 1)))  # Zipf
LEDGERS = {address: SiteLedger(address.path) for address in SITES}
COUNTERS = [f"cap/{RUN}-{number}" for number in range(4)]
increments = Counter()  # For each key, this counts those that were acknowledged.
unanswered = Counter()


def popular_site():
    return random.choices(SITES, cum_weights=POPULARITY)[0]


def report(violation):
    if violation:
        events.request.fire(
            request_type="CHECK",
            name="violation",
            response_time=0,
            response_length=0,
            exception=AssertionError(violation),
        )


def unattached_api_server(environment):
    return ApiServer(FastHttpSession(environment.host, events.request, None, concurrency=8))


@events.test_start.add_listener
def publish_every_site(environment):
    api = unattached_api_server(environment)
    for violation in Pool(8).map(lambda address: api.publish(address, LEDGERS[address]), SITES):
        report(violation)


@events.test_stop.add_listener
def count_the_updates(environment):
    api = unattached_api_server(environment)
    for key in COUNTERS:
        stored = int(api.read(key)[0] or 0)
        if not increments[key] <= stored <= increments[key] + unanswered[key]:
            report(f"lost update: {increments[key]} increments were acknowledged, {stored} stored")


class Visitor(FastHttpUser):
    weight = 20
    wait_time = between(0.01, 0.1)

    def on_start(self):
        self.cache = {}  # Like a browser, it keeps each page's validator and body.
        self.dice = random.Random()
        self.encoding = random.choice(["gzip, deflate, br", "gzip", "identity"])

    def get(self, url, name, **own):
        headers = browser_headers(self.dice) | {"accept-encoding": self.encoding}
        headers |= {header.replace("_", "-"): value for header, value in own.items()}
        options = {"allow_redirects": False, "catch_response": True}
        return self.client.get(url, name=name, headers=headers, **options)

    @task(70)
    def read(self):
        self.visit(popular_site(), random.choice(PAGES))

    @task(20)
    def revalidate(self):
        if self.cache:
            self.visit(*random.choice(list(self.cache)), conditional=True)

    @task(5)
    def miss(self):
        url = f"{popular_site().path}{secrets.token_hex(6)}"
        with self.get(url, "miss") as reply:
            reply.success() if reply.status_code == 404 else reply.failure("not a 404")

    @task(3)
    def follow_an_old_link(self):
        root, (old, new) = popular_site().path, random.choice(list(REDIRECTS.items()))
        query = random.choice(["", f"?from={secrets.token_hex(4)}"])
        with self.get(root + old + query, "redirect") as reply:
            is_right = reply.status_code == 301 and reply.headers["location"] == root + new + query
            reply.success() if is_right else reply.failure("not the redirect")

    @task(2)
    def resume_a_download(self):
        """If the page has changed, all of it comes, and is judged like any other."""
        if not self.cache:
            return
        (address, path), (etag, body) = random.choice(list(self.cache.items()))
        start, asked_at = random.randrange(len(body)), time.monotonic()
        with self.get(
            address.path + path, "range", range=f"bytes={start}-", if_range=etag
        ) as reply:
            if reply.status_code in (200, 206):
                whole = body[: start * (reply.status_code == 206)] + bytes(reply.content)
                violation = LEDGERS[address].judge(path, whole, asked_at)
                reply.failure(violation) if violation else reply.success()

    def visit(self, address, path, *, conditional=False):
        etag, body = self.cache.get((address, path), ("", b""))
        headers = {"if_none_match": etag} if conditional else {}
        url = f"{address.path}{path.removesuffix('index.html')}?v={random.randrange(10**6)}"
        name, asked_at = "revalidation" if conditional else "page", time.monotonic()
        with self.get(url, name, **headers) as reply:
            if reply.status_code == 200:
                body = bytes(reply.content)
                self.cache[address, path] = reply.headers["etag"], body
            elif reply.status_code != 304 or not conditional:
                return reply.failure(f"status {reply.status_code}")
            if not 0 <= int(reply.headers["age"]) <= 60:
                return reply.failure("an Age past the bound")
            violation = LEDGERS[address].judge(path, body, asked_at)
            return reply.failure(violation) if violation else reply.success()


class Signing(FastHttpUser):
    abstract = True

    def on_start(self):
        self.api = ApiServer(self.client)


class Storer(Signing):
    weight = 3
    wait_time = between(0.01, 0.1)

    @task
    def round_trip(self):
        key, body = f"q/{RUN}/{secrets.token_hex(8)}", os.urandom(random.choice([99, 4096, 10**6]))
        self.api.request("PUT", key, len(body), data=body)
        if self.api.read(key)[0] != body:
            report("read back other bytes than were written")
        self.api.request("DELETE", key)

    @task(3)
    def increment(self):
        key = random.choice(COUNTERS)
        value, unchanged = self.api.read(key)
        unanswered[key] += 1  # Locust may stop a user in mid-request.
        won = self.api.swap(key, b"%d" % (int(value or 0) + 1), unchanged)
        unanswered[key] -= 1
        increments[key] += won


class Republisher(Signing):
    weight = 2
    wait_time = between(0.05, 0.3)

    @task
    def republish(self):
        address = random.choice([SITES[0], popular_site()])  # It is often the same, so they race.
        report(self.api.publish(address, LEDGERS[address]))
