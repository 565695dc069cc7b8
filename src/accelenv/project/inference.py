"""What a repository needs and its dependency files don't say. It neither locks nor writes."""

from __future__ import annotations

import datetime
import enum
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import quote

from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from accelenv.base.errors import BadInput
from accelenv.knowledge import implied, modules
from accelenv.knowledge.names import canonical_name, package_name
from accelenv.knowledge.packages import FRAMEWORK_OF, PYTHONS, is_hardware_tag
from accelenv.knowledge.platforms import version_numbers
from accelenv.locking.lookup import Lookup
from accelenv.locking.search import pythons_in
from accelenv.model.requirement import Dependencies, Options, Requirement
from accelenv.model.targets import BACKENDS
from accelenv.project import offers
from accelenv.project.offers import Offer
from accelenv.project.survey import Survey, imports_among, names_for
from accelenv.repository.code import Need
from accelenv.repository.in_tree import FILLS_SUBMODULES, InTree, empty_submodules


class Weight(enum.IntEnum):
    """Where inferences can't be locked together, the lightest gives way."""

    ASIDE = 0  # no main program imports it
    PIN = 1  # a version from the instructions, which age faster than the code
    NAME = 2  # a release that has a name which the code uses
    HARDWARE = 3
    IMPORT = 4


class Inferred(NamedTuple):
    key: Literal["inferred", "conda", "extras", "groups", "files"]  # the setting that it goes into
    value: str
    place: str
    reason: str
    weight: Weight
    packages: frozenset[str]
    module: str = ""  # the top-level module that it is there for, if the table chose it
    weaker: Inferred | None = None  # what to try if it can't be locked

    @classmethod
    def of(cls, line: str, place: str, reason: str, weight: Weight, weaker: Inferred | None = None) -> Inferred:
        return cls("inferred", line, place, reason, weight, frozenset([package_name(line)]), weaker=weaker)


