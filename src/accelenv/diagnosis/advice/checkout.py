"""What a checkout says about a module: whether it is its own, and which of its lists has the package."""

from __future__ import annotations

import difflib
import posixpath
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from accelenv.diagnosis.explain.frames import Frame
from accelenv.knowledge import modules
from accelenv.knowledge.names import canonical_name
from accelenv.model.remedy import Remedy, remedy
from accelenv.model.requirement import Options, Requirement
from accelenv.project import offers, settings
from accelenv.project.projects import Project
from accelenv.project.survey import files_of
from accelenv.repository import dependencies, discovery, in_tree, instructions
from accelenv.repository.own_modules import OwnModules


class Checkout:
    """Nothing of it is run. Any method raises BadInput for a dependency file that can't be read."""

    def __init__(self, root: Path, project: Project | None) -> None:
        self.root, self._project = root, project
        self._files = files_of(root)
        self._own = OwnModules(self._files)

    def empty_submodule_for(self, module: str) -> str | None:
        """A module that no table knows may be in any of them."""
        empty, parts = in_tree.empty_submodules(self.root), set(map(canonical_name, module.split(".")))
        named = (each for each in empty if canonical_name(posixpath.basename(each)) in parts)
        return next(named, None) or (empty[0] if empty and not modules.distributions_of(module) else None)

    def package_with(self, module: str) -> str | None:
        """The folder of a package of its own that gives the module once it is installed."""
        top = module.partition(".")[0]
        return next(
            (each.folder for each in in_tree.in_tree_packages(self.root, self._files) if top in each.modules), None
        )

    def folder_with(self, module: str, importer: Frame | None) -> str | None:
        """The folder from which the module's top-level package can be imported. The top is the empty path."""
        file = self._relative(importer.file) if importer else ""
        on_path = self._own.on_path(module, ["", "src", posixpath.dirname(file)])
        return self._own.elsewhere(module, file, ()) if on_path is None else on_path

    def has_file_for(self, module: str, folder: str) -> bool:
        path = posixpath.join(folder, *module.split("."))
        return any(each == f"{path}.py" or each.startswith(f"{path}/") for each in self._files)

    def builder_of(self, module: str) -> str | None:
        """The folder of the setup.py that compiles or writes a module of that name."""
        last = module.rpartition(".")[2]
        has_source = any(posixpath.basename(each) == f"{last}.pyx" for each in self._files)
        for script in (each for each in self._files if posixpath.basename(each) == "setup.py"):
            with open(self.root / script, errors="replace") as file:
                text = file.read(200_000)
            is_named = any(f"{before}{last}{after}" in text for before in "'\"./" for after in ("'", '"', ".py"))
            if (is_named and ("Extension" in text or last.endswith("version"))) or (has_source and "cythonize" in text):
                return posixpath.dirname(script) or "."
        return None

    def misspelling_of(self, module: str) -> str | None:
        own = self._own.names_in({posixpath.dirname(each) for each in self._files if each.count("/") < 3} | {""})
        return next(iter(difflib.get_close_matches(module, own - {module}, 1, 0.8)), None)

    def remedy_from_its_lists(self, names: Sequence[str], reason: str) -> Remedy | None:
        """From an extra, a dependency file or its instructions, which may pin the package or give its address."""
        found = discovery.discover(self.root)
        options = settings.options(self._project) if self._project else Options(found.taken)
        declared = dependencies.read(self.root, options.files, options.extras, options.groups, None)
        lists = list(offers.offers(self.root, options, declared, [*found.taken, *found.left]))
        for offer in sorted(lists, key=lambda each: (each.key != "extras", len(each.lines))):
            if line := next((offer.lines[name] for name in names if name in offer.lines), None):
                if offer.key == "extras":
                    return remedy("extra", f"{reason}, and the extra {offer.name} has it", offer.name)
                if offer.has_own_source:  # without its index or its hashes, the name could mean another package
                    return remedy("edit", reason, f"Install what {offer.name} lists, which has {line.package}.")
                return _adding(line, reason)
        lines = [*offers.packages_in(declared.entries).items(), *offers.packages_in(self._instructed).items()]
        return next((_adding(line, reason) for name, line in lines if name in names), None)

    @cached_property
    def _instructed(self) -> list[Requirement]:
        said = instructions.read(self.root, self._files)
        return [*said.mentioned, *said.required]

    def _relative(self, file: str) -> str:
        return posixpath.normpath(file).removeprefix(f"{self.root}/").lstrip("/")


def _adding(line: Requirement, reason: str) -> Remedy:
    reason = f"{reason}, and {line.place} has it"
    if line.kind == "path":
        return remedy("build", reason, line.text)
    if line.kind == "conda":
        return remedy("conda", reason, line.package)
    return remedy("add", reason, line.text if line.kind == "pip" else f"{line.package} @ {line.text}")
