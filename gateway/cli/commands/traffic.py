"""`sitegate traffic`."""

import math
from collections.abc import Iterator, Sequence

from gateway.cli.help import command
from gateway.cli.options import json_flag, option, site_argument, with_client
from gateway.client.output import report, table
from gateway.client.remote import Client, Json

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
@site_argument
@option("--days N", "How many days, up to 90.", type=int, default=30)
@json_flag
@with_client
def traffic(client: Client, slug: str, days: int, as_json: bool) -> None:
    """Show a site's visits.

    It gives the counts by day, the top pages and the top missing paths.
    """
    reply = client.call("GET", f"/sites/{slug}/traffic", params={"days": days})
    report(reply, as_json, "\n\n".join(_paragraphs(reply)))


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
