"""Removing user names, host names, GPU ids and secrets from the facts, so that they can be shared."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Mapping

from accelenv.base.secrets import for_strangers, hidden_in, secret_values
from accelenv.diagnosis.doctor import saving
from accelenv.diagnosis.doctor.facts import Facts

_HOME = re.compile(r"(/home|/Users|/users)/[^/:\s]+")
_UUID = re.compile(r"\b(GPU|MIG)-[0-9a-f][0-9a-f-]*")


def without_secrets(facts: Facts) -> Facts:
    """For the user's own screen, from which a diagnosis is often pasted elsewhere."""
    cleaned: Facts = saving.typed(Facts, hidden_in(saving.plain(facts)))
    return cleaned


def anonymous(facts: Facts, environ: Mapping[str, str]) -> Facts:
    names = {socket.gethostname(): "HOST", socket.gethostname().partition(".")[0]: "HOST"}
    with contextlib.suppress(KeyError, OSError):  # a container's user can have no name
        names[getpass.getuser()] = "USER"
    names |= {environ[name]: "USER" for name in ("USER", "LOGNAME", "SUDO_USER") if environ.get(name)}
    secrets = secret_values(environ, shortest=8)  # a shorter one could be a word such as cuda
    home = os.path.expanduser("~").rstrip("/")
    uuids = [gpu.uuid for gpu in facts.gpus.nvidia.gpus] if facts.gpus.nvidia else []

    def renumbered(match: re.Match[str]) -> str:
        """Replace a UUID by the GPU's number, so that CUDA_VISIBLE_DEVICES still names the same GPU."""
        for number, uuid in enumerate(uuids):
            if uuid.startswith(match[0]):
                return f"{match[1]}-{number}-"
        return f"{match[1]}-other"

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "SECRET")
        text = _UUID.sub(renumbered, for_strangers(text))
        # Replace names only in paths and logs. Otherwise a host called "cuda" would corrupt other facts.
        if "/" in text or "\n" in text:
            if home:
                text = re.sub(rf"(?<![\w/.]){re.escape(home)}(?![^/:\s])", "/home/USER", text)
            text = _HOME.sub(r"\1/USER", text)
            for name in filter(None, sorted(names, key=len, reverse=True)):
                text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
        return text

    cleaned: Facts = saving.typed(Facts, saving.plain(facts, clean))
    return cleaned
