"""Runs the model-checked random program on every route, with threads, window churn and faults.

It fails on a wrong byte, a hang or growth. Every case runs at least once, however short the time.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO

from plan import OPEN_MPIS, PROJECT, ROUTES, TRIALS, Case
from verdict import Verdict


def follow(output: IO[str], log: IO[str], verdict: Verdict) -> bool:
    """Reads until the job ends or its verdict is settled. Returns false if it hangs first."""
    lines: SimpleQueue[str] = SimpleQueue()

    def pump() -> None:
        for line in output:
            # Open MPI 5.0 ends its own messages with a null character.
            text = line.replace("\0", "")
            log.write(text)
            if text:
                lines.put(text)
        lines.put("")

    threading.Thread(target=pump, daemon=True).start()
    patience, last_progress = verdict.case.route.patience, time.monotonic()
    with suppress(Empty):
        while line := lines.get(timeout=max(0, last_progress + patience - time.monotonic())):
            if verdict.read(line):
                last_progress = time.monotonic()
            if verdict.is_settled():
                break
        return True
    return False


def run(case: Case, seed: int, seconds: int, log: Path) -> tuple[Verdict, list[str]]:
    verdict = Verdict(case, seed)
    # timeout(1) passes a signal on to the whole job, and follows it up.
    command = ["timeout", "--kill-after=5", "0", *case.command(seed, seconds)]
    # Test hosts always have the same names and process ids, so their session folders would collide.
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    job = subprocess.Popen(
        command,
        env={**os.environ, "TMPDIR": scratch.name},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert job.stdout
    try:
        has_hung = not follow(job.stdout, log.open("w", buffering=1), verdict)
        # Lets a job that is ending anyway finish its last message.
        with suppress(subprocess.TimeoutExpired):
            job.wait(1 if has_hung or verdict.is_settled() else case.route.patience)
    finally:
        job.terminate()
        job.wait()
        scratch.cleanup()
    hang = [f"a hang: no progress for {case.route.patience} s"] if has_hung else []
    return verdict, hang + verdict.problems(job.returncode)


class Soak:
    def __init__(self, first_seed: int) -> None:
        self.seed = first_seed
        self.logs = Path(tempfile.mkdtemp(prefix="soak-", dir=PROJECT / "target"))
        self.verdicts: list[Verdict] = []
        self.failures: list[str] = []

    def fill(self, case: Case, seconds: float) -> None:
        """Churn lasts for the time. Jobs that lose a rank are short, so they are repeated."""
        deadline = time.monotonic() + seconds
        while self.run_job(case, round(seconds)) and case.trial.loses_a_rank:
            if time.monotonic() >= deadline:
                break

    def run_job(self, case: Case, seconds: int) -> bool:
        seed, self.seed = self.seed, self.seed + 1
        log = self.logs / f"{seed}.log"
        verdict, problems = run(case, seed, seconds, log)
        self.verdicts.append(verdict)
        outcome = f"{verdict.windows.total():5} windows  {'FAILED' if problems else 'ok'}"
        print(f"{case!s:36} seed {seed:<8}{outcome}", flush=True)
        if problems:
            repeat = f"scripts/soak --open-mpi {case.open_mpi_name} --route {case.route_name}"
            repeat += f" --trial {case.trial_name} --seed {seed} {max(seconds, 1) / 60:.2f}"
            details = "".join(f"\n    {line}" for line in [*problems, f"log: {log}"])
            self.failures.append(f"FAILED: {case}{details}\n    repeat: {repeat}")
            print(self.failures[-1], flush=True)
        return not problems

    def summarise(self, minutes: float) -> None:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "none"

        windows = Counter(
            flavor.lower() for job in self.verdicts for flavor, _ in job.windows.elements()
        )
        churns = [job for job in self.verdicts if not job.case.trial.loses_a_rank]
        judged = sum(job.can_judge_growth() for job in churns)
        print(f"\n{len(self.verdicts)} jobs in {minutes:.1f} minutes; logs in {self.logs}")
        print(f"windows: {listed(windows)}")
        print(f"faults: {listed(sum((job.injected for job in self.verdicts), Counter()))}")
        print(f"growth: judged in {judged} of {len(churns)} churn jobs; any others were too short")
        print(*self.failures or ["passed"], sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--open-mpi", choices=OPEN_MPIS, action="append", help="default: all")
    parser.add_argument("--route", choices=ROUTES, action="append", help="default: all")
    parser.add_argument("--trial", choices=TRIALS, action="append", help="default: all")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="of the first job"
    )
    options = parser.parse_args()
    names = product(options.open_mpi or OPEN_MPIS, options.route or ROUTES, options.trial or TRIALS)
    cases = [case for name in names if (case := Case(*name)).is_possible()]
    if not 0 < options.minutes < 10**6 or not 0 <= options.seed < 2**32:
        parser.error("the minutes must be positive, and the seed from 0 to 4294967295")
    if not cases:
        parser.error("no chosen route can suffer the faults of a chosen trial")

    # Unwinding ends the job that is running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    soak, began = Soak(options.seed), time.monotonic()
    try:
        for index, case in enumerate(cases):
            left = max(0, began + 60 * options.minutes - time.monotonic())
            share = case.trial.weight / sum(later.trial.weight for later in cases[index:])
            soak.fill(case, left * share)
    except KeyboardInterrupt:
        soak.failures.append("interrupted")
    soak.summarise((time.monotonic() - began) / 60)
    sys.exit(bool(soak.failures))


if __name__ == "__main__":
    main()
