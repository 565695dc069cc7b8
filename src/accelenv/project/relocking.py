"""Locking a project in the way that its format asks for."""

from __future__ import annotations

import datetime
from collections.abc import Collection

from accelenv.locking import locker as fitting
from accelenv.network import project_indexes
from accelenv.project import credentials, mending
from accelenv.project import format_1 as locking
from accelenv.project import settings as project_settings
from accelenv.project.projects import Project
from accelenv.project.update import Upgrade
from accelenv.project.workspace import Workspace


def relock(
    project: Project,
    workspace: Workspace,
    upgrade: Upgrade | None = None,
    only: Collection[str] = (),
    *,
    last_commit: datetime.date | None = None,
    command: str = "accelenv lock",
    repair: bool = False,
) -> locking.Relocked:
    """`only` limits the upgrade to those targets. Upgrading everything also takes this accelenv's targets."""
    for choice in project_settings.choices(project):
        credentials.refuse_in_channels(choice.channels)
        for requirement in (*choice.wheels, *choice.dev_wheels, *choice.definition.get("pins", ())):
            credentials.refuse_in(requirement)
    with mending.whole_locks(project, workspace, repair) as whole:
        if project.is_fitted:
            relocked = fitting.relock(whole, workspace, upgrade or Upgrade(), only, last_commit, command)
        else:
            relocked = locking.relock(whole, workspace, upgrade or Upgrade(), only)
    return relocked._replace(
        files=credentials.cleared(relocked.files, project_indexes.of_own_targets(project).values())
    )
