import asyncio
from contextlib import ExitStack, suppress

import pytest

from gateway.concurrency import FairShare, together


def take_all(share, owner, held, units=1):
    count = 0
    with suppress(BlockingIOError):
        while True:
            held.enter_context(share.hold(owner, units, BlockingIOError()))
            count += 1
    return count


def test_each_owner_leaves_half_of_what_it_found():
    share = FairShare(64)
    for _ in range(2):
        with ExitStack() as held:
            assert [take_all(share, owner, held) for owner in "abcdefgh"] == [
                32,
                16,
                8,
                4,
                2,
                1,
                1,
                0,
            ]


def test_a_first_request_may_take_whatever_fits():
    share = FairShare(64)
    with share.hold("a", 60, BlockingIOError()):
        with pytest.raises(BlockingIOError), share.hold("b", 5, BlockingIOError()):
            pass
        with ExitStack() as held:
            assert take_all(share, "b", held, units=4) == 1


@pytest.mark.anyio
async def test_a_failure_leaves_nothing_running():
    finished = []

    async def fails():
        raise ValueError("first")

    async def slower():
        await asyncio.sleep(0.01)
        finished.append(True)

    with pytest.raises(ValueError, match="first"):
        await together(fails(), slower())
    assert finished
