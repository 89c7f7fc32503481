"""What the soak runs: each trial, on each route that it suits, on each Open MPI."""

import os
from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
RANKS = 4


@dataclass(frozen=True)
class OpenMpi:
    mpirun: str
    # The program is linked against Debian's library, whose ABI 5.0 shares.
    library_path: str = ""


OMPI5 = os.environ["OMPI5"]
OPEN_MPIS = {
    "4.1": OpenMpi("mpirun.openmpi"),
    "5.0": OpenMpi(f"{OMPI5}/bin/mpirun", f"{OMPI5}/lib"),
}


@dataclass(frozen=True)
class Route:
    # What ferry_transports must say.
    transports: str
    # Those of the trials' faults that it can suffer.
    faults: frozenset[str]
    parameters: dict[str, str] = field(default_factory=dict)
    # The command that mpirun runs under, and the hosts that it makes.
    rig: tuple[str, ...] = ()
    hosts: str = ""
    # Goes between the rig and mpirun, and prints "injected packet-loss COUNT" at the end.
    packet_loser: tuple[str, ...] = ()
    # A job that finishes no window for this many seconds has hung.
    patience: int = 60


ANYWHERE = frozenset({"allocation", "kill"})
OVER_TCP = ANYWHERE | {"connection", "reset", "refusal"}
ROUTES = {
    "shm": Route("shm", ANYWHERE),
    "shm-no-single-copy": Route("shm", ANYWHERE, {"osc_ferry_single_copy": "0"}),
    "loopback": Route(
        "tcp", OVER_TCP, {"osc_ferry_transports": "tcp", "osc_ferry_tcp_if_include": "lo"}
    ),
    "two-hosts": Route(
        "shm,tcp",
        OVER_TCP | {"packet-loss"},
        {"btl_tcp_if_include": "eth0"},
        rig=(f"{PROJECT}/scripts/two-hosts",),
        hosts="alpha:2,beta:2",
        packet_loser=(f"{PROJECT}/mpi-tests/soak/lose-packets",),
    ),
    "ofi": Route(
        "shm,ofi",
        ANYWHERE,
        {"osc_ferry_transports": "shm,ofi", "btl_tcp_if_include": "eth0"},
        rig=("env", "FI_PROVIDER=tcp", f"{PROJECT}/scripts/two-hosts"),
        hosts="alpha:2,beta:2",
    ),
    "verbs": Route(
        "shm,verbs",
        ANYWHERE | {"registration", "packet-loss"},
        {"osc_ferry_transports": "shm,verbs"},
        rig=("env", "RDMA_GUEST_TIMEOUT=0", f"{PROJECT}/scripts/rdma-guest", "--hosts", "2", "--"),
        hosts="node0:2,node1:2",
        packet_loser=(f"{PROJECT}/mpi-tests/soak/lose-rdma-packets",),
        patience=300,
    ),
}


@dataclass(frozen=True)
class Trial:
    faults: frozenset[str]
    threads: int
    # Its part of the time.
    weight: int
    loses_a_rank: bool = False


TRIALS = {
    "calm": Trial(frozenset(), threads=1, weight=6),
    "faults": Trial(frozenset({"allocation", "registration", "connection"}), threads=3, weight=12),
    "packet-loss": Trial(frozenset({"packet-loss"}), threads=3, weight=8),
    "kill": Trial(frozenset({"kill"}), threads=3, weight=2, loses_a_rank=True),
    "reset": Trial(frozenset({"reset"}), threads=3, weight=2, loses_a_rank=True),
    "refusal": Trial(frozenset({"refusal"}), threads=1, weight=1, loses_a_rank=True),
}


@dataclass(frozen=True)
class Case:
    open_mpi_name: str
    route_name: str
    trial_name: str

    def __str__(self) -> str:
        return f"{self.open_mpi_name} {self.route_name} {self.trial_name}"

    @property
    def route(self) -> Route:
        return ROUTES[self.route_name]

    @property
    def trial(self) -> Trial:
        return TRIALS[self.trial_name]

    @property
    def faults(self) -> frozenset[str]:
        return self.trial.faults & self.route.faults

    def is_possible(self) -> bool:
        return bool(self.faults) or not self.trial.faults

    def command(self, seed: int, seconds: int) -> list[str]:
        open_mpi, route = OPEN_MPIS[self.open_mpi_name], self.route
        command = [*route.rig, *(route.packet_loser if "packet-loss" in self.faults else ())]
        command += [f"{PROJECT}/scripts/launch", "--plugin", f"{PROJECT}/target/plugin"]
        command += ["--btl", "self,vader,tcp" if route.hosts else "self,vader"]
        command += ["--hosts", route.hosts] if route.hosts else []
        command += ["--survive"] if self.trial.loses_a_rank else []
        command += [open_mpi.mpirun, "--bind-to", "none", "-n", str(RANKS)]
        for name, value in self.environment(seed).items():
            command += ["-x", f"{name}={value}"]
        command.append(f"{PROJECT}/target/debug/random_program_matches_model")
        if self.trial.loses_a_rank:
            return [*command, "until-lost", str(seed), str(self.trial.threads)]
        return [*command, "churn", str(seed), str(self.trial.threads), str(seconds)]

    def environment(self, seed: int) -> dict[str, str]:
        open_mpi = OPEN_MPIS[self.open_mpi_name]
        parameters = {
            "osc": "ferry",
            # On 5.0 it leaks about 5 KiB for each communicator that spans hosts.
            "coll": "^han",
            "mpi_yield_when_idle": "1",
            **self.route.parameters,
        }
        environment = {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
        if open_mpi.library_path:
            environment["LD_LIBRARY_PATH"] = open_mpi.library_path
        if self.faults:
            environment["LD_PRELOAD"] = f"{PROJECT}/target/soak-faults.so"
            environment["SOAK_FAULTS"] = ",".join(sorted(self.faults))
            environment["SOAK_SEED"] = str(seed)
            environment["SOAK_VICTIM"] = str(victim(seed))
        return environment


def victim(seed: int) -> int:
    return seed % RANKS
