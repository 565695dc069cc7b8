"""What an image is made from, and the names that follow from that."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from accelenv import resources
from accelenv.errors import BadInput
from accelenv.locks.lock import Lock
from accelenv.machine.system import System, variant_for
from accelenv.project import location
from accelenv.project.location import Project
from accelenv.targets import Target

ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}
SOURCES_LABEL = "accelenv.sources"


def has_image(target: Target) -> bool:
    return (resources.DATA / "images" / (target.based_on or target.name) / "Dockerfile").exists()


def require_image(target: Target) -> None:
    if not has_image(target):
        why = ": no container can reach Apple's GPU" if target.device == "mps" else ""
        raise BadInput(f"{target.name} has no image{why}.", "Use `--native`, or the cpu target.")


@dataclass(frozen=True)
class Recipe:
    lock: Lock

    @classmethod
    def of(cls, target: Target, platform: str) -> Recipe:
        require_image(target)
        return cls(Lock.load(variant_for(target, System(platform, ""))))

    @property
    def target(self) -> Target:
        return self.lock.variant.target

    @property
    def architecture(self) -> str:
        return ARCHITECTURES[self.lock.variant.platform.name]

    @property
    def dockerfile(self) -> str:
        return f"images/{self.target.name}/Dockerfile"

    @cached_property
    def project(self) -> Project | None:
        folder = self.target.folder.parent
        return location.at(folder.parent) if folder.name == location.LOCKS else None

    @cached_property
    def name(self) -> str:
        """A project's images don't take the plain target's tags."""
        return f"{self.project.name}-{self.target.name}" if self.project else self.target.name

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The build context, laid out as in a clone. Nothing of the user's own code or data is in it."""
        name, locks = self.target.name, self.target.folder.parent
        base = locks / location.BASE if self.project else locks
        data, package = resources.DATA, resources.GUEST_PACKAGE.with_name("accelenv")
        files = {name: data / name for name in ("LICENSE", "images/kit.lock", "images/left-out.txt")}
        files["envs/targets.toml"] = base / "targets.toml"
        for inside, folder, suffixes in (
            (f"envs/{name}", base / name, (".yml", ".lock", ".toml")),
            *([(f"project/{name}", locks / name, (".yml", ".lock", ".toml"))] if self.project else []),
            ("images/steps", data / "images/steps", (".sh", ".py")),
            ("tests/conformance", resources.CONFORMANCE_SUITE, (".py", ".ini")),
            ("src/accelenv", package, (".py", ".typed", ".toml")),
            ("src/accelenv_guest", resources.GUEST_PACKAGE, (".py", ".typed")),
        ):
            for path in folder.rglob("[!.]*"):
                if path.suffix in suffixes and not (folder == package and path.is_relative_to(package / "data")):
                    files[f"{inside}/{path.relative_to(folder)}"] = path
        return {name: _content(path) for name, path in sorted(files.items())} | {self.dockerfile: self._dockerfile()}

    def _dockerfile(self) -> bytes:
        name, origin = self.target.name, self.target.based_on or self.target.name
        text = _content(resources.DATA / "images" / origin / "Dockerfile").decode()
        text = re.sub(rf"(envs/|\.sh |accelenv\.target=){origin}\b", rf"\g<1>{name}", text)
        if self.target.based_on and "id=vendor" not in text:
            text = text.replace("id=condarc", "id=condarc --mount=type=secret,id=vendor")
        if self.project:
            text = text.replace("\nFROM system\n", "\nFROM system AS target\n")
            text += _content(resources.DATA / "images/project.Dockerfile").decode().replace("TARGET", name)
        return text.encode()

    @cached_property
    def digest(self) -> str:
        """Of the locks, the Dockerfile and the kit. The same for every platform, in a clone and in a wheel."""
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


def _content(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def source_commit() -> str:
    if (resources.DATA / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(resources.DATA), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"
    with suppress(importlib.metadata.PackageNotFoundError, KeyError):
        origin = json.loads(importlib.metadata.distribution("accelenv").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return "unknown"
