"""`sitegate activity`, `traffic` and `console`, which show how sites are doing."""

import math
import shlex
from collections.abc import Iterator, Sequence

from click import IntRange

from gateway.cli.declare import argument, command, option
from gateway.cli.options import CLIENT, JSON, NAMESPACE_REMOTE, REMOTE, SITE, slug_of
from gateway.client.output import author, moment, note, printable, report, table, what_changed
from gateway.client.remote import Client, Json, Remote, given

_TITLES = {
    "pageViews": "Page views",
    "requests": "Requests",
    "bytes": "Bytes",
    "notFound": "Not found",
    "errors": "Errors",
}
_BARS = "·▁▂▃▄▅▆▇█"
_SHOWN_PATHS = 10


@command()
async def activity(
    slug: str | None = argument(
        "SLUG", "A site. By default all, and the members.", required=False, callback=slug_of
    ),
    limit: int = option("--limit N", "How many, up to 200.", type=IntRange(1, 200), default=50),
    before: str | None = option("--before CURSOR", "Go on from where an earlier list ended."),
    as_json: bool = JSON,
    remote: Remote = NAMESPACE_REMOTE,
) -> None:
    """Show who changed what, and when.

    It lists publications, rollbacks, deletions, previews and changes of settings, the newest first.

    sitegate activity docs
    """
    path = f"/sites/{slug}/activity" if slug else "/activity"
    reply = await remote.call("GET", path, params=given(limit=limit, before=before))
    rows = [["WHEN", "SITE", "ACTION", "BY", "WHAT"]]
    for event in reply["events"]:
        site, by = "" if slug else event["slug"] or "", author(event["by"])
        rows.append([moment(event["at"]), site, event["action"], by, what_changed(event)])
    report(reply, as_json, table(rows))
    if not (reply["events"] or slug):
        note("Nothing has changed in this namespace. The operator names another with --namespace.")
    if older := reply["nextBefore"]:
        note(printable(f"There are more: add --before {shlex.quote(older)}"))


@command()
async def traffic(
    slug: str = SITE,
    days: int = option("--days N", "How many days, up to 90.", type=IntRange(1, 90), default=30),
    as_json: bool = JSON,
    remote: Remote = REMOTE,
) -> None:
    """Show a site's visits.

    It gives the counts by day, the top pages and the top missing paths.
    """
    reply = await remote.call("GET", f"/sites/{slug}/traffic", params={"days": days})
    report(reply, as_json, "\n\n".join(_paragraphs(reply)))


@command()
def console(
    port: int | None = option("--port PORT", "By default, a free one.", type=IntRange(0, 65_535)),
    no_browser: bool = option("--no-browser", "Only print the address."),
    client: Client = CLIENT,
) -> None:
    """See and run your sites in a browser.

    With the signing secret it shows every site, and with a token that token's.
    """
    from gateway.console.server import run_console  # `--help` needs no server.

    run_console(client, port or 0, open_browser=not no_browser)


def _paragraphs(reply: Json) -> Iterator[str]:
    days = reply["days"]
    rows = [["", "TOTAL", "PEAK", f"{days[0]['date']} to {days[-1]['date']}, UTC"]]
    for member, title in _TITLES.items():
        numbers = [day[member] for day in days]
        rows.append([title, f"{sum(numbers):,}", f"{max(numbers):,}", _chart(numbers)])
    yield table(rows)
    if dates := [day["date"] for day in days if day["incomplete"]]:
        yield f"A record could not be read, so these days may be too low: {', '.join(dates)}"
    for member, count, title in (("pages", "views", "PAGE"), ("missing", "requests", "MISSING")):
        if paths := reply[member][:_SHOWN_PATHS]:
            rows = [[f"{each[count]:,}", each["path"]] for each in paths]
            yield table([[count.upper(), title], *rows])


def _chart(numbers: Sequence[int]) -> str:
    """Returns a bar for each number. Only 0 is a dot."""
    peak = max(numbers) or 1
    return "".join(_BARS[math.ceil(number * (len(_BARS) - 1) / peak)] for number in numbers)
