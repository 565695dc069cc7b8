"""What `run`, `simulate` and `submit` are asked to start: a command, a task or a script. `run` waits for this."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base import secrets
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.hardware.system import this_system
from accelenv.project import tasks
from accelenv.project.workspace import Workspace
from accelenv.repository import script as scripts

KERNEL = ["python", "-m", "ipykernel_launcher"]
_OF_THE_MACHINE = ("PATH", "HOME")


class Program(NamedTuple):
    command: list[str]
    script: Path | None = None  # if it states its own packages
    packages: Sequence[str] = ()  # those of --with
    variables: Mapping[str, str] = {}  # those that --env-file names
    task_folder: Path | None = None  # a task starts in the top folder of its project

    @classmethod
    def of(
        cls, workspace: Workspace, words: Sequence[str], packages: Sequence[str] = (), env_files: Sequence[str] = ()
    ) -> Program:
        command, folder, script = list(words), None, None
        project = workspace.enclosing_project if command and not _is_script(command[0]) else None
        if project and command[0] in tasks.table(project):
            command, folder = tasks.command(project, command[0], command[1:]), project.root
        if command and _is_script(command[0], folder):
            path = Path(folder or "", command[0])
            script = path.parent.resolve() / path.name if scripts.metadata(path) is not None else None
            command = ["python", *["--"] * command[0].startswith("-"), *command]
        wanted = [_from_anywhere(each.strip()) for text in packages for each in _listed(text)]
        if command[:3] == KERNEL and not workspace.image_target:  # so that no project has to carry Jupyter's packages
            wanted.append("ipykernel")
        variables = {}
        if env_files:
            from accelenv.base import dotenv

            found = dotenv.read(map(Path, env_files), workspace.environ)
            variables = {name: value for name, value in found.items() if name not in _OF_THE_MACHINE}
        return cls(command, script, wanted, variables, folder)

    @property
    def has_own_packages(self) -> bool:
        return bool(self.script or self.packages)

    def workspace(self, given: Workspace) -> Workspace:
        """The one to choose a target in. It has the variables, and for a script no project."""
        workspace = given
        if self.variables:
            workspace = Workspace({**given.environ, **self.variables}, given.folder)
            secrets.watch(workspace.environ)
        if self.script:
            workspace = Workspace(workspace.environ, workspace.folder)
            workspace.enclosing_project = None
        return workspace

    def locked(self, workspace: Workspace, target: str, *, dev: bool = True) -> Workspace:
        """The workspace whose lock of that target has the program's packages."""
        if not self.has_own_packages:
            return workspace
        if workspace.image_target:
            self.refuse_own_packages("an image")
        from accelenv.project import side_locks

        workspace.locks.require_machine(target, this_system().platform)
        return side_locks.locked(workspace, target, self.script, self.packages, dev=dev)

    def refuse_own_packages(self, place: str) -> None:
        """For a place whose packages are fixed."""
        if self.script:
            raise BadInput(
                f"{self.script.name} states its own packages, which can't be installed in {place}.",
                f"Use a native environment, or pass them over with `python {self.script.name}`.",
            )
        if self.packages:
            raise BadInput(
                f"{', '.join(self.packages)} can't be added to {place} for one command.",
                "Use a native environment, or add that to a project with `accelenv add`.",
            )

    def enter_folder(self, workspace: Workspace) -> None:
        if not self.task_folder:
            return
        _ = workspace.home, workspace.shipped, workspace.site_store  # their variables may hold relative paths
        try:
            os.chdir(self.task_folder)
        except OSError as error:
            raise MachineCannot(f"Can't enter {self.task_folder}: {error.strerror}.", "Check its rights.") from None
        workspace.environ = {**workspace.environ, "PWD": str(self.task_folder)}


def with_separator(words: Sequence[str], options: Mapping[str, bool], workspace: Workspace) -> list[str]:
    """Put `--` before the command, unless it is there. `options` says of each of ours whether it takes a value."""

    def after_options(position: int) -> int:
        while position < len(words) and words[position].partition("=")[0] in options:
            position += 2 if options.get(words[position]) else 1
        return position

    position, has_target = after_options(0), False
    while position < len(words) and (word := words[position]) != "--":
        following = after_options(position + 1)
        if not word.startswith("-"):  # else it is an unknown option, which the parser will say
            # Before `--`, a word that is neither a script nor a task is a target, perhaps misspelt.
            is_before_it = list(words[following : following + 1]) == ["--"]
            if has_target or _is_script(word) or not _is_target(word, workspace, is_before_it):
                return [*words[:position], "--", *words[position:]]
            has_target = True
        position = following
    return list(words)


def _is_target(word: str, workspace: Workspace, by_default: bool) -> bool:
    project = workspace.enclosing_project
    if word == "auto" or (project and isinstance(own := project.table.get("targets"), list) and word in own):
        return True
    return word not in tasks.table(project) and (by_default or word in workspace.shipped.targets)


def _is_script(word: str, folder: Path | None = None) -> bool:
    path = Path(folder or "", word)
    if not ((word.endswith(".py") or "/" in word) and os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:  # one that names us as its interpreter would otherwise start us for ever
        return word.endswith(".py") or bool(re.match(rb"#!.*\baccelenv run\b(?!.*python)", file.readline(500)))


def _listed(text: str) -> list[str]:
    """As with uv, one --with can name several packages. A comma also stands between extras and between versions."""
    return [text] if "/" in text else re.split(r",\s*(?=[A-Za-z])(?![^\[]*\])", text)


def _from_anywhere(requirement: str) -> str:
    """With its path made absolute, if it has one."""
    name, address = re.split(r"^((?:[\w.\[\], -]+@\s*)?)", requirement, maxsplit=1)[1:]
    is_path = ":" not in address and re.search(r"^\.|/|\.(whl|zip|tar\.gz)$", address)
    return name + os.path.abspath(address) if is_path else requirement
