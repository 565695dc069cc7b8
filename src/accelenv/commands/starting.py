"""What happens before any command: the workspace is read, and the log is switched on."""

from __future__ import annotations

from pathlib import Path

from accelenv.base import messages, secrets, verbose
from accelenv.base.errors import MachineCannot
from accelenv.base.home import Home
from accelenv.environments import queued_jobs
from accelenv.project.workspace import Workspace

_COMMANDS_OF_AN_IMAGE = {"run", "test", "targets", "list", "simulate", "doctor", "explain", "bench"}
_COMMANDS_OF_AN_IMAGE |= {"shell", "activate", "deactivate", "completion"}
_COMMANDS_OF_A_DEV_CONTAINER = {"add", "remove", "lock", "install", "tree", "why", "outdated", "export"}


def open_workspace() -> Workspace:
    workspace = Workspace.of_this_process()
    secrets.watch(workspace.environ)
    if workspace.setting("ACCELENV_VERBOSE") not in (None, "0", "false"):
        verbose.switch_on(workspace.environ)
    queued_jobs.learn_from(_needs_of_jobs)
    if workspace.setting("ACCELENV_QUIET") not in (None, "0", "false"):
        messages.be_quiet()
    return workspace


def _needs_of_jobs(home: Home) -> dict[Path, str]:
    if not any(home.jobs.glob("*")):  # which spares importing the schedulers
        return {}
    from accelenv.jobs.survey import Survey

    return Survey(home).needed()


def require_possible_here(command: str, workspace: Workspace) -> None:
    if workspace.is_dev_container and command in _COMMANDS_OF_A_DEV_CONTAINER:
        if workspace.project is None:
            raise MachineCannot(f"In a dev container, `{command}` needs a project.", "Run it in the project's folder.")
    elif workspace.image_target and command not in _COMMANDS_OF_AN_IMAGE:
        raise MachineCannot(f"`{command}` doesn't work inside an image.", "Run it outside, and build the image again.")