class Inference:
    """`asked` is all that the project asks for already, and `given` the packages that it gets without asking."""

    def __init__(
        self,
        survey: Survey,
        options: Options,
        declared: Dependencies,
        asked: Sequence[Requirement],
        given: Collection[str],
        left: Sequence[str],
        lookup: Lookup,
        date: datetime.date | None,
    ) -> None:
        self._survey, self._options, self._declared, self._left = survey, options, declared, left
        self._lookup, self._date, self._asked = lookup, date, asked
        excluded = (each.package for each in asked if each.kind == "exclusion")
        self._have = {*offers.packages_in(asked), *given, *options.skip, *excluded}
        self._have |= {canonical_name(_last_word(each.text)) for each in asked if each.has_address}
        own = {canonical_name(name) for name in (*survey.code.own_names, survey.code.package.name)}
        self._required, self._mentioned = (
            {name: line for name, line in _by_package(lines).items() if name not in own}
            for lines in (survey.instructions.required, survey.instructions.mentioned)
        )
        self.empty_submodules = empty_submodules(survey.root)
        self.found: list[Inferred] = []
        self.unknown: list[Need] = []  # the imports of the main programs that nothing was found for
        self.left_out: list[Need] = []  # those that only an option or a side script needs
        self._infer()

    def _infer(self) -> None:
        main = imports_among(self._survey.needs)
        is_complete = bool(self._options.files) and not self._missing(main, "start", "later")
        # A function of some module may serve an option, so it is judged as a side script is.
        in_modules = {
            need for need in main if need.when == "later" and need.file not in self._survey.code.entry_points.main
        }
        self._take_each(self._missing((need for need in main if need not in in_modules), "start", "later"))
        self._take_each(
            [need for need in self._missing(main, "later") if need in in_modules and not self._is_unwelcome(need)]
        )
        self._take_default_framework(main)
        needs, scripts_left_out = self._survey.code.other_needs(self._is_unwelcome)
        others = imports_among(needs)
        self._take_each([need for need in self._missing(others, "aside") if not self._is_unwelcome(need)])
        self._take_default_framework(others)
        if not is_complete:
            self._take_instructions()
        self._take_python(self._survey.needs)
        lacking = (need for need in (*main, *imports_among(scripts_left_out)) if need not in self.unknown)
        self.left_out = self._missing(lacking, "later", "maybe", "aside")

    @property
    def frameworks(self) -> set[str]:
        return {FRAMEWORK_OF.get(name, "") for name in self._have} & set(BACKENDS)

    def _missing(self, needs: Iterable[Need], *moments: str) -> list[Need]:
        """The first import of each package that the project lacks."""
        first: dict[str, Need] = {}
        for need in sorted((each for each in needs if each.when in moments), key=lambda each: moments.index(each.when)):
            if self._have.isdisjoint(self._names_for(need)):
                first.setdefault(self._names_for(need)[0], need)
        return list(first.values())

    def _names_for(self, need: Need) -> Sequence[str]:
        package = self._in_tree(need)
        return [package.name, canonical_name(_last_word(package.folder))] if package else names_for(need)

    def _in_tree(self, need: Need) -> InTree | None:
        return self._survey.code.in_tree.get(need.name.partition(".")[0])

    def _is_unwelcome(self, need: Need) -> bool:
        """Whether it is too much for a side script: another framework, an optional package, or one not to be had."""
        names = names_for(need)
        if not self._have.isdisjoint(names) or modules.pythons_with(need.name):
            return False
        if (framework := FRAMEWORK_OF.get(names[0])) in BACKENDS:
            return bool(self.frameworks) and framework not in self.frameworks
        if not self._required.keys().isdisjoint(names) or self._in_tree(need):
            return False
        is_optional = any(not offer.lines.keys().isdisjoint(names) for offer in self._offers)
        return is_optional or bool(modules.advice_for(need.name))

    @cached_property
    def _offers(self) -> list[Offer]:
        """The best to take from first: those that the instructions name, and then the shortest."""
        every = offers.offers(self._survey.root, self._options, self._declared, self._left)
        found = (each for each in every if not each.is_alternative)
        return sorted(found, key=lambda each: (not self._is_advised(each), each.key == "files", len(each.lines)))

    def _is_advised(self, offer: Offer) -> bool:
        said = self._survey.instructions.files if offer.key == "files" else self._survey.instructions.extras
        return any(canonical_name(each.text) == canonical_name(offer.name) for each in said)

    def _take_each(self, needs: Sequence[Need]) -> None:
        wanted = {name for need in needs for name in names_for(need)}
        with ThreadPoolExecutor(8) as pool:
            from_table = list(pool.map(self._from_table, needs))
        for need, plain in zip(needs, from_table, strict=True):
            if self._have.isdisjoint(self._names_for(need)):
                if found := self._from_checkout(need) or self._from_a_list(need, plain, wanted) or plain:
                    self._add(found)
                elif need.when != "aside" and not self._submodule_for(need):
                    self.unknown.append(need)

    def _add(self, found: Inferred) -> None:
        self.found.append(found)
        self._have |= found.packages

    def _from_checkout(self, need: Need) -> Inferred | None:
        if (folder := self._submodule_for(need)) and need.when == "start":
            problem = f"{need.place} imports {need.module}, and the submodule {folder} is empty."
            raise BadInput(problem, f"Run `{FILLS_SUBMODULES}`, and then `accelenv init` again.")
        package = self._in_tree(need)
        return package and Inferred.of(_line_for(package), need.place, _reason(need), _weight(need))

    def _submodule_for(self, need: Need) -> str:
        """An empty one can't be read, so its name must tell. For a well-known module, that must be the very name."""
        top = canonical_name(need.name.partition(".")[0])
        for folder in self.empty_submodules:
            name = canonical_name(_last_word(folder))
            if top == name or (f"-{top}-" in f"-{name}-" and not modules.distributions_of(need.name)):
                return folder
        return ""

    def _from_a_list(self, need: Need, plain: Inferred | None, wanted: Collection[str]) -> Inferred | None:
        """The repository's own line for the package, which may pin it or give its address."""
        names, weight = names_for(need), _weight(need)
        for offer in self._offers:
            if line := next((offer.lines[name] for name in names if name in offer.lines), None):
                alone = self._of_line(line, f"{_title(offer)} has it, and {need.file} {_reason(need)}", weight, plain)
                if not (offer.has_own_source or self._is_advised(offer) or all(name in wanted for name in offer.lines)):
                    return alone
                weaker, packages = None if offer.has_own_source else alone, frozenset(offer.lines)
                weight = min(weight, Weight.PIN)
                return Inferred(offer.key, offer.name, need.place, _reason(need), weight, packages, weaker=weaker)
        if line := next((self._required[name] for name in names if name in self._required), None):
            return self._of_line(line, "installs it", weight, plain)
        # A line that is only mentioned may be for another platform, so it gives a name or an address, but no version.
        if not plain and (line := next((self._mentioned[name] for name in names if name in self._mentioned), None)):
            line = line._replace(text=line.package) if line.kind == "pip" else line
            return self._of_line(line, f"installs it, and {need.file} {_reason(need)}", weight)
        return None

    def _of_line(self, line: Requirement, reason: str, weight: Weight, plain: Inferred | None = None) -> Inferred:
        """`plain` is what the table gives for the same import."""
        if line.kind == "conda":
            return plain or Inferred("conda", line.text, line.place, reason, weight, frozenset([line.package]))
        if line.has_address:
            extras = f"[{','.join(line.extras)}]" if line.extras else ""
            address = f"file:{quote(line.text)}" if line.kind == "path" else line.text
            text = f"{line.name or _last_word(line.text)}{extras} @ {address}" + f" ; {line.marker}" * bool(line.marker)
            return Inferred.of(text, line.place, reason, weight)
        wanted = Pep508(line.text)
        versions, marker, wanted.specifier, wanted.marker = wanted.specifier, wanted.marker, SpecifierSet(), None
        is_as_plain = plain and plain.value == canonical_name(str(wanted))
        unpinned = plain if plain and is_as_plain else Inferred.of(str(wanted), line.place, reason, weight)
        # A lower bound is met anyway, by today's releases or by those of the code's time. A pin with a marker
        # is one of several.
        has_upper_bound = any(each.operator not in (">", ">=", "!=") for each in versions)
        if marker or not has_upper_bound or (self._options.torch and FRAMEWORK_OF.get(line.package) == "torch"):
            return unpinned
        text, _, tag = line.text.partition("+")  # each target chooses its build, and a teammate's pip has no such tag
        text = text if is_hardware_tag(line.package, tag) else line.text
        return Inferred.of(text, line.place, reason, min(weight, Weight.PIN), unpinned)

    def _from_table(self, need: Need) -> Inferred | None:
        if not modules.distributions_of(need.name) or self._in_tree(need) or self._submodule_for(need):
            return None
        name = modules.distributions_of(need.name)[0]
        if name not in FRAMEWORK_OF:  # whose wheels the targets have tested
            providers = (self._lookup.provider(need.name, date) for date in dict.fromkeys([self._date, None]))
            if not any(each and each.is_confirmed for each in providers):
                return None
        found = Inferred.of(name, need.place, _reason(need), _weight(need))
        return found._replace(module=modules.listed_part(need.name))

    def _take_default_framework(self, needs: Sequence[Need]) -> None:
        for need in (each for each in needs if each.when != "maybe"):
            top = need.name.partition(".")[0]
            framework = "" if self.frameworks else implied.framework_for(top, self._date)
            if top == "keras" and self._survey.code.keras_backend in BACKENDS:
                framework = self._survey.code.keras_backend
            if framework and framework not in self.frameworks:
                self._add(Inferred.of(framework, need.place, f"imports {top}, which computes with it", Weight.IMPORT))

    def _take_instructions(self) -> None:
        """Also what no file imports, since a package may need another that it doesn't require."""
        unused = set(BACKENDS) - self.frameworks if self.frameworks else set()
        for name, line in self._required.items():
            if name not in self._have and FRAMEWORK_OF.get(name) not in unused:
                self._add(self._of_line(line, "installs it", Weight.ASIDE))
        for said in self._survey.instructions.folders:
            package = next((each for each in self._survey.code.in_tree.values() if each.folder == said.text), None)
            if package and package.name not in self._have:
                self._add(Inferred.of(_line_for(package), said.place, "installs it", Weight.ASIDE))

    def _take_python(self, needs: Sequence[Need]) -> None:
        lines = [each for each in self._asked if each.package == "python"]
        if self._options.python or self._declared.preferred_python or any(each.kind == "conda" for each in lines):
            return
        allowed = set(pythons_in(",".join(each.text for each in lines if each.kind == "python")))
        for found in self._limits_on_python(needs):
            remaining = allowed.intersection(pythons_in(found.value.removeprefix("python")))
            if remaining and remaining != allowed:
                allowed = remaining
                self.found.append(found)

    def _limits_on_python(self, needs: Sequence[Need]) -> Iterator[Inferred]:
        for need in (each for each in needs if each.module and each.when == "start"):
            first, last = modules.pythons_with(need.name) or (None, None)
            if first and last and (first, last) != modules.pythons_with("os"):
                is_gone = first == min(PYTHONS, key=version_numbers)
                limit = f"<3.{version_numbers(last)[1] + 1}" if is_gone else f">={first}"
                yield Inferred.of(f"python{limit}", need.place, _reason(need), Weight.NAME)
        for line in (each for each in self._survey.instructions.required if each.kind == "python"):
            # A lower bound alone says nothing that the date doesn't.
            if max(PYTHONS, key=version_numbers) not in pythons_in(line.text):
                yield Inferred.of(f"python{line.text}", line.place, "names this Python", Weight.PIN)


def _by_package(lines: Iterable[Requirement]) -> dict[str, Requirement]:
    named = ((each.package or canonical_name(_last_word(each.text)), each) for each in lines if each.kind != "python")
    return dict(named)


def _last_word(address: str) -> str:
    """What a package's folder or repository is called, which is often its name."""
    return posixpath.basename(address.partition("#")[0].rstrip("/")).partition("@")[0].removesuffix(".git")


def _line_for(package: InTree) -> str:
    return f"{package.name} @ file:{quote(package.folder)}"


def _title(offer: Offer) -> str:
    return offer.name if offer.key == "files" else f"the {offer.key.removesuffix('s')} {offer.name}"


def _reason(need: Need) -> str:
    """For what a feature imports itself, `module` holds the feature."""
    return f"imports {need.module}" if need.name.startswith(need.module) else f"uses {need.module}, which imports it"


def _weight(need: Need) -> Weight:
    return Weight.ASIDE if need.when == "aside" else Weight.IMPORT
