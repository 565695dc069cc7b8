"""Noticing that an index refuses the login.

When uv searches several indexes it takes a refusal for "no such package". It then blames the requirement, or takes
someone else's package of that name from the next index.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

import requests

from accelenv.base import messages
from accelenv.base.addresses import Address
from accelenv.base.errors import SourceUnavailable
from accelenv.network import logins, transfers
from accelenv.network.indexes import Index
from accelenv.network.sources import Sources

_SECONDS = 5
_statuses: dict[str, int] = {}  # by address, because one lock runs uv many times
_warned_of: set[str] = set()


def raise_if_refused(sources: Sources, others: Iterable[str], output: str) -> None:
    """After uv has failed with this output. `others` are the indexes that it was given for single packages."""
    missing = re.search(r"([\w.-]+)(?:\[\S*\]|\{[^}]*\})? was not found in the package registry", output)
    missing = missing or re.search(r"there (?:is no version|are no versions) of ([\w.-]+)", output)
    for index in [*sources.wheels.in_order(), *map(Index, others)] if missing else ():
        if missing and (status := _refusal(sources, index, missing[1])):
            raise SourceUnavailable(_problem(index, status), logins.WHERE)


def warn_if_refused(sources: Sources) -> None:
    """After uv has succeeded, perhaps without one of the indexes."""
    for index in sources.wheels.in_order() if sources.wheels.extras else ():
        if index.url not in _warned_of and _refusal(sources, index, "pip") == 401:
            _warned_of.add(index.url)
            messages.warn(f"{_problem(index, 401)} Packages are taken from the other indexes.\n{logins.WHERE}")


def _problem(index: Index, status: int) -> str:
    return f"The index {transfers.shown(index.url)} answers {status}: its login is missing or wrong."


def _refusal(sources: Sources, index: Index, package: str) -> int | None:
    if not index.url.startswith("http") or Address.of(index.url).is_public:
        return None
    status = _status(sources, index.page(package))
    # Some indexes answer 403 for what they don't have.
    return status if status == 401 or (status == 403 and _status(sources, index.url) == 403) else None


def _status(sources: Sources, url: str) -> int:
    if url not in _statuses:
        network, is_trusted = sources.wheel_network, urlsplit(url).hostname in sources.wheels.insecure_hosts
        try:
            _statuses[url] = requests.head(
                url,
                auth=sources.logins.of(url),
                proxies=dict(network.proxies),
                verify=False if is_trusted else network.ca_bundle or True,
                timeout=min(_SECONDS, network.stall_seconds),
            ).status_code
        except requests.RequestException:  # uv reports a connection's troubles itself
            _statuses[url] = 0
    return _statuses[url]
