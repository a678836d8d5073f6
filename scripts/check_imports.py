"""Fails if modules import each other in a circle, other than a parent and its child.

An import from one folder into another counts for the two siblings at which their paths part, so a
circle through several files of two folders is found too. Re-exports are followed to their source.
"""

import graphlib
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

CRATES = ["src", "udfs/src", "core/src", "embed/src"]

# The names from a crate's root down to a module or an item.
RustPath = tuple[str, ...]

USE = re.compile(r"^\s*(?:pub\S*\s+|pub\(in [^)]*\)\s+)?use\s+([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<!\(in )\b(?:crate|super)(?:::\w+)+")
INLINE_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{")
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


@dataclass
class Module:
    # By the name that each has in the module, what its `use` statements bring in.
    imports: dict[str, RustPath]
    # All the paths into the crate that it mentions.
    paths: list[RustPath]


def read_sources(crate: Path) -> dict[RustPath, str]:
    """The code of each module, without comments and without its unit tests."""
    sources = {}
    for file in crate.rglob("*.rs"):
        parts = file.relative_to(crate).with_suffix("").parts
        if parts != ("main",):
            name = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            code = re.sub(r"//.*", "", file.read_text(encoding="utf-8"))
            sources[name] = INLINE_TESTS.split(code)[0]
    return sources


def flatten(tree: str) -> list[str]:
    """`a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`."""

    def expand(group: re.Match[str]) -> str:
        members = [member.strip() for member in group[2].split(",")]
        return ",".join(group[1] + member for member in members if member)

    while INNERMOST_GROUP.search(tree):
        tree = INNERMOST_GROUP.sub(expand, tree)
    return [path.strip() for path in tree.split(",")]


def absolute(path: str, within: RustPath) -> RustPath | None:
    """`path` from the crate's root; `None` if it is in another crate."""
    first, *rest = path.removesuffix("::self").split("::")
    if first == "crate":
        return tuple(rest)
    if first == "self":
        return (*within, *rest)
    if first == "super":
        ups = rest.count("super")
        return (*within[: -1 - ups], *rest[ups:])
    return None


def parse(name: RustPath, code: str) -> Module:
    module = Module(imports={}, paths=[])
    for tree in USE.findall(code):
        for member in flatten(tree):
            written, _, alias = member.partition(" as ")
            if path := absolute(written, name):
                module.imports[alias or path[-1]] = path
                module.paths.append(path)
    for written in INLINE_PATH.findall(USE.sub("", code)):
        if path := absolute(written, name):
            module.paths.append(path)
    return module


def home_of(path: RustPath, modules: dict[RustPath, Module]) -> RustPath:
    """The module that defines the item at `path`."""
    depth = max(depth for depth in range(len(path) + 1) if path[:depth] in modules)
    module, rest = path[:depth], path[depth:]
    # A macro may import an item of its own module.
    if rest and (source := modules[module].imports.get(rest[0])) and source != path[: depth + 1]:
        return home_of(source + rest[1:], modules)
    return module


def find_circle(crate: Path) -> list[RustPath] | None:
    modules = {name: parse(name, code) for name, code in read_sources(crate).items()}
    imported: dict[RustPath, set[RustPath]] = defaultdict(set)
    for name, module in modules.items():
        for path in module.paths:
            home = home_of(path, modules)
            for depth, (own, theirs) in enumerate(zip(name, home), start=1):
                if own != theirs:
                    imported[name[:depth]].add(home[:depth])
                    break
    try:
        graphlib.TopologicalSorter(imported).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return None


def main() -> None:
    for crate in CRATES:
        if circle := find_circle(Path(crate)):
            names = " -> ".join("::".join(name) for name in circle)
            sys.exit(f"{crate}: modules import each other: {names}")


if __name__ == "__main__":
    main()
