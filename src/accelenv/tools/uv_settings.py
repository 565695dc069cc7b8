"""The indexes and the platform, as uv's configuration file states them."""

from __future__ import annotations

from typing import Any

from accelenv.knowledge.platforms import Platform
from accelenv.network.indexes import Index, IndexSettings

_LISTINGS_LAST = 600  # seconds, as PyPI itself asks. Many mirrors say nothing, and uv then asks for every page again


def configuration(indexes: IndexSettings, platform: Platform, reuse_listings: bool) -> dict[str, Any]:
    # The order counts for pip's indexes too: uv looks for a kept version only in the first that has it.
    searched = indexes.in_order()

    def entry(index: Index) -> dict[str, Any]:
        row: dict[str, Any] = {**index_table(index), "default": index == searched[-1]}
        if reuse_listings:  # uv lets this overrule --refresh
            row["cache-control"] = {"api": f"max-age={_LISTINGS_LAST}", "files": "max-age=365000000, immutable"}
        return row

    return {
        **indexes.uv_options,
        "index": [*map(entry, searched)],
        **({} if searched else {"no-index": True}),
        "allow-insecure-host": indexes.insecure_hosts,
        "index-strategy": indexes.strategy,
        "pip": {"python-platform": platform.uv_name},
    }


def index_table(index: Index) -> dict[str, Any]:
    return {"url": index.url, "format": "flat" if index.is_flat else "simple"}
