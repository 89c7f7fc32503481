"""Measures how ferry's costs grow with windows, ranks, regions, blocks, requests and threads.

Also times long transfers beside memcpy, more ranks than cores beside the peers, and what ferry
costs a program that does not use it. Fails if one of ferry's jobs does; the figures are for the
reader to judge. --rounds applies to the items live, copy, crowd, waiters and bystander, and
--peer to crowd and waiters.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import median

from . import jobs, units
from .comparison import (
    Comparison,
    common_options,
    positive,
    run_command,
    table,
    with_progress,
)
from .contenders import FERRY, FLAVOURS, Contender

CORES = len(os.sched_getaffinity(0))
THREADS = min(max(CORES, 2), 8)
CROWD = 4 * CORES
MAPPED_AND_NOT = ["allocate", "create"]

Figures = dict[str, float]
Row = tuple[str, str, str, str]
"""What was measured, the figure to compare with, the figure, and the change between them."""


class Meter:
    """Runs the programs. A job that fails gives no figures, and is listed in the report."""

    def __init__(self, comparison: Comparison, cycles: int, ranks: list[int]) -> None:
        self.comparison, self.cycles, self.ranks = comparison, cycles, ranks
        self.records: list[list[object]] = []

    def once(
        self,
        name: str,
        *arguments: str | int,
        who: Contender | None = None,
        ranks: int = 2,
        seconds: int = 120,
    ) -> Figures:
        who = who or self.comparison.ferry
        work = f"{' '.join([name, *map(str, arguments)])} with {ranks} ranks"
        if (who.name, work) in self.comparison.faults:
            return {}
        limit = ["prlimit", "--nofile=1024"] if name == "live_windows" else []
        command: jobs.Words = [*limit, self.comparison.program(who, name), *arguments]
        job = jobs.run(who, command, seconds=seconds, ranks=ranks, bind=ranks == 2 <= CORES)
        if job.fault:
            self.comparison.note_fault(who, work, job.fault, job)
            return {}
        self.records += [[who.name, work, *figure] for figure in job.figures.items()]
        return job.figures

    def in_turn(self, *turns: Callable[[], Figures]) -> list[Figures]:
        """Each job's medians over the rounds. Taking turns spreads any drift over all of them."""
        samples: list[dict[str, list[float]]] = [defaultdict(list) for _ in turns]
        for _, (turn, sample) in product(range(self.comparison.rounds), zip(turns, samples)):
            for name, value in turn().items():
                sample[name].append(value)
        return [{name: median(values) for name, values in each.items()} for each in samples]


def compared(
    what: str, base: float, value: float, unit: Callable[[float], str] = units.duration
) -> Row:
    return what, unit(base), unit(value), units.ratio(value, base)


def live(meter: Meter) -> Iterator[Row]:
    for flavour in FLAVOURS:
        if got := meter.in_turn(partial(meter.once, "live_windows", flavour, 10_000))[0]:
            yield compared(flavour, got["first"], got["last"])


