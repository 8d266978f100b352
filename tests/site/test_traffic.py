import random
import tracemalloc

from gateway.site.keys import Address
from gateway.site.traffic import Hit, Tally, most_frequent
from tests.support.traffic import view

FLOODED, QUIET = Address("abcd1234", "flooded"), Address("abcd1234", "quiet")


def test_a_flood_of_missing_paths_keeps_the_totals_and_the_frequent_paths_in_little_memory():
    tally = Tally()
    tally.count(view(QUIET, "rare"), 1, 0)
    tracemalloc.start()
    for number in range(40_000):
        path = f"{number}{'😀' * 300}" if number % 1000 else "favicon.ico"
        tally.count(Hit(FLOODED, path, 404), 1, 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    site = tally[FLOODED]
    assert (site.requests, site.not_found, site.bytes) == (40_000, 40_000, 80_000)
    assert most_frequent(site.missing, 1) == {"favicon.ico": 40}
    assert (tally[QUIET].pages, peak < 10 * 2**20) == ({"rare": 1}, True)


def test_each_of_very_many_sites_keeps_its_top_page():
    tally, dice = Tally(), random.Random(0)
    sites = [Address(f"{number:08}", "site") for number in range(10_000)]
    for site in sites:
        tally.count(view(site, "top"), 5, 0)
    for number in range(100_000):
        tally.count(view(dice.choice(sites), f"page/{number}"), 1, 0)
    assert sum(len(site.pages) for site in tally.values()) < 100_000
    assert all(site.pages["top"] == 5 for site in tally.values())
