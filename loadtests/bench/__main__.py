import argparse
import asyncio
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from loadtests.bench import emulator, memory, servers
from loadtests.bench.chart import chart
from loadtests.bench.content import FILES, SITE, fill_store
from loadtests.bench.rates import Row, rows
from tests.support.sites import write_folder


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument(
        "only", nargs="*", help="words from the rows to run, `memory` or `emulator`"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=1, help="of each run in a round")
    parser.add_argument("--chart", type=Path, help="where to write the SVG")
    options = parser.parse_args()

    def wanted(name: str) -> bool:
        return not options.only or any(word in name for word in options.only)

    with ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory()))
        data, root = scratch / "data", scratch / "root"
        write_folder(root / SITE.path.strip("/"), FILES)
        asyncio.run(fill_store(data / "store"))
        names = ("nginx", "Caddy", "StaticFiles")
        peers = {name: running.enter_context(servers.peer(name, root, scratch)) for name in names}

        print("| Work | Requests a second | Ratio (range) | Target |\n|---|---|---|---|")
        with servers.sitegate(data) as gateway:
            chosen = [row for row in rows(gateway, peers, running, scratch) if wanted(row.work)]
            rates = {row.work: measure(row, options.rounds, options.seconds) for row in chosen}
        if options.chart:
            options.chart.write_text(chart({k: v for k, v in rates.items() if "nginx" in v}))

        if wanted("memory"):
            print("\n| After | Peak memory | Target |\n|---|---|---|")
            with servers.sitegate(data) as gateway:
                for load, peak, target in memory.peaks(gateway):
                    show(load, f"{peak:.0f} MiB", verdict(f"{target} MiB", peak <= target))

        if wanted("emulator"):
            print("\n| The emulator's cost | Median | Target |\n|---|---|---|")
            for cost, took, target in emulator.costs(scratch / "project", options.rounds):
                show(cost, f"{took:.0f} ms", verdict(f"{target} ms", took <= target))


def measure(row: Row, rounds: int, seconds: int) -> dict[str, float]:
    loads = row.loads()
    ours, peer, *_ = loads
    for load in loads.values():
        load.rate(row.warm_up)
    results = []
    for number in range(rounds):
        order = reversed(loads) if number % 2 else loads  # so that drift favours nobody
        results.append({name: loads[name].rate(seconds) for name in order})
    rates = {name: median(result[name] for result in results) for name in loads}
    ratios = [result[ours] / result[peer] for result in results]
    show(
        row.work,
        ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items()),
        f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
        verdict(f"{row.target} of {peer}", median(ratios) >= row.target) if row.target else "",
    )
    return rates


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


main()
