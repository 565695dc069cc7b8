"""What an image is made from, and the names that follow from that."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from accelenv.base import leaks, messages, resources
from accelenv.base.errors import AccelenvError, BadInput
from accelenv.environments import kernels
from accelenv.hardware.accelerator import ImageParts
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.model.targets import Target
from accelenv.project import lock_file, lock_format
from accelenv.project import settings as project_settings
from accelenv.project.projects import Project
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images import dockerfile
from accelenv.tools import git, local_sources

ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}
SOURCES_LABEL = "accelenv.sources"
_LOCK_SUFFIXES = (".yml", ".lock", ".toml")


@dataclass(frozen=True)
class Recipe:
    lock: Lock
    workspace: Workspace
    with_dev: bool = False  # for a dev container

    @classmethod
    def of(cls, workspace: Workspace, target: Target, platform: str, with_dev: bool = False) -> Recipe:
        dockerfile.require_image(target)
        lock = workspace.locks.for_machine(target.name, platform)
        return cls(lock if with_dev else lock.without_dev(), workspace, with_dev)

    @property
    def target(self) -> Target:
        return self.lock.target

    @property
    def architecture(self) -> str:
        return ARCHITECTURES[self.lock.platform.name]

    @property
    def parts(self) -> ImageParts:
        return dockerfile.require_image(self.target)

    @property
    def dockerfile_name(self) -> str:
        return f"images/{self.target.name}/Dockerfile"

    @property
    def project(self) -> Project | None:
        return self.workspace.project

    @cached_property
    def name(self) -> str:
        """The start of the image's tag. A project's name comes first, so that it doesn't take the plain target's."""
        return f"{self.project.name}-{self.target.name}" if self.project else self.target.name

    @cached_property
    def apt(self) -> list[str]:
        return project_settings.apt_packages(self.project, self.target.name) if self.project else []

    @cached_property
    def extends_base(self) -> bool:
        """Whether this is the base target's image plus one layer. Otherwise it is built straight from the lock.

        A project with other frameworks or another Python would carry the base's as dead weight in the lower layers.
        """
        return self.project is not None and all(map(self._keeps_the_stack, self._linux_locks))

    def _keeps_the_stack(self, lock: Lock) -> bool:
        """Whether a project's lock has the same Python and frameworks as accelenv's target of its name."""
        try:
            base = self.workspace.shipped.for_machine(lock.target.name, lock.platform.name)
        except AccelenvError:
            return False
        return lock.headline_versions == base.headline_versions

    @cached_property
    def _linux_locks(self) -> list[Lock]:
        """The context is decided from all platforms together, so that their images share one tag."""
        locks = [each for each in self.workspace.locks.of_target(self.target.name) if not each.platform.is_mac]
        return locks if self.with_dev else [lock.without_dev() for lock in locks]

    @property
    def _folder_of_lock(self) -> str:
        return "project" if self.extends_base else "envs"

    @property
    def _local_packages(self) -> list[Wheel]:
        wheels = (wheel for lock in self._linux_locks for wheel in lock.wheels)
        return list({wheel.path: wheel for wheel in wheels if wheel.path and wheel.build != "none"}.values())

    @cached_property
    def _local_sources(self) -> dict[str, Path]:
        """The files of the local packages that the build installs, by their place in the context."""
        if self.project is None:
            return {}
        inside = f"{self._folder_of_lock}/{resources.LOCAL_PACKAGES}"
        found = {}
        for package in self._local_packages:
            path, source = package.path, self.project.root / package.path
            if os.path.isabs(path) or os.path.normpath(path).split("/")[0] == "..":
                raise BadInput(
                    f"An image can't hold the local package {path}, which is outside the project.",
                    "Move it into the project, depend on it through git, or use `--native`.",
                )
            if not source.exists():
                raise BadInput(f"The local package {source} is missing.", "Restore it, or run `accelenv lock`.")
            for file in local_sources.files(package, self.project.root):
                found[os.path.normpath(f"{inside}/{file.relative_to(self.project.root)}")] = file
        return found

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The build context, laid out as in a clone. Of the user's own files, it has only local packages to build."""
        data, package, shipped = resources.DATA, resources.HOST_PACKAGE, self.workspace.shipped.path
        files = {name: data / name for name in ("LICENSE", "images/kit.lock", "images/left-out.txt")}
        folders: list[tuple[str, Path, tuple[str, ...]]] = [
            ("images/steps", data / "images/steps", (".sh", ".py")),
            ("tests/conformance", resources.CONFORMANCE_SUITE, (".py", ".ini")),
            ("src/accelenv", package, (".py", ".typed", ".toml")),
            ("src/accelenv_guest", resources.GUEST_PACKAGE, (".py", ".typed")),
        ]
        if self.project is None or self.extends_base:
            files["envs/targets.toml"] = shipped / "targets.toml"
            folders.append((f"envs/{self.target.name}", shipped / self.target.name, _LOCK_SUFFIXES))
        for inside, folder, suffixes in folders:
            for path in folder.rglob("[!.]*"):
                if path.suffix in suffixes and not (folder == package and path.is_relative_to(package / "data")):
                    files[f"{inside}/{path.relative_to(folder)}"] = path
        contents = {name: _with_unix_line_ends(path) for name, path in sorted(files.items())}
        if self.project:
            text = lock_format.excerpt(self._linux_locks)
            project_settings.refuse_credentials_in_lock(text)
            contents[f"{self._folder_of_lock}/{lock_file.NAME}"] = text.encode()
        # These stay byte for byte as they are, because the lock has their hash.
        contents |= {name: path.read_bytes() for name, path in sorted(self._local_sources.items())}
        own_locks = self._linux_locks if self.project and not self.extends_base else []
        extensions = (wheel for lock in self._linux_locks for wheel in lock.wheels) if self.project else ()
        agreed = sorted({each.name for each in extensions if kernels.has_consent(each, self.workspace.environ)})
        text = dockerfile.text(
            self.target,
            self.parts,
            with_project=self.extends_base,
            own_locks=own_locks,
            apt=self.apt,
            without_kernels=agreed,
        )
        return contents | {self.dockerfile_name: text.encode()}

    @property
    def variables(self) -> dict[str, str]:
        """What the image sets for programs that are started without `accelenv run`."""
        return dockerfile.variables(self.parts, self.target, self.lock.headline_versions)

    @cached_property
    def digest(self) -> str:
        """A hash of the whole context. It is the same for every platform, in a clone and in a wheel."""
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()

    @property
    def tag(self) -> str:
        return f"{self.name}-{self.digest[:12]}"

    @property
    def local_name(self) -> str:
        return f"localhost/accelenv:{self.tag}-{self.architecture}"

    def write_context(self, folder: Path) -> None:
        if self.project:
            root = self.project.root
            leaks.refuse(self._local_sources.values(), self.workspace.environ, root, "an image's build")
            if links := [link for each in self._local_packages for link in local_sources.links_left_out(each, root)]:
                messages.warn(f"The build lacks these links: {messages.some_of(links)}.")
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        for path in folder.rglob("*"):  # whatever the umask is
            path.chmod(0o755 if path.is_dir() else 0o644)
        for name, source in self._local_sources.items():
            if os.access(source, os.X_OK):  # a package's build may run its own scripts
                (folder / name).chmod(0o755)


def _with_unix_line_ends(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def source_commit() -> str:
    if (resources.DATA / ".git").exists() and (commit := git.described(resources.DATA)):
        return commit
    with suppress(importlib.metadata.PackageNotFoundError, KeyError):
        origin = json.loads(importlib.metadata.distribution("accelenv").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return "unknown"
