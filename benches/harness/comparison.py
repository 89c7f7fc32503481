"""What `compare`, `apps` and `scale` have in common: their options, and a folder of results."""

import argparse
import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tabulate import tabulate
from tqdm import tqdm

from . import contenders, jobs
from .contenders import FERRY, PROJECT, Contender, Site

PROGRAMS = PROJECT / "benches/programs"
Item = TypeVar("Item")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def host_list(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*(,\w[\w.-]*)+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not two or more host names, such as a,b")
    return text


def common_options(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        command, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, add_site = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_site("--tcp", action="store_true", help="run on the two test hosts of scripts/two-hosts")
    add_site("--hosts", type=host_list, metavar="A,B", help="run there, with any transport")
    add("--ofi", action="store_true", help="cross hosts by libfabric; on the test hosts by default")
    add("--peer", action="append", help="only this peer, such as 4.1/sm, or none; repeatable")
    add("--rounds", type=positive, default=3, help="take the median of this many (default: 3)")
    add("--plugin", type=Path, help="folder holding mca_osc_ferry.so (default: build it)")
    add("--output", type=Path, help="a new or empty folder (default: one in target/bench)")
    return parser


def table(rows: Iterable[Sequence[str]], headers: Sequence[str], labels: int = 1) -> str:
    """Markdown. The first `labels` columns are text, and the others figures."""
    align = ["left"] * labels + ["right"] * (len(headers) - labels)
    return str(tabulate(rows, headers, "pipe", colalign=align, disable_numparse=True))


class Comparison:
    """One run of a command. Its folder also holds the programs, so that other hosts find them."""

    def __init__(self, parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
        self.site = Site(
            options.tcp or (options.ofi and not options.hosts), options.hosts, options.ofi
        )
        self.rounds: int = options.rounds
        self.peers = chosen_peers(parser, self.site, options.peer)
        default = PROJECT / "target/bench" / time.strftime(f"{parser.prog}-%Y%m%d-%H%M%S")
        self.folder: Path = (options.output or default).resolve()
        if options.plugin and not (options.plugin / "mca_osc_ferry.so").is_file():
            parser.error(f"{options.plugin} holds no mca_osc_ferry.so")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                parser.error(f"{self.folder} is not empty")
            (self.folder / "programs").mkdir()
        except OSError as error:
            parser.error(f"cannot write to {self.folder}: {error.strerror}")
        if not options.plugin:
            print("building ferry", file=sys.stderr)
            subprocess.run([PROJECT / "scripts/build"], check=True)
        self.ferry = contenders.ferry(self.site, options.plugin or PROJECT / "target/plugin")
        self.field = [self.ferry, *self.peers]
        self.faults: dict[tuple[str, str], str] = {}
        self.built: dict[tuple[str, str], Path] = {}

    def build(self, compiler: str, name: str, arguments: jobs.Words) -> Path:
        if (compiler, name) not in self.built:
            program = self.folder / "programs" / f"{len(self.built)}-{name}"
            self.built[compiler, name] = jobs.build(compiler, arguments, program)
        return self.built[compiler, name]

    def program(self, contender: Contender, name: str) -> Path:
        """One of benches/programs."""
        sources = [PROGRAMS / f"{stem}.c" for stem in (name, "bench", "usage")]
        return self.build(contender.tool("mpicc"), name, ["-pthread", *sources])

    def note_fault(self, contender: Contender, work: str, fault: str, job: jobs.Outcome) -> None:
        self.faults[contender.name, work] = fault
        with (self.folder / "faults.log").open("a") as log:
            print(f"=== {contender.name}, {work}: {fault}\n{job}", file=log)

    def write_csv(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        with (self.folder / "results.csv").open("w", newline="") as file:
            csv.writer(file).writerows([headers, *rows])

    def finish(self, sections: list[str]) -> None:
        """Prints and saves the report, and exits with a failure if ferry had one."""
        if self.faults:
            lines = (f"- {name}, {work}: {fault}" for (name, work), fault in self.faults.items())
            sections = [*sections, "## Failed jobs", "\n".join(lines), "See faults.log."]
        report = "\n\n".join(sections)
        (self.folder / "results.md").write_text(report + "\n")
        shutil.rmtree(self.folder / "programs")
        print(f"{report}\n\nThe results are in {self.folder}")
        sys.exit(any(name == FERRY for name, _ in self.faults))


def chosen_peers(
    parser: argparse.ArgumentParser, site: Site, names: list[str] | None
) -> list[Contender]:
    if (prefix := os.environ.get("OMPI5")) and not Path(prefix, "bin/mpirun").is_file():
        parser.error(f"OMPI5 is {prefix}, which holds no bin/mpirun")
    installed = contenders.peers(site)
    known = [peer.name for peer in installed]
    if unknown := set(names or []) - {*known, "none"}:
        parser.error(f"no peer {', '.join(sorted(unknown))} here; there are {', '.join(known)}")
    return [peer for peer in installed if names is None or peer.name in names]


def with_progress(items: Sequence[Item], label: Callable[[Item], str]) -> Iterator[Item]:
    """Shows a bar on a terminal, and otherwise a line for each item."""
    with tqdm(items, unit="job", leave=False, disable=None) as bar:
        for number, item in enumerate(bar, 1):
            if bar.disable:
                print(f"[{number}/{len(items)}] {label(item)}", file=sys.stderr)
            bar.set_postfix_str(label(item))
            yield item


def run_command(main: Callable[[], None]) -> None:
    """Ends without a traceback if interrupted, or if a tool is missing or fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
