"""Real processes killed in mid-write."""

import asyncio
import itertools
import random

import pytest

from signer import ABSENT, Condition, OutcomeUnknown

pytestmark = pytest.mark.anyio


def body_of(key):
    dice = random.Random(key)
    return dice.randbytes(dice.choice([10, 4096, 4096, 400_000]))


async def test_kill_9_loses_nothing_that_was_acknowledged(serve):
    dice, numbers, acknowledged, counted = random.Random(3), itertools.count(), set(), 0

    async def create(storage):
        while True:
            key = f"s/{next(numbers)}"
            await storage.put(key, body_of(key), condition=ABSENT)
            acknowledged.add(key)

    async def count(storage):
        nonlocal counted
        stored = await storage.get("sites/counter")
        value, identity = (int(stored.body), stored.identity) if stored else (0, None)
        assert value in (counted, counted + 1)
        for counted in itertools.count(value):
            written = await storage.put(
                "sites/counter", b"%d" % (counted + 1), condition=Condition(identity)
            )
            identity = written.identity

    for _ in range(5):
        server = serve("--workers", 2)
        async with server.storage() as storage:
            writers = [count(storage), *(create(storage) for _ in range(8))]
            writing = asyncio.gather(*writers, return_exceptions=True)
            await asyncio.sleep(dice.uniform(0.4, 0.7))
            server.kill()
            assert {type(end) for end in await writing} == {OutcomeUnknown}

    async with serve().storage() as storage:
        present = {key async for key in storage.keys("s/")}
        assert present >= acknowledged != set()
        for key in present:
            assert (await storage.get(key)).body == body_of(key)
        assert int((await storage.get("sites/counter")).body) in (counted, counted + 1)
