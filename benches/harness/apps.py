"""Times NWChem, PETSc and two coarray programs on ferry and on each peer that runs them.

The time is rank 0's, from MPI_Init to MPI_Finalize. A run counts only if its answer is right. Fails
if one of ferry's jobs does.
"""

import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from . import jobs, units
from .comparison import (
    PROGRAMS,
    Comparison,
    common_options,
    positive,
    run_command,
    table,
    with_progress,
)
from .contenders import FERRY, PROJECT, Contender, OpenMpi

INPUTS = PROJECT / "mpi-tests/apps"
WATER_ENERGY = -76.42036914
PETSC_CAVITY = "petsc/*/share/petsc/examples/src/snes/tutorials/ex19.c"


@dataclass(frozen=True)
class Application:
    command: Callable[[Comparison, str], jobs.Words | None]
    """For Debian's "openmpi" or "mpich", or None if it is not installed for that one."""
    is_right: Callable[[str], bool]


def nwchem_command(_: Comparison, mpi: str) -> jobs.Words | None:
    program = shutil.which(f"nwchem.{mpi}")
    basis = "NWCHEM_BASIS_LIBRARY=/usr/share/nwchem/libraries/"
    return [basis, program, INPUTS / "h2o_dft.nw"] if program else None


def has_water_energy(output: str) -> bool:
    energy = re.search(r"Total DFT energy =\s*(-\d+\.\d+)", output)
    return energy is not None and abs(float(energy[1]) - WATER_ENERGY) < 1e-8


def coarray_command(comparison: Comparison, mpi: str) -> jobs.Words | None:
    compiler, library = f"mpif90.{mpi}", f"caf_{mpi}"
    ask = [compiler, f"-print-file-name=lib{library}.so"]
    if not shutil.which("gfortran") or not subprocess.check_output(ask).startswith(b"/"):
        return None
    arguments: jobs.Words = ["-fcoarray=lib", INPUTS / "caf_heat.f90", f"-l{library}"]
    return [comparison.build(compiler, "caf_heat", arguments)]


def petsc_command(comparison: Comparison, mpi: str) -> jobs.Words | None:
    """The driven cavity, by Newton's method. Debian builds PETSc only for Open MPI."""
    source = next(Path("/usr/share").glob(PETSC_CAVITY), None)
    if mpi != "openmpi" or source is None:
        return None
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "petsc"], text=True)
    program = comparison.build("mpicc.openmpi", "cavity", [source, *flags.split(), "-lm"])
    solver = "-da_refine 4 -lidvelocity 100 -grashof 1e3 -snes_converged_reason"
    return [program, *solver.split(), "-sf_type", "window", "-sf_window_flavor", "create"]


def burgers_command(_: Comparison, mpi: str) -> jobs.Words | None:
    """OpenCoarrays' solver of Burgers' equation."""
    found = Path("/usr/lib").glob(f"*/open-coarrays/{mpi}/bin/*/coarray_burgers_pde")
    return list(found)[:1] or None


APPLICATIONS = {
    "nwchem": Application(nwchem_command, has_water_energy),
    "coarrays": Application(coarray_command, lambda output: " bad=0\n" in output),
    "petsc": Application(petsc_command, lambda output: "Nonlinear solve converged" in output),
    "burgers": Application(burgers_command, lambda output: "Test passed" in output),
}


def command_for(comparison: Comparison, who: Contender, name: str) -> jobs.Words | None:
    command = APPLICATIONS[name].command(
        comparison, "openmpi" if isinstance(who, OpenMpi) else "mpich"
    )
    if command is None:
        return None
    arguments: jobs.Words = ["-shared", "-fPIC", PROGRAMS / "stopwatch.c"]
    settings = [f"LD_PRELOAD={comparison.build(who.tool('mpicc'), 'stopwatch.so', arguments)}"]
    if isinstance(who, OpenMpi) and who.prefix:
        # Debian's programs run on Open MPI 5, which has the same ABI.
        settings.append(f"LD_LIBRARY_PATH={who.prefix}/lib")
    return ["env", *settings, *command]


def main() -> None:
    parser = common_options("apps", __doc__)
    add = parser.add_argument
    add("--app", choices=APPLICATIONS, action="append", help="only this one; repeatable")
    add("--ranks", type=positive, default=2, help="(default: 2)")
    add("--timeout", type=positive, default=60, help="seconds for one job (default: 60)")
    options = parser.parse_args()
    comparison = Comparison(parser, options)
    names = list(dict.fromkeys(options.app or APPLICATIONS))

    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    plan = list(product(range(1, comparison.rounds + 1), names, comparison.field))
    for _, name, who in with_progress(plan, lambda t: f"round {t[0]}, {t[1]}, {t[2].name}"):
        if (who.name, name) in comparison.faults or not (
            command := command_for(comparison, who, name)
        ):
            continue
        with tempfile.TemporaryDirectory(dir=comparison.folder) as scratch:
            job = jobs.run(
                who, command, seconds=options.timeout, ranks=options.ranks, folder=Path(scratch)
            )
        is_right = APPLICATIONS[name].is_right(job.stdout) and "seconds" in job.figures
        if fault := job.fault or (None if is_right else "no right answer"):
            comparison.note_fault(who, name, fault, job)
        else:
            seconds[name, who.name].append(job.figures["seconds"])

    def entry(name: str, who: str) -> str:
        if (who, name) in comparison.faults:
            return "failed"
        times = seconds.get((name, who))
        return units.duration(1e9 * median(times)) if times else "not installed"

    def speedup(name: str) -> str:
        times = {
            who: median(runs)
            for (app, who), runs in seconds.items()
            if app == name and (who, name) not in comparison.faults
        }
        own = times.pop(FERRY, 0)
        return units.ratio(min(times.values()), own) if times else "-"

    comparison.write_csv(
        ["application", "contender", "round", "seconds"],
        ([*key, *run] for key, runs in seconds.items() for run in enumerate(runs, 1)),
    )
    rows = [[who.name, *(entry(name, who.name) for name in names)] for who in comparison.field]
    rows.append(["best peer / ferry", *map(speedup, names)])
    title = f"# Applications with {options.ranks} ranks on {comparison.site}"
    comparison.finish([title, table(rows, ["", *names])])


if __name__ == "__main__":
    run_command(main)
