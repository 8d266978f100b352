"""Run these with `pytest` in this folder. Installing Sitegate provides the `sitegate` fixture."""

import asyncio
import json
import uuid
from contextlib import closing

import httpx
import pytest
from api_server import ApiServer, Conflict

from gateway.emulator import SweepFailure
from signer import OutcomeUnknown, StorageError

pytestmark = pytest.mark.sitegate(strict=True)

OWNER = "abcd1234" * 8
HEAD = "sites/abcd1234/docs.json"
OLD, NEW = {"index.html": b"old"}, {"index.html": b"new", "style.css": b"p {}"}


@pytest.fixture
def server(sitegate):
    with closing(ApiServer(sitegate.url, sitegate.secret, OWNER)) as server:
        yield server


def publish_with_retries(server, files, expected_revision):
    """A client repeats the same operation until it learns the outcome."""
    request = ("docs", files, str(uuid.uuid4()), expected_revision)
    try:
        return server.publish(*request)
    except StorageError:
        return server.publish(*request)


def visit(sitegate):
    return httpx.get(f"{sitegate.url}/p/abcd1234/docs/", verify=False, trust_env=False).content


def test_a_lost_reply_commits_once(sitegate, server):
    sitegate.fail("PUT", "sites/*", mode="lost_reply")
    assert publish_with_retries(server, NEW, 0)["revision"] == 1
    assert sitegate.keys("sites/") == [HEAD]
    assert visit(sitegate) == b"new"


def test_a_stale_revision_changes_nothing(sitegate, server):
    sitegate.publish("docs", OLD, owner=OWNER)
    with pytest.raises(Conflict):
        publish_with_retries(server, NEW, 0)
    assert visit(sitegate) == b"old"


def test_a_replaced_operation_still_has_its_result(sitegate, server):
    request = ("docs", OLD, str(uuid.uuid4()), 0)
    first = server.publish(*request)
    publish_with_retries(server, NEW, 1)
    assert server.publish(*request) == first
    assert visit(sitegate) == b"new"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_of_two_racing_publications_one_commits(sitegate, server):
    racers = [asyncio.to_thread(publish_with_retries, server, files, 0) for files in (OLD, NEW)]
    outcomes = await asyncio.gather(*racers, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {dict, Conflict}
    assert json.loads(sitegate.read(HEAD)) in outcomes


def test_one_retry_overcomes_any_storage_failure(sitegate, server):
    def check(head):
        assert head == json.loads(sitegate.read(HEAD))
        assert (head["revision"], visit(sitegate)) == (2, b"new")

    sitegate.sweep(
        lambda: publish_with_retries(server, NEW, 1),
        check,
        set_up=lambda: sitegate.publish("docs", OLD, owner=OWNER),
    )


class HastyServer(ApiServer):
    """It makes a common mistake: it takes a lost reply for a write that did not happen."""

    def commit(self, slug, head, unchanged):
        try:
            return super().commit(slug, head, unchanged)
        except OutcomeUnknown:
            raise Conflict("the site was not published") from None


def test_the_sweep_catches_a_lost_reply_that_is_taken_for_a_failure(sitegate):
    def check(outcome):
        if isinstance(outcome, Conflict):
            assert sitegate.read(HEAD) is None, "reported as failed, but the site is live"

    with (
        closing(HastyServer(sitegate.url, sitegate.secret, OWNER)) as server,
        pytest.raises(SweepFailure, match="the site is live") as caught,
    ):
        sitegate.sweep(lambda: publish_with_retries(server, NEW, 0), check)
    request = caught.value.request
    assert (request.fault, request.method, request.key) == ("lost_reply", "PUT", HEAD)
