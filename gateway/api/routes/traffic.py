"""What visitors asked of one site, and the daily totals of many."""

import time
from collections import defaultdict

from pydantic import Field

from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.site.keys import Address, Sites
from gateway.site.records import Key8, Record, Slug
from gateway.site.traffic import KEPT_DAYS, TOTALS, Tally, last_dates, most_frequent
from gateway.versions.records import Records
from gateway.versions.traffic import Day, TrafficReader

routes = Routes()


class Period(RequestModel):
    days: int = Field(30, ge=1, le=KEPT_DAYS, strict=False, description="Up to today, in UTC")


class PeriodOfSite(InSite, Period):
    pass


class TrafficDay(Record):
    date: str
    requests: int
    page_views: int = Field(description="GETs of a page that got 200 or 304")
    bytes: int = Field(description="Of response bodies")
    not_found: int
    errors: int = Field(description="Answers with a status of 500 or more")
    incomplete: bool = Field(description="A record could not be read, so figures may be too low")


class ViewedPage(Record):
    path: str
    views: int


class MissingPath(Record):
    path: str = Field(description="Any text that a visitor chose")
    requests: int


class Traffic(Success):
    """The days come oldest first, and the paths most frequent first."""

    days: list[TrafficDay]
    pages: list[ViewedPage]
    missing: list[MissingPath]


class SiteTotals(Record):
    """Each list has a number for each date."""

    key8: Key8
    slug: Slug
    requests: list[int]
    page_views: list[int]
    bytes: list[int]
    not_found: list[int]
    errors: list[int]


class DailyTotals(Success):
    """A site that had no request in these days is left out."""

    dates: list[str]
    incomplete: list[str] = Field(description="The dates of which a record could not be read")
    sites: list[SiteTotals]


@routes.add("GET", "/sites/{slug}/traffic", scope="sites:read")
async def get_traffic(call: Call[PeriodOfSite, None]) -> Traffic:
    """Read a site's requests and page views by day, its top pages and its top missing paths."""
    if not await call.site.pointer():
        await call.site.require_known()
    address, period, days = call.site.address, Tally(), list[TrafficDay]()

    def take(day: Day) -> None:
        totals = {name: getattr(day.tally[address], name) for name in TOTALS}
        days.append(TrafficDay(date=day.date, incomplete=day.is_incomplete, **totals))
        period.add(day.tally.items())

    dates = last_dates(time.time(), call.params.days)
    await TrafficReader(call.service.records, address).days(dates, take)
    pages, missing = most_frequent(period[address].pages), most_frequent(period[address].missing)
    return Traffic(
        days=sorted(days, key=lambda day: day.date),
        pages=[ViewedPage(path=f"/{path}", views=times) for path, times in pages.items()],
        missing=[MissingPath(path=f"/{path}", requests=times) for path, times in missing.items()],
    )


@routes.add("GET", "/traffic", scope="sites:read", is_safe_without_slug=True, spans_all=True)
async def list_traffic(call: Call[Period, None]) -> DailyTotals:
    """Read the daily totals of all the token's sites at once."""
    return await daily_totals(call.service.records, call.actor.reach, call.params.days)


async def daily_totals(records: Records, scope: Sites, days: int) -> DailyTotals:
    dates, incomplete = last_dates(time.time(), days), list[str]()
    sites = defaultdict[Address, dict[str, list[int]]](lambda: {n: [0] * days for n in TOTALS})

    def take(day: Day) -> None:
        column = dates.index(day.date)
        for address, figures in day.tally.items():
            for name, numbers in sites[address].items():
                numbers[column] = getattr(figures, name)
        if day.is_incomplete:
            incomplete.append(day.date)

    await TrafficReader(records, scope, ["totals"]).days(dates, take)
    rows = [SiteTotals(key8=each.key8, slug=each.slug, **sites[each]) for each in sorted(sites)]
    return DailyTotals(dates=dates, incomplete=sorted(incomplete), sites=rows)
