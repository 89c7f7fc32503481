"""Checks that imports run one way. usage: check_imports.py [PROJECT]

A module may use its parent and its children, which are parts of one thing. Among the children of one
parent there must be no cycle. Tests are left out.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

# Each may use only those after it.
OSC_ORDER = [
    "component",
    "alloc_mem",
    "races",
    "window",
    "observe",
    "sync",
    "path",
    "epoch",
    "runtime",
    "settings",
    "redirect",
    "message",
    "wait",
    "shared",
    "gpu",
    "loader",
    "memory",
    "primitives",
]
TRANSPORT_FOR_OSC = [
    "api",
    "registration",
    "registry",
    "shm",
    "memory",
    "copy",
    "tuning",
    "settings",
    "Helper",
    "Task",
    "Error",
    "Result",
]
PROVIDERS = {"shm", "tcp", "verbs"}
TEST_MODULES = {"simulation", "tests", "fuzz", "model"}


def expand(tree: str) -> Iterator[Name]:
    """The paths in a `use` tree, such as a::{b, c::{d, e}}."""
    while innermost := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        prefix, members = innermost.groups()
        flat = ",".join(prefix + member.strip() for member in members.split(",") if member.strip())
        tree = tree[: innermost.start()] + flat + tree[innermost.end() :]
    for path in tree.split(","):
        yield tuple(path.split(" as ")[0].strip().removesuffix("::self").split("::"))


def paths_in(source: str) -> Iterator[Name]:
    source = re.sub(r"//.*|#\[cfg\(test\)\]\s*(pub )?use [^;]*;", "", source)
    source = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", source)[0]
    for tree in re.findall(r"\buse ([^;]+);", source):
        yield from expand(tree)
    for path in re.findall(r"(?<!\$)\b(?:crate|super|ferry_transport)(?:::\w+)+", source):
        yield tuple(path.split("::"))


class Crate:
    def __init__(self, folder: Path) -> None:
        files = {
            tuple(it for it in file.relative_to(folder).with_suffix("").parts): file
            for file in folder.rglob("*.rs")
        }
        self.uses = {
            name[: -1 if name[-1] in ("mod", "lib", "main") else None]: set(
                paths_in(file.read_text())
            )
            for name, file in files.items()
            if not TEST_MODULES.intersection(name)
        }

    def resolve(self, module: Name, path: Name) -> Name | None:
        """The module that defines `path`, as written in `module`. None for another crate's."""
        first, rest = path[0], path[1:]
        if first in ("crate", "super"):
            module = () if first == "crate" else module[:-1]
        elif (*module, first) in self.uses:
            module = (*module, first)
        else:
            found = (it for it in self.uses[module] if it[-1] == first not in (it[0], "*"))
            source = next(found, None)
            return self.resolve(module, source + rest) if source else None
        return self.resolve(module, rest) or module if rest else module

    def imports(self) -> Iterator[tuple[Name, Name]]:
        """Each pair of children of one parent of which the first uses the second."""
        for module, paths in self.uses.items():
            for used in filter(None, (self.resolve(module, path) for path in paths)):
                for depth, (ours, theirs) in enumerate(zip(module, used, strict=False), 1):
                    if ours != theirs:
                        yield module[:depth], used[:depth]
                        break


def faults(project: Path) -> Iterator[str]:
    for name in ("ffi", "osc", "transport"):
        crate, sorter = Crate(project / name / "src"), TopologicalSorter[Name]()
        for user, used in sorted(set(crate.imports())):
            sorter.add(user, used)
            if len(user) > 1:
                continue
            if name == "osc" and OSC_ORDER.index(used[0]) < OSC_ORDER.index(user[0]):
                yield f"osc: {user[0]} uses {used[0]}, which is above it"
            if name == "transport" and used[0] in PROVIDERS and user[0] != "registry":
                yield f"transport: {user[0]} uses the provider {used[0]}"
        try:
            sorter.prepare()
        except CycleError as error:
            yield f"{name}: a cycle: " + " -> ".join(map("::".join, reversed(error.args[1])))
        for module, paths in crate.uses.items():
            for path in paths:
                if path[0] == "ferry_transport" and path[1] not in TRANSPORT_FOR_OSC:
                    yield f"{name}: {'::'.join(module)} uses ferry_transport::{path[1]}"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]
    sys.exit("\n".join(faults(root)) or 0)
