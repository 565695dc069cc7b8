"""Choosing Keras's backend: `--backend`, or else KERAS_BACKEND, or else keras.json, or else the target's default."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from accelenv.base.errors import BadInput
from accelenv.base.home import Home
from accelenv.base.textfiles import read_json, write_files
from accelenv.knowledge.platforms import version_numbers
from accelenv.model.targets import Target

DEFAULT = "torch"


class Backend(NamedTuple):
    name: str  # empty if no framework can use the target's device, since the choice then makes no difference to that
    origin: str
    variables: dict[str, str]


def default_for(target: Target) -> str:
    """Prefer a framework that computes on the target's device, and among those torch."""
    usable = target.on_device or target.backends
    return DEFAULT if DEFAULT in usable or not usable else usable[0]


def for_old_keras(versions: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that Keras needs before 2.4, when it fails on a keras.json that names torch or jax."""
    is_old = "keras" in versions and version_numbers(versions["keras"]) < (2, 4)
    return {"KERAS_BACKEND": "tensorflow"} if is_old else {}


def require_installed(name: str, target: Target) -> None:
    if name not in target.backends:
        remedy = f"It has {', '.join(target.backends)}." if target.backends else "It has none: leave --backend out."
        raise BadInput(f"The {target.name} target has no Keras backend {name!r}.", remedy)


def require_on_device(name: str, target: Target) -> None:
    if name not in target.on_device:
        remedy = f"Use `--backend {target.on_device[0]}`, or ask for no GPU." if target.on_device else "Ask for no GPU."
        raise BadInput(f"In the {target.name} target, {name} runs only on the CPU.", remedy)


def write_default_settings(home: Home, environ: Mapping[str, str]) -> None:
    """Write a keras.json if there is none. Keras would write one that says tensorflow, and change the second run."""
    settings = _keras_folder(home, environ) / "keras.json"
    if not os.path.exists(settings):
        with contextlib.suppress(OSError):
            settings.parent.mkdir(parents=True, exist_ok=True)
            write_files({settings: json.dumps({"backend": DEFAULT}) + "\n"})


def choose(requested: str | None, target: Target, home: Home, environ: Mapping[str, str]) -> Backend:
    folder = _keras_folder(home, environ)
    settings = folder / "keras.json"
    variables = {"KERAS_HOME": str(folder)}
    if requested:
        name, origin = requested, "--backend"
        variables["KERAS_BACKEND"] = name
    elif environ.get("KERAS_BACKEND"):
        name, origin = environ["KERAS_BACKEND"], "KERAS_BACKEND"
    else:
        saved, keras_reads_it = _saved_backend(settings)
        name, origin = saved if saved in target.backends else default_for(target), str(settings)
        # KERAS_BACKEND stays unset where it can, so that a script's os.environ.setdefault still has its say.
        if name != saved or not keras_reads_it:
            variables["KERAS_BACKEND"] = name
    return Backend(name if target.on_device else "", origin, variables)


def _keras_folder(home: Home, environ: Mapping[str, str]) -> Path:
    if environ.get("KERAS_HOME"):
        return Path(environ["KERAS_HOME"]).expanduser()
    usual = Path(environ.get("HOME") or os.path.expanduser("~")) / ".keras"
    # Never create ~/.keras/keras.json: it would change the backend of the user's other environments.
    return usual if os.path.exists(usual / "keras.json") else home.root / "keras"


def _saved_backend(settings: Path) -> tuple[str, bool]:
    """Return the saved backend, and whether Keras can read it. Keras ignores a file with a byte order mark."""
    try:
        return str(read_json(settings)["backend"]), settings.read_bytes().lstrip().startswith(b"{")
    except (BadInput, ValueError, KeyError, TypeError):
        return "", False
