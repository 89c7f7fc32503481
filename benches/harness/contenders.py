"""ferry and its installed peers, and the command that launches each."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
FERRY = "ferry"
FLAVOURS = ["allocate", "create", "dynamic"]


@dataclass(frozen=True)
class Site:
    """Where the ranks run: on the user's `hosts`, on the two test hosts, or on this one."""

    tcp: bool = False
    hosts: str | None = None
    ofi: bool = False
    """Whether ferry crosses hosts by libfabric: its tcp provider, on the test hosts."""

    def __str__(self) -> str:
        return self.hosts or ("two test hosts" if self.tcp else "one host")


@dataclass(frozen=True)
class OpenMpi:
    name: str
    site: Site
    osc: str | None
    """The value of the MCA parameter; with None, Open MPI chooses."""
    prefix: str = ""
    """Where Open MPI 5 is. Debian's 4.1 has none."""
    plugin: Path | None = None

    def tool(self, name: str) -> str:
        return f"{self.prefix}/bin/{name}" if self.prefix else f"{name}.openmpi"

    def launch(self, ranks: int, bind: bool) -> list[str]:
        launch = [str(PROJECT / "scripts/launch")]
        launch += ["--plugin", str(self.plugin.resolve())] if self.plugin else []
        if self.site.hosts:
            # No transport is named, so that each contender uses the best that the hosts have.
            launch += ["--hosts", self.site.hosts, self.tool("mpirun")]
        elif self.site.tcp:
            launch = [str(PROJECT / "scripts/two-hosts"), *launch, "--hosts", "alpha,beta"]
            launch += ["--btl", "self,tcp" if ranks == 2 else "self,vader,tcp", self.tool("mpirun")]
            launch += ["-x", "UCX_TLS=self,tcp", "-x", "UCX_NET_DEVICES=eth0"]
        else:
            launch += ["--btl", "self,vader", self.tool("mpirun"), "-x", "UCX_TLS=self,sm"]
        # Each test host would bind its first rank to the same core.
        launch += ["-n", str(ranks), "--bind-to", "core" if bind and not self.site.tcp else "none"]
        if self.osc:
            launch += ["--mca", "osc", self.osc]
        if self.osc == FERRY and self.site.ofi:
            launch += ["--mca", "osc_ferry_transports", "shm,ofi"]
            launch += [] if self.site.hosts else ["-x", "FI_PROVIDER=tcp"]
            for name in filter(lambda name: name.startswith("FI_"), os.environ):
                launch += ["-x", name]
        if self.osc == "ucx":
            launch += ["--mca", "opal_common_ucx_tls", "any"]
            launch += ["--mca", "opal_common_ucx_devices", "any"]
        return launch

    def serves(self, flavour: str) -> bool:
        return self.osc != "sm" or flavour == "allocate"


@dataclass(frozen=True)
class Mpich:
    name: str
    site: Site

    def tool(self, name: str) -> str:
        return f"{name}.mpich"

    def launch(self, ranks: int, bind: bool) -> list[str]:
        launch = [self.tool("mpirun"), "-n", str(ranks), "-bind-to", "core" if bind else "none"]
        if self.site.hosts:
            return [*launch, "-hosts", self.site.hosts, "-ppn", "1"]
        return [*launch, "-env", "UCX_TLS", "self,sm"]

    def serves(self, flavour: str) -> bool:
        return True


Contender = OpenMpi | Mpich


def ferry(site: Site, plugin: Path) -> OpenMpi:
    return OpenMpi(FERRY, site, "ferry", plugin=plugin)


def peers(site: Site) -> list[Contender]:
    """Debian's Open MPI 4.1 and MPICH, and Open MPI 5 if OMPI5 names its prefix."""
    if site.hosts:
        in_4, in_5 = ["rdma", "ucx", "pt2pt"], ["rdma", "ucx"]
    elif site.tcp:
        in_4, in_5 = ["pt2pt", "ucx"], ["rdma", "ucx"]
    else:
        in_4, in_5 = ["sm", "rdma", "ucx", "pt2pt"], ["sm", "rdma", "ucx"]
    found: list[Contender] = [OpenMpi(f"4.1/{osc}", site, osc) for osc in in_4]
    if prefix := os.environ.get("OMPI5"):
        found += [OpenMpi(f"5.0/{osc}", site, osc, prefix) for osc in in_5]
    if shutil.which("mpicc.mpich") and not site.tcp:
        found.append(Mpich("mpich", site))
    return found
