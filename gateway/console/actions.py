"""The changes. A GET shows what one will do, and a POST carries back what that page showed."""

import uuid

from starlette.responses import Response

from gateway.client.output import A_MINUTE
from gateway.client.remote import Json, Refused, given, preview_route
from gateway.concurrency import together
from gateway.console.pages import comparison
from gateway.console.visit import Visit, or_reason
from gateway.errors import CommandError
from gateway.site.contract import CONTRACT


async def confirm_rollback(visit: Visit) -> Response:
    number = visit.given["number"]
    reply = await visit.remote.version(visit.slug, str(number))
    return await _confirm_release(visit, f"version:{number}", version=reply["version"])


async def roll_back(visit: Visit) -> Response:
    number = visit.given["number"]
    body = {"operation": _operation(visit)}
    receipt = await visit.call("POST", f"/versions/{number}/restore", json=body)
    return _released(visit, f"Restored version {number}", receipt)


async def confirm_promotion(visit: Visit) -> Response:
    preview = await _preview(visit)
    return await _confirm_release(visit, f"preview:{preview['name']}", preview=preview)


async def promote(visit: Visit) -> Response:
    route = preview_route(visit.slug, name := visit.given["name"]) + "/promote"
    body = {"operation": _operation(visit), "previewId": visit.required("previewId")}
    return _released(visit, f"Promoted {name}", await visit.remote.call("POST", route, json=body))


async def confirm_ending(visit: Visit) -> Response:
    site, preview = await together(visit.site(), _preview(visit))
    return visit.page("end", site=site, preview=preview)


async def end_preview(visit: Visit) -> Response:
    route, query = preview_route(visit.slug, visit.given["name"]), _field(visit, "previewId")
    try:
        await visit.remote.call("DELETE", route, params=query)
    except Refused as refusal:
        if refusal.status != 404:  # The first click of two may have ended it.
            raise
    return visit.done("previews", f"The preview {visit.given['name']} has ended.")


async def confirm_password(visit: Visit) -> Response:
    return visit.page("password", site=await visit.site())


async def set_password(visit: Visit) -> Response:
    query = _field(visit, "settingsId")
    if "remove" in visit.given:
        await visit.call("DELETE", "/password", params=query)
        return visit.done("", "Removed the password.")
    await visit.call("PUT", "/password", params=query, json=_field(visit, "password"))
    return visit.done("", "Set the password.")


async def confirm_retention(visit: Visit) -> Response:
    site, proposed = await visit.site(), None
    if "last" in visit.given:
        proposed = await visit.call("PUT", "/retention", json=_policy(visit) | {"dryRun": True})
    return visit.page("retention", site=site, proposed=proposed)


async def set_retention(visit: Visit) -> Response:
    await visit.call("PUT", "/retention", params=_field(visit, "settingsId"), json=_policy(visit))
    return visit.done("", "Set the retention.")


async def _confirm_release(visit: Visit, name: str, **subject: Json) -> Response:
    """Compares with what is live. A live version that is damaged can still be replaced."""
    site, found = await visit.site(), None
    if site["digest"] and site["revision"]:
        found = await or_reason(comparison(visit, f"version:{site['revision']}", name))
    return visit.page("release", site=site, comparison=found, operation=uuid.uuid4(), **subject)


def _released(visit: Visit, what: str, receipt: Json) -> Response:
    return visit.done("versions", f"{what} as version {receipt['site']['revision']}. {A_MINUTE}")


def _operation(visit: Visit) -> Json:
    revision = visit.number("revision")
    return {"contract": CONTRACT, "id": visit.required("operation"), "expectedRevision": revision}


def _field(visit: Visit, name: str) -> Json:
    """Returns a field of the form, for the API to take under the same name."""
    return {name: visit.required(name)}


def _policy(visit: Visit) -> Json:
    return given(last=visit.number("last"), days=visit.number("days"))


async def _preview(visit: Visit) -> Json:
    if preview := (await visit.remote.previews(visit.slug)).get(visit.given["name"]):
        return preview
    raise CommandError(f"The preview {visit.given['name']} has ended")
