"""Solving and installing conda packages."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from accelenv.base import leased_processes, secrets
from accelenv.base.addresses import Address, rewritten
from accelenv.base.errors import AccelenvError, BadInput, ToolFailed, Unsolvable, WrongHash
from accelenv.base.lease import Lease
from accelenv.base.memo import Memo
from accelenv.base.messages import quote, some_of
from accelenv.base.progress import Update
from accelenv.knowledge.names import canonical_name, package_name
from accelenv.knowledge.platforms import Platform
from accelenv.model.lock import Lock
from accelenv.model.packages import CondaPackage
from accelenv.network import footprint, stalls
from accelenv.network.downloads import Downloads
from accelenv.network.session import shown
from accelenv.network.sources import Sources
from accelenv.tools import failures

_DISTRIBUTION = re.compile(
    r"(?:lib/python[\d.]+t?/)?site-packages/([^/-]+)-([^/-]+?)(?:-py[\d.]+[^/]*)?\.(?:dist|egg)-info(?:/|$)"
)


class Offer(NamedTuple):
    newest: CondaPackage
    versions: list[str]  # oldest first
    matching: list[list[str]]  # the dependencies of each build that matches the spec


@dataclass(frozen=True)
class Conda:
    lease: Lease
    sources: Sources

    def solve(
        self,
        platform: Platform,
        channels: Sequence[str],
        specs: Sequence[str],
        kept: Sequence[CondaPackage] = (),
        known: Sequence[CondaPackage] = (),
        *,
        constraints: Sequence[str] = (),
        cut_off: Sequence[str] = (),
        favoured: Mapping[str, str] = {},
    ) -> list[CondaPackage]:
        """`kept` stay where the specs allow, and `known` spare reading a package's listing again.

        `favoured` gives the names of files from another tool's lock, which come before the `kept`.
        The packages in `cut_off` are left out of the result, with all that only they need.
        """
        memo = Memo(self.lease.home, "conda-packages")
        earlier = {package.sha256: package for package in known}
        request = {
            "action": "solve",
            "virtual_packages": platform.virtual_packages,
            "kept": {each.file: each.name for each in kept if each.name not in favoured.values()} | dict(favoured),
            "known": [*earlier, *memo.facts],
            "constraints": constraints,
            "cut_off": cut_off,
        }
        rows = self._ask(request, platform, channels, specs)
        return [earlier.get(row["sha256"]) or _package(row, memo) for row in rows]

    def survey(self, platform: Platform, channels: Sequence[str], specs: Sequence[str]) -> list[Offer | None]:
        """What the channels have for each spec, or None where they don't know the name."""
        memo = Memo(self.lease.home, "conda-packages")
        rows = self._ask({"action": "survey", "known": list(memo.facts)}, platform, channels, specs)
        return [row and Offer(_package(row["newest"], memo), row["versions"], row["matching"]) for row in rows]

    def versions(self, platform: Platform, channels: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
        """The versions that the channels have of each name that they know."""
        return dict(self._ask({"action": "versions"}, platform, channels, names))

    def _ask(self, request: dict[str, Any], platform: Platform, channels: Sequence[str], specs: Sequence[str]) -> Any:
        common = {"platform": platform.name, "specs": specs, "cache": str(self.lease.home.cache / "repodata")}
        answer = self._call(request | common, channels)
        if answer.get("kind") == "SolverError":
            # rattler starts a line with each spec that is at fault, and indents the reasons below it.
            heads = " ".join(line for line in answer["error"].splitlines() if not line.startswith((" ", "│")))
            names = [name for name in map(package_name, specs) if name in map(package_name, heads.split())]
            raise Unsolvable(answer["error"], "", names)
        if "error" in answer:
            raise self._failure(answer["error"])
        return answer["result"]

    def install(self, lock: Lock, prefix: Path, update: Update) -> None:
        self.install_packages(lock.conda, lock.platform, prefix, update)

    def install_packages(
        self,
        packages: Sequence[CondaPackage],
        platform: Platform,
        prefix: Path,
        update: Update,
        final: Path | None = None,
    ) -> None:
        """`final` is the prefix that the files will be moved to, which is the one to write into them."""
        request = {
            "action": "install",
            "platform": platform.name,
            "packages": [package._asdict() for package in packages],
            "prefix": str(prefix),
            "final_prefix": final and str(final),
            "cache": str(self.lease.home.conda_cache),
        }
        answer = self._call(request, (package.channel for package in packages), update)
        if error := answer.get("error"):
            if re.search(r"hash mismatch|sha256", error, re.IGNORECASE):
                raise WrongHash(next((each.file for each in packages if each.stem in error), "a conda package"))
            raise self._failure(error)
        _remove_logins_from_records(prefix)

    def download(self, packages: Sequence[CondaPackage]) -> list[Path]:
        """Their archives, in the cache, with their hashes checked."""
        downloads, drafts = Downloads(self.lease, self.sources), self.lease.scratch / "archives"
        found = {package.sha256: downloads.cached(package.sha256) for package in packages}
        if missing := [package for package in packages if not found[package.sha256]]:
            drafts.mkdir(exist_ok=True)
            request = {"action": "download", "packages": [each._asdict() for each in missing], "folder": str(drafts)}
            try:
                if error := self._call(request, (package.channel for package in missing)).get("error"):
                    raise self._failure(error)
            finally:
                for package in missing:
                    if (drafts / package.file).exists():
                        found[package.sha256] = downloads.keep(drafts / package.file, package.sha256)
        return [path for package in packages if (path := found[package.sha256])]

    def unpack(self, packages: Sequence[CondaPackage]) -> list[Path]:
        """For each, a scratch folder with its files as they are in its archive."""
        folders = [self.lease.scratch / "unpacked" / package.stem for package in packages]
        pairs = [(str(each), str(folder)) for each, folder in zip(self.download(packages), folders, strict=True)]
        if error := self._call({"action": "unpack", "archives": pairs}, ()).get("error"):
            raise self._failure(error)
        return folders

    def evict(self, packages: Iterable[CondaPackage]) -> None:
        for package in packages:
            shutil.rmtree(self.lease.home.conda_cache / package.stem, ignore_errors=True)

    def _call(self, request: dict[str, Any], channels: Iterable[str], update: Update | None = None) -> Any:
        path = self.lease.scratch / "rattler-request.json"
        seconds = self.sources.conda_network.stall_seconds
        addresses = {name: self.sources.channel_address(name) for name in channels}
        settings = {
            "channels": addresses,
            "stall_seconds": seconds,
            "verify": self.sources.conda.verifies_certificates,
        }
        path.write_text(json.dumps(request | settings))
        answer: dict[str, Any] = {}
        linked = 0
        unfinished: set[str] = set()

        def on_line(line: str) -> None:
            nonlocal linked
            if line.startswith('{"linked"') and update:
                linked += 1
                update(f"{linked} of {len(request['packages'])}")
            elif line.startswith('{"fetching"'):
                unfinished.add(json.loads(line)["fetching"])
            elif line.startswith('{"fetched"'):
                unfinished.discard(json.loads(line)["fetched"])
            elif line.startswith(('{"result"', '{"error"')):
                answer.update(json.loads(line))

        variables = {**self.sources.environ, **self.sources.conda_network.variables(self.lease.scratch)}
        variables["RATTLER_CACHE_DIR"] = str(self.lease.home.cache / "rattler")
        command = [sys.executable, "-m", "accelenv.tools.rattler_worker", str(path)]

        def attempt() -> Any:
            answer.clear()
            unfinished.clear()
            status, output = leased_processes.run(command, self.lease, variables, on_line)
            if answer.get("kind") == "Stalled":
                raise stalls.stalled(seconds)
            if failures.is_passing(error := answer.get("error", "")) and answer["kind"] != "SolverError":
                raise stalls.Interrupted(quote(error).strip())
            return answer or {"error": f"rattler ended with status {status}\n{secrets.hidden(output)[-2000:]}"}

        def what() -> str:
            files = some_of(sorted(unfinished)) or "the listings"
            return f"{files} from the conda channel {', '.join(map(shown, addresses.values()))}"

        return stalls.with_retries(what, attempt)

    def _failure(self, output: str) -> AccelenvError:
        return failures.of_machine(output, self.lease.home, "the conda channel", ".condarc") or ToolFailed(
            f"A conda package couldn't be read or installed:\n{quote(output)}", self.lease.home.conda_cache
        )


def _package(row: dict[str, Any], memo: Memo) -> CondaPackage:
    if not row["sha256"]:
        raise BadInput(f"The channel gives no sha256 for {row['file']}.", "Lock through a mirror that does.")
    if "paths" in row:
        paths = row.pop("paths")
        found = filter(None, (_DISTRIBUTION.match(path) for path, _ in paths))
        memo.keep(row["sha256"], [*footprint.of_files(paths), {canonical_name(match[1]): match[2] for match in found}])
    disk_bytes, disk_files, provides = memo.facts.get(row["sha256"], (0, 0, {}))
    return CondaPackage(**row, disk_bytes=disk_bytes, disk_files=disk_files, provides=provides)


def _remove_logins_from_records(prefix: Path) -> None:
    """rattler records each package's address, and other people may be able to read the environment."""
    for path in prefix.glob("conda-meta/*.json"):
        text = path.read_text(encoding="utf-8")
        clean = re.sub(r'"(?:url|channel)": ?"[^"]*"', lambda field: rewritten(field[0], Address.masked), text)
        if clean != text:
            path.write_text(clean, encoding="utf-8")
