"""Visitors to the Python manual. Every request has a cookie and a referrer of its own."""

import random
from collections.abc import Mapping

import httpx

from loadtests.bench.content import CLIP, MANUAL_SITE, MOVED, manual
from loadtests.bench.wrk import Load, Request
from loadtests.visitors import browser_headers

MIX = {"page": 70, "revalidation": 20, "miss": 5, "redirect": 3, "range": 2}
REQUESTS = 50_000

_RANGE_BYTES = 16 * 1024


def traffic(url: str, weights: Mapping[str, int]) -> Load:
    """The same seeded requests for every server, but for the ETags, which are that server's."""
    dice, files, root = random.Random(0), manual(), MANUAL_SITE.path
    pages = [path for path in files if path.endswith(".html")]
    dice.shuffle(pages)
    popular = iter(dice.choices(pages, [1 / (rank + 1) for rank in range(len(pages))], k=REQUESTS))
    etags = _etags(url, pages) if "revalidation" in weights else {}

    def request(kind: str) -> Request:
        headers, page = browser_headers(dice), next(popular)
        if kind == "page":
            return Request(root + page, headers, 200, files[page])
        if kind == "revalidation":
            return Request(root + page, headers | {"If-None-Match": etags[page]}, 304)
        if kind == "miss":
            return Request(f"{root}library/{dice.randbytes(6).hex()}.html", headers, 404)
        if kind == "redirect":
            return Request(root + dice.choice(list(MOVED)), headers, 301)
        start = dice.randrange(len(files[CLIP]) - _RANGE_BYTES)
        headers["accept-encoding"] = "identity"
        headers["Range"] = f"bytes={start}-{start + _RANGE_BYTES - 1}"
        return Request(root + CLIP, headers, 206, memoryview(files[CLIP])[start:][:_RANGE_BYTES])

    kinds = dice.choices(list(weights), list(weights.values()), k=REQUESTS)
    return Load(url, list(map(request, kinds))).checked()


def _etags(url: str, pages: list[str]) -> dict[str, str]:
    with httpx.Client(
        base_url=url, verify=False, headers=browser_headers(random.Random(0))
    ) as http:
        return {page: http.get(MANUAL_SITE.path + page).headers["etag"] for page in pages}
