"""The targets, as envs/targets.toml describes them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelenv import resources
from accelenv.errors import BadInput
from accelenv.platforms import PLATFORMS
from accelenv.textfiles import read_toml

FORMAT = 1
BACKENDS = ("torch", "tensorflow", "jax")
DEVICES = ("cpu", "cuda", "xpu", "mps")


class Cuda(NamedTuple):
    major: int
    oldest_driver: str
    architectures: list[str]  # compute capabilities, such as "8.6"


class VendorIndex(NamedTuple):
    """An index that alone serves some wheels. Its address is the spec's `--extra-index-url`."""

    name: str
    packages: list[str]

    @property
    def variable(self) -> str:
        return "ACCELENV_INDEX_" + self.name.upper().replace("-", "_")


class Target(NamedTuple):
    name: str
    folder: Path
    summary: str
    platforms: list[str]
    device: str
    backends: list[str]  # installed, and usable from Keras
    on_device: list[str]  # those that compute on `device`
    shared_versions: bool = False
    cuda: Cuda | None = None
    vendor: VendorIndex | None = None
    extensions: Sequence[str] = ()
    warning: str = ""
    based_on: str = ""  # of a project's own target: the one whose Dockerfile it borrows


def all_targets(folder: Path | None = None) -> dict[str, Target]:
    path = (folder or resources.envs_folder()) / "targets.toml"
    document = read_toml(path)
    require_format(document.get("format"), FORMAT, path)
    rows = document.get("targets")
    if not isinstance(rows, dict):
        raise BadInput(f"{path} defines no targets.", "Add a [targets.NAME] table.")
    return {name: _from_row(name, row, path) for name, row in rows.items()}


def find(name: str, folder: Path | None = None) -> Target:
    known = all_targets(folder)
    if name not in known and not folder and resources.governing_project():
        remedy = f"It has {', '.join(known)}. `accelenv init --target NAME`, in its top folder, adds one."
        raise BadInput(f"The project has no target {name!r}.", remedy)
    if name not in known:
        import difflib

        guess = "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(name.lower(), known, 1))
        raise BadInput(f"There is no target {name!r}.", f"{guess}The targets are {', '.join(known)}.")
    return known[name]


def require_format(found: object, supported: int, path: Path) -> None:
    """Refuse a stored file that this release can't read whole."""
    if not isinstance(found, int) or found < 1:
        raise BadInput(f"{path} has no format number.", "Restore it from version control.")
    if found > supported:
        raise BadInput(
            f"{path} has format {found}, and this accelenv reads formats up to {supported}.",
            "A newer accelenv wrote it: upgrade accelenv.",
        )


def _from_row(name: str, row: Any, path: Path) -> Target:
    try:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", name) or name == "auto":
            raise ValueError("a name has lower-case letters, digits and hyphens, and is not `auto`")
        values = dict(row)
        if "cuda" in values:
            values["cuda"] = Cuda(**values["cuda"])
        if "index" in values:
            values["vendor"] = VendorIndex(**values.pop("index"))
        target = Target(name=name, folder=path.parent / name, **values)
        for key, chosen, allowed in (
            ("platforms", target.platforms, PLATFORMS),
            ("device", [target.device], DEVICES),
            ("backends", target.backends, BACKENDS),
            ("on_device", target.on_device, target.backends),
        ):
            if not chosen or not set(chosen) <= set(allowed):
                raise ValueError(f"`{key}` takes {', '.join(allowed)}")
        if (target.device == "cuda") != (target.cuda is not None):
            raise ValueError('`cuda` goes with device = "cuda", and only with it')
    except (TypeError, ValueError) as error:
        problem = str(error).split("__new__() ")[-1]
        raise BadInput(f"The target {name!r} in {path} is malformed: {problem}.", "Correct it.") from None
    return target
