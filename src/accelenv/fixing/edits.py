"""From remedies to the project's settings, in memory. One of the project's own pins is crossed only when told to."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import Specifier, SpecifierSet

from accelenv.base import lease, messages, secrets
from accelenv.knowledge.names import canonical_name, package_name
from accelenv.locking.addressed import AddressedPackages
from accelenv.locking.inferred import giving_way
from accelenv.locking.requirements import Requirements
from accelenv.model.lock import Lock
from accelenv.model.packages import conda_name
from accelenv.model.remedy import Change
from accelenv.model.requirement import SETTINGS, Requirement, applying
from accelenv.project import freshness, projects
from accelenv.project import settings as project_settings
from accelenv.project.editing import Pyproject
from accelenv.project.workspace import Workspace
from accelenv.repository import other_locks
from accelenv.tools.uv import Uv

_SET_ALONE = ("python", "torch")  # these have settings of their own, which take the place of the files


class Step(NamedTuple):
    """One change of a remedy."""

    change: Change
    reason: str


class Entry(NamedTuple):
    """What a step comes to in the settings."""

    setting: str
    value: str
    reason: str

    @property
    def subject(self) -> tuple[str, str]:
        """A later entry takes the place of one with the same subject."""
        if self.setting in ("inferred", "overrides", "conda"):
            return self.setting, package_name(self.value)
        return self.setting, self.value.partition("=")[0] if self.setting in ("variables", "extras") else ""


class NotTried(Exception):
    """Its text says why."""


class Edits:
    def __init__(self, workspace: Workspace, lock: Lock | None, may_cross_pins: bool) -> None:
        assert workspace.project is not None
        self._workspace, self._project, self._lock = workspace, workspace.project, lock
        self._may_cross_pins = may_cross_pins
        self._file, self._options = Pyproject(self._project.root), project_settings.options(self._project)
        self._dependencies = freshness.dependencies_of(self._project, workspace.environ)

    def made(self, steps: Sequence[Step], loosened: Collection[str] = ()) -> tuple[Pyproject, list[Entry]]:
        """The settings with these steps, and without the pins of the `loosened` packages. Raises NotTried."""
        file = self._file.copy()
        entries = [_written(self._entry(step, file), file) for step in steps]
        entries += [_written(Entry("overrides", name, "its pin ruled out a remedy"), file) for name in loosened]
        return file, list({each.subject: each for each in entries}.values())

    def pinned_among(self, packages: Collection[str]) -> list[str]:
        """Those whose pins may be loosened, when the solver blames them. Raises NotTried if none may be."""
        pins = [each for each in self._pins if each.package in packages and each.kind in ("pip", "constraint")]
        pins = [each for each in pins if Pep508(each.text).specifier]
        self._cross(pins)
        return list(dict.fromkeys(each.package for each in pins))

    def check_other_lock(self, lock: Lock) -> None:
        """Its versions are only where the first lock started, so the locker would leave them unasked."""
        if self._lock is None or self._options.latest:
            return
        if other := other_locks.beside(self._project.root, self._options.files):
            before, after = self._lock.distributions, lock.distributions
            held = {(canonical_name(pin.name), pin.version) for pin in other.pins} & set(before.items())
            moved = sorted((name, version) for name, version in held if after.get(name, version) != version)
            self._cross([Requirement("pip", f"{name}=={version}", other.file) for name, version in moved])

    @cached_property
    def _pins(self) -> list[Requirement]:
        """All that the files and the user's own settings ask for, here."""
        files, lock = self._dependencies, self._lock
        targets = [
            each for each in project_settings.targets(self._project) if not lock or each.name == lock.target.name
        ]
        lines = [*files.entries, *files.dev_entries]
        lines += [line for each in targets for line in (*each.requirements, *each.dev_requirements)]
        if files.preferred_python:
            lines.append(Requirement("python", f"=={files.preferred_python}.*", ".python-version"))
        found = Requirements([each for each in lines if each.origin != "inferred"], self._options).entries
        found += [Requirement("exclusion", name, f"`skip` of {SETTINGS}") for name in self._options.skip]
        return applying(found, lock.platform, lock.python_version) if lock else found

    def _cross(self, pins: Sequence[Requirement]) -> bool:
        """Whether there are any. Raises NotTried unless they may be crossed."""
        if pins and not self._may_cross_pins:
            named = messages.some_of((f"{each.as_line()} ({each.place})" for each in pins), 3)
            raise NotTried(f"it crosses {named}. `--cross-pins` allows that")
        return bool(pins)

    def _entry(self, step: Step, file: Pyproject) -> Entry:
        (kind, value), reason = step
        if kind in ("add", "constrain", "python", "build"):
            line = {"python": f"python{value}"}.get(kind, value)
            return self._requirement(self._line_for_folder(value) if kind == "build" else line, reason, file)
        if kind == "date":
            own = ["latest"] * self._options.latest + [*{"exclude-newer"} & set(self._dependencies.resolver_settings)]
            self._cross([Requirement("pip", f"`{name}`", "the project's settings") for name in own])
            return Entry("as-of", value, reason)
        if kind == "conda":
            same = [each for each in self._pins if each.kind == "conda" and each.package == package_name(value)]
            self._cross([each for each in same if each.text not in (value, conda_name(value))])
            return Entry("conda", value, reason)
        if kind == "variable":
            self._check_variable(*value.partition("=")[::2])
            return Entry("variables", value, reason)
        if kind == "extra":
            return Entry("extras", value, reason)
        raise NotTried("it is for a person to do")

    def _requirement(self, line: str, reason: str, file: Pyproject) -> Entry:
        try:
            wanted = Pep508(line)
        except InvalidRequirement:
            raise NotTried("it is no requirement") from None
        name, new = package_name(line), project_settings.inferred_line(line)
        if self._cross([pin for pin in self._pins if not giving_way([new], [pin])]):
            if name in _SET_ALONE and wanted.specifier:
                return Entry(name, str(wanted.specifier), reason)
            setting = "overrides"
        else:  # an override would take the place of an inferred line too
            setting = "overrides" if name in map(package_name, file.project.table.get("overrides", ())) else "inferred"
        for earlier in (Pep508(each) for each in file.project.table.get(setting, ()) if package_name(each) == name):
            wanted.extras |= earlier.extras
            if not (wanted.url or (both := wanted.specifier & earlier.specifier).is_unsatisfiable()):
                wanted.specifier = _tightest(both)
        return Entry(setting, str(wanted), reason)

    def _line_for_folder(self, folder: str) -> str:
        with lease.hold(self._workspace.home) as held:
            packages = AddressedPackages(Uv(held, self._workspace.sources), {})
            return f"{packages.get(Requirement('path', folder, '')).wheel.name} @ file:{quote(folder)}"

    def _check_variable(self, name: str, value: str) -> None:
        if not projects.is_variable(name, value):
            raise NotTried("it is no variable")
        if secrets.secret_values({name: value}, shortest=1) or secrets.hidden(value) != value:
            raise NotTried("it may be a secret, which doesn't belong in the settings. Set it yourself")
        if self._workspace.environ.get(name, value) != value:
            raise NotTried(f"your own {name} would win over the project's. Change or unset it")
        if self._project.table.get("variables", {}).get(name, value) != value:
            self._cross([Requirement("pip", name, f"`variables` of {SETTINGS}")])


def _tightest(versions: SpecifierSet) -> SpecifierSet:
    """Without the bounds that another of the same direction makes needless, as `<3` beside `<2`."""

    def is_needless(bound: Specifier) -> bool:
        alike = (each for each in versions if each != bound and each.operator[0] == bound.operator[0] in "<>")
        return any(not each.contains(bound.version) and bound.contains(each.version) for each in alike)

    return SpecifierSet(",".join(str(each) for each in versions if not is_needless(each)))


def _written(entry: Entry, file: Pyproject) -> Entry:
    setting, value, reason = entry.setting, entry.value, messages.plain(secrets.hidden(entry.reason))
    if setting == "variables":
        file.set_with_reason(*value.partition("=")[::2], reason, within=setting)
    elif setting in ("as-of", *_SET_ALONE):
        file.set_with_reason(setting, value, reason)
        if setting == "as-of":
            file.set("latest", None)
    else:
        file.replace_with_reason(setting, value, reason)
    return Entry(setting, value, reason)
