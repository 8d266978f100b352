"""What the workers count, and when they write it."""

import json
import signal
import subprocess
from collections import Counter
from contextlib import suppress

import httpx
import pytest

from gateway.errors import BackendError
from gateway.publishing.actions.settings import protect
from gateway.server.telemetry.traffic import TrafficRecorder
from gateway.site.keys import Address
from gateway.site.traffic import Figures, date_of
from gateway.versions.direct import StoreRecords
from gateway.versions.traffic import TrafficReader
from tests.support.gateways import Clock, running_gateway
from tests.support.minio import use_minio
from tests.support.processes import sitegate
from tests.support.sites import (
    ADDRESS,
    ROOT,
    go_live,
    link_to,
    new_site,
    own_host,
    publish,
    write_folder,
)
from tests.support.stores import fail, nothing
from tests.support.traffic import DAY, view

FILES = {
    "index.html": b"<p>home</p>" * 99,
    "a.css": b"a {}",
    "clip": bytes(50_000),
    "film": bytes(3_000_000),
    "typed": b"a page by its header",
    "_headers": b"/typed\n  Content-Type: text/html",
    "_redirects": b"/old /",
}
# Each is a method, a path, its headers, and whether it is a page view.
VISITS = [
    ("GET", "", {}, True),
    ("GET", "?secret=1", {"accept-encoding": "br"}, True),
    ("GET", "", {"if-none-match": "*"}, True),
    ("GET", "", {"connection": "close"}, True),
    ("GET", "typed", {}, True),
    ("HEAD", "", {}, False),
    ("GET", "", {"range": "bytes=0-4"}, False),
    ("GET", "a.css", {"if-none-match": "*"}, False),
    ("GET", "clip", {}, False),
    ("GET", "clip", {"range": "bytes=7-{n}00"}, False),
    ("GET", "film", {}, False),
    ("GET", "old", {}, False),
    ("GET", "gone", {}, False),
    ("GET", "gone-{n}", {}, False),
]


def visit_everything(url, headers, expected):
    with httpx.Client(headers=headers) as http:
        for n in range(1, 6):
            for method, path, own, is_view in VISITS:
                own = {name: value.format(n=n) for name, value in own.items()}
                reply = http.request(method, url + path.format(n=n), headers=own)
                expected.update(requests=1, pageViews=is_view, bytes=reply.num_bytes_downloaded)
                expected.update(notFound=reply.status_code == 404, errors=0)


def test_totals_are_exact_over_two_gateways_of_two_workers(serve, tmp_path, monkeypatch):
    options = ("--store", use_minio(monkeypatch), "--workers", 2)
    first = serve(write_folder(tmp_path / "docs", FILES), *options)
    root, expected = httpx.URL(first.site_url()).path, Counter()
    second = serve(*options, data=tmp_path / "second")
    at_own_origin = {"host": own_host(Address(*root.split("/")[2:4]))}
    for server, path, headers in ((first, root, {}), (second, "/", at_own_origin)):
        for pid in server.workers():  # While one worker is stopped, the other gets every visit.
            subprocess.run(["kill", f"-{signal.SIGSTOP:d}", str(pid)], check=True)
            try:
                visit_everything(server.url + path, headers, expected)
            finally:
                subprocess.run(["kill", f"-{signal.SIGCONT:d}", str(pid)], check=True)
        assert server.stop() == 0

    uncounted = serve(*options[:2], "--no-traffic")
    assert httpx.get(uncounted.url + root).status_code == 200
    uncounted.stop()
    serve(*options[:2])
    reply = json.loads(sitegate("traffic", "docs", "--json", "--data", first.data).stdout)
    assert {name: sum(day[name] for day in reply["days"]) for name in expected} == expected
    assert reply["pages"] == [{"path": "/", "views": 80}, {"path": "/typed", "views": 20}]
    missing = {each["path"]: each["requests"] for each in reply["missing"]}
    assert missing == {"/gone": 20} | {f"/gone-{n}": 4 for n in range(1, 6)}


async def stored(store, seconds):
    records, date = StoreRecords(store), date_of(seconds)
    return (await TrafficReader(records).day(date, await records.keys(f"traffic/{date}/"))).tally


@pytest.mark.anyio
async def test_only_admitted_visits_to_live_sites_count_and_so_do_their_failures(
    tmp_path, store, clock
):
    recorder = TrafficRecorder(store, clock)
    async with running_gateway(tmp_path / "data", store, clock, traffic=recorder) as gateway:
        head = await go_live(gateway, store, FILES)
        await publish(private := new_site(gateway.storage), FILES)
        await private.do(protect, "open sesame")
        get, host = gateway.http.get, {"host": own_host(private.address)}
        for _ in range(4):
            for path in ("/healthz", "/p/00000000/absent/", link_to(ADDRESS, head.site.digest)):
                await get(path)
            for password in ("open barley", "open sesame"):
                await get("/a.css", headers=host, auth=("", password))
            await get(ROOT + "a.css")
        store.before, clock.now = fail, clock.now + 60
        for path in (ROOT, "/p/00000000/absent/", "/p/00000000/unheard-of/"):
            assert (await get(path)).status_code == 502
        store.before = nothing
    assert await stored(store, clock.now) == {
        ADDRESS: Figures(requests=5, errors=1, bytes=16 + len('{"error":"store_failed"}')),
        private.address: Figures(requests=4, bytes=16),
    }


@pytest.mark.anyio
async def test_a_worker_makes_one_write_for_all_its_sites_and_none_when_idle(store):
    recorder = TrafficRecorder(store, clock := Clock())
    await recorder.write()
    for number in range(500):
        recorder.recent.count(view(Address(f"{number:08}", "site")), 1, 0)
    for seconds in (60, 60, DAY):
        clock.now += seconds
        await recorder.write()
    assert len(store.changes()) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("hook", ["before", "after"], ids=["refused", "reply lost"])
async def test_a_failed_write_is_made_up_for_once_even_on_the_next_day(store, real_store, hook):
    recorder = TrafficRecorder(store, clock := Clock())
    for seconds, outcome in [(0, fail), (60, nothing), (60, fail), (DAY, fail), (60, nothing)]:
        recorder.recent.count(view(ADDRESS), 1, 0)
        clock.now += seconds
        setattr(store, hook, outcome)
        with suppress(BackendError):
            await recorder.write()
    days = [await stored(real_store, clock.now - ago) for ago in (DAY, 0)]
    assert [day[ADDRESS].pages for day in days] == [{"": 3}, {"": 2}]
