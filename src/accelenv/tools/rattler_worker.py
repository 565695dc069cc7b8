"""The child process that calls rattler: its one argument is the path of a JSON request.

rattler reads its proxy, certificates and temporary folder from the process's environment, and can't be
interrupted, so it gets a process of its own. Each line it prints is a JSON event.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

import rattler
from rattler.package_streaming import PackageArchive, download_to_path, extract

Row = dict[str, Any]

_SECONDS_BETWEEN_LOOKS = 0.25
_LEAST_WORK = 0.0001  # in seconds of processor time. Reading two clocks in a row is off by less


def _emit(**event: object) -> None:
    sys.stdout.write(json.dumps(event) + "\n")
    sys.stdout.flush()


def _client(request: Row) -> rattler.Client:
    settings = f'tls-root-certs = "system"\ntls-no-verify = {json.dumps(not request["verify"])}'
    return rattler.Client.from_config(rattler.Config.from_toml(settings))


def _base_url(request: Row, channel: str) -> str:
    return rattler.Channel(request["channels"][channel]).base_url.rstrip("/") + "/"


def _record(request: Row, row: Row) -> rattler.RepoDataRecord:
    package = rattler.PackageRecord(
        name=row["name"],
        version=row["version"],
        build=rattler.BuildString(row["build"]),
        build_number=row["build_number"],
        subdir=row["subdir"],
        noarch=row["noarch"] or None,
        depends=row["depends"],
        constrains=row["constrains"],
        sha256=bytes.fromhex(row["sha256"]),
        size=row["size"],
        license=row["license"] or None,
    )
    base = _base_url(request, row["channel"])
    return rattler.RepoDataRecord(package, row["file"], f"{base}{row['subdir']}/{row['file']}", base)


def _row(request: Row, record: rattler.RepoDataRecord) -> Row:
    origin = (record.channel or "").rstrip("/").rpartition("@")[2]
    channels = list(request["channels"])
    return {
        "name": record.name.normalized,
        "version": str(record.version),
        "build": str(record.build),
        "build_number": record.build_number,
        "channel": next((c for c in channels if _base_url(request, c).endswith(f"{origin}/")), channels[0]),
        "subdir": record.subdir,
        "file": record.file_name,
        "sha256": record.sha256.hex() if record.sha256 else "",
        "size": record.size or 0,
        "noarch": "python" if record.noarch.python else "generic" if record.noarch.generic else "",
        "license": record.license or "",
        "depends": record.depends,
        "constrains": record.constrains,
    }


def _spec(request: Row, text: str) -> rattler.MatchSpec:
    """rattler would look for a channel's name on the public server, and not on the user's mirror."""
    return rattler.MatchSpec(re.sub(r'(?<=channel=")[^"]*', lambda name: _base_url(request, name[0]), text))


async def _solve(request: Row) -> list[Row]:
    client = _client(request)
    channels = [rattler.Channel(address) for address in request["channels"].values()]
    platforms = [rattler.Subdir(request["platform"]), rattler.Subdir("noarch")]
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]), client=client)
    # Offer the solver the channel's own records of the kept packages, so that no edit to a lock survives.
    kept = request["kept"]
    offered = await gateway.query(channels, platforms, sorted(set(kept.values())), recursive=False)
    records = await rattler.solve(
        channels,
        [_spec(request, text) for text in request["specs"]],
        gateway=gateway,
        constraints=[rattler.MatchSpec(text) for text in request["constraints"]],
        platforms=platforms,
        locked_packages=[record for group in offered for record in group if record.file_name in kept],
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in request["virtual_packages"].items()
        ],
    )
    rows = {record.name.normalized: _row(request, record) for record in records}
    wanted = _reachable(rows, request["specs"], request["cut_off"])
    limit = asyncio.Semaphore(8)

    async def describe(record: rattler.RepoDataRecord) -> Row:
        row = rows[record.name.normalized]
        if row["sha256"] not in request["known"]:
            async with limit:
                row["paths"] = await _paths(client, record)
        return row

    return await asyncio.gather(*(describe(record) for record in records if record.name.normalized in wanted))


def _reachable(rows: dict[str, Row], specs: list[str], cut_off: list[str]) -> set[str]:
    found, waiting = set(), list(specs)
    while waiting:
        name = rattler.MatchSpec(waiting.pop()).name.normalized
        if name in rows and name not in found and name not in cut_off:
            found.add(name)
            waiting += rows[name]["depends"]
    return found


async def _paths(client: rattler.Client, record: rattler.RepoDataRecord) -> list[tuple[str, int]]:
    if record.url.startswith("file:"):
        listing = await (await PackageArchive.from_path(url2pathname(record.url.removeprefix("file:")))).paths_json()
    else:
        try:
            listing = await (await PackageArchive.from_url(client, record.url)).paths_json()
        except Exception:  # rattler can't read some archives as a stream: "zip64 extended information field..."
            with tempfile.TemporaryDirectory() as folder:
                await download_to_path(client, record.url, Path(folder, record.file_name))
                extract(Path(folder, record.file_name), Path(folder, "files"))
                listing = rattler.PathsJson.from_package_directory(Path(folder, "files"))
    return [(str(entry.relative_path), entry.size_in_bytes or 0) for entry in listing.paths]


async def _survey(request: Row) -> list[Row | None]:
    """For each spec: the versions of that name, those that match it, and its newest record with the listing."""
    client, limit = _client(request), asyncio.Semaphore(8)
    channels = [rattler.Channel(address) for address in request["channels"].values()]
    platforms = [rattler.Subdir(request["platform"]), rattler.Subdir("noarch")]
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]), client=client)
    specs = [_spec(request, text) for text in request["specs"]]
    groups = await gateway.query(channels, platforms, [spec.name.normalized for spec in specs], recursive=False)

    async def describe(spec: rattler.MatchSpec) -> Row | None:
        records = [each for group in groups for each in group if each.name.normalized == spec.name.normalized]
        # As for the solver, a name belongs to the channel that the spec names, or else to the first that has it.
        bases = [each.base_url for each in ([spec.channel] if spec.channel else channels)]
        by_channel = ([each for each in records if each.url.startswith(base)] for base in bases)
        if not (records := next(filter(None, by_channel), [])):
            return None
        records.sort(key=lambda record: record.version)
        row = _row(request, records[-1])
        # Only a package that depends on Python can hold a Python distribution.
        if row["sha256"] not in request["known"] and any(each.split()[0] == "python" for each in row["depends"]):
            async with limit:
                row["paths"] = await _paths(client, records[-1])
        matching = [record.depends for record in records if spec.matches(record)]
        return {
            "newest": row,
            "versions": list(dict.fromkeys(str(each.version) for each in records)),
            "matching": matching,
        }

    return await asyncio.gather(*map(describe, specs))


async def _versions(request: Row) -> dict[str, list[str]]:
    channels = [rattler.Channel(address) for address in request["channels"].values()]
    platforms = [rattler.Subdir(request["platform"]), rattler.Subdir("noarch")]
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]), client=_client(request))
    found: dict[str, set[str]] = {}
    for group in await gateway.query(channels, platforms, request["specs"], recursive=False):
        for record in group:
            found.setdefault(record.name.normalized, set()).add(str(record.version))
    return {name: sorted(versions) for name, versions in found.items()}


class _Reporter(rattler.InstallerReporter):
    def __init__(self) -> None:
        self._names: dict[int, str] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        _emit(fetching=package_name)
        return operation

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        _emit(fetched=self._names[cache_entry])

    def on_link_complete(self, index: int) -> None:
        _emit(linked=True)


async def _install(request: Row) -> None:
    await rattler.install(
        [_record(request, row) for row in request["packages"]],
        request["prefix"],
        cache_dir=Path(request["cache"]),
        platform=rattler.Subdir(request["platform"]),
        client=_client(request),
        alternative_target_prefix=request["final_prefix"],
        execute_link_scripts=False,
        reporter=_Reporter(),  # type: ignore[abstract]
    )


async def _download(request: Row) -> None:
    client, limit = _client(request), asyncio.Semaphore(8)

    async def fetch(row: Row) -> None:
        url, path = _record(request, row).url, Path(request["folder"], row["file"])
        draft = path.with_name(f"{path.name}.part")
        async with limit:
            _emit(fetching=row["name"])
            if url.startswith("file:"):
                shutil.copyfile(url2pathname(url.removeprefix("file:")), draft)
            else:
                await download_to_path(client, url, draft)
            draft.rename(path)
            _emit(fetched=row["name"])

    # An earlier try may have finished some.
    await asyncio.gather(
        *(fetch(row) for row in request["packages"] if not Path(request["folder"], row["file"]).exists())
    )


async def _unpack(request: Row) -> None:
    for archive, folder in request["archives"]:
        extract(Path(archive), Path(folder))


def _exit_when_idle(seconds: float) -> None:
    """Stand in for a read time-out. rattler's `timeout` is for a whole download, and only `install` reports progress.

    Receiving, unpacking and solving all take processor time. Waiting for a silent server takes none.
    """
    worked, idle = 0.0, 0.0
    while idle < seconds:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        idle += _SECONDS_BETWEEN_LOOKS  # not by the clock, which runs on while the process is suspended
        by_other_threads = time.process_time() - time.thread_time()
        if by_other_threads > worked + _LEAST_WORK:
            worked, idle = by_other_threads, 0
    _emit(error="nothing arrived", kind="Stalled")
    os._exit(1)


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_text())
    if request["channels"]:  # without any, it could only be waiting for a disk
        threading.Thread(target=_exit_when_idle, args=[request["stall_seconds"]], daemon=True).start()
    status = 0
    try:
        actions: dict[str, Any] = {"solve": _solve, "survey": _survey, "versions": _versions, "install": _install}
        actions |= {"download": _download, "unpack": _unpack}
        _emit(result=asyncio.run(actions[request["action"]](request)))
    except Exception as error:
        _emit(error=str(error), kind=type(error).__name__)
        status = 1
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    main()
