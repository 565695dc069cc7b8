"""The project's own copies of the targets that it builds on. A newer accelenv leaves them alone."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text, read_toml
from accelenv.knowledge.names import package_name
from accelenv.model import definition as specs
from accelenv.model import targets
from accelenv.model.definition import Spec
from accelenv.model.lock import variants
from accelenv.project import credentials
from accelenv.project.settings import ROW_KEYS, Choice


def prepare(
    folder: Path, shipped_folder: Path, chosen: list[Choice], refreshed: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Brings the folder in line with the choices, and returns their rows of targets.toml."""
    shipped = read_toml(shipped_folder / "targets.toml")["targets"]
    earlier = read_toml(folder / "targets.toml")["targets"] if (folder / "targets.toml").exists() else {}
    rows = {}
    for origin in dict.fromkeys(choice.origin for choice in chosen):
        if origin in earlier and (folder / origin).is_dir() and not (origin in refreshed and origin in shipped):
            rows[origin] = earlier[origin]
        else:
            rows[origin] = shipped[targets.find(origin, shipped_folder).name]
            shutil.rmtree(folder / origin, ignore_errors=True)
            shutil.copytree(shipped_folder / origin, folder / origin)
    own = {choice.name: own_row(choice, rows[choice.origin]) for choice in chosen if choice.definition}
    if taken := set(own) & set(shipped):
        raise BadInput(f"The project defines a target {min(taken)}, and accelenv has one.", "Give yours another name.")
    for path in folder.iterdir():
        if path.is_dir() and path.name not in {*rows, *own}:
            shutil.rmtree(path)
    if refreshed or any(earlier.get(name) != row for name, row in (rows | own).items()):
        text = tomli_w.dumps({"format": 1, "targets": rows | own})
        if all(row == shipped.get(name) for name, row in (rows | own).items()):
            text = read_text(shipped_folder / "targets.toml")  # so that images share the plain target's layers
        (folder / "targets.toml").write_text(text)
    for choice in chosen:
        if choice.definition:
            _write_own_specs(folder, choice)
    return {choice.name: (rows | own)[choice.name] for choice in chosen}


def own_row(choice: Choice, origin: dict[str, Any]) -> dict[str, Any]:
    definition = choice.definition
    row = {key: value for key, value in origin.items() if key not in ("shared_versions", "summary")}
    row |= {"summary": f"the project's own, from {choice.origin}", "based_on": choice.origin}
    for key in ("backends", "on_device"):
        row[key] = [name for name in row[key] if name not in definition.get("without", ())]
    if index := definition.get("index"):
        row["index"] = {"name": index["name"], "packages": index["packages"]}
    return row | {key: definition[key] for key in ROW_KEYS if key in definition}


def _write_own_specs(folder: Path, choice: Choice) -> None:
    try:
        known = targets.all_targets(folder)
    except BadInput as error:  # the row was made from the settings, in a scratch copy
        raise BadInput(error.problem.replace(str(folder / "targets.toml"), "pyproject.toml"), error.remedy) from None
    pins = list(choice.definition.get("pins", ()))
    replaced = {*map(package_name, pins), *map(package_name, choice.definition.get("without", ()))}
    replaced |= {alias for name, alias in (("torch", "pytorch"), ("tensorflow", "tensorflow-cpu")) if name in replaced}
    for variant in variants(known[choice.name]):
        source = variant._replace(target=known[choice.origin])
        if variant.platform.name not in source.target.platforms:
            raise BadInput(f"{choice.origin} isn't for {variant.platform.name}.", f"Leave that out of {choice.name}.")
        spec = specs.load(source)
        conda = [each for each in spec.conda if package_name(each) not in replaced]
        wheels = [str(each) for each in spec.pip if package_name(each.name) not in replaced] + pins
        index = choice.definition.get("index")
        address = credentials.as_locked(index["url"]) if index else spec.default_vendor_address
        if not variant.folder.exists():
            shutil.copytree(source.folder, variant.folder)  # its locks, so that the other versions stay
        variant.spec_path.write_text(spec_text(spec.channels, conda, wheels, address))


def extended(spec: Spec, choice: Choice) -> str:
    channels = list(dict.fromkeys([*spec.channels, *choice.channels]))
    return spec_text(
        channels, spec.conda + choice.conda, [*map(str, spec.pip), *choice.wheels], spec.default_vendor_address
    )


def spec_text(channels: list[str], conda: list[str], wheels: list[str], index: str) -> str:
    pip = [f"--extra-index-url {index}", *wheels] if index else wheels
    document = {"channels": channels, "dependencies": [*conda, {"pip": pip}]}
    heading = "# Written by `accelenv lock` from pyproject.toml, which is the file to edit.\n"
    return heading + yaml.safe_dump(document, sort_keys=False, width=1000)
