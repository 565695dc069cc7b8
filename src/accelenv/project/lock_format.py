"""The tables of accelenv.lock, to and from values. docs/reference/formats.md describes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tomli_w

from accelenv.base.textfiles import LOCK_FORMAT
from accelenv.knowledge.platforms import PLATFORMS
from accelenv.model import targets
from accelenv.model.lock import Lock
from accelenv.model.packages import CondaPackage, Wheel
from accelenv.model.targets import Target
from accelenv.project import digests

if TYPE_CHECKING:
    from accelenv.model.definition import Definition

Table = dict[str, Any]
Place = tuple[str, str]  # a target and a platform

_HEADING = "# Written by `accelenv lock`. Don't edit it: after a merge conflict, run `accelenv lock`.\n"
_ABOUT_ITS_USE = ("for", "dev", "requires")  # the keys of a package's table that aren't the package's own


def dumps(
    described: Iterable[Target],
    locks: Sequence[Lock],
    *,
    unserved: Mapping[str, Mapping[str, str]] = {},
    inputs: str = "",
    files: Sequence[str] = (),
    requested: Mapping[str, Any] = {},
    adopted: Iterable[Definition] = (),
) -> str:
    fitted = _fitted_tables(locks)
    for name, reasons in unserved.items():
        if reasons:
            fitted.setdefault(name, {})["unserved"] = dict(reasons)
    head = {"format": LOCK_FORMAT, "checksum": "", "inputs": inputs, "files": list(files)}
    head |= {"targets": {target.name: target.as_row() for target in described}}
    head |= {"fitted": fitted} if fitted else {}
    # With a value of its own, so that the table gets its heading, where the head ends.
    middle: Table = {"requested": {"requirements": [], **requested}}
    for each in adopted:
        table = middle.setdefault("adopted", {}).setdefault(each.target.name, {"target": each.target.as_row()})
        table[each.platform.name] = {"channels": each.channels, "conda": each.conda, "pip": each.pip}
    packages = _package_tables(locks)
    head["checksum"] = digests.of_lock_file(head | middle | packages)
    # One table at a time, because tomli_w would put short ones inline.
    blocks = [f"[[{kind}]]\n{_table_text(kind, row)}" for kind, rows in packages.items() for row in rows]
    return _HEADING + "\n".join([tomli_w.dumps(head), tomli_w.dumps(middle), *blocks])


def excerpt(locks: Sequence[Lock]) -> str:
    """An accelenv.lock with only these locks of one target, for an image or a job."""
    return dumps([locks[0].target._replace(platforms=[each.platform.name for each in locks])], locks)


def _table_text(kind: str, row: Table) -> str:
    return tomli_w.dumps(row).replace("\n\n[provides]\n", f"\n[{kind}.provides]\n")


def _fitted_tables(locks: Sequence[Lock]) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    for lock in (each for each in locks if each.fitted):
        table = tables.setdefault(lock.target.name, {})
        for key in ("direct", "skipped", "needs_cuda", "import_paths"):
            if values := getattr(lock, key):
                table[key] = sorted({*table.get(key, ()), *values})
        if lock.platform != PLATFORMS[lock.platform.name]:
            table.setdefault("floors", {})[lock.platform.name] = lock.platform.floor
    return tables


def _package_tables(locks: Sequence[Lock]) -> dict[str, list[Table]]:
    """A package stands once, for all the targets and platforms that have it alike."""
    found: dict[str, dict[str, Table]] = {"conda": {}, "wheel": {}}
    for lock in locks:
        rows = [("conda", _row(each, each.name in lock.dev_conda)) for each in lock.conda]
        for wheel in lock.wheels:
            requires = {"requires": list(lock.requires[wheel.name])} if wheel.name in lock.requires else {}
            rows.append(("wheel", _row(wheel, wheel.name in lock.dev) | requires))
        for kind, row in rows:
            shared = found[kind].setdefault(repr(row), row)
            shared["for"] = [*shared["for"], f"{lock.target.name}/{lock.platform.name}"]
    return {
        kind: sorted(rows.values(), key=lambda row: (row["name"], row["for"])) for kind, rows in found.items() if rows
    }


def _row(package: CondaPackage | Wheel, is_dev: bool) -> Table:
    required = set(package._fields) - {*package._field_defaults, "provides"}
    values = {key: value for key, value in package._asdict().items() if value or key in required}
    return {"name": "", "version": "", "for": []} | ({"dev": True} if is_dev else {}) | values


def lock_in(document: Table, target: Target, platform: str) -> Lock:
    conda, wheels = (
        [row for row in document.get(kind, ()) if f"{target.name}/{platform}" in row["for"]]
        for kind in ("conda", "wheel")
    )
    if not any(row["name"] == "python" for row in conda):
        raise ValueError(f"it has no python for {target.name} on {platform}")
    fitted = document.get("fitted", {}).get(target.name)
    details = fitted or {}
    return Lock(
        target,
        PLATFORMS[platform]._replace(floor=details.get("floors", {}).get(platform, PLATFORMS[platform].floor)),
        [CondaPackage.of(own_keys(row)) for row in conda],
        [Wheel.of(own_keys(row)) for row in wheels],
        requires={row["name"]: row["requires"] for row in wheels if "requires" in row},
        dev=frozenset(row["name"] for row in wheels if row.get("dev")),
        dev_conda=frozenset(row["name"] for row in conda if row.get("dev")),
        fitted=fitted is not None,
        direct=details.get("direct", ()),
        skipped=details.get("skipped", ()),
        # Another platform may have a wheel of one.
        needs_cuda=tuple(name for name in details.get("needs_cuda", ()) if all(row["name"] != name for row in wheels)),
        import_paths=details.get("import_paths", ()),
    )


def own_keys(row: Table) -> Table:
    return {key: value for key, value in row.items() if key not in _ABOUT_ITS_USE}


def definitions_in(document: Table) -> dict[Place, Definition]:
    from accelenv.model.definition import Definition  # late, because it needs rattler, which an image lacks

    found = {}
    for name, table in document.get("adopted", {}).items():
        target = targets.from_row(name, table["target"], "the lock")
        for platform in target.platforms:
            lists = table[platform]
            definition = Definition(target, PLATFORMS[platform], lists["channels"], lists["conda"], lists["pip"])
            found[name, platform] = definition._replace(place=f"the {name} target")
    return found
