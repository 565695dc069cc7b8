"""Whether one release of a package has a dotted name: yes, certainly not, or None where its files don't tell.

A name may go on into a class (`a.Class.method`), and may end by asking for a keyword (`a.function(keyword=)`).
"""

from __future__ import annotations

import enum
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from accelenv.repository.exports import Class, Definition, Exports, Function, Reference, exports_of
from accelenv.repository.wheel_layout import Layout

_LARGEST_SOURCE = 3_000_000
_MANY_STARS = 60  # beyond these, searching the files' text is faster than following each import
_MOST_TO_SEARCH = 20_000_000  # bytes to download
_MOST_TO_TRY = 40  # modules, for a name's new place
_DEEPEST = 30  # imports in a row


class Files(Protocol):
    @property
    def sizes(self) -> Mapping[str, int]: ...
    def read(self, path: str) -> bytes: ...
    def prefetch(self, paths: Iterable[str], most_bytes: int) -> bool: ...


class _Doubt(enum.Enum):
    MAYBE = enum.auto()


_MAYBE = _Doubt.MAYBE
# What a name may stand for. No candidate at all means that it certainly isn't there.
_Candidates = Iterator[Definition | _Doubt]
_Trail = tuple[tuple[object, str], ...]  # the look-ups in progress, since imports go in circles


