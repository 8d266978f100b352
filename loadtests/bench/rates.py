"""What is compared with what. A row's first load is measured against its second."""

import functools
import random
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

import httpx

from loadtests.bench.content import (
    COLD_PAGES,
    FILES,
    MANY_SITES,
    RULES,
    SITE,
    distinct_page,
    numbered_site,
    publish,
)
from loadtests.bench.origins import at_a_stored_domain, behind_a_password
from loadtests.bench.servers import behind_caddy, peer, sitegate, sitegate_on_minio
from loadtests.bench.signed import signed_gets, signed_puts
from loadtests.bench.traffic import MIX, traffic
from loadtests.bench.wrk import Load, Request
from loadtests.visitors import browser_headers
from tests.support.minio import free_port
from tests.support.processes import ServerProcess

PAGE = FILES["page.html"]

Loads = Callable[[], dict[str, Load]]


@dataclass
class Row:
    work: str
    target: float | None
    loads: Loads
    warm_up: int = 1  # In seconds.
    repeats: int = 1  # A small difference needs this many times the rounds.
    bytes_target: float | None = None  # With this, the sizes of the responses are compared too.


def rows(gateway: ServerProcess, root: Path, running: ExitStack, scratch: Path) -> list[Row]:
    """The peers serve the folder `root`. Any server that a row needs is started under `running`."""

    @functools.cache
    def url_of(name: str, *, sendfile: bool = False) -> str:
        return running.enter_context(peer(name, root, scratch, sendfile=sendfile))

    def beside_nginx(load: Callable[[str], Load], *others: str) -> Loads:
        def loads() -> dict[str, Load]:
            tunings = (load(url_of("nginx", sendfile=each)) for each in (False, True))
            nginx = max(tunings, key=lambda each: each.run(2).requests_a_second)
            rest = {name: load(url_of(name)) for name in others}
            return {"Sitegate": load(gateway.url), "nginx": nginx, **rest}

        return loads

    def visitors(**weights: int) -> Loads:
        return beside_nginx(lambda url: traffic(url, weights))

    def everyone(load: Callable[[str], Load]) -> Loads:
        return beside_nginx(load, "Caddy", "StaticFiles")

    def beside_plain(
        name: str, server: AbstractContextManager[ServerProcess], rules: Mapping[str, bytes] = {}
    ) -> Loads:
        return lambda: {
            "Sitegate": _new_site(running.enter_context(server), rules),
            name: _new_site(gateway, {}),
        }

    def beside_no_traffic() -> dict[str, Load]:
        # Both are new, so that they differ in nothing else.
        servers = {
            "Sitegate": sitegate(gateway.data),
            "off": sitegate(gateway.data, "--no-traffic"),
        }
        return {name: traffic(running.enter_context(it).url, MIX) for name, it in servers.items()}

    def over_https() -> dict[str, Load]:
        ours = running.enter_context(behind_caddy(gateway, scratch / "caddy"))
        theirs = running.enter_context(peer("Caddy", root, scratch, tls=True))
        return {"Sitegate": traffic(ours, MIX), "Caddy": traffic(theirs, MIX)}

    watching = ("--metrics-port", free_port())
    return [
        # The warm-up gives Sitegate the time to compress the popular pages thoroughly.
        Row("A mix of real traffic", 1.0, visitors(**MIX), warm_up=60, bytes_target=0.85),
        Row("The mix over HTTPS, behind Caddy", None, over_https, warm_up=10),
        Row("The mix with traffic counted", 0.97, beside_no_traffic, warm_up=60, repeats=5),
        Row("Misses, each a new path", 0.85, visitors(miss=1)),
        Row("Redirects", 0.9, visitors(redirect=1)),
        Row("16 KiB ranges of a cached file", 0.85, visitors(range=1)),
        Row("4 KiB pages not yet in the cache", 0.35, beside_nginx(cold_pages), warm_up=3),
        Row("One cached 4 KiB page", 0.85, everyone(lambda url: _file(url, "page.html"))),
        Row("One 304", 0.85, everyone(_revalidation)),
        Row("One 1 MiB asset", 0.8, everyone(lambda url: _file(url, "asset.bin"))),
        Row(
            "10,000 sites, all cached",
            0.8,
            lambda: {
                "Sitegate": _sites(gateway, MANY_SITES),
                "1,000 sites": _sites(gateway, MANY_SITES // 10),
            },
            warm_up=10,
        ),
        Row(
            "Cached page of a site with 10,000 rules",
            0.95,
            beside_plain("no rules", nullcontext(gateway), RULES),
        ),
        Row("Cached page behind a password", 0.8, lambda: behind_a_password(gateway)),
        Row("Cached page at a stored domain", 0.8, lambda: at_a_stored_domain(gateway)),
        Row(
            "Cached page on MinIO",
            0.95,
            beside_plain("embedded", sitegate_on_minio(scratch / "minio")),
        ),
        Row(
            "Cached page with metrics on",
            None,
            beside_plain("off", sitegate(scratch / "watched", *watching)),
        ),
        Row("Signed GET of 4 KiB", 4, lambda: signed_gets(gateway)),
        Row("Durable signed PUT of 4 KiB, 8 at once", 1, lambda: signed_puts(gateway)),
    ]


def cold_pages(url: str) -> Load:
    """No encoding is accepted, so that neither server compresses."""
    dice, plain = random.Random(0), {"accept-encoding": "identity"}
    requests = [
        Request(f"{SITE.path}cold/{n}.html", browser_headers(dice) | plain, 200, distinct_page(n))
        for n in range(COLD_PAGES)
    ]
    return Load(url, requests).checked()


def _file(url: str, name: str) -> Load:
    return Load(url, [Request(SITE.path + name, body=FILES[name])]).checked()


def _revalidation(url: str) -> Load:
    path = SITE.path + "page.html"
    etag = httpx.get(url + path, headers={"accept-encoding": "identity"}).headers["etag"]
    return Load(url, [Request(path, {"If-None-Match": etag}, 304)]).checked()


def _sites(gateway: ServerProcess, count: int) -> Load:
    addresses = map(numbered_site, range(count))
    pages = [Request(each.path + "page.html", body=distinct_page(each.key8)) for each in addresses]
    return Load(gateway.url, pages).checked()


def _new_site(server: ServerProcess, rules: Mapping[str, bytes]) -> Load:
    root = publish(server, {**FILES, **rules})
    return Load(server.url, [Request(root + "page.html", body=PAGE)]).checked()
