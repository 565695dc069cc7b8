"""Whether a project's locks answer to its settings."""

from __future__ import annotations

from accelenv import messages, resources
from accelenv.errors import CheckFailed
from accelenv.project import location
from accelenv.project.location import Project
from accelenv.targets import require_format
from accelenv.textfiles import read_toml


def require_locked() -> None:
    """Locks a project that has no locks at all, as a new copy of an example hasn't."""
    project = resources.governing_project()
    if project and not project.locks.exists():
        from accelenv.project import locking, transaction

        messages.say(f"{project.root} has no locks yet")
        transaction.commit(project, locking.relock(project).files)
    if project:
        require_current(project)


def require_current(project: Project) -> None:
    path = project.locks / location.STAMP
    stamp = read_toml(path) if path.exists() else {"format": location.FORMAT}
    require_format(stamp.get("format"), location.FORMAT, path)
    if stamp.get("settings") != project.digest:
        raise CheckFailed(f"The locks don't answer to [tool.accelenv] in {project.pyproject}.", "Run `accelenv lock`.")