class PackageApi:
    """Threads may share it. Candidates are made lazily, so that a name that is found costs no further file."""

    def __init__(self, files: Files) -> None:
        self._files, self.layout = files, Layout(files.sizes)
        self._read: dict[str, Exports] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def has(self, name: str) -> bool | None:
        dotted, _, keyword = name.removesuffix("=)").partition("(")
        top, *attributes = dotted.split(".")
        if top not in self.layout or not all(each.isidentifier() for each in attributes):
            return None  # it may be in another wheel that this one requires
        answer: bool | None = False
        for found in self._walk(Reference(top), attributes, ()):
            for each in self._takes(found, keyword, ()) if keyword else [None if found is _MAYBE else True]:
                if each:
                    return True
                answer = None if each is None else answer
        return None if answer is False and not keyword and self._may_be_compiled_in(top, attributes) else answer

    def _may_be_compiled_in(self, top: str, attributes: Sequence[str]) -> bool:
        """Compiled code adds private names to any module, and variants of the top's classes: torch.sparse.IntTensor."""
        if not self.layout.compiled:
            return False
        module, rest = top, list(attributes)
        while len(rest) > 1 and f"{module}.{rest[0]}" in self.layout:
            module += f".{rest.pop(0)}"
        if attributes[-1].startswith("_"):
            return True
        return module != top and rest[0][0].isupper() and bool(self.has(f"{top}.{rest[0]}"))

    def moved_to(self, name: str) -> str:
        """Where else the last part of the name is, among the public modules that are closest to its old place."""
        *path, last = name.partition("(")[0].split(".")
        modules = [each for each in (*self.layout.sources, *self.layout.compiled) if each.split(".")[:1] == path[:1]]
        public = [each for each in modules if not re.search(r"\.(_|tests?\b|testing\b|conftest)", each)]
        words = {word for part in (*path[1:], last) for word in _words(part)}

        def distance(module: str) -> tuple[int, str]:
            parts = module.split(".")
            shared = next((at for at, pair in enumerate(zip(parts, path, strict=False)) if len(set(pair)) > 1), None)
            shared = min(len(parts), len(path)) if shared is None else shared
            is_alike = bool(words & _words(parts[-1]))
            return 2 * len(parts) - 3 * shared - 3 * is_alike - (module in self.layout.packages), module

        likely = sorted(public, key=distance)[:_MOST_TO_TRY]
        self._files.prefetch(filter(None, map(self.layout.sources.get, likely)), _MOST_TO_SEARCH)
        namesakes = sorted((each for each in modules if each.rpartition(".")[2].lstrip("_") == last), key=distance)
        places = (f"{module}.{last}" for module in likely if self._is_home_of(module, last))
        return next((each for each in places if each != name and self.has(each)), "") or next(
            (each for each in namesakes if each != name), ""
        )

    def _is_home_of(self, module: str, name: str) -> bool:
        """A module that only imports the name for its own use is no place to take it from."""
        path = self.layout.sources.get(module)
        if not path or (module not in self.layout.packages and name.encode() not in self._files.read(path)):
            return False
        exports = self._exports(module, path)
        definitions = exports.names.get(name, [])
        is_only_used = any(isinstance(each, Reference) and each.module != module for each in definitions)
        is_facade = not any(isinstance(each, Function | Class) for found in exports.names.values() for each in found)
        is_offered = module in self.layout.packages or is_facade or name in (exports.tables.get("__all__") or ())
        return is_offered or not is_only_used

    def _walk(self, start: Definition | _Doubt, attributes: Sequence[str], trail: _Trail) -> _Candidates:
        if not attributes:
            yield start
            return
        for owner in self._followed(start, trail):
            if isinstance(owner, Reference):
                members = self._in_module(owner.module, attributes[0], trail)
            else:
                members = self._in_class(owner, attributes[0], trail) if isinstance(owner, Class) else iter([_MAYBE])
            for member in members:
                yield from self._walk(member, attributes[1:], trail)

    def _followed(self, found: Definition | _Doubt, trail: _Trail) -> _Candidates:
        """What it is in the end. A Reference that comes out is a module."""
        if not isinstance(found, Reference) or not found.attributes:
            yield found
        elif len(trail) > _DEEPEST:
            yield _MAYBE
        elif (step := (found, "")) not in trail:
            is_lost = True
            for each in self._walk(Reference(found.module), found.attributes, (*trail, step)):
                for end in self._followed(each, (*trail, step)):
                    is_lost = False
                    yield end
            if is_lost:
                yield _MAYBE

    def _in_module(self, module: str, name: str, trail: _Trail) -> _Candidates:
        layout = self.layout
        if (module, name) in trail:
            return
        trail = (*trail, (module, name))
        if is_submodule := (submodule := f"{module}.{name}") in layout:
            yield Reference(submodule)
        source, stub = self._source(module), None
        if source and name in source.withdrawn:
            return
        yield from source.names.get(name, ()) if source else ()
        if is_submodule:  # which a class of the same name can hide
            yield from self._from_star(submodule, name, trail) if source and submodule in source.stars else ()
            return
        if source and name in source.names:
            return
        if path := layout.stubs.get(module):
            stub = self._exports(module, path)
            yield from stub.names.get(name, ())
            yield from self._from_stars(stub.stars, module, name, trail)
        is_declared = bool(stub and not stub.getattr_function and not stub.is_open)
        if source:  # only the stub of a top package is complete enough to settle a doubt
            yield from self._made_at_run_time(source, module, name, is_declared and "." not in module, trail)
        elif (
            module not in layout or module in layout.compiled or layout.is_shared(module) or (stub and not is_declared)
        ):
            yield _MAYBE  # the stubs of compiled modules leave much out
        if name.startswith("__") or (name.startswith("_") and source and source.stand_in):
            yield _MAYBE
        while len(trail) == 1 and (module := module.rpartition(".")[0]):
            if (parent := self._source(module)) and name in parent.set_elsewhere:
                yield _MAYBE

    def _made_at_run_time(self, source: Exports, module: str, name: str, has_stub: bool, trail: _Trail) -> _Candidates:
        if (is_served := source.serves(name)) is not False:
            yield None if is_served else _MAYBE
        yield from self._from_stars(source.typed_stars, module, name, trail)
        is_declared = has_stub or source.is_declared
        # Imports for type checkers cover a top package's functions, but not all the classes of its compiled part.
        is_settled = has_stub or (is_declared and "." not in module and not name[0].isupper())
        for found in self._from_stars(source.stars, module, name, trail):
            if found is not _MAYBE or not is_settled:
                yield found
        if name in (source.tables.get("__all__") or ()):
            yield _MAYBE
        if source.is_open and not has_stub and (not is_declared or name in source.strings):
            yield _MAYBE
        if source.stand_in and any(name.startswith(each) or name.endswith(each) for each in self._affixes(source)):
            yield _MAYBE

    def _affixes(self, source: Exports) -> set[str]:
        """A lazy module's class may make up names by rule, in the module that has it or that it is imported from."""
        found, pending = set(source.affixes), [source.stand_in]
        for _ in range(4):
            if (reference := pending.pop() if pending else None) and (exports := self._source(reference.module)):
                found |= exports.affixes
                definitions = exports.names.get(reference.attributes[0], []) if reference.attributes else []
                pending += [each for each in definitions if isinstance(each, Reference)]
        return found

    def _from_stars(self, stars: Sequence[str], module: str, name: str, trail: _Trail) -> _Candidates:
        def is_alike(star: str) -> bool:
            return name.lower().replace("_", "").startswith(star.rpartition(".")[2].replace("_", ""))

        alike = sorted(filter(is_alike, stars), key=len, reverse=True)
        is_wide = len(stars) > _MANY_STARS and all(each.startswith(f"{module}.") for each in stars)
        for star in dict.fromkeys(alike if is_wide else [*alike, *stars]):
            yield from self._from_star(star, name, trail)
        if is_wide:
            yield from self._searched(module, name, trail)

    def _from_star(self, module: str, name: str, trail: _Trail) -> _Candidates:
        source = self._source(module)
        listed = source.tables.get("__all__") if source else None
        if len(trail) > _DEEPEST or module not in self.layout:
            yield _MAYBE
        elif source is None or "__all__" not in source.tables:
            yield from () if name.startswith("_") else self._in_module(module, name, trail)
        elif listed is None:  # a computed `__all__` seldom offers what the module takes from other packages
            for found in self._in_module(module, name, trail):
                is_foreign = isinstance(found, Reference) and found.module not in self.layout
                yield _MAYBE if is_foreign and name not in source.strings else found
        elif name in listed:
            yield Reference(module, (name,))
        else:
            # A decorator, or a function that is given the module, can add to `__all__`.
            is_decorated = any(getattr(each, "is_decorated", False) for each in source.names.get(name, ()))
            if is_decorated or (source.is_open and name in source.strings):
                yield _MAYBE

    def _searched(self, package: str, name: str, trail: _Trail) -> _Candidates:
        """From every module under the package whose text has the name."""
        paths = {each: path for each, path in self.layout.sources.items() if each.startswith(f"{package}.")}
        with self._locks[package]:
            is_fetched = self._files.prefetch(paths.values(), _MOST_TO_SEARCH)
        if not is_fetched:
            yield _MAYBE
            return
        word = name.encode()
        defined = re.compile(rb"^(class |def )?%b\b|[\"']%b[\"']" % (word, word), re.MULTILINE)
        for module, path in paths.items():
            if word in (text := self._files.read(path)) and defined.search(text):
                yield from self._from_star(module, name, trail)

    def _in_class(self, owner: Class, name: str, trail: _Trail) -> _Candidates:
        if name in owner.members:
            yield from owner.members[name]
            return
        for base in self._bases(owner, trail):
            yield from self._in_class(base, name, (*trail, (owner, ""))) if isinstance(base, Class) else [_MAYBE]
        if owner.is_open or name.startswith("_") or name in ("mro", "register"):
            yield _MAYBE

    def _bases(self, owner: Class, trail: _Trail) -> _Candidates:
        for base in owner.bases if (owner, "") not in trail else ():
            yield from self._followed(base, trail)

    def _takes(self, found: Definition | _Doubt, keyword: str, trail: _Trail) -> Iterator[bool | None]:
        for each in self._followed(found, trail):
            if isinstance(each, Function):
                yield keyword in each.keywords or (None if each.takes_any or each.is_decorated else False)
            elif isinstance(each, Class):
                if each.is_decorated or "__new__" in each.members:
                    yield True if keyword in each.members and "__init__" not in each.members else None
                makers = [*(each.members.get("__init__") or self._bases(each, trail))]
                for maker in makers or [_MAYBE]:
                    yield from self._takes(maker, keyword, (*trail, (each, "")))
            else:
                yield None

    def _source(self, module: str) -> Exports | None:
        path = self.layout.sources.get(module)
        return self._exports(module, path) if path and module not in self.layout.compiled else None

    def _exports(self, module: str, path: str) -> Exports:
        with self._locks[path]:
            if path not in self._read:
                is_huge = self._files.sizes[path] > _LARGEST_SOURCE
                is_package = "/__init__." in path
                self._read[path] = (
                    Exports(is_open=True) if is_huge else exports_of(self._files.read(path), module, is_package)
                )
                for definitions in self._read[path].names.values() if path.endswith(".pyi") else ():
                    for each in (each for each in definitions if isinstance(each, Class)):
                        each.is_open = True  # stubs leave members out
            return self._read[path]


def _words(name: str) -> set[str]:
    """The first letters of each word, so that `optim` and `optimization` are alike."""
    return {word[:4].lower() for word in re.findall(r"[A-Z]?[a-z]{2,}", name)}
