"""The pages that change nothing."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from starlette.responses import RedirectResponse, Response

from gateway.client.download import RemoteVersion, patches
from gateway.client.output import author
from gateway.client.remote import Json, Remote, given
from gateway.concurrency import together
from gateway.console.visit import Visit, or_reason
from gateway.errors import CommandError

_SITES_A_PAGE = 50
_VERSIONS_A_PAGE = 25
_FILES_A_PAGE = 25
_RECENT_EVENTS = 6
_MANY_SITES = 100  # A longer inventory is kept for a while, so that sorting it is quick.

# What each column sorts by, and whether the largest comes first.
_ORDERS: dict[str, tuple[Callable[[Json], Any], bool]] = {
    "changed": (lambda site: site["updatedAt"] or "", True),
    "name": (lambda site: site["slug"], False),
    "views": (lambda site: sum(site["views"]), True),
    "versions": (lambda site: site["versions"], True),
    "stored": (lambda site: site["storedBytes"], True),
}


async def sites(visit: Visit) -> Response:
    kept, is_reload = visit.console.kept, "cache-control" in visit.request.headers
    if is_reload or "fresh" in visit.given:
        kept.clear()
    inventory = kept.get("inventory") or await _take_inventory(visit.remote)
    if len(inventory["sites"]) > _MANY_SITES:
        kept.setdefault("inventory", inventory)
    words = visit.given.get("q", "").casefold().split()
    found = [site for site in inventory["sites"] if all(word in _names(site) for word in words)]
    column = visit.given["sort"] if visit.given.get("sort") in _ORDERS else "changed"
    key, is_descending = _ORDERS[column]
    is_descending ^= "reverse" in visit.given
    found.sort(key=key, reverse=is_descending)
    shown = {"column": column, "is_descending": is_descending, "is_kept": bool(kept)}
    return visit.page("sites", **inventory, **shown, found=_paged(visit, found, _SITES_A_PAGE))


async def _take_inventory(remote: Remote) -> Json:
    taken_at = datetime.now()
    inventory, traffic = await together(
        remote.whole("/inventory", "sites", limit=1000), or_reason(remote.call("GET", "/traffic"))
    )
    visited = [] if isinstance(traffic, str) else traffic["sites"]
    views = {(each["key8"], each["slug"]): each["pageViews"] for each in visited}
    for site in inventory["sites"]:
        site["views"] = views.get((site["key8"], site["slug"]), [])
    return {"sites": inventory["sites"], "traffic": traffic, "taken_at": taken_at}


def _names(site: Json) -> str:
    names = f"{site['key8']}/{site['slug']}", *site["domains"], author(site["updatedBy"])
    return " ".join((*names, site["status"])).casefold()


async def overview(visit: Visit) -> Response:
    period = given(days=visit.number("days"))
    site, traffic, recent = await together(
        visit.site(brief=False),
        or_reason(visit.call("GET", "/traffic", params=period)),
        or_reason(visit.call("GET", "/activity", params={"limit": _RECENT_EVENTS})),
    )
    return visit.page("overview", site=site, traffic=traffic, activity=recent)


async def activity(visit: Visit) -> Response:
    query = given(before=visit.given.get("before"))
    site, events = await together(visit.site(), visit.call("GET", "/activity", params=query))
    return visit.page("activity", site=site, activity=events)


async def versions(visit: Visit) -> Response:
    # One more is read than is shown, so that the last has one to be compared with.
    query = given(limit=_VERSIONS_A_PAGE + 1, before=visit.number("before"))
    site, reply = await together(visit.site(), visit.remote.versions(visit.slug, **query))
    return visit.page("versions", site=site, versions=reply["versions"], shown=_VERSIONS_A_PAGE)


async def open_version(visit: Visit) -> Response:
    """Leads to a new link to the version, since one that a page held would run out."""
    reply = await visit.remote.version(visit.slug, str(visit.given["number"]))
    if not (url := reply["urls"]["workingPreviewUrl"]):
        raise CommandError("This version has lost its files, or the token may not show them")
    return RedirectResponse(url, 303)


async def previews(visit: Visit) -> Response:
    site, found = await together(visit.site(), visit.remote.previews(visit.slug))
    return visit.page("previews", site=site, previews=found.values())


async def compare(visit: Visit) -> Response:
    old, new = visit.required("old").strip(), visit.required("new").strip()
    site, found = await together(visit.site(), comparison(visit, old, new))
    return visit.page("compare", site=site, comparison=found)


async def comparison(visit: Visit, old: str, new: str) -> Json:
    """Returns all the files that differ, and the text of the changes on one page of them."""
    before, after = (RemoteVersion(visit.remote, visit.slug, name) for name in (old, new))
    changes = await after.changes_since(before)
    if path := visit.given.get("path"):
        changes = [each for each in changes if each["path"] == path]
    # Pages come first, and above all those that come or go.
    changes.sort(key=lambda each: (not each["path"].endswith(".html"), each["change"] == "changed"))
    files = _paged(visit, changes, _FILES_A_PAGE)
    texts = {path: text async for path, text in patches(before, after, files["rows"])}
    return {"old": old, "new": new, "changes": changes, "files": files, "texts": texts}


def _paged(visit: Visit, rows: Sequence[Json], length: int) -> Json:
    number = max(1, min(visit.number("page") or 1, -(-len(rows) // length)))
    start = (number - 1) * length
    return {"rows": rows[start:][:length], "number": number, "start": start, "total": len(rows)}
