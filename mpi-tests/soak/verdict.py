"""Reads what a job prints, and says what is wrong with it."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median

from plan import RANKS, Case, victim

FLAVORS = {"Create", "Allocate", "Dynamic", "CreateOnAllocMem", "DynamicOnAllocMem", "Shared"}
# By how much each may rise from one quarter of a job to the next. Memory is in KiB.
SLACK = {"descriptors": 0, "threads": 0, "mappings": 2, "heap": 64, "resident": 8192}
# In fewer, caches that are still filling would pass for leaks.
ROUNDS_TO_JUDGE_GROWTH = 40


def grows(samples: list[int], slack: int) -> bool:
    """A leak lifts all of each quarter above most of the last. Caches fill up, and bursts pass."""
    length = len(samples) // 4
    quarters = [samples[part * length :][:length] for part in range(4)]
    return all(min(later) - median(earlier) > slack for earlier, later in pairwise(quarters))


class Verdict:
    def __init__(self, case: Case, seed: int) -> None:
        self.case = case
        # A rank whose connections fail lives on, and must get an error like the others.
        self.survivors = set(range(RANKS)) - ({victim(seed)} if "kill" in case.faults else set())
        self.windows: Counter[tuple[str, str]] = Counter()
        self.injected: Counter[str] = Counter()
        self.usage: dict[tuple[str, str], list[int]] = defaultdict(list)
        self.refusals = 0
        self.losses: dict[int, str] = {}
        self.panics: set[str] = set()
        self.said_ok = False

    def read(self, line: str) -> bool:
        """Returns whether the line shows progress."""
        match line.split():
            case ["window", flavor, transports]:
                self.windows[flavor, transports] += 1
                return True
            case ["usage", rank, *pairs]:
                for name, value in (pair.split("=") for pair in pairs):
                    self.usage[rank, name].append(int(value))
            case ["injected", kind, count]:
                self.injected[kind] += int(count)
            case ["refused", *_]:
                self.refusals += 1
            case ["lost", rank, *error]:
                self.losses[int(rank)] = " ".join(error)
            case ["panic", *message]:
                self.panics.add(" ".join(message))
            case ["ok"]:
                self.said_ok = True
        return False

    def is_settled(self) -> bool:
        """Launchers need not finish a job that has lost a rank."""
        return self.case.trial.loses_a_rank and (
            bool(self.panics) or self.survivors <= self.losses.keys()
        )

    def can_judge_growth(self) -> bool:
        return min(map(len, self.usage.values()), default=0) >= ROUNDS_TO_JUDGE_GROWTH

    def problems(self, status: int) -> list[str]:
        if self.panics:
            return sorted(self.panics)
        found = (
            self.loss_problems() if self.case.trial.loses_a_rank else self.churn_problems(status)
        )
        for flavor, transports in self.windows:
            if transports != ("shm" if flavor == "Shared" else self.case.route.transports):
                found.append(f"a window of flavor {flavor} used {transports}")
        if self.refusals and not self.injected.total():
            found.append("a window was refused though no fault was injected")
        # The launcher may drop the last words of a killed rank.
        missed = self.case.faults - {"kill"} - set(+self.injected)
        return found + [f"no {kind} fault was injected" for kind in sorted(missed)]

    def loss_problems(self) -> list[str]:
        errors = {rank: self.losses.get(rank, "nothing") for rank in sorted(self.survivors)}
        return [
            f"rank {rank} should have lost a rank, and reported {error}"
            for rank, error in errors.items()
            if not (error.startswith("MPI_ERR_OTHER") and " is lost: " in error)
        ]

    def churn_problems(self, status: int) -> list[str]:
        if status != 0 or not self.said_ok:
            return [f"the job did not finish; its status is {status}"]
        unused = FLAVORS - {flavor for flavor, _ in self.windows}
        return [f"no window had flavor {flavor}" for flavor in sorted(unused)] + [
            f"growth on rank {rank}: {name} went from {samples[0]} to {samples[-1]}"
            for (rank, name), samples in sorted(self.usage.items())
            if self.can_judge_growth() and grows(samples, SLACK[name])
        ]
