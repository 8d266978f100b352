"""How long a saved file takes to show in Chromium, with `serve --watch`."""

import random
import time
from contextlib import closing
from pathlib import Path

from loadtests.bench.content import distinct_page
from tests.support.browser import chromium
from tests.support.processes import ServerProcess
from tests.support.sites import write_folder

FILES = 1000


def delays(scratch: Path, rounds: int) -> list[float]:
    pages = {f"{number % 20}/{number}.html": distinct_page(number) for number in range(1, FILES)}
    folder = write_folder(scratch / "site", pages | {"index.html": b"<h1>First</h1>"})
    server, dice, seconds = ServerProcess(scratch / "data", folder, "--watch"), random.Random(0), []
    with closing(server), chromium() as browser:
        page = browser.new_page()
        page.goto(server.site_url())
        for number in range(rounds):
            time.sleep(0.5 + dice.random())  # Saves fall anywhere between two polls.
            started = time.monotonic()
            (folder / "index.html").write_text(f'<h1>Next</h1><script>alert("{number}")</script>')
            # Playwright looks for an element only now and then, but hears of a dialog at once.
            dialog = page.wait_for_event("dialog")
            seconds.append(time.monotonic() - started)
            dialog.dismiss()
    return seconds
