"""A Python for accelenv's own part of a job, when the environment's Python is too old to run accelenv.

The login node's Python won't do, because it may not exist on a compute node. So the home gets a small environment
that holds only the Python of accelenv's cpu target, and the packages that it needs.
"""

from __future__ import annotations

from typing import NamedTuple

from accelenv.base import lease, progress, resources
from accelenv.environments.store import Environment
from accelenv.knowledge.platforms import Platform, version_numbers
from accelenv.model.lock import Lock
from accelenv.project.workspace import Workspace, locks_in

_NAME = "job-python"
# accelenv runs on 3.10 only with tomli, which the login node's Python may not have for the kit to copy.
_OLDEST_FOR_THE_KIT = (3, 11)


class JobPython(NamedTuple):
    lock: Lock
    environment: Environment

    @classmethod
    def needed_for(cls, lock: Lock, workspace: Workspace) -> JobPython | None:
        """Return None if the lock's own Python can run the kit."""
        if version_numbers(lock.python_version) >= _OLDEST_FOR_THE_KIT:
            return None
        own = _only_python(lock.platform)
        return cls(own, Environment(workspace.home.environments / f"{_NAME}-{own.digest[:12]}"))

    def is_whole(self) -> bool:
        from accelenv.environments.inspection import files, packages

        prefix = self.environment.prefix
        if self.environment.receipt() is None:
            return False
        # A scratch disk may have purged some files, and the job would find out hours later.
        installed = packages.installed(prefix)
        has_all = {each.name for each in installed} >= {each.name for each in self.lock.conda}
        return has_all and not files.damaged(prefix, installed, read_contents=False)

    def install(self, workspace: Workspace) -> None:
        from accelenv.environments import installer
        from accelenv.network.sources import Sources
        from accelenv.tools.conda import Conda

        if not self.is_whole():
            with lease.hold(workspace.home) as held:
                if not self.is_whole():  # whoever held the lease may have made it
                    conda = Conda(held, Sources.from_settings(workspace.environ))
                    if self.environment.receipt():  # whatever purged it has been in the cache too
                        conda.evict(self.lock.conda)
                    self.environment.delete()
                    with progress.step("installing a newer Python for accelenv's own part of the job") as update:
                        conda.install(self.lock, self.environment.prefix, update)
                    installer.finish(self.lock, self.environment, held, workspace.environ)
        self.environment.note_use()


def _only_python(platform: Platform) -> Lock:
    """Cut the shipped cpu lock down to Python and what it depends on, so nothing has to be solved."""
    lock = locks_in(resources.TARGETS).lock("cpu", platform.name).only_python()
    return lock._replace(target=lock.target._replace(name=_NAME))
