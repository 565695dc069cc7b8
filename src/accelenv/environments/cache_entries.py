"""The packages in a home's cache, and which of them a lock or an environment needs."""

from __future__ import annotations

import contextlib
import glob
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from accelenv.base.home import Home
from accelenv.environments.store import Environment
from accelenv.knowledge.names import canonical_name
from accelenv.model.lock import Lock


class CacheEntry(NamedTuple):
    key: str  # a conda package's NAME-VERSION-BUILD, a wheel's NAME==VERSION, or the NAME of what was built here
    paths: list[Path]  # in the order in which to remove them: what points at the files goes first


def entries(home: Home) -> list[CacheEntry]:
    found = [
        CacheEntry(folder.name, [folder.with_name(f"{folder.name}.lock"), folder])
        for folder in home.conda_cache.glob("[!.]*")
        if folder.is_dir()
    ]
    found += (CacheEntry(folder.name, [folder]) for folder in home.source_cache.glob("built/*"))
    for file in home.whole_files.glob("*/*-*.whl"):
        name, version, *_ = file.name.split("-")
        found.append(CacheEntry(f"{canonical_name(name)}=={version}", [file.parent]))
    wheels: dict[str, list[Path]] = defaultdict(list)
    for link, pin in wheel_links(home).items():
        archive = Path(os.path.realpath(link))
        wheels[pin] += [*link.parent.glob(f"{glob.escape(link.name)}.*"), link]
        if archive.parent.parent == home.wheel_cache.resolve() and archive not in wheels[pin]:
            wheels[pin].append(archive)
    return found + [CacheEntry(*each) for each in wheels.items()]


def wheel_links(home: Home) -> dict[Path, str]:
    """uv's cache has a link NAME/VERSION-TAGS to each unpacked wheel. Return them, each with its NAME==VERSION."""
    links = (
        link for source in ("pypi", "index/*", "url/*") for link in home.wheel_cache.glob(f"wheels-v*/{source}/*/*")
    )
    return {link: f"{link.parent.name}=={link.name.split('-')[0]}" for link in links if link.is_dir()}


def needed_by_lock(lock: Lock) -> set[str]:
    wheels = (key for wheel in lock.wheels for key in (wheel.pin, wheel.name))
    return {*wheels, *(package.stem for package in lock.conda)}


def needed_by_environment(environment: Environment) -> set[str]:
    """By the names of its records alone, so that a damaged one can be asked too."""
    keys = needed_by_environment(base) if (base := environment.base()) and base.is_shared_base else set()
    with contextlib.suppress(OSError):
        keys.update(record.stem for record in environment.prefix.glob("conda-meta/*.json"))
        for record in environment.prefix.glob("lib/python*/site-packages/*.dist-info"):
            name, _, version = record.stem.partition("-")
            keys |= {canonical_name(name), f"{canonical_name(name)}=={version}"}
    return keys
