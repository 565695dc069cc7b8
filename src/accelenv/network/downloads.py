"""Fetching a package's source, or a wheel that is on no index, into the cache."""

from __future__ import annotations

import hashlib
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import parse_qs, unquote, urlsplit
from urllib.request import url2pathname

import requests

from accelenv.base import leased_processes
from accelenv.base.errors import BadInput, MachineCannot, SourceUnavailable, WrongHash
from accelenv.base.lease import Lease
from accelenv.base.messages import quote
from accelenv.network import logins, stalls, transfers
from accelenv.network.sources import Sources
from accelenv.tools import failures

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

Result = TypeVar("Result")


def split_git_address(address: str) -> tuple[str, str, str]:
    """The repository, the revision and the package's folder in it. The last two may be empty."""
    location, _, fragment = address.removeprefix("git+").partition("#")
    parts = re.fullmatch(r"(\w+://[^/]*/[^@]*)(?:@(.+))?", location)
    if not parts:
        raise BadInput(f"{address} is not a git address.", "Write it as git+https://HOST/PATH@REVISION.")
    return parts[1], parts[2] or "", parse_qs(fragment).get("subdirectory", [""])[0]


class Downloads:
    def __init__(self, lease: Lease, sources: Sources) -> None:
        self._lease, self._sources, self._cache = lease, sources, lease.home.source_cache

    @classmethod
    def for_installing(cls, lease: Lease, sources: Sources) -> Downloads:
        return cls(lease, replace(sources, wheels=sources.wheels.with_pinned()))

    @cached_property
    def _session(self) -> requests.Session:
        return requests.Session()

    def _get(self, url: str, read: Callable[[requests.Response], Result], accept: str = "*/*") -> Result:
        network, host = self._sources.wheel_network, urlsplit(url).hostname
        try:
            return transfers.request(
                self._session,
                "GET",
                url,
                network.stall_seconds,
                read,
                headers={"Accept": accept},
                auth=self._sources.logins.of(url),  # requests drops it when it is redirected to another host
                proxies=dict(network.proxies),
                verify=False if host in self._sources.wheels.insecure_hosts else network.ca_bundle or True,
            )
        except requests.RequestException as error:
            cause = error.response.status_code if error.response is not None else type(error).__name__
            remedy = logins.WHERE if cause in (401, 403) else "Check the address and the connection."
            raise SourceUnavailable(f"Can't download {transfers.shown(url)}: {cause}.", remedy) from None

    def index_files(self, name: str) -> list[tuple[str, str, str]]:
        """The name, address and sha256 of each file that the indexes have of a package."""
        return [(each.filename, each.url, each.digests.get("sha256", "")) for each in self.index_listing(name)]

    def index_listing(self, name: str) -> list[DistributionPackage]:
        from pypi_simple import ACCEPT_JSON_PREFERRED, ProjectPage

        pages: list[ProjectPage] = []
        for index in self._sources.wheels.of_package(name):
            if pages and self._sources.wheels.strategy == "first-index":
                break
            url = index.page(name)
            if url.startswith("file:"):
                if (page := Path(url2pathname(urlsplit(url).path), "index.html")).is_file():
                    pages.append(ProjectPage.from_html(name, page.read_bytes(), url))
                continue
            response = self._get(url, _listing, ACCEPT_JSON_PREFERRED)
            if response.ok:
                pages.append(ProjectPage.from_response(response, name))
        return [each for page in pages for each in page.packages]

    def cached(self, sha256: str) -> Path | None:
        found = next((self._cache / "files" / sha256).glob("*"), None) if sha256 else None
        return found if found and sha256_of(found) == sha256 else None

    def file(self, url: str, sha256: str = "") -> Path:
        """The file, in a folder that is named by its hash. With a `sha256`, one that is there isn't fetched again."""
        name = Path(unquote(urlsplit(url).path)).name
        if cached := self.cached(sha256):
            return cached
        draft = Path(tempfile.mkdtemp(dir=self._lease.scratch), name)
        if url.startswith("file:"):
            shutil.copyfile(url2pathname(urlsplit(url).path), draft)
        else:
            self._get(url, lambda response: _save(response, draft))
        return self.keep(draft, sha256)

    def keep(self, draft: Path, sha256: str = "") -> Path:
        """Move a finished download into the cache."""
        name, found = draft.name, sha256_of(draft)
        if sha256 and found != sha256:
            raise WrongHash(name)
        (self._cache / "files" / found).mkdir(parents=True, exist_ok=True)
        return draft.replace(self._cache / "files" / found / name)

    def unpacked(self, archive: Path) -> Path:
        """The archive's top folder, in the lease's scratch folder."""
        folder = Path(tempfile.mkdtemp(dir=self._lease.scratch))
        try:
            if zipfile.is_zipfile(archive):
                shutil.unpack_archive(archive, folder, "zip")
            else:
                with tarfile.open(archive) as tar:
                    tar.extractall(folder, filter=_inside_only)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise BadInput(f"{archive.name} is not a source archive: {error}.") from None
        contents = list(folder.iterdir())
        return contents[0] if len(contents) == 1 and contents[0].is_dir() else folder

    def checkout(self, repository: str, revision: str, with_submodules: bool = False) -> tuple[Path, str]:
        """A checkout in the lease's scratch folder, and the commit that the revision names."""
        if not shutil.which("git"):
            raise MachineCannot(f"{repository} needs git, which is not on PATH.", "Install git.")
        return stalls.with_retries(
            lambda: transfers.shown(repository), lambda: self._clone(repository, revision, with_submodules)
        )

    def _clone(self, repository: str, revision: str, with_submodules: bool) -> tuple[Path, str]:
        folder = Path(tempfile.mkdtemp(dir=self._lease.scratch))
        environ, seconds = self._sources.environ, stalls.as_whole_seconds(self._sources.wheel_network.stall_seconds)
        limits = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": seconds}
        _, own_ssh = leased_processes.run(["git", "config", "core.sshCommand"], self._lease, environ)
        if not own_ssh and "GIT_SSH" not in environ:  # the variable would overrule both
            limits["GIT_SSH_COMMAND"] = (
                f"ssh -o ConnectTimeout={seconds} -o ServerAliveInterval={seconds} -o ServerAliveCountMax=1"
            )
        variables = {**limits, **environ, "GIT_TERMINAL_PROMPT": "0"}
        for words in (
            ["clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", repository, "."],
            ["checkout", "--quiet", revision.lstrip("-") or "HEAD", "--"],
            *([["submodule", "update", "--quiet", "--init", "--recursive"]] if with_submodules else []),
            ["rev-parse", "HEAD"],
        ):
            command = ["git", "-C", str(folder), *words]
            status, output = leased_processes.run(command, self._lease, variables)
            if status != 0 and failures.is_passing(output):
                raise stalls.Interrupted(quote(output).strip())
            if status != 0:
                remedy = "Check the address, the revision and the connection."
                raise SourceUnavailable(f"git can't fetch {repository}:\n{quote(output)}", remedy)
        return folder, output.split()[-1]


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _listing(response: requests.Response) -> requests.Response:
    if response.status_code not in (403, 404):  # some indexes answer 403 for what they don't have
        response.raise_for_status()
    return transfers.whole(response)


def _save(response: requests.Response, path: Path) -> None:
    response.raise_for_status()
    with path.open("wb") as file:
        file.writelines(response.iter_content(1 << 20))


def _inside_only(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Links that lead out of the archive are common, and nothing that is read here needs them."""
    try:
        return tarfile.data_filter(member, folder)
    except tarfile.FilterError:
        return None
