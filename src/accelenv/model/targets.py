"""The targets, as envs/targets.toml describes them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelenv.base import resources
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.base.formats import require_format
from accelenv.base.textfiles import read_toml
from accelenv.knowledge.cuda import Cuda
from accelenv.knowledge.platforms import PLATFORMS, Platform
from accelenv.project import locks_folder

FORMAT = 2  # 2 adds the keys that tell how a target was fitted to a project
BACKENDS = ("torch", "tensorflow", "jax")
_LISTS = ("platforms", "backends", "on_device", "extensions", "direct", "skipped", "paths", "architectures", "packages")
_TYPES: dict[str, type] = {  # every other key takes text
    **dict.fromkeys(_LISTS, list),
    **dict.fromkeys(("cuda", "index", "unserved", "floors"), dict),
    **dict.fromkeys(("shared_versions", "fitted"), bool),
    "major": int,
}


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
    device: str  # the kind of an accelerator in hardware/accelerators/
    backends: list[str]  # installed, and usable from Keras
    on_device: list[str]  # those that compute on `device`
    shared_versions: bool = False
    cuda: Cuda | None = None
    vendor: VendorIndex | None = None
    extensions: Sequence[str] = ()
    warning: str = ""
    based_on: str = ""  # for a target that a project defines: the one that it starts from
    # The rest describes a target that was fitted to a project's own versions.
    fitted: bool = False
    torch: str = ""  # the version whose build `cuda` describes
    direct: Sequence[str] = ()  # the distributions that the project itself names
    unserved: Mapping[str, str] = {}  # the platforms that couldn't be locked, each with its reason
    floors: Mapping[str, str] = {}  # the platforms whose packages need a newer glibc than usual, each with that
    skipped: Sequence[str] = ()  # the packages that were left out with --skip
    paths: Sequence[str] = ()  # the folders of local packages that are imported from where they are

    @property
    def whole_name(self) -> str:
        """For a one-framework target such as cuda-torch, the target that it is a part of. Otherwise its own name."""
        return self.name.removesuffix(f"-{self.backends[0]}") if len(self.backends) == 1 else self.name

    def platform(self, name: str) -> Platform:
        return PLATFORMS[name]._replace(floor=self.floors.get(name, PLATFORMS[name].floor))

    def require_served(self, platform: str) -> None:
        """Give the recorded reason if the project's packages couldn't be locked for the platform."""
        if reason := self.unserved.get(platform):
            raise MachineCannot(
                f"Not run: {self.name} is unserved on {platform}, because:\n{reason}",
                "Use another target or machine, or change those lines and run `accelenv lock`.",
            )


def all_targets(folder: Path = resources.TARGETS) -> dict[str, Target]:
    """Those of a folder of locks. `Workspace.targets` has the ones that apply to a command."""
    path = folder / "targets.toml"
    with locks_folder.reading(path):
        document = read_toml(path)
        require_format(document.get("format"), FORMAT, path)
        rows = document.get("targets")
        if not rows or not isinstance(rows, dict):
            raise BadInput(f"{path} defines no targets.", "Add a [targets.NAME] table.")
        return {name: _from_row(name, row, path) for name, row in rows.items()}


def find(name: str, folder: Path = resources.TARGETS) -> Target:
    return pick(name, all_targets(folder))


def pick(name: str, known: Mapping[str, Target]) -> Target:
    if name not in known:
        import difflib

        guess = "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(name.lower(), known, 1))
        raise BadInput(f"There is no target {name!r}.", f"{guess}The targets are {', '.join(known)}.")
    return known[name]


def _from_row(name: str, row: Any, path: Path) -> Target:
    try:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", name) or name == "auto":
            raise ValueError("a name has lower-case letters, digits and hyphens, and is not `auto`")
        values = dict(row)
        _require_types(values)
        if "cuda" in values:
            values["cuda"] = Cuda.from_table(values["cuda"])
        if "index" in values:
            values["vendor"] = VendorIndex(**values.pop("index"))
        target = Target(name=name, folder=path.parent / name, **values)
        for key, chosen, allowed in (
            ("platforms", target.platforms, PLATFORMS),
            ("backends", target.backends, BACKENDS),
            ("on_device", target.on_device, target.backends),
        ):
            if not (chosen or target.fitted) or not set(chosen) <= set(allowed):
                raise ValueError(f"`{key}` takes {', '.join(allowed)}")
        if (target.device == "cuda") != (target.cuda is not None):
            raise ValueError('`cuda` goes with device = "cuda", and only with it')
    except (TypeError, ValueError) as error:
        problem = str(error).split("__new__() ")[-1]
        raise BadInput(f"The target {name!r} in {path} is malformed: {problem}.", "Correct it.") from None
    return target


def _require_types(table: dict[str, Any]) -> None:
    for key, value in table.items():
        kind = _TYPES.get(key, str)
        if key in ("cuda", "index") and type(value) is dict:
            _require_types(value)
            continue
        members = value.values() if type(value) is dict else value if type(value) is list else ()
        if type(value) is not kind or not all(type(each) is str for each in members):
            raise ValueError(f"`{key}` has the wrong type")
