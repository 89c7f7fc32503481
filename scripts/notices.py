"""Checks the licences of the crates linked into Cargo packages, and writes their notices.

usage: notices.py FOLDER PACKAGE...
"""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# These ask no more of a BSD-licensed binary than that their notices go with it.
PERMISSIVE = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
}
NOTICE_FILE = re.compile("licen[cs]e|copying|copyright|notice", re.IGNORECASE)


@dataclass
class Crate:
    title: str
    licence: str
    notices: list[Path]


def output_of(*command: str) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(f"notices: {' '.join(command)} failed")
    return result.stdout.strip()


def linked_crates(packages: list[str]) -> list[Crate]:
    """Other people's crates, without those that only run during the build or in tests."""
    options = ["--quiet", "--locked", "--prefix=none", "--edges=normal,no-proc-macro"]
    tree = output_of("cargo", "tree", *options, *(f"--package={name}" for name in packages))
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    host = output_of("rustc", "--print=host-tuple")
    options = ["--quiet", "--locked", "--format-version=1", f"--filter-platform={host}"]
    metadata = json.loads(output_of("cargo", "metadata", *options))
    crates = []
    for crate in metadata["packages"]:
        title = f"{crate['name']} v{crate['version']}"
        if title in linked and crate["id"] not in metadata["workspace_members"]:
            files = sorted(Path(crate["manifest_path"]).parent.iterdir())
            notices = [file for file in files if file.is_file() and NOTICE_FILE.match(file.name)]
            crates.append(Crate(title, crate["license"] or "no licence", notices))
    return crates


def is_permissive(expression: str) -> bool:
    """Reads an SPDX expression as choices joined by AND, which can only err towards refusing."""
    choices = re.sub("[()]", "", expression).split(" AND ")
    return all(PERMISSIVE.intersection(re.split(" OR | ?/ ?", choice)) for choice in choices)


def objection(crate: Crate) -> str | None:
    if not is_permissive(crate.licence):
        return f"{crate.title} has {crate.licence}, which is not known to be permissive"
    return None if crate.notices else f"{crate.title} comes without the text of its licence"


def notice(crate: Crate) -> str:
    texts = (f"--- {file.name}\n\n{file.read_text('utf-8', 'replace')}" for file in crate.notices)
    return "\n".join([f"=== {crate.title}: {crate.licence}\n", *texts])


def main(folder: Path, packages: list[str]) -> None:
    crates = linked_crates(packages)
    if objections := [f"notices: {why}" for why in map(objection, crates) if why]:
        sys.exit("\n".join(objections))
    standard_library = Path(output_of("rustc", "--print=sysroot"))
    standard_library /= "share/doc/rust/COPYRIGHT-library.html"
    if not standard_library.is_file():
        sys.exit(f"notices: this Rust lacks {standard_library}; rustup's has it")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(standard_library, folder / "NOTICES-rust.html")
    heading = "These crates are linked in. NOTICES-rust.html covers Rust's standard library.\n"
    (folder / "NOTICES.txt").write_text("\n".join([heading, *map(notice, crates)]), "utf-8")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
