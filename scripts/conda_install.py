"""Installs conda-forge packages into a prefix, on a machine without conda.

usage: conda_install.py PREFIX [--no-deps] SPEC...
"""

import asyncio
import os
import sys

from rattler import MatchSpec, VirtualPackage, install, solve


async def main(prefix: str, *arguments: str) -> None:
    specs = [MatchSpec(argument) for argument in arguments if argument != "--no-deps"]
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    if "--no-deps" in arguments:
        records = [record for record in records if any(spec.matches(record) for spec in specs)]
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads cannot be stopped, and may crash an interpreter that finalizes under them.
    os._exit(0)
