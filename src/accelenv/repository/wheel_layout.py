"""Which modules a wheel holds, from its list of files alone."""

from __future__ import annotations

import re
from collections.abc import Iterable

_MODULE_FILE = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)\.(py|pyi|pyc|(?:[\w-]+\.)?(?:so|pyd))")


class Layout:
    def __init__(self, paths: Iterable[str]) -> None:
        # Each is by dotted name. The values are paths in the wheel.
        self.sources: dict[str, str] = {}
        self.stubs: dict[str, str] = {}
        self.compiled: dict[str, str] = {}
        self.packages: set[str] = set()  # with or without an __init__
        for match in filter(None, map(_MODULE_FILE.fullmatch, paths)):
            dotted = match[1].replace("/", ".")
            kind = {"py": self.sources, "pyi": self.stubs}.get(match[2], self.compiled)
            if dotted.endswith(".__init__") or dotted not in kind:  # a package hides a file of its name
                kind[dotted.removesuffix(".__init__")] = match[0]
            while (dotted := dotted.rpartition(".")[0]) and dotted not in self.packages:
                self.packages.add(dotted)

    def __contains__(self, module: str) -> bool:
        return module in self.packages or module in self.stubs or self.has_code(module)

    def has_code(self, module: str) -> bool:
        return module in self.sources or module in self.compiled

    def is_shared(self, module: str) -> bool:
        """Whether it is a namespace package, which other distributions can add to."""
        parent = module.rpartition(".")[0]
        return module in self.packages and not self.has_code(module) and (not parent or self.is_shared(parent))

    def top_modules(self) -> frozenset[str]:
        """With what lies directly in a namespace package, so both `google` and `google.protobuf`."""
        every = {*self.packages, *self.sources, *self.compiled}
        return frozenset(each for each in every if "." not in each or self.is_shared(each.rpartition(".")[0]))
