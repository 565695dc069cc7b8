"""This machine's settings, with the indexes and channels that a project's files name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.secrets import without_credentials
from accelenv.model.requirement import PUBLIC, Dependencies, ListedIndex
from accelenv.network import logins
from accelenv.network.condarc import CondaSettings
from accelenv.network.indexes import Index, IndexSettings
from accelenv.repository.contents import table_at


def added_to(settings: IndexSettings, dependencies: Dependencies, environ: Mapping[str, str]) -> IndexSettings:
    listed = [each for each in dependencies.indexes if each.role not in ("trusted host", "channel")]
    indexes = {each: _usable(each, settings, environ) for each in listed if each.url}
    pinned: dict[str, Index] = {}
    for each, index in indexes.items():
        for package in each.packages:
            if pinned.setdefault(package, index).url != index.url:
                raise BadInput(f"{each.place}: {package} is tied to more than one index.", "Keep one of its sources.")
    searched = [index for index in indexes.values() if index.role != "explicit"]
    if no_index := [each for each in listed if not each.url]:
        searched = [index for index in searched if index.is_flat] or searched
        if not (searched or pinned):
            remedy = "Name a folder of wheels with `--find-links`, or take the option out."
            raise BadInput(f"{no_index[0].place}: with no index, the packages can't be found anywhere.", remedy)
    has_main = any(each.role == "main" for each in listed)
    given = dependencies.resolver_settings
    return replace(
        settings,
        of_project=searched,
        pinned=pinned,
        is_closed=has_main and all(index.url != settings.public.url for index in searched),
        insecure_hosts=settings.insecure_hosts + [e.url for e in dependencies.indexes if e.role == "trusted host"],
        uv_options={key: given[key] for key in ("keyring-provider", "index-strategy") if key in given}
        | settings.uv_options,
    )


def _usable(listed: ListedIndex, settings: IndexSettings, environ: Mapping[str, str]) -> Index:
    url = _expanded(listed, environ)
    if url == PUBLIC or without_credentials(url).rstrip("/") == without_credentials(settings.public.url).rstrip("/"):
        return replace(settings.public, role=listed.role)
    url = logins.with_named_login(logins.checked(url, f"the index in {listed.place}"), listed.name, environ)
    return Index(url, listed.name, listed.role, listed.is_flat)


def _expanded(listed: ListedIndex, environ: Mapping[str, str]) -> str:
    """pip, Pipenv, PDM and conda let a variable keep a token out of the file."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in environ and match[1]:
            raise BadInput(f"{listed.place}: the address needs the variable {name}, which isn't set.", "Set it.")
        return environ.get(name, match[0])

    return re.sub(r"\$\{(\w+)\}|\$(\w+)", value, listed.url)


def with_channels(settings: CondaSettings, dependencies: Dependencies, environ: Mapping[str, str]) -> CondaSettings:
    own = {each.name: [_expanded(each, environ)] for each in dependencies.indexes if each.role == "channel"}
    return CondaSettings(settings.values | {"mirrored_channels": own | settings.values.get("mirrored_channels", {})})


def of_own_targets(table: Mapping[str, Any]) -> dict[str, str]:
    """From [tool.accelenv]: the whole address of each own target's index, by the target's name."""
    indexes = {name: table_at(table, "target", name, "index") for name in table_at(table, "target")}
    return {
        name: logins.checked(index["url"], f"the index of [tool.accelenv.target.{name}]")
        for name, index in indexes.items()
        if "://" in str(index.get("url"))
    }
