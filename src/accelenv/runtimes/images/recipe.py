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

from accelenv.base import resources
from accelenv.base.errors import BadInput
from accelenv.hardware.accelerator import ImageParts
from accelenv.hardware.system import System, variant_for
from accelenv.model.lock import Lock, variants
from accelenv.model.targets import Target
from accelenv.model.variant import Variant
from accelenv.project import conda_lock, projects, wheel_lock
from accelenv.project import settings as project_settings
from accelenv.project.projects import Project
from accelenv.repository import local_sources
from accelenv.runtimes.images import dockerfile
from accelenv.tools import git

ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}
SOURCES_LABEL = "accelenv.sources"
_LOCK_SUFFIXES = (".yml", ".lock", ".toml")


@dataclass(frozen=True)
class Recipe:
    lock: Lock
    with_dev: bool = False  # for a dev container

    @classmethod
    def of(cls, target: Target, platform: str, with_dev: bool = False) -> Recipe:
        dockerfile.require_image(target)
        lock = Lock.load(variant_for(target, System(platform, "")))
        return cls(lock if with_dev else lock.without_dev(), with_dev)

    @property
    def target(self) -> Target:
        return self.lock.variant.target

    @property
    def architecture(self) -> str:
        return ARCHITECTURES[self.lock.variant.platform.name]

    @property
    def parts(self) -> ImageParts:
        return dockerfile.require_image(self.target)

    @property
    def dockerfile_name(self) -> str:
        return f"images/{self.target.name}/Dockerfile"

    @cached_property
    def project(self) -> Project | None:
        folder = self.target.folder.parent
        return projects.at(folder.parent) if folder.name == projects.LOCKS else None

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
        if self.project is None or not self.target.fitted:
            return self.project is not None
        base = self.target._replace(folder=self.project.locks / projects.BASE / self.target.name)
        return all(_keeps_the_stack(lock, lock.variant._replace(target=base)) for lock in self._linux_locks)

    @cached_property
    def _linux_locks(self) -> list[Lock]:
        """The context is decided from all platforms together, so that their images share one tag."""
        locks = [Lock.load(variant) for variant in variants(self.target) if variant.platform.name in ARCHITECTURES]
        return locks if self.with_dev else [lock.without_dev() for lock in locks]

    def _locks_without_dev(self) -> dict[Path, bytes]:
        """What takes the place of the lock files that have development packages."""
        found = {}
        for lock in () if self.with_dev or not self.project else map(Lock.load, variants(self.target)):
            if lock.has_dev:
                variant, conda, pip, _ = lock.without_dev()
                found[variant.conda_lock_path] = conda_lock.dumps(conda).encode()
                found[variant.wheel_lock_path] = wheel_lock.dumps(pip).encode()
        return found

    @cached_property
    def _local_sources(self) -> dict[str, Path]:
        """The files of the local packages that the build installs, by their place in the context."""
        if self.project is None:
            return {}
        inside = f"{'project' if self.extends_base else 'envs'}/{local_sources.IN_IMAGE}"
        wheels = (wheel for lock in self._linux_locks for wheel in lock.pip.wheels)
        found = {}
        for path in sorted({wheel.path for wheel in wheels if wheel.path and wheel.build != "none"}):
            source = self.project.root / path
            if os.path.isabs(path) or os.path.normpath(path).split("/")[0] == "..":
                raise BadInput(
                    f"An image can't hold the local package {path}, which is outside the project.",
                    "Move it into the project, depend on it through git, or use `--native`.",
                )
            if not source.exists():
                raise BadInput(f"The local package {source} is missing.", "Restore it, or run `accelenv lock`.")
            for file in local_sources.files(source) if source.is_dir() else [source]:
                found[os.path.normpath(f"{inside}/{file.relative_to(self.project.root)}")] = file
        return found

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The build context, laid out as in a clone. Of the user's own files, it has only local packages to build."""
        name, locks = self.target.name, self.target.folder.parent
        base = locks / projects.BASE if self.extends_base else locks
        data, package = resources.DATA, resources.HOST_PACKAGE
        files = {name: data / name for name in ("LICENSE", "images/kit.lock", "images/left-out.txt")}
        files["envs/targets.toml"] = base / "targets.toml"
        folders = [
            (f"envs/{name}", base / name, _LOCK_SUFFIXES),
            ("images/steps", data / "images/steps", (".sh", ".py")),
            ("tests/conformance", resources.CONFORMANCE_SUITE, (".py", ".ini")),
            ("src/accelenv", package, (".py", ".typed", ".toml")),
            ("src/accelenv_guest", resources.GUEST_PACKAGE, (".py", ".typed")),
        ]
        if self.extends_base:
            files["project/targets.toml"] = locks / "targets.toml"
            folders.append((f"project/{name}", locks / name, _LOCK_SUFFIXES))
        for inside, folder, suffixes in folders:
            for path in folder.rglob("[!.]*"):
                if path.suffix in suffixes and not (folder == package and path.is_relative_to(package / "data")):
                    files[f"{inside}/{path.relative_to(folder)}"] = path
        replaced = self._locks_without_dev()
        contents = {name: replaced.get(path) or _with_unix_line_ends(path) for name, path in sorted(files.items())}
        # These stay byte for byte as they are, because the lock has their hash.
        contents |= {name: path.read_bytes() for name, path in sorted(self._local_sources.items())}
        return contents | {self.dockerfile_name: self._dockerfile_text().encode()}

    @property
    def variables(self) -> dict[str, str]:
        """What the image sets for programs that are started without `accelenv run`."""
        return dockerfile.variables(self.parts, self.target, self.lock.headline_versions)

    def _dockerfile_text(self) -> str:
        if self.project is None or self.extends_base:
            return dockerfile.text(self.target, self.parts, with_project=self.extends_base, apt=self.apt)
        wheels = [wheel for lock in self._linux_locks for wheel in lock.pip.wheels]
        return dockerfile.text(
            self.target,
            self.parts,
            versions=self._linux_locks[0].headline_versions,
            with_git=any(wheel.git for wheel in wheels),
            with_local_sources=bool(self._local_sources),
            apt=self.apt,
            compiles=any(wheel.build not in ("", "none", "python") for wheel in wheels),
        )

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
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        for path in folder.rglob("*"):  # whatever the umask is
            path.chmod(0o755 if path.is_dir() else 0o644)
        for name, source in self._local_sources.items():
            if os.access(source, os.X_OK):  # a package's build may run its own scripts
                (folder / name).chmod(0o755)


def _keeps_the_stack(lock: Lock, base: Variant) -> bool:
    """Whether a project's lock has the same Python and frameworks as its copy of the base target."""
    if not (base.conda_lock_path.exists() and base.wheel_lock_path.exists()):
        return False
    return lock.headline_versions == Lock.load(base).headline_versions


def _with_unix_line_ends(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def source_commit() -> str:
    if (resources.DATA / ".git").exists() and (commit := git.described(resources.DATA)):
        return commit
    with suppress(importlib.metadata.PackageNotFoundError, KeyError):
        origin = json.loads(importlib.metadata.distribution("accelenv").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return "unknown"
