"""Running several actors against one store, with a script that says who makes each store call."""

import asyncio
import hashlib
import re
import time
from contextvars import ContextVar

from gateway.storage.spool import Spool
from gateway.storage.store import Copied, Entry, Info, Stored, clamp

_ACTOR = ContextVar("actor", default=None)


class Actor:
    def __init__(self, work):
        self.calls = 0
        self._turn, self._stopped = asyncio.Event(), asyncio.Event()
        self._until = None
        self._work = work
        self._task = None

    async def run(self, until=None):
        """To its end, for a number of calls, or up to a call that matches a pattern."""
        self._until = until
        self._stopped.clear()
        self._turn.set()
        self._task = self._task or asyncio.create_task(self._act())
        if not self._task.done():
            await self._stopped.wait()
        if self._task.done():
            self._task.result()

    @property
    def is_done(self):
        return self._task is not None and self._task.done()

    async def _act(self):
        _ACTOR.set(self)
        try:
            await self._work()
        finally:
            self._stopped.set()

    async def _wait_for_turn(self, call):
        while not self.is_done:
            await self._turn.wait()
            until = self._until
            if self._turn.is_set():
                if until != 0 and not (isinstance(until, str) and re.search(until, call)):
                    self._until = until - 1 if isinstance(until, int) else until
                    self.calls += 1
                    return
                self._turn.clear()
                self._stopped.set()


async def in_turn(method, subject):
    """This is a hook for `WatchedStore.before`."""
    if actor := _ACTOR.get():
        await actor._wait_for_turn(f"{method} {subject}")


class MemoryStore:
    """Each call takes effect at once, and a whole store is copied in no time.

    A search through hundreds of interleavings needs both.
    """

    def __init__(self, folder):
        self.objects = {}
        self._folder = folder

    def body(self, key):
        return self.objects[key][0] if key in self.objects else None

    def spool(self, essential=True):
        return Spool(self._folder)

    async def stat(self, key):
        return self.objects[key][1] if key in self.objects else None

    async def read(self, key, span=None):
        if info := await self.stat(key):
            span = clamp(span, info.size)
            return Stored(info, self.body(key)[span.start : span.stop])
        return None

    async def write(self, key, body, attributes, condition=None):
        old = await self.stat(key)
        if condition and condition.identity != (old and old.identity):
            return None
        info = Info(f'"{body.sha256}"', body.size, attributes)
        self.objects[key] = (await body.read(), info, time.time())
        return info.identity

    async def copy(self, copies):
        outcomes = []
        for source, target, sha256 in copies:
            key = target if target in self.objects else source
            if key in self.objects and hashlib.sha256(self.body(key)).hexdigest() == sha256:
                self.objects[target] = self.objects[key]
                outcomes.append(Copied.PRESENT)
            else:
                outcomes.append(Copied.CONFLICT if target in self.objects else Copied.MISSING)
        return outcomes

    async def delete(self, key):
        self.objects.pop(key, None)

    async def keys(self, prefix, limit, after=""):
        return sorted(key for key in self.objects if key.startswith(prefix) and key > after)[:limit]

    async def entries(self, prefix, limit, after=""):
        keys = await self.keys(prefix, limit, after)
        return [Entry(key, len(self.body(key)), self.objects[key][2]) for key in keys]

    async def compact(self, erase):
        pass
