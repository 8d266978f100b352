import pytest

from gateway.site.addresses import AddressBook, link_base, preferring_own_origin, telling_files
from gateway.site.artifact import Artifact, file_of
from gateway.site.hosts import Hosts
from gateway.site.keys import Address
from gateway.site.preview_links import PreviewUrls
from gateway.site.version import LinkBase, VersionRecord

SHARED, OWN = "https://example.com/p/abcd1234/app/", "https://app--abcd1234.example.net/"
ASSETS = {"a.js": b"", "about.html": b"", "css/a.css": b""}
BASED = '<link href="/hand/book/css/a.css?v=1"><a href="/hand/book/"><a href="/hand/book/about">'


def base_of(files):
    files = Artifact(file_of(*each) for each in files.items()).files
    return link_base(files, {file.path: file.source for file in telling_files(files)})


def addresses(base, domain="example.net", kind="prebuilt"):
    record = VersionRecord(kind=kind, build="0" * 64, source="0" * 64, link_base=base)
    book = AddressBook("https://example.com", Hosts(domain, {}), {})
    return book.of_site(Address("abcd1234", "app"), record)


@pytest.mark.parametrize(
    ("home", "address"),
    [
        ('<script type="module"\n src="/a.js"></script>', OWN),
        ('<a href="a/"><img src="//cdn.example/a.png"><a href="#top">', SHARED),
        ('<code>&lt;a href="/a"&gt;</code>', SHARED),
        ('<a href="/p/abcd1234/app"><img src="/p/abcd1234/app/gone.png">', SHARED),
        ('<script src="/p/abcd1234/app/a.js"></script>', SHARED),
        ('<a href="/p/abcd1234/one/about"><a href="/p/abcd1234/two/">', SHARED),
        ('<a href="a/"><a href="b/"><a href="/license">', SHARED),
        ('<a href="a/"><a href="b/"><link href="/gone.css">', OWN),
        ('<a href="/docs/"><a href="/blog/index.html">', OWN),
        ('<a href="/old/about"><script src="/a.js"></script>', OWN),
        ('<base href="/"><script src="a.js"></script>', OWN),
        ('<img src="/\xff%ff%00/../x">', OWN),
    ],
)
def test_the_address_is_the_one_at_which_the_links_work(home, address):
    found = addresses(base_of(ASSETS | {"index.html": home.encode("latin-1")}))
    assert (found.working_url, found.address_warning) == (address, None)


def test_pages_near_the_home_page_count_but_not_the_one_for_misses():
    assert base_of({"index.html": b"<meta>", "en/index.html": b"<A HREF=/>"}).path == "/"
    assert base_of({"index.html": b"", "404.html": b'<a href="/">'}).path == ""


def test_only_a_bounded_sample_of_a_large_site_is_looked_at():
    class Counted(list):
        def __iter__(self):
            raise AssertionError("the whole site was gone through")

    files = [file_of(f"{number:05}.html", b"") for number in range(20_000)]
    files = Counted([*files, file_of("index.html", b"<link href=/docs/00007.html>")])
    telling = {file.path: file.source for file in telling_files(files)}
    assert (len(telling), link_base(files, telling).path) == (6, "/docs/")


@pytest.mark.parametrize("home", [BASED, '<base href="/hand/book/"><script src="a.js"></script>'])
@pytest.mark.parametrize("rules", [b"", b"/* /index.html 200", b"/hand/book/* /:splat 404"])
def test_a_base_that_is_not_served_is_named_with_both_remedies(home, rules):
    base = base_of(ASSETS | {"index.html": home.encode(), "_redirects": rules})
    warning = addresses(base).address_warning
    assert "built for /hand/book/," in warning
    assert "`/hand/book/* /:splat 200`" in warning


def test_a_base_that_a_rule_routes_is_part_of_the_address():
    base = base_of(
        ASSETS | {"index.html": BASED.encode(), "_redirects": b"/hand/book/* /:splat 200"}
    )
    assert (addresses(base).working_url, addresses(base).address_warning) == (
        OWN + "hand/book/",
        None,
    )
    preview = preferring_own_origin(PreviewUrls(SHARED, f"{OWN}?sitegate-key=k"), base)
    assert preview.working_url == f"{OWN}hand/book/?sitegate-key=k"


def test_files_that_lie_under_the_base_need_no_rule():
    files = {f"hand/book/{path}": body for path, body in ASSETS.items()}
    assert base_of(files | {"index.html": BASED.encode()}) == LinkBase(path="/")


def test_without_a_site_domain_the_warning_says_how_to_set_one():
    found = addresses(LinkBase(path="/"), domain="localhost")
    assert found.working_url == SHARED
    assert "--site-domain sites.example.com" in found.address_warning


def test_a_build_from_an_older_release_gets_its_own_origin():
    kinds = ("prebuilt", "rendered", "foreign")
    assert [addresses(None, kind=kind).working_url for kind in kinds] == [OWN, SHARED, SHARED]
