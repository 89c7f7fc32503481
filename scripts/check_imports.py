"""Checks that imports run one way. usage: check_imports.py [PROJECT]

A module may use its parent and its children, which are parts of one thing. Among the children of one
parent there must be no cycle. Only the registry names a provider, and a tool sees only
`ferry_osc::tool`. Tests are left out.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

TOOLS = ["osc/tools/profile", "osc/tools/races"]
CRATES = ["ffi", "osc", "osc/plugin", *TOOLS, "stacks", "transport"]
# Each may use only those after it.
OSC_ORDER = [
    "tool",
    "window",
    "alloc_mem",
    "sync",
    "path",
    "epoch",
    "runtime",
    "settings",
    "intercept",
    "redirect",
    "message",
    "wait",
    "shared",
    "gpu",
    "memory",
    "primitives",
]
TRANSPORT_FOR_OSC = {"api", "registry", "memory", "copy", "fabric", "tuning", "settings"}
PROVIDERS = {"shm", "connect", "verbs", "ofi"}
# The one place where the path of an operation is chosen.
CHOOSER = "osc/src/path/mod.rs"


def expand(tree: str) -> Iterator[Name]:
    """The paths in a `use` tree, such as a::{b, c::{d, e}}."""
    while innermost := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        prefix, members = innermost.groups()
        flat = ",".join(prefix + member.strip() for member in members.split(",") if member.strip())
        tree = tree[: innermost.start()] + flat + tree[innermost.end() :]
    for path in tree.split(","):
        yield tuple(path.split(" as ")[0].strip().removesuffix("::self").split("::"))


def code_of(file: Path) -> str:
    """Without comments and tests."""
    source = re.sub(r"//.*|#\[cfg\(test\)\]\s*(pub )?use [^;]*;", "", file.read_text())
    return re.split(r"#\[cfg\((?:all\()?test.*\]\s*mod \w+ \{", source)[0]


def paths_in(source: str) -> Iterator[Name]:
    for tree in re.findall(r"\buse ([^;]+);", source):
        yield from expand(tree)
    for path in re.findall(r"(?<!\$)\b(?:crate|super|ferry_\w+)(?:::\w+)+", source):
        yield tuple(path.split("::"))


class Crate:
    def __init__(self, folder: Path) -> None:
        files = {
            tuple(it for it in file.relative_to(folder).with_suffix("").parts): file
            for file in folder.rglob("*.rs")
        }
        self.uses = {
            name[: -1 if name[-1] in ("mod", "lib", "main") else None]: set(paths_in(code_of(file)))
            for name, file in files.items()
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


def order_faults(name: str, crate: Crate) -> Iterator[str]:
    sorter = TopologicalSorter[Name]()
    for user, used in sorted(set(crate.imports())):
        sorter.add(user, used)
        if len(user) > 1:
            continue
        if name == "osc" and OSC_ORDER.index(used[0]) < OSC_ORDER.index(user[0]):
            yield f"osc: {user[0]} uses {used[0]}, which is above it"
        may_name = user[0] == "registry" or (user[0], used[0]) == ("verbs", "connect")
        if name == "transport" and used[0] in PROVIDERS and not may_name:
            yield f"transport: {user[0]} uses the provider {used[0]}"
    try:
        sorter.prepare()
    except CycleError as error:
        yield f"{name}: a cycle: " + " -> ".join(map("::".join, reversed(error.args[1])))


def may_use(name: str, path: Name) -> bool:
    """Whether the crate may use that item of another."""
    match path:
        case ("ferry_transport", item, *_):
            return name == "osc" and (item in TRANSPORT_FOR_OSC or item[0].isupper())
        case ("ferry_osc", item, *_):
            return name == "osc/plugin" or item == "tool"
        case ("ferry_profile" | "ferry_races", *_):
            return name == "osc/plugin"
    return True


def file_faults(name: str, file: Path, code: str) -> Iterator[str]:
    if name != "transport" and (named := re.search(r"Transport::(Shm|Tcp|Verbs|Ofi)", code)):
        yield f"{file} names the transport {named[1]}"
    if str(file) != CHOOSER and re.search(r"\.(suits_\w+|find_mapped)\(", code):
        yield f"{file} chooses a path, which is for {CHOOSER}"
    if re.search(r"#\[cfg\(test\)\]\s*(pub )?mod \w+;", code):
        yield f"{file} has a file of tests beside it, which belongs in tests/unit"


def faults(project: Path) -> Iterator[str]:
    for name in CRATES:
        crate = Crate(project / name / "src")
        yield from order_faults(name, crate)
        for module, paths in crate.uses.items():
            for path in sorted(it for it in paths if not may_use(name, it)):
                yield f"{name}: {'::'.join(module) or 'lib'} uses {'::'.join(path[:2])}"
        for file in sorted((project / name / "src").rglob("*.rs")):
            yield from file_faults(name, file.relative_to(project), code_of(file))


if __name__ == "__main__":
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]
    sys.exit("\n".join(faults(root)) or 0)
