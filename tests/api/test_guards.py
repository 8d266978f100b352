"""What is recorded of a publication, and the mistakes that must not replace a site."""

import pytest

from tests.support.api import Publisher, refusal, site_of, tokens_of
from tests.support.content import DECORATIONS, page
from tests.support.sites import publish, publish_flat

pytestmark = pytest.mark.anyio

HOME = {"index.html": page("Home")}
OURS, THEIRS = "a" * 64, "b" * 64


async def test_a_version_records_its_origin_and_hands_on_what_stays_true(gateway):
    api = Publisher(gateway.http, await tokens_of(gateway.storage).mint("CI", trusted=True))
    member = await api.member("publish:write")
    await api.publish(HOME, label="First", commit="abc123", sequence=7, project=OURS)
    await member.set_content(1, **DECORATIONS)
    await api.publish(HOME, 2)
    await member.restore(1, 3)
    names = ("label", "commit", "publishedBy", "sequence", "project")
    assert [tuple(map(version.get, names)) for version in reversed(await api.versions())] == [
        ("First", "abc123", "CI", 7, OURS),
        (None, "abc123", "colleague", None, OURS),
        (None, None, "CI", None, None),
        ("Restore of version 1", "abc123", "colleague", None, OURS),
    ]


async def test_the_highest_number_is_remembered_whatever_has_happened_since(gateway, api):
    await api.publish(HOME, sequence=3)
    await api.publish(HOME, 1, sequence=5)
    await api.restore(1, 2)
    await publish_flat(site_of(gateway, api), HOME)
    await api.delete(4)
    await api.call("POST", "/sites/docs/purge", {"versions": ["2"]})
    assert refusal(await api.publish(HOME, 5, sequence=4)) == (409, "SUPERSEDED")
    assert (await api.publish(HOME, 5, sequence=5)).is_success


async def test_only_a_live_site_of_a_known_other_project_is_protected(api):
    await api.publish(HOME)
    assert (await api.publish(HOME, 1, project=OURS, sameProject=True)).is_success
    refused = await api.publish(HOME, 2, project=THEIRS, sameProject=True)
    assert refusal(refused) == (409, "OTHER_PROJECT")
    assert (await api.publish(HOME, 2, project=THEIRS)).is_success
    await api.delete(3)
    assert (await api.publish(HOME, 4, project=OURS, sameProject=True)).is_success


WITH_HOME = [
    {"index.html": b""},
    {"_redirects": b"/ /en/ 302", "en/index.html": b"en"},
    {"_redirects": b"/ /de/ 302 Language=de", "de/index.html": b"de"},
    {"_redirects": b"/* /app.html 200", "app.html": b"app"},
]
WITHOUT_HOME = [
    {"dist/index.html": b"built"},
    {"_redirects": b"/* /index.html 200"},
    {"_redirects": b"/* /lost.html 404", "lost.html": b"lost"},
]


@pytest.mark.parametrize("publish_live", [publish, publish_flat])
async def test_a_home_page_is_lost_only_on_purpose(gateway, api, publish_live):
    site = site_of(gateway, api)
    for files in WITH_HOME:
        revision = (await publish_live(site, files)).head.revision
        for homeless in WITHOUT_HOME:
            assert refusal(await api.publish(homeless, revision)) == (409, "NO_HOME_PAGE")
    for files in WITH_HOME:
        assert (await api.publish(files, (await site.state()).revision)).is_success
    for number, files in enumerate(WITHOUT_HOME):
        revision = (await site.state()).revision
        assert (await api.publish(files, revision, allowNoIndex=number == 0)).is_success
