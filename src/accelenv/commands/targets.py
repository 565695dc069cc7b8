"""`accelenv targets`. It only reads."""

from __future__ import annotations

from typing import Any

from accelenv.base import messages
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.commands import gaps
from accelenv.commands.choosing import require_current_locks
from accelenv.environments.store import Environment
from accelenv.hardware import fit, gpus
from accelenv.hardware.system import this_system
from accelenv.model import targets
from accelenv.model.lock import Lock, variants
from accelenv.model.targets import Target
from accelenv.project.projects import Project
from accelenv.project.workspace import Workspace


def describe_all(workspace: Workspace) -> dict[str, Any]:
    project = workspace.project
    if project and not project.locks.exists():
        messages.warn("The project has no locks yet, so it has no versions. `accelenv lock` makes them.")
        known = _not_yet_locked(project, workspace)
    else:
        require_current_locks(workspace)
        known = list(workspace.targets.values())
    facts = gpus.collect(workspace.environ)
    described = [_describe(target, workspace) for target in known]
    try:
        best, obstacle = fit.best_target(known, this_system(), facts)
    except MachineCannot as error:
        return {"auto": None, "slim": [], "advice": [error.problem], "targets": described}
    advice = [f"The GPU is left unused, because {obstacle.problem}. {obstacle.advice}"] if obstacle else []
    if _is_locked(best):
        advice += [f"{gap.problem}. {gap.remedy}" for gap in gaps.of_this_machine(best, facts)]
    parts = [each for each in known if each.whole_name == best.name != each.name and _is_locked(each)]
    slim = [each.name for each in parts if not gaps.of_this_machine(each, facts)]
    return {"auto": best.name, "slim": slim, "advice": advice, "targets": described}


def _is_locked(target: Target) -> bool:
    return any(target.folder.glob("*/*.lock"))


def _not_yet_locked(project: Project, workspace: Workspace) -> list[Target]:
    from accelenv.project import settings as project_settings

    return [
        targets.pick(choice.origin, workspace.shipped_targets)._replace(
            name=choice.name, folder=project.locks / choice.name
        )
        for choice in project_settings.choices(project)
    ]


def _describe(target: Target, workspace: Workspace) -> dict[str, Any]:
    lock = nearest_lock(target, None) if _is_locked(target) else None
    return {
        "name": target.name,
        "summary": target.summary,
        "part_of": target.whole_name if target.whole_name != target.name else None,
        "platforms": target.platforms,
        "device": target.device,
        "backends": target.backends,
        "on_device": target.on_device,
        "cuda": target.cuda and target.cuda._asdict(),
        "versions": lock.headline_versions if lock else {},
        "unverified": [wheel.name for wheel in lock.pip.wheels if wheel.unverified] if lock else [],
        "installed": lock is not None and Environment.of(lock, workspace).receipt() is not None,
        "warning": target.warning,
        "unserved": dict(target.unserved),
    }


def nearest_lock(target: Target, platform: str | None) -> Lock:
    """The lock of the platform asked for, else of this machine's, else the target's first."""
    if platform or not target.platforms:
        target.require_served(platform or next(iter(target.unserved)))
    by_platform = {variant.platform.name: variant for variant in variants(target)}
    if platform and platform not in by_platform:
        raise BadInput(f"{target.name} isn't locked for {platform}.", f"It has {', '.join(by_platform)}.")
    return Lock.load(by_platform.get(platform or this_system().platform) or variants(target)[0])
