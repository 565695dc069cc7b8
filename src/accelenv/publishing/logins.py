"""The login that `docker login` or `podman login` stored for a registry."""

from __future__ import annotations

import base64
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path


def find(host: str) -> tuple[str, str] | None:
    names = [host, f"https://{host}", *["https://index.docker.io/v1/"] * (host == "docker.io")]
    for path in _files():
        with suppress(OSError, ValueError, KeyError, AttributeError, subprocess.SubprocessError):
            settings = json.loads(path.read_text(encoding="utf-8-sig"))
            for name in names:
                if encoded := settings.get("auths", {}).get(name, {}).get("auth"):
                    user, _, password = base64.b64decode(encoded).decode().partition(":")
                    return user, password
            if helper := settings.get("credHelpers", {}).get(host) or settings.get("credsStore"):
                server = names[-1] if host == "docker.io" else host
                command = [f"docker-credential-{helper}", "get"]
                answer = json.loads(subprocess.run(command, input=server, capture_output=True, text=True).stdout)
                return answer["Username"], answer["Secret"]
    return None


def _files() -> list[Path]:
    environ = os.environ
    return [
        *([Path(environ["REGISTRY_AUTH_FILE"])] if environ.get("REGISTRY_AUTH_FILE") else []),
        Path(environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json",
        Path(environ.get("XDG_RUNTIME_DIR") or "/run") / "containers/auth.json",
        Path(f"/run/containers/{os.getuid()}/auth.json"),
        Path.home() / ".config/containers/auth.json",
    ]
