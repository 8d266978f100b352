"""A change to a site that commits at most once, however often its command is run.

The exact request is kept in the data folder from before any upload until its outcome is known.
If a run finds one there:

    it wants the same change        it repeats that request, which resumes it or gets its receipt
    another, and that one committed it starts afresh
    another, and that one did not   it expects the same revision, so at most one of the two commits
"""

import hashlib
import json
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from gateway.cli.credentials import ClientSettings
from gateway.cli.mistakes import CommandError
from gateway.cli.output import note
from gateway.cli.remote import Json, Refused, Remote, Unanswered
from gateway.data_folder import DataFolder
from gateway.site.records import Operation, new_operation

# These come after the server has looked for a commit. A 401, say, tells nothing of an earlier try.
_FINAL = (400, 409, 413, 422)


class Request(NamedTuple):
    route: str  # below the site's own
    body: Json


class Change:
    def __init__(self, settings: ClientSettings, remote: Remote, slug: str) -> None:
        self._remote = remote
        self._slug = slug
        self._data = DataFolder(settings.data)
        whose = hashlib.sha256(f"{settings.gateway_url()} {settings.bearer()}".encode())
        self._file = f"pending-{slug}-{whose.hexdigest()[:16]}.json"
        self.earlier = self._load()

    async def make(
        self,
        method: str,
        wanted: Json,
        *,
        route: str = "",
        present: int,
        expect: int | None,
        upload: Callable[[], Awaitable[None]] | None = None,
        may_be_replaced: bool = False,
    ) -> Json:
        """The receipt. `wanted` is the body less `operation`; `present` is the revision read."""
        request = await self._request(route, wanted, present, expect)
        self._data.create()
        self._data.replace(self._file, json.dumps(Request(route, request)))
        try:
            if upload and request["operation"]["expectedRevision"] == present:
                await upload()  # otherwise the answer is a receipt or a conflict
            path = f"/sites/{self._slug}{route}"
            receipt = await self._remote.call(method, path, content=json.dumps(request))
        except (Refused, Unanswered) as error:
            if isinstance(error, Refused) and self._settles(error.status):
                self._data.remove(self._file)
                raise
            operation = request["operation"]["id"]
            raise CommandError(f"{error}; run this again to settle operation {operation}") from None
        self._data.remove(self._file)
        made = request["operation"]["expectedRevision"] + 1
        if present > made and not may_be_replaced:
            raise CommandError(
                f"the interrupted run made revision {made}, and revision {present} has replaced "
                "it since: nothing was changed now. Run this again to change that one"
            )
        return receipt

    def _settles(self, status: int) -> bool:
        return status in _FINAL or (status < 500 and not self.earlier)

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
        operation = new_operation(present if expect is None else expect)
        return {"operation": operation.model_dump()} | wanted

    def _load(self) -> Request | None:
        if (text := self._data.read(self._file)) is None:
            return None
        try:
            request = Request(*json.loads(text))
            Operation.from_wire(request.body["operation"])
        except (ValueError, LookupError, TypeError):
            raise CommandError(f"{self._data.path / self._file} is damaged: remove it") from None
        return request
