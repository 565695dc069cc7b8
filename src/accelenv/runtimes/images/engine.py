"""Docker or Podman, through its own command: that alone knows the user's contexts, builders and logins."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accelenv.base import processes
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.base.messages import quote

_NAMES = ("docker", "podman")
_SECONDS_TO_ANSWER = 15
_NATIVE = "`--native` needs no engine."
_CONDA_PLATFORMS = {"amd64": "linux-64", "x86_64": "linux-64", "arm64": "linux-aarch64", "aarch64": "linux-aarch64"}


@dataclass(frozen=True)
class Engine:
    program: str
    info: dict[str, Any]

    @property
    def is_podman(self) -> bool:
        return "host" in self.info  # also when it is installed under the name `docker`

    @property
    def name(self) -> str:
        return "Podman" if self.is_podman else "Docker"

    @property
    def platform(self) -> str:
        processor = str(self.info["host"]["arch"] if self.is_podman else self.info["Architecture"])
        return _CONDA_PLATFORMS.get(processor, f"linux-{processor}")

    @property
    def memory(self) -> int:
        return int(self.info["host"]["memTotal"] if self.is_podman else self.info["MemTotal"])

    @property
    def is_rootless(self) -> bool:
        if self.is_podman:
            return bool(self.info["host"]["security"]["rootless"])
        return any("rootless" in option for option in self.info.get("SecurityOptions") or [])

    def attempt(self, *arguments: str) -> processes.Finished:
        return processes.capture([self.program, *arguments])

    def output(self, *arguments: str) -> str:
        finished = self.attempt(*arguments)
        if finished.status != 0:
            raise MachineCannot(
                f"{self.name} refused `{arguments[0]}`:\n{quote(finished.stderr)}", "Correct that, and try again."
            )
        return finished.stdout.strip()

    def stream(self, arguments: Sequence[str], variables: Mapping[str, str] | None = None) -> processes.Finished:
        return processes.show_and_capture([self.program, *arguments], variables)

    def image(self, reference: str) -> Image | None:
        finished = self.attempt("image", "inspect", "--", reference)
        if finished.status != 0:
            return None
        details = json.loads(finished.stdout)[0]
        layers = (details.get("RootFS") or {}).get("Layers") or []
        return Image("sha256:" + details["Id"].removeprefix("sha256:"), details.get("Config") or {}, layers)

    @property
    def container_flags(self) -> list[str]:
        """Those of every container that runs a program."""
        return [
            "--rm",
            # DataLoader workers pass batches through it, and the default is 64 MB. Only what is used takes memory.
            f"--shm-size={self.memory // 2}",
            "--security-opt=label=disable",  # under SELinux the alternative is to relabel the user's files
        ]

    @contextlib.contextmanager
    def container_name(self) -> Iterator[str]:
        """A name for a new container, which is removed when the block ends."""
        name = f"accelenv-{os.urandom(6).hex()}"
        try:
            yield name
        finally:
            self.attempt("rm", "--force", "--volumes", *(["--time=0"] if self.is_podman else []), name)


@dataclass(frozen=True)
class Image:
    id: str
    config: dict[str, Any]  # its labels, variables, entrypoint and so on
    layers: Sequence[str] = ()  # from the bottom


def find(preferred: str | None, environ: Mapping[str, str]) -> Engine:
    preferred = preferred or environ.get("ACCELENV_ENGINE")
    if preferred and preferred not in _NAMES:
        raise BadInput(f"{preferred!r} is not an engine.", "Use docker or podman.")
    refusals = []
    for program in filter(None, map(shutil.which, [preferred] if preferred else _NAMES)):
        try:
            return _ask(program)
        except MachineCannot as refusal:
            refusals.append(refusal)
    absent = f"{preferred} is not installed." if preferred else "Neither Docker nor Podman is installed."
    raise refusals[0] if refusals else MachineCannot(absent, f"Install it and put it on PATH. {_NATIVE}")


def _ask(program: str) -> Engine:
    name = os.path.basename(program)
    start = "Start Docker Desktop, or `sudo systemctl start docker`" if name == "docker" else "`podman machine start`"
    try:
        finished = processes.capture([program, "info", "--format", "{{json .}}"], timeout=_SECONDS_TO_ANSWER)
    except processes.TimeoutExpired:
        raise MachineCannot(f"{name} didn't answer in {_SECONDS_TO_ANSWER} s.", f"Restart it. {_NATIVE}") from None
    try:
        info = json.loads(finished.stdout)
    except ValueError:
        info = {}
    # Some releases of Docker's client exit 0, and list the daemon's absence among their facts.
    words = "\n".join(info.get("ServerErrors") or [finished.stderr])
    if finished.status == 0 and (info.get("ServerVersion") or "host" in info):
        return Engine(program, info)
    if re.search("permission denied", words, re.IGNORECASE):
        raise MachineCannot(
            f"This user may not use {name}'s socket:\n{quote(words, 2)}",
            f"Run `sudo usermod -aG docker $USER` and log in again, or use rootless Podman. {_NATIVE}",
        )
    raise MachineCannot(f"{name} is installed, but not running:\n{quote(words, 2)}", f"{start}. {_NATIVE}")
