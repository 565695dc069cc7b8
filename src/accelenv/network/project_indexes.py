"""The private indexes that a project's pyproject.toml names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from accelenv.base.addresses import Address
from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_toml
from accelenv.knowledge.names import canonical_name
from accelenv.network import logins
from accelenv.network.indexes import Index, IndexSettings
from accelenv.project.projects import Project

# The user's own mirror stands in for PyPI and its public copies, and each target brings its own builds of torch.
_STANDS_FOR_PUBLIC = r"pytorch|/whl(/|$)|jax[-_]|\.edu\.cn/|//mirrors?\.|pypi\.douban"


def is_private(entry: object) -> bool:
    """Whether accelenv follows this table of `[[tool.uv.index]]`."""
    if not isinstance(entry, dict) or not isinstance(url := entry.get("url"), str) or entry.get("format") == "flat":
        return False
    return url.startswith("http") and not (Address.of(url).is_public or re.search(_STANDS_FOR_PUBLIC, url))


def added_to(settings: IndexSettings, project: Project, environ: Mapping[str, str]) -> IndexSettings:
    document = read_toml(project.pyproject) if project.is_fitted and project.pyproject.exists() else {}
    table = document.get("tool", {}).get("uv", {})
    try:
        entries = [entry for entry in table.get("index", []) if is_private(entry)]
        indexes = [_index(entry, environ) for entry in entries]
        by_name = {index.name: index for index in indexes if index.name}
        pinned = {
            canonical_name(package): by_name[source["index"]]
            for package, sources in table.get("sources", {}).items()
            for source in (sources if isinstance(sources, list) else [sources])
            if isinstance(source, dict) and source.get("index") in by_name
        }
    except (AttributeError, TypeError):
        raise BadInput(
            f"The indexes in {project.pyproject} are malformed.", "Correct them, as uv would need."
        ) from None
    searched = [(entry, index) for entry, index in zip(entries, indexes, strict=True) if not entry.get("explicit")]
    main = next((index for entry, index in searched if entry.get("default")), settings.main)
    extras = [index for _, index in searched if index is not main]
    options = {key: table[key] for key in ("keyring-provider", "index-strategy") if key in table} | settings.uv_options
    return replace(
        settings, main=main, extras=extras + settings.extras, pinned=pinned, of_project=indexes, uv_options=options
    )


def _index(entry: Mapping[str, Any], environ: Mapping[str, str]) -> Index:
    name = entry.get("name", "")
    url = logins.checked(entry["url"], f"the index {name} in pyproject.toml")
    return Index(logins.with_named_login(url, name, environ), name, is_from_uv=True)


def of_own_targets(project: Project) -> dict[str, str]:
    """The address of each own target's index, by the target's name. The locks hold it without its credentials."""
    tables = project.table.get("target")
    indexes = (
        {name: own.get("index") for name, own in tables.items() if isinstance(own, dict)}
        if isinstance(tables, dict)
        else {}
    )
    return {
        name: logins.checked(index["url"], f"the index of [tool.accelenv.target.{name}]")
        for name, index in indexes.items()
        if isinstance(index, dict) and "://" in str(index.get("url"))
    }
