import functools

import pytest

from gateway.emulator import SweepFailure, UnfiredFault
from signer import StorageClient, StorageError


def test_every_request_meets_every_fault_from_a_clean_store(sitegate):
    met = []

    def scenario():
        assert sitegate.keys() == ["q/seed"]
        sitegate.storage.get("q/a")
        return sitegate.storage.put("q/a", b"x")

    def check(outcome):
        faults = [(each.method, each.fault) for each in sitegate.requests if each.fault]
        met.append((*faults, isinstance(outcome, StorageError), sitegate.read("q/a")))
        sitegate.storage.get("q/a")  # The check's own requests meet no fault.

    runs = sitegate.sweep(scenario, check, set_up=lambda: sitegate.storage.put("q/seed", b""))
    assert met == [
        (False, b"x"),
        (("GET", "before"), True, None),
        (("PUT", "before"), True, None),
        (("GET", "lost_reply"), True, None),
        (("PUT", "lost_reply"), True, b"x"),
        (("GET", "slow"), False, b"x"),
        (("PUT", "slow"), False, b"x"),
        (("GET", "busy"), True, None),
        (("PUT", "busy"), True, None),
        (("PUT", "weak_etag"), False, b"x"),
    ]
    assert runs == len(met) - 1


@pytest.mark.parametrize(
    "check",
    [
        None,
        lambda outcome: not isinstance(outcome, Exception),
        lambda outcome: getattr(outcome, "identity", ""),
    ],
)
def test_the_first_failure_is_reported_and_its_store_is_kept(sitegate, check):
    with pytest.raises(SweepFailure, match="failed with lost_reply on PUT 'q/a'") as caught:
        sitegate.sweep(
            lambda: sitegate.storage.put("q/a", b"x"), check, modes=["slow", "lost_reply"]
        )
    assert (caught.value.request.fault, sitegate.keys()) == ("lost_reply", ["q/a"])


def test_a_failure_of_pytests_own_says_where_it_happened(sitegate):
    def check(outcome):
        if outcome:
            pytest.fail("no")

    with pytest.raises(pytest.fail.Exception) as caught:
        sitegate.sweep(lambda: sitegate.storage.get("q/a"), check)
    assert "before on GET 'q/a'" in caught.value.__notes__[0]


def test_a_sweep_that_would_test_nothing_is_an_error(sitegate):
    async def scenario():
        pass

    with pytest.raises(ValueError, match="no storage request"):
        sitegate.sweep(lambda: None)
    with pytest.raises(SweepFailure, match=r"(?s)ZeroDivisionError.*no fault at all"):
        sitegate.sweep(lambda: 1 / 0, lambda _: True)
    with pytest.raises(SweepFailure, match="sweep_async"):
        sitegate.sweep(scenario)
    for modes in (["lost"], [], "busy"):
        with pytest.raises(ValueError, match="lost_reply"):
            sitegate.sweep(lambda: sitegate.storage.get("q/a"), modes=modes)
    sitegate.fail("GET", "*", "busy")
    with pytest.raises(UnfiredFault):
        sitegate.sweep(lambda: sitegate.storage.get("q/a"))


def test_a_scenario_that_remembers_an_earlier_run_cannot_dodge_its_faults(sitegate):
    cached_read = functools.cache(lambda: sitegate.storage.get("q/a"))
    with pytest.raises(SweepFailure, match="never fired"):
        sitegate.sweep(cached_read, lambda _: True)
    assert sitegate.sweep(cached_read, lambda _: True, set_up=cached_read.cache_clear) == 4


@pytest.mark.anyio
async def test_an_async_scenario_waits_for_the_write_that_it_gave_up_on(sitegate):
    async def check(outcome):
        assert not isinstance(outcome, Exception) or sitegate.read("q/a") is None

    async with StorageClient(sitegate.url, sitegate.signer, timeout=0.5) as storage:
        with pytest.raises(SweepFailure, match="slow on PUT"):
            await sitegate.sweep_async(
                lambda: storage.put("q/a", b"x"), check, modes=["before", "slow"], seconds=0.8
            )
