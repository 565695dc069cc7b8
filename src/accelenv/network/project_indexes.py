"""The private indexes that a project's pyproject.toml names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_toml
from accelenv.knowledge.names import canonical_name
from accelenv.network import logins
from accelenv.network.indexes import Index, IndexSettings
from accelenv.repository.uv_sources import is_private


def read(pyproject: Path, settings: IndexSettings, environ: Mapping[str, str]) -> tuple[IndexSettings, dict[str, str]]:
    """The settings with uv's indexes added, and the whole address of each own target's index, by the target's name."""
    tools = read_toml(pyproject).get("tool", {})
    return _added_to(settings, tools.get("uv", {}), pyproject, environ), _of_own_targets(tools.get("accelenv", {}))


def _added_to(settings: IndexSettings, table: Any, pyproject: Path, environ: Mapping[str, str]) -> IndexSettings:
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
        raise BadInput(f"The indexes in {pyproject} are malformed.", "Correct them, as uv would need.") from None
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


def _of_own_targets(table: Mapping[str, Any]) -> dict[str, str]:
    tables = table.get("target")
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
