"""Runs ferry beside every installed peer: put, get and accumulate, from 1 byte to 16 MiB.

Writes tables, CSV and plots of latency and bandwidth against size, and lists the cliffs in ferry's
curves. A point counts only if every byte arrived. Fails if one of ferry's jobs does.
"""

import argparse
import re
from collections import defaultdict
from itertools import product
from statistics import geometric_mean, median

from . import jobs, plots, units
from .comparison import (
    Comparison,
    common_options,
    positive,
    run_command,
    table,
    with_progress,
)
from .contenders import FERRY, FLAVOURS
from .curves import MEASURES, OPERATIONS, Chart, Curve, Results, cliffs, medians


def byte_count(text: str) -> int:
    match = re.fullmatch(r"(\d+)([KM]?)", text)
    count = int(match[1]) << {"": 0, "K": 10, "M": 20}[match[2]] if match else 0
    if not 0 < count <= 1 << 30:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size from 1 to 1024M, such as 4K")
    return count


def sizes_between(smallest: int, largest: int, steps: int) -> list[int]:
    """Spaced evenly on a log scale, and in whole doubles from 8 bytes on."""
    spaced = (round(2 ** (step / steps)) for step in range(30 * steps))
    rounded = (size if size < 8 else size // 8 * 8 for size in spaced)
    return sorted({smallest, largest, *(size for size in rounded if smallest < size < largest)})


def measure(
    comparison: Comparison, flavours: list[str], operations: list[str], sizes: list[int]
) -> tuple[Results, str]:
    """Also returns the transports that ferry used."""
    results: Results = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    transports, hopeless = "no transport", set()
    turns = product(range(1, comparison.rounds + 1), flavours, comparison.field)
    plan = [(number, flavour, who) for number, flavour, who in turns if who.serves(flavour)]
    for _, flavour, who in with_progress(plan, lambda t: f"round {t[0]}, {t[1]}, {t[2].name}"):
        if (flavour, who) in hopeless:
            continue
        program: jobs.Words = [comparison.program(who, "sweep"), flavour, ",".join(operations)]
        job = jobs.run(who, [*program, *sizes], seconds=40 + len(sizes) * len(operations))
        if who.name == FERRY:
            transports = job.fields.get("ferry_transports", transports)
        if job.fault:
            comparison.note_fault(who, flavour, job.fault, job)
        if not job.figures:
            hopeless.add((flavour, who))
        for point, nanoseconds in job.figures.items():
            operation, kind, size = point.split("/")
            results[Chart(flavour, operation, kind)][who.name][int(size)].append(nanoseconds)
    return dict(results), transports


def speedups(curves: dict[str, Curve]) -> dict[int, float]:
    """The best peer's time over ferry's, at each size where both have one."""
    peers = [medians(curve) for name, curve in curves.items() if name != FERRY]
    return {
        size: min(times) / time
        for size, time in medians(curves.get(FERRY, {})).items()
        if (times := [peer[size] for peer in peers if size in peer])
    }


def full_table(chart: Chart, curves: dict[str, Curve]) -> str:
    columns, gains = [medians(curve) for curve in curves.values()], speedups(curves)
    rows = [
        [
            units.size(size),
            *(chart.format(chart.value(size, c[size])) if size in c else "-" for c in columns),
            f"{gains[size]:.2f}×" if size in gains else "-",
        ]
        for size in sorted({size for column in columns for size in column})
    ]
    return f"## {chart}\n\n{table(rows, ['size', *curves, 'speed-up'])}\n"


def summary(results: Results) -> str:
    rows = []
    for flavour, operation in dict.fromkeys(chart[:2] for chart in results):
        row = [flavour, operation]
        for kind in MEASURES:
            chart = Chart(flavour, operation, kind)
            curves = results.get(chart, {})
            times, gains = medians(curves.get(FERRY, {})), speedups(curves)
            end = (min if kind == "latency" else max)(times, default=0)
            worst = min(gains, key=gains.__getitem__, default=0)
            row += [
                f"{chart.format(chart.value(end, times[end]))} at {units.size(end)}"
                if end
                else "-",
                f"{geometric_mean(gains.values()):.2f}×" if gains else "-",
                f"{gains[worst]:.2f}× at {units.size(worst)}" if gains else "-",
            ]
        rows.append(row)
    headers = ["window", "operation", "latency", "mean", "worst", "bandwidth", "mean", "worst"]
    return table(rows, headers, labels=2) if rows else "No job gave a figure."


def cliff_list(results: Results) -> str:
    """A cliff that most peers share is the machine's, such as the end of a cache, and comes last."""
    ferrys: list[str] = []
    machines: list[str] = []
    for chart, curves in results.items():
        own = curves.get(FERRY, {})
        peers = [curve for name, curve in curves.items() if name != FERRY]
        for cliff in cliffs(own):
            ends = " to ".join(
                f"{units.duration(median(own[s]))} for {units.size(s)}" for s in cliff
            )
            sharers = sum(cliff in cliffs(curve) for curve in peers)
            line = f"- {chart}: {ends}" + f" ({sharers} of {len(peers)} peers too)" * (sharers > 0)
            (machines if 2 * sharers > len(peers) else ferrys).append(line)
    shared = "\n\nMost peers have these as well:\n\n" + "\n".join(machines) if machines else ""
    return ("\n".join(ferrys) or "None of its own.") + shared


def write_files(comparison: Comparison, results: Results, flavours: list[str]) -> None:
    headers = ["window", "operation", "measure", "contender", "bytes", "rounds"]
    comparison.write_csv(
        [*headers, "median_ns", "min_ns", "max_ns", "megabytes_per_second"],
        (
            [*chart, name, size, len(curve[size])]
            + [f"{x:.1f}" for x in (time, min(curve[size]), max(curve[size]), 1e3 * size / time)]
            for chart, curves in results.items()
            for name, curve in curves.items()
            for size, time in medians(curve).items()
        ),
    )
    tables = (full_table(chart, curves) for chart, curves in results.items())
    (comparison.folder / "tables.md").write_text("\n".join(tables))
    for flavour in flavours:
        title = f"{flavour} window on {comparison.site}"
        plots.draw(results, flavour, title, comparison.folder / f"{flavour}.svg")


def main() -> None:
    parser = common_options("compare", __doc__)
    add = parser.add_argument
    add("--flavour", choices=FLAVOURS, action="append", help="only this kind of window; repeatable")
    add("--operation", choices=OPERATIONS, action="append", help="only this one; repeatable")
    add("--min-size", type=byte_count, default="1", help="in bytes, K or M (default: 1)")
    add("--max-size", type=byte_count, default="16M", help="(default: 16M)")
    add("--steps", type=positive, default=1, help="sizes per doubling (default: 1)")
    options = parser.parse_args()
    if options.min_size > options.max_size:
        parser.error("--min-size is above --max-size")
    comparison = Comparison(parser, options)
    flavours = options.flavour or FLAVOURS
    sizes = sizes_between(options.min_size, options.max_size, options.steps)

    results, transports = measure(comparison, flavours, options.operation or OPERATIONS, sizes)
    write_files(comparison, results, flavours)
    key = "Mean (geometric) and worst are of the best peer's time over ferry's, at each size."
    title = f"# ferry over {transports}, on {comparison.site}"
    caution = ["With one round, noise also looks like a cliff."] * (comparison.rounds == 1)
    comparison.finish(
        [title, summary(results), key, "## Cliffs in ferry", *caution, cliff_list(results)]
    )


if __name__ == "__main__":
    run_command(main)
