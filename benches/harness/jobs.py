"""Compiling a program for a contender, running it, and reading what it prints."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .contenders import Contender

ENVIRONMENT = {"OMPI_CC": "gcc", "UCX_LOG_LEVEL": "fatal"}
TIMED_OUT = (124, 137)

Words = Sequence[str | int | Path]


@dataclass(frozen=True)
class Outcome:
    command: list[str]
    status: int
    stdout: str
    stderr: str

    @property
    def fields(self) -> dict[str, str]:
        """The lines of the form "name<TAB>value"."""
        return dict(re.findall(r"^([^\t\n]+)\t([^\t\n]+)$", self.stdout, re.MULTILINE))

    @property
    def figures(self) -> dict[str, float]:
        """The fields that are numbers. A crash or a hang loses only those still to come."""
        number = re.compile(r"-?\d+(\.\d+)?")
        return {name: float(text) for name, text in self.fields.items() if number.fullmatch(text)}

    @property
    def fault(self) -> str | None:
        if wrong := [name for name, text in self.fields.items() if text == "wrong"]:
            return f"wrong data in {len(wrong)} cells, first in {wrong[0]}"
        if self.status in TIMED_OUT:
            return "timed out"
        return f"exit status {self.status}" if self.status else None

    def __str__(self) -> str:
        return f"$ {shlex.join(self.command)}\n{self.stdout}{self.stderr}"


def build(compiler: str, arguments: Words, program: Path) -> Path:
    command = [compiler, "-O2", *map(str, arguments), "-o", str(program)]
    subprocess.run(command, env=os.environ | ENVIRONMENT, check=True)
    return program


def run(
    contender: Contender,
    program: Words,
    *,
    seconds: int,
    ranks: int = 2,
    bind: bool = True,
    folder: Path | None = None,
) -> Outcome:
    command = ["timeout", "-k", "2", str(seconds), *contender.launch(ranks, bind)]
    command += map(str, program)
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        errors="replace",
    ) as job:
        try:
            stdout, stderr = job.communicate()
        except KeyboardInterrupt:
            # timeout(1) has a process group of its own, which the terminal does not interrupt.
            job.terminate()
            job.communicate()
            raise
    return Outcome(command, job.returncode, stdout, stderr)
