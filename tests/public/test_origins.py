import random

import pytest

from gateway.site.hosts import Hosts
from gateway.site.keys import Address
from signer import Grant
from tests.support.gateways import exchange, running_gateway
from tests.support.sites import new_site, publish

pytestmark = pytest.mark.anyio

OWNER = "abcd1234" * 8


@pytest.fixture
async def gateway(tmp_path, store, clock):
    options = {"site_domain": "Sites.Example", "custom_host": "www.example=abcd1234/a--b"}
    async with running_gateway(tmp_path / "data", store, clock, **options) as gateway:
        yield gateway


async def test_each_host_serves_its_own_site_also_from_the_cache(gateway):
    for slug in ("a--b", "other"):
        await publish(new_site(gateway.storage, slug, OWNER), {"index.html": slug.encode()})
    expected = {
        "a--b--abcd1234.sites.example": (200, "a--b"),
        "other--abcd1234.sites.example:8787": (200, "other"),
        "WWW.example.": (200, "a--b"),
        "absent--abcd1234.sites.example": (404, '{"error":"not_found"}'),
        "other--abcd1234.sitesxexample": (404, '{"error":"not_found"}'),
    }
    for host in [*expected] * 2:
        reply = await gateway.http.get("/", headers={"host": host})
        assert (reply.status_code, reply.text) == expected[host]


async def test_no_spelling_of_a_sites_host_reaches_the_gateways_own_routes(gateway):
    rules = {"index.html": b"the site", "_redirects": b"/* /index.html 200"}
    await publish(new_site(gateway.storage, "a--b", OWNER), rules)
    await publish(new_site(gateway.storage, "other", OWNER), {"index.html": b"another site"})
    await gateway.storage.put("q/a", b"private")
    signed = gateway.signer.sign(Grant("GET", "q/a", gateway.signer.expiry()))
    targets = [signed, "/api/v1/health", "/p/abcd1234/other/", "/healthz", "/o-list"]
    dice = random.Random(2)
    for _ in range(150):
        name = dice.choice(["a--b--abcd1234.sites.example", "www.example"])
        name = "".join(dice.choice([letter, letter.upper()]) for letter in name)
        lines = [
            f"Host:{dice.choice(['', ' ', chr(9)])}{name}{dice.choice(['', '.', ':1', '.:', ' '])}"
        ]
        lines += dice.sample(["X-Forwarded-Host: a", "Forwarded: host=a"], k=1)
        dice.shuffle(lines)
        target = dice.choice(targets)
        if dice.random() < 0.3:
            target, lines = f"http://{name}{target}", ["Host: 127.0.0.1"]
        request = "\r\n".join([f"GET {target} HTTP/1.1", *lines, "connection: close", "", ""])
        assert (await exchange(gateway.port, request.encode())).endswith(b"\r\n\r\nthe site")


async def test_no_path_yields_another_sites_file_or_a_redirect_elsewhere(gateway):
    other = await publish(new_site(gateway.storage, "other", OWNER), {"x/index.html": b"private"})
    rules = b"/r* /:splat 200\n/m* /:splat"
    files = {"_redirects": rules, "\\evil.example/index.html": b"", "evil.example/index.html": b""}
    await publish(new_site(gateway.storage, "a--b", OWNER), files)
    pieces = ["/", "/", "..", "%2e%2e", "%2f", "\\", "%5c", "%0d%0aSet-Cookie:a", "evil.example"]
    pieces += [f"/{other.head.site.digest}/x/", "/other/x/"]
    dice, redirects = random.Random(4), 0
    for _ in range(400):
        path = dice.choice(["", "r", "m"]) + "".join(dice.choices(pieces, k=dice.randint(1, 3)))
        request = f"GET /{path} HTTP/1.1\r\nhost: www.example\r\nconnection: close\r\n\r\n"
        reply = await exchange(gateway.port, request.encode())
        assert reply.split()[1] in (b"200", b"301", b"308", b"404")
        assert not reply.endswith(b"private")
        assert b"\nset-cookie" not in reply.lower()
        if location := reply.partition(b"\nlocation: ")[2]:
            redirects += 1
            assert location[:1] == b"/" != location[1:2] != b"\\"
    assert redirects > 20


@pytest.mark.parametrize(
    ("domain", "slug", "origin", "url"),
    [
        ("localhost", "a", "http://127.0.0.1:8787", "http://a--abcd1234.localhost:8787/"),
        ("localhost", "a", "https://gate.example", None),
        ("localhost", "custom", "https://gate.example", "https://www.example/"),
        ("s.example", "a" * 53, "https://gate.example", f"https://{'a' * 53}--abcd1234.s.example/"),
        ("s.example", "a" * 54, "https://gate.example", None),
        ("s.example", "xn", "https://gate.example", "https://abcd1234-xn-site.s.example/"),
    ],
)
def test_a_sites_own_address_is_given_only_where_it_can_work(domain, slug, origin, url):
    hosts = Hosts(domain, {"www.example": Address("abcd1234", "custom")})
    assert hosts.url_of(Address("abcd1234", slug), origin) == url


def test_every_printed_host_can_get_a_certificate_and_leads_to_its_own_site():
    hosts, dice = Hosts("s.example", {}), random.Random(5)
    for _ in range(2000):
        slug = "a" + "".join(
            dice.choices(["a", "-", "--", "deadbeef", "-site"], k=dice.randrange(5))
        )
        address = Address("abcd1234", slug)
        host = hosts.url_of(address, "https://gate.example").split("/")[2]
        assert host[2:4] != "--"
        assert hosts.find(host) == hosts.find(f"{slug}--abcd1234.s.example") == address
    assert hosts.find("abcd1234-docs-site.s.example") is None
