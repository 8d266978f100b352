"""A change to a site that commits at most once, however often its command is run.

The exact request is kept in the data folder from before any upload until its outcome is known.
If a run finds one there:

    it wants the same change        it repeats that request, which resumes it or gets its receipt
    another, and that one committed it starts afresh
    another, and that one did not   it expects the same revision, so at most one of the two commits
"""

import json
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from gateway.client.output import note
from gateway.client.remote import Json, Refused, Remote, is_uncertain, settled_by_rerun
from gateway.errors import CommandError
from gateway.site.contract import CONTRACT

# These come after the server has looked for a commit. A 401, say, tells nothing of an earlier try.
_FINAL = (400, 409, 413, 422)

_Send = Callable[[Json], Awaitable[Json]]


class _Saved(NamedTuple):
    route: str  # below the site's own
    body: Json


class PendingChange:
    def __init__(self, remote: Remote, slug: str) -> None:
        self._remote = remote
        self._slug = slug
        self._data = remote.data
        self._file = f"pending-{slug}-{remote.identity}.json"
        self.earlier = self._load()

    async def make(
        self,
        method: str,
        wanted: Json,
        *,
        route: str = "",
        present: int,
        expect: int | None,
        deliver: Callable[[_Send], Awaitable[Json]] | None = None,
        params: Json | None = None,
    ) -> Json:
        """Makes the change, and returns its receipt.

        `wanted` is the body without its `operation`, and `present` the revision that was read.
        `deliver` uploads any files, and then calls what it is given to send the request.
        """
        request = await self._request(route, wanted, present, expect)

        async def send(more: Json) -> Json:
            path, body = f"/sites/{self._slug}{route}", json.dumps(request | more)
            return await self._remote.call(method, path, content=body, params=params)

        self._data.create()
        self._data.replace(self._file, json.dumps(_Saved(route, request)))
        with settled_by_rerun(f"operation {request['operation']['id']}", self._is_unsettled):
            try:
                # At any other revision the answer is a receipt or a conflict, so no file is needed.
                is_due = request["operation"]["expectedRevision"] == present
                receipt = await (deliver(send) if deliver and is_due else send({}))
            except Refused as error:
                if not self._is_unsettled(error):
                    self._data.remove(self._file)
                raise
        self._data.remove(self._file)
        made = request["operation"]["expectedRevision"] + 1
        if present > made and not deliver:  # The retry of an older build leaves a newer one.
            raise CommandError(
                f"the interrupted run made revision {made}, and revision {present} has replaced "
                "it since: nothing was changed now. Run this again to change that one"
            )
        return receipt

    def _is_unsettled(self, error: Exception) -> bool:
        is_final = isinstance(error, Refused) and error.status in _FINAL
        return is_uncertain(error) or (self.earlier is not None and not is_final)

    async def _request(self, route: str, wanted: Json, present: int, expect: int | None) -> Json:
        if earlier := self.earlier:
            operation = earlier.body["operation"]
            expected = operation["expectedRevision"]
            if earlier == (route, wanted | {"operation": operation}) and expect in (None, expected):
                note(f"Resuming operation {operation['id']}")
                return earlier.body
            found = (await self._remote.site(self._slug, operation=operation["id"]))["operation"]
            if found["status"] == "committed":
                note(f"The interrupted operation {operation['id']} made revision {expected + 1}")
            else:
                present = expected
        revision = present if expect is None else expect
        operation = {"contract": CONTRACT, "id": str(uuid.uuid4()), "expectedRevision": revision}
        return {"operation": operation} | wanted

    def _load(self) -> _Saved | None:
        if (text := self._data.read(self._file)) is None:
            return None
        with suppress(ValueError):
            match json.loads(text):
                case [str(route), {"operation": {"id": str(), "expectedRevision": int()}} as body]:
                    return _Saved(route, body)
        raise CommandError(f"{self._data.path / self._file} is damaged: remove it")
