"""The load test is only as good as its judge."""

import time

import pytest

from loadtests.ledger import Attempt, SiteLedger, page


@pytest.fixture
def ledger():
    ledger = SiteLedger("/site/", {"old": Attempt(1), "new": Attempt(2), "rival": Attempt(2)})
    assert ledger.settle("old", won=True) is None
    return ledger


def judge(ledger, name, asked_at=None):
    return ledger.judge("a", page("/site/", "a", name), asked_at or time.monotonic())


def test_a_page_may_be_old_only_if_it_was_asked_for_before_the_commit(ledger):
    early = time.monotonic()
    ledger.settle("new", won=True)
    assert (judge(ledger, "old", early), judge(ledger, "new")) == (None, None)
    assert "replaced" in judge(ledger, "old", time.monotonic() + 1)


def test_a_losers_page_is_caught_whether_it_was_seen_before_or_after_it_lost(ledger):
    assert judge(ledger, "rival") is None
    assert "never committed" in ledger.settle("rival", won=False)
    assert "never committed" in judge(ledger, "rival")


def test_two_winners_and_foreign_bytes_are_caught(ledger):
    ledger.settle("new", won=True)
    assert "lost update" in ledger.settle("rival", won=True)
    for body in (page("/other/", "a", "new"), page("/site/", "a", "new")[:-1], b""):
        assert "nobody published" in ledger.judge("a", body, 0)
