"""What a command works with: the variables, the home, the project and the targets."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from accelenv.base import resources
from accelenv.base.errors import BadInput
from accelenv.base.home import Home
from accelenv.model import targets
from accelenv.model.targets import Target
from accelenv.project import locks_folder, projects
from accelenv.project.projects import Project


class Workspace:
    """Made once, when a command starts, and passed down. No other code reads the process's variables.

    Each part is read when it is first needed, so a broken project doesn't stop a command that has no use for it.
    """

    def __init__(self, environ: Mapping[str, str], folder: Path | None = None) -> None:
        self.environ: Mapping[str, str] = dict(environ)
        self.folder = folder  # the working folder; None if there is none to find a project from

    @classmethod
    def of_this_process(cls) -> Workspace:
        try:
            folder = Path.cwd()
        except FileNotFoundError:  # it was deleted
            folder = None
        return cls(os.environ, folder)  # noqa: TID251

    def setting(self, name: str) -> str | None:
        """The value of a variable. An empty one counts as unset."""
        return self.environ.get(name) or None

    @cached_property
    def image_target(self) -> str | None:
        """Inside an image, the name of its one target."""
        marker = resources.DATA / resources.IMAGE_MARKER
        return marker.read_text().strip() if marker.is_file() else None

    @cached_property
    def home(self) -> Home:
        return Home.locate(self.environ, in_image=bool(self.image_target))

    @cached_property
    def site_store(self) -> Home | None:
        """The administrator's home of environments, which is only read."""
        chosen = self.setting("ACCELENV_SITE")
        if not chosen or self.image_target:
            return None
        store = Home(Path(os.path.realpath(os.path.expanduser(chosen))))
        return None if store == self.home else store

    @cached_property
    def enclosing_project(self) -> Project | None:
        """The project whose code a program may import, even inside an image or a job."""
        return projects.find(self.setting(projects.VARIABLE), self.folder)

    @cached_property
    def project(self) -> Project | None:
        """The project whose locks apply. An image and a job keep the locks that they were made with."""
        if self.image_target or (resources.DATA / resources.JOB_MARKER).exists():
            return None
        return self.enclosing_project

    @property
    def shipped_folder(self) -> Path:
        """Where accelenv's own targets are, which a project starts from."""
        chosen = self.setting("ACCELENV_ENVS")
        return Path(chosen).expanduser().absolute() if chosen and not self.image_target else resources.TARGETS

    @cached_property
    def shipped_targets(self) -> dict[str, Target]:
        return targets.all_targets(self.shipped_folder)

    @property
    def locks_folder(self) -> Path:
        """Where the targets.toml, the specs and the locks that apply are."""
        return self.project.locks if self.project else self.shipped_folder

    @cached_property
    def targets(self) -> dict[str, Target]:
        return targets.all_targets(self.project.locks) if self.project else self.shipped_targets

    def target(self, name: str) -> Target:
        if self.project and name not in self.targets:
            if name in (each.parent.parent.name for each in self.project.locks.glob("*/*/*.lock")):
                path = self.project.locks / "targets.toml"
                raise locks_folder.Damaged(f"{path} lacks the target {name}, whose locks are beside it.", path)
            remedy = f"It has {', '.join(self.targets)}. `accelenv init --target NAME`, in its top folder, adds one."
            raise BadInput(f"The project has no target {name!r}.", remedy)
        return targets.pick(name, self.targets)
