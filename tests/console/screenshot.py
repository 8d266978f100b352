"""`make screenshot`: the README's picture of the console, with a made-up site and visits."""

import asyncio
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gateway.publishing.access.tokens import Tokens, digest_of
from gateway.site.traffic import Hit
from gateway.storage.embedded.store import EmbeddedStore
from gateway.versions.direct import StoreRecords
from tests.support.browser import chromium
from tests.support.processes import ServerProcess
from tests.support.sites import OwnedSite, publish
from tests.support.traffic import DAY, record, view

PICTURE = Path(__file__).parents[2] / "docs/console.png"
PAGES = ["", "install/", "guide/", "guide/deploy/", "api/", "faq/"]
MISSING = ["favicon.ico", "guide/setup/", "robots.txt", "v1/api/", "wp-login.php", "faq.html"]


async def fill(path):
    dice = random.Random(1)
    async with EmbeddedStore.open(path) as store:
        records = StoreRecords(store)
        site = OwnedSite(records, digest_of(await Tokens(records).mint(trusted=True)))
        await publish(site, {"index.html": b'<a href="/guide/">Guide</a>'})
        for days_ago in range(30):
            await record(store, visits(site.address, days_ago, dice), days_ago, size=38_000)


def visits(address, days_ago, dice):
    """Yields a day's hits. They grow over the weeks, and fall at weekends."""

    def popular(paths, count):
        return dice.choices(paths, [1 / (rank + 1) for rank in range(len(paths))], k=count)

    is_weekend = time.gmtime(time.time() - days_ago * DAY).tm_wday >= 5
    views = round(dice.uniform(2000, 2800) * 0.99**days_ago * (0.45 if is_weekend else 1))
    yield from (view(address, path) for path in popular(PAGES, views))
    yield from (Hit(address, path, 404) for path in popular(MISSING, views // 40))
    yield from [Hit(address, "site.css", 200)] * 2 * views


def main():
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        asyncio.run(fill(data / "store"))
        with closing(ServerProcess(data)) as server:
            server.wait_until_listening()
            console = ServerProcess(data, "--no-browser", verb="console")
            with closing(console), chromium() as browser:
                page = browser.new_page(viewport={"width": 1040, "height": 864})
                page.goto(console.site_url())
                page.get_by_role("link", name="docs").click()
                page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
