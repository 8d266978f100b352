import argparse
import asyncio
import operator
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from loadtests.bench import console, costs, deploys, emulator, memory, servers, watch
from loadtests.bench.chart import chart
from loadtests.bench.content import fill_folder, fill_store
from loadtests.bench.rates import Row, rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("only", nargs="*", help="words from rows, or the names of other tables")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=1, help="of each run in a round")
    parser.add_argument("--chart", type=Path, help="where to write the SVG")
    parser.add_argument("--builds", type=Path, nargs=2, help="a site before and after an edit")
    options = parser.parse_args()

    def wanted(name: str) -> bool:
        return not options.only or any(word in name for word in options.only)

    with ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory()))
        data, root = scratch / "data", scratch / "root"
        fill_folder(root)
        asyncio.run(fill_store(data / "store"))
        (data / "collected").write_text(str(time.time()))  # The daily gc would share the core.

        print("| Work | Requests a second | Ratio (range) | Target |\n|---|---|---|---|")
        with servers.sitegate(data) as gateway:
            every = rows(gateway, root, running, scratch)
            chosen = [row for row in every if wanted("serving") or wanted(row.work)]
            rates = {row.work: measure(row, options.rounds, options.seconds) for row in chosen}
        if options.chart:
            options.chart.write_text(chart({k: v for k, v in rates.items() if "nginx" in v}))

        if wanted("memory"):
            print("\n| After | Peak memory | Target |\n|---|---|---|")
            with servers.sitegate(data) as gateway:
                for load, peak, target in memory.peaks(gateway):
                    show(load, f"{peak:.0f} MiB", verdict(f"{target} MiB", peak <= target))

        if wanted("costs"):
            print("\n| In a minute | Store requests |\n|---|---|")
            for site, calls in costs.in_a_minute(scratch):
                show(site, ", ".join(f"{name} {count}" for name, count in calls.items()) or "none")

        if wanted("emulator"):
            print("\n| The emulator's cost | Median | Target |\n|---|---|---|")
            for cost, took, target in emulator.costs(scratch / "project", options.rounds):
                show(cost, f"{took:.0f} ms", verdict(f"{target} ms", took <= target))

        if wanted("deploys"):
            print("\n| Deploy to MinIO | Seconds | Times as fast (range) |\n|---|---|---|")
            for cells in deploys.against_rclone(scratch, min(options.rounds, 3), options.builds):
                show(*cells)

        if wanted("notes"):
            print("\n| Publication | Seconds | Of a first one | Target |\n|---|---|---|---|")
            first, again = deploys.notes(scratch, min(options.rounds, 5))
            cells = f"{again:.2f}, at first {first:.2f}", f"**{again / first:.2f}**"
            show("5,000 notes, one changed", *cells, verdict("0.5", again <= first / 2))

        if wanted("round trips"):
            print(
                "\n| Deploy to MinIO | Round trips in a row | Reads | Writes |\n|---|---|---|---|"
            )
            for cells in deploys.requests_of_a_deploy(scratch):
                show(*cells)

        if wanted("purge"):
            print("\n| `purge --containing`, in 1 GiB | Time | Worker's peak |\n|---|---|---|")
            for cells in deploys.purge_by_content(scratch):
                show(*cells)

        if wanted("largest"):
            print("\n| Publication | Time | Command's peak | Worker's peak | Added to the store |")
            print("|---|---|---|---|---|")
            for cells in deploys.largest(scratch):
                show(*cells)

        if wanted("commands"):
            print("\n| Seconds | Embedded, 1,000 files | 10,000 | MinIO, 1,000 | 10,000 |")
            print("|---|---|---|---|---|")
            for cells in deploys.upkeep(scratch):
                show(*cells)

        if wanted("console"):
            print("\n| Seconds | Embedded, few | Many | MinIO, few | Many |\n|---|---|---|---|---|")
            for cells in console.timings(scratch / "console", min(options.rounds, 5)):
                show(*cells)

        if wanted("watch"):
            print("\n| With `--watch` | Median (range) | Target |\n|---|---|---|")
            delays = watch.delays(scratch / "watch", options.rounds)
            show(
                f"From a save to the browser, with {watch.FILES:,} files",
                f"{median(delays):.2f} s ({min(delays):.2f} to {max(delays):.2f})",
                verdict("1 s", median(delays) <= 1),
            )


def measure(row: Row, rounds: int, seconds: int) -> dict[str, float]:
    loads = row.loads()
    for name, load in loads.items():
        load.run(1 if name in servers.PEERS else row.warm_up)
    results = []
    for number in range(rounds * row.repeats):
        order = reversed(loads) if number % 2 else loads  # In this way, drift favours nobody.
        results.append({name: loads[name].run(seconds) for name in order})
    rates = [{name: runs[name].requests_a_second for name in loads} for runs in results]
    compare(row.work, rates, row.target, operator.ge)
    if row.bytes_target:
        sizes = [{name: runs[name].bytes_a_response for name in loads} for runs in results]
        compare(
            "Its bytes in a response, where less is better", sizes, row.bytes_target, operator.le
        )
    return medians(rates)


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {name: median(figures[name] for figures in rounds) for name in rounds[0]}


def compare(
    work: str,
    rounds: list[dict[str, float]],
    target: float | None,
    meets: Callable[[float, float], bool],
) -> None:
    ours, peer, *_ = rounds[0]
    ratios = [figures[ours] / figures[peer] for figures in rounds]
    show(
        work,
        ", ".join(f"{name} {figure:,.0f}" for name, figure in medians(rounds).items()),
        f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
        verdict(f"{target} of {peer}", meets(median(ratios), target)) if target else "",
    )


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


main()