def churn(meter: Meter) -> Iterator[Row]:
    if got := meter.once("churn", meter.cycles, seconds=120 + meter.cycles // 2000):
        count = "{:.0f}".format
        kinds = {
            "heap": units.size,
            "resident": units.size,
            "mappings": count,
            "descriptors": count,
        }
        for what, unit in kinds.items():
            before, after = got[f"{what}/before"], got[f"{what}/after"]
            yield what, unit(before), unit(after), "+" * (after >= before) + unit(after - before)


def footprint(meter: Meter) -> Iterator[Row]:
    runs = {ranks: got for ranks in meter.ranks if (got := meter.once("footprint", ranks=ranks))}
    for flavour in FLAVOURS:
        fewer: tuple[int, float] | None = None
        for ranks, got in runs.items():
            heap, shared = got[f"{flavour}/heap"], got[f"{flavour}/shared"]
            change = (
                f"{(heap + shared - fewer[1]) / (ranks - fewer[0]):+.0f} B a peer" if fewer else ""
            )
            yield f"{flavour}, {ranks} ranks", units.size(heap), units.size(shared), change
            fewer = ranks, heap + shared


def growth(meter: Meter) -> Iterator[Row]:
    for what, flavour in [("regions", "dynamic"), *product(["blocks", "requests"], MAPPED_AND_NOT)]:
        few, many = (meter.once("growth", what, flavour, count) for count in (10_000, 100_000))
        if few and many:
            yield compared(f"{what}, {flavour}: time", few["time"], many["time"])
            yield compared(f"{what}, {flavour}: memory", few["memory"], many["memory"], units.size)


def threads(meter: Meter) -> Iterator[Row]:
    for flavour in MAPPED_AND_NOT:
        if got := meter.once("threads", flavour, ranks=THREADS + 1):
            for apart in ("targets", "windows"):
                yield compared(f"{flavour}, different {apart}", got["alone"], got[apart])


def copy(meter: Meter) -> Iterator[Row]:
    if got := meter.in_turn(partial(meter.once, "long_copy"))[0]:
        for operation in ("put", "get"):
            yield compared(operation, got[f"{operation}/memcpy"], got[f"{operation}/mpi"])


def beside_peers(meter: Meter, label: str, program: str, flavour: str, ranks: int) -> Iterator[Row]:
    run = partial(meter.once, program, flavour, ranks=ranks, seconds=20)
    turns = {
        who.name: partial(run, who=who) for who in meter.comparison.field if who.serves(flavour)
    }
    peers = dict(zip(turns, meter.in_turn(*turns.values())))
    for step, own in peers.pop(FERRY).items():
        if times := [(got[step], name) for name, got in peers.items() if step in got]:
            time, name = min(times)
            yield compared(f"{label}, {step} ({name})", time, own)
        else:
            yield f"{label}, {step}", "-", units.duration(own), "-"


def crowd(meter: Meter) -> Iterator[Row]:
    for flavour in MAPPED_AND_NOT:
        yield from beside_peers(meter, flavour, "crowd", flavour, CROWD)


def waiters(meter: Meter) -> Iterator[Row]:
    for count in (2, 4, 11):
        yield from beside_peers(meter, f"{count} waiters", "waiters", "create", count + 1)


def bystander(meter: Meter) -> Iterator[Row]:
    ferry = meter.comparison.ferry
    # Both load Open MPI's own components, as a user's job does.
    without, loaded, idle = meter.in_turn(
        partial(meter.once, "bystander", who=replace(ferry, name="4.1", osc="^ferry", plugin=None)),
        partial(meter.once, "bystander", who=replace(ferry, osc=None)),
        partial(meter.once, "bystander", *MAPPED_AND_NOT),
    )
    if without and loaded:
        yield compared("MPI_Init", without["init"], loaded["init"])
        yield compared("message latency, no window", without["latency"], loaded["latency"])
    for flavour in MAPPED_AND_NOT if idle else []:
        what = f"message latency, idle {flavour} window"
        yield compared(what, idle[f"{flavour}/without"], idle[f"{flavour}/with"])


ITEMS = {
    "live": (live, ["Creating 10,000 live windows, 1,024 descriptors", "first", "last"]),
    "churn": (churn, ["{cycles:,} create/free cycles", "before", "after"]),
    "footprint": (footprint, ["A small window, in each process", "heap", "shared"]),
    "growth": (growth, ["Ten times as many", "10,000", "100,000"]),
    "threads": (threads, ["A thread's fetch-and-add", "alone", f"one of {THREADS}"]),
    "copy": (copy, ["1 MiB, on an allocated window", "memcpy", FERRY]),
    "crowd": (crowd, [f"{CROWD} ranks; {CORES} cores on this host", "best peer", FERRY]),
    "waiters": (waiters, ["A lock changes hands", "best peer", FERRY]),
    "bystander": (bystander, ["ferry, or its idle window", "without", "with"]),
}


def main() -> None:
    parser = common_options("scale", __doc__)
    add = parser.add_argument
    add("--item", choices=ITEMS, action="append", help="only this one; repeatable")
    add("--cycles", type=positive, default=1_000_000, help="of churn (default: a million)")
    add(
        "--ranks",
        type=positive,
        nargs="+",
        default=[2, 8, 64],
        help="of footprint (default: 2 8 64)",
    )
    options = parser.parse_args()
    comparison = Comparison(parser, options)
    meter = Meter(comparison, options.cycles, sorted(set(options.ranks)))

    sections = [f"# How ferry scales on {comparison.site}"]
    for name in with_progress(list(dict.fromkeys(options.item or ITEMS)), str):
        measure, (title, *columns) = ITEMS[name]
        if rows := list(measure(meter)):
            sections.append(table(rows, [title.format(cycles=meter.cycles), *columns, "change"]))
    comparison.write_csv(["contender", "job", "figure", "value"], meter.records)
    comparison.finish(sections)


if __name__ == "__main__":
    run_command(main)
