"""What is compared with what. A row's first load is measured against its second."""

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
from loadtests.bench.servers import sitegate, sitegate_on_minio
from loadtests.bench.signed import signed_gets, signed_puts
from loadtests.bench.wrk import Load
from tests.support.minio import free_port
from tests.support.processes import ServerProcess

BROWSER = {
    "Connection": "keep-alive",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
    "Upgrade-Insecure-Requests": "1",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,"
    "image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
    "Sec-Fetch-Site": "none",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-User": "?1",
    "Sec-Fetch-Dest": "document",
    "accept-encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-US,en;q=0.9",
}


@dataclass
class Row:
    work: str
    target: float | None
    loads: Callable[[], dict[str, Load]]
    warm_up: int = 1  # seconds


def rows(
    gateway: ServerProcess, peers: Mapping[str, str], running: ExitStack, scratch: Path
) -> list[Row]:
    """A row that needs another gateway starts it under `running`."""

    def file(url: str, name: str, headers: Mapping[str, str] = {}) -> Load:
        return Load(url, [SITE.path + name], headers).expect(200, FILES[name])

    def large_file(url: str) -> Load:
        return max(file(url, "asset.bin"), file(url, "sent.bin"), key=lambda load: load.rate(2))

    def browsers(url: str, headers: Mapping[str, str]) -> Load:
        paths = [f"{SITE.path}page.html?utm_source={number}" for number in range(20_000)]
        return Load(url, paths, BROWSER | headers).expect(200, FILES["page.html"])

    def revalidation(url: str) -> Load:
        path = SITE.path + "page.html"
        etag = httpx.get(url + path, headers={"accept-encoding": "identity"}).headers["etag"]
        return Load(url, [path], {"If-None-Match": etag}).expect(304, b"")

    def everyone(load: Callable[[str], Load]) -> Callable[[], dict[str, Load]]:
        return lambda: {name: load(url) for name, url in {"Sitegate": gateway.url, **peers}.items()}

    def beside_static_files(load: Callable[[], Load]) -> Callable[[], dict[str, Load]]:
        return lambda: {"Sitegate": load(), "StaticFiles": file(peers["StaticFiles"], "page.html")}

    def sites(count: int) -> Load:
        addresses = list(map(numbered_site, range(count)))
        load = Load(gateway.url, [address.path + "page.html" for address in addresses])
        return load.expect(200, distinct_page(addresses[-1].key8))

    def new_site(server: ServerProcess, rules: Mapping[str, bytes]) -> Load:
        root = publish(server, {**FILES, **rules})
        return Load(server.url, [root + "page.html"]).expect(200, FILES["page.html"])

    def beside_plain(
        name: str, server: AbstractContextManager[ServerProcess], rules: Mapping[str, bytes] = {}
    ) -> Callable[[], dict[str, Load]]:
        return lambda: {
            "Sitegate": new_site(running.enter_context(server), rules),
            name: new_site(gateway, {}),
        }

    watching = ("--metrics-port", free_port())
    return [
        Row("Cached 4 KiB page", 0.85, everyone(lambda url: file(url, "page.html"))),
        Row(
            "With a browser's headers and a query",
            0.85,
            everyone(lambda url: browsers(url, {})),
        ),
        Row(
            "And a new cookie in every request",
            None,
            everyone(lambda url: browsers(url, {"Cookie": "visitor={n}"})),
        ),
        Row("304", 0.85, everyone(revalidation)),
        Row(
            "40 KiB page, gzip accepted",
            6,
            everyone(lambda url: file(url, "long.html", {"accept-encoding": "gzip"})),
        ),
        Row("1 MiB asset", 0.8, everyone(large_file)),
        Row(
            "10,000 sites, all cached",
            0.8,
            lambda: {"Sitegate": sites(MANY_SITES), "1,000 sites": sites(MANY_SITES // 10)},
            warm_up=10,
        ),
        Row(
            "Cached page of a site with 10,000 rules",
            0.95,
            beside_plain("no rules", nullcontext(gateway), RULES),
        ),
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
        Row("Uncached 4 KiB page", 3, beside_static_files(lambda: cold_pages(gateway))),
        Row("Signed GET of 4 KiB", 4, lambda: signed_gets(gateway)),
        Row("Durable signed PUT of 4 KiB, 8 at once", 1, lambda: signed_puts(gateway)),
    ]


def cold_pages(gateway: ServerProcess) -> Load:
    paths = [f"{SITE.path}cold/{number}.html" for number in range(COLD_PAGES)]
    return Load(gateway.url, paths).expect(200, distinct_page(COLD_PAGES - 1))
