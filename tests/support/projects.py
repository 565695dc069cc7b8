"""A project on the tiny site."""

import hashlib
import json
import shutil
import subprocess
from functools import partial

from accelenv.base.textfiles import read_toml
from accelenv.hardware.system import this_system
from support.locks import lock_file

PLATFORM = this_system().platform


class Project:
    def __init__(self, site, folder):
        folder.mkdir()
        self.site, self.folder = site, folder
        self.accelenv, self.refuses = (partial(each, cwd=folder) for each in (site.accelenv, site.accelenv.refuses))

    def init(self, *targets):
        return self.accelenv("init", *(f"--target={name}" for name in targets or ["tiny"]))

    def init_as_released(self, *targets):
        """As the first release did: settings of format 1, and a folder of locks."""
        settings = {"targets": list(targets or ["tiny"])}
        self.write("pyproject.toml", "[tool.accelenv]", "format = 1", f"targets = {json.dumps(settings['targets'])}")
        for folder in ("accelenv-locks", "accelenv-locks/_base"):
            shutil.copytree(self.site.envs, self.folder / folder)
        digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
        self.write("accelenv-locks/project.toml", "format = 1", f'settings = "{digest}"')

    def write(self, name, *lines):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text("\n".join(lines) + "\n")

    def commit(self, day):
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "last"]):
            command = ["git", "-c", "user.name=t", "-c", "user.email=t@t", *words]
            variables = {**self.site.accelenv.variables, "GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
            subprocess.run(command, cwd=self.folder, env=variables, check=True)

    def versions(self, target="tiny"):
        listed = json.loads(self.accelenv("list", target, "--json").stdout)["packages"]
        return {each["name"]: each["version"] for each in listed}

    @property
    def settings(self):
        return read_toml(self.folder / "pyproject.toml")["tool"]["accelenv"]

    @property
    def dependencies(self):
        return read_toml(self.folder / "pyproject.toml")["project"]["dependencies"]

    def pins(self, target="tiny"):
        return [wheel.pin for wheel in lock_file(self.folder).lock(target, PLATFORM).wheels]

    def python(self, code, target="tiny", **options):
        return self.accelenv("run", target, "--", "python", "-c", code, **options).stdout.strip()


def add_target(site, name, wheels):
    """A second target, with more wheels."""
    row = (site.envs / "targets.toml").read_text().split("[targets.")[1].replace("tiny", name)
    with (site.envs / "targets.toml").open("a") as file:
        file.write(f"[targets.{row}")
    shutil.copytree(site.envs / "tiny", site.envs / name)
    with (site.envs / name / PLATFORM / "environment.yml").open("a") as file:
        file.writelines(f"      - {each}\n" for each in wheels)
    site.accelenv("lock")
