"""Which distribution gives a module, and which of its releases have a name. Nothing is built or run."""

from __future__ import annotations

import datetime
import io
import re
import tarfile
import threading
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

from packaging.version import InvalidVersion, Version

from accelenv.base.errors import SourceUnavailable
from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.base.memo import Memo
from accelenv.knowledge import modules
from accelenv.knowledge.names import canonical_name
from accelenv.locking import release_search
from accelenv.locking.releases import ReleaseFile, Releases
from accelenv.model.packages import Wheel
from accelenv.network.remote_wheel import DAMAGED, NoRanges, RemoteWheel
from accelenv.network.sources import Sources
from accelenv.repository.package_api import PackageApi
from accelenv.tools.uv import Uv

_LARGEST_ARCHIVE = 30_000_000
_SECONDS_FOR_A_QUESTION = 3  # of silence, where nothing but advice depends on the answer
_RULES = 6  # raise it when a change to the reading of sources makes the kept answers wrong

Result = TypeVar("Result")


class Provider(NamedTuple):
    distribution: str
    is_confirmed: bool  # it is in our table, and its files have the module. Otherwise it is only a suggestion


class Bound(NamedTuple):
    version: str  # the nearest release that has the names
    specifier: str  # such as "<1.2" or ">=2.3". Empty if every release has them
    date: datetime.date | None  # of that release, if the index tells


class _Release(NamedTuple):
    version: str
    day: str  # of its first file, or empty
    has_wheel: bool
    is_final: bool  # and not yanked


class Lookup:
    """Threads may share it. Any method raises SourceUnavailable if it needs the index and can't reach it."""

    def __init__(self, releases: Releases) -> None:
        self._releases = releases
        self._memos: dict[str, Memo] = {}
        self._locks: dict[str, threading.RLock] = defaultdict(threading.RLock)
        self._api = lru_cache(maxsize=16)(self._open)  # a large wheel's listing takes megabytes

    @classmethod
    def without_lease(cls, home: Home, sources: Sources) -> Lookup:
        """For a command that only asks: it waits neither for an install nor long for the index."""
        network = replace(sources.wheel_network, stall_seconds=_SECONDS_FOR_A_QUESTION)
        # A look-up needs no scratch folder, and only appends lines to its memos.
        return cls(Releases(Uv(Lease(home, home.source_cache, []), replace(sources, wheel_network=network))))

    def provider(self, module: str, date: datetime.date | None = None) -> Provider | None:
        """For a module of our table there is always one, which is confirmed if its release of that date has it."""
        if listed := modules.listed_part(module):
            distribution = modules.distributions_of(module)[0]
            return Provider(distribution, self._gives(distribution, listed, date))
        top = module.partition(".")[0]
        if modules.advice_for(module) or not re.fullmatch(r"[A-Za-z0-9](\w*[A-Za-z0-9])?", top, re.ASCII):
            return None
        return Provider(canonical_name(top), False) if self._gives(canonical_name(top), top, date) else None

    def top_modules(self, wheel: Wheel) -> frozenset[str]:
        """What a locked wheel lets one import: `yaml`, or `google` and `google.protobuf`. Empty if unknown."""
        if (known := self._releases.top_modules(wheel.sha256)) is not None or not wheel.is_plain:
            return frozenset(known or ())
        files = [each for each in self._releases.files_of(wheel.name) if each.sha256 == wheel.sha256]
        file = files[0] if files else _best_wheel(self._files(wheel.name, wheel.version))
        found = self._ask(file, lambda api: api.layout.top_modules()) or frozenset()
        self._releases.keep_top_modules(wheel.sha256, found)
        return found

    def missing(self, distribution: str, version: str, names: Collection[str]) -> list[str]:
        """Those that the release certainly lacks. See `package_api` for the forms of a name."""
        return [name for name, has in self.answers(distribution, version, names).items() if has is False]

    def answers(self, distribution: str, version: str, names: Collection[str]) -> dict[str, bool | None]:
        """For each name, whether the release has it. None where its files don't tell."""
        distribution = canonical_name(distribution)
        memo = self._memo(distribution)
        with self._locks[f"{distribution} {version}"]:
            known = memo.facts.get(f"names {version}", {})
            if new := [name for name in dict.fromkeys(names) if name not in known]:
                found = self._ask(_best_wheel(self._files(distribution, version)), partial(_has_each, names=new))
                known = known | dict(zip(new, found or [None] * len(new), strict=True))
                if found:
                    memo.keep(f"names {version}", known)
        return {name: known[name] for name in names}

    def nearest(self, distribution: str, version: str, names: Collection[str]) -> Bound | None:
        """The nearest release that certainly has the names that `version` lacks, and lacks none of the others.

        If it certainly lacks none, the names in doubt are looked for. If it has them all, it is the answer, with
        the first release that had them as the bound. An empty `version` stands for the newest.
        """
        final = [each for each in self._history(distribution) if each.is_final]
        releases = [each for each in final if each.has_wheel]
        if not (releases and names) or (version and not _parsed(version)):
            return None
        version = version or releases[-1].version
        if all(_parsed(each.version) != _parsed(version) for each in releases):
            releases = sorted([*releases, _Release(version, "", False, False)], key=lambda each: Version(each.version))
        start = next(at for at, each in enumerate(releases) if _parsed(each.version) == _parsed(version))

        def answers(position: int, asked: Collection[str] = names) -> dict[str, bool | None]:
            return self.answers(distribution, releases[position].version, asked)

        def has(asked: Collection[str], position: int) -> bool:
            return all(answers(position, asked).values())

        first = answers(start)
        sought = [name for name in names if first[name] is False] or [name for name in names if not first[name]]
        if not sought:
            oldest = release_search.boundary(-1, start, partial(has, names))
            specifier = f">={_short(releases[oldest].version)}" if oldest else ""
            return Bound(version, specifier, _date(releases[start].day))
        # One name at a time: the releases that have them all can be too few to be hit by galloping.
        position, unmet = start, sought
        while unmet:
            directions = (-1, 1) if position == start else (1 if position > start else -1,)
            found = release_search.nearest(position, directions, len(releases), partial(has, unmet[:1]))
            if found is None:
                return None
            position = found
            unmet = [name for name, is_in in answers(found).items() if is_in is False or (name in sought and not is_in)]
        release = releases[position]
        after = next((each.version for each in final if Version(each.version) > Version(release.version)), version)
        specifier = f">={_short(release.version)}" if position > start else f"<{_short(after)}"
        return Bound(release.version, specifier, _date(release.day))

    def moved_to(self, distribution: str, version: str, name: str) -> str:
        """Where the release has the last part of the name instead. Empty if that isn't found."""
        memo, key = self._memo(distribution), f"moved {version} {name}"
        if key not in memo.facts:
            file = _best_wheel(self._files(distribution, version))
            memo.keep(key, self._ask(file, lambda api: api.moved_to(name)) or "")
        return str(memo.facts[key])

    def date_of(self, distribution: str, version: str) -> datetime.date | None:
        for until in (datetime.date.min, None):  # any list that has the release will do
            for each in self._history(distribution, until):
                if _parsed(each.version) == _parsed(version):
                    return _date(each.day)
        return None

    def files_of(self, distribution: str) -> list[ReleaseFile]:
        return self._releases.files_of(distribution)

    def newest(self, distribution: str) -> str | None:
        """Of those with a wheel. It needs no dates, which many mirrors don't give."""
        wheels = (each for each in self.files_of(distribution) if each.name.endswith(".whl") and not each.is_yanked)
        version = max((each.version for each in wheels if not each.version.is_prerelease), default=None)
        return version.public if version else None

    def newest_on(self, distribution: str, date: datetime.date) -> str | None:
        """The highest final release that was out on that day."""
        dated = [each for each in self._history(distribution, date) if each.is_final and "" < each.day <= str(date)]
        return dated[-1].version if dated else None

    def _gives(self, distribution: str, module: str, date: datetime.date | None) -> bool:
        out = [each for each in self._history(distribution, date) if not date or each.day <= str(date)]
        if not out:
            return False
        version = ([each for each in out if each.is_final] or out)[-1].version
        memo, key = self._memo(distribution), f"gives {version} {module}"
        if key not in memo.facts:
            files = self._files(distribution, version)
            if wheel := _best_wheel(files) or next((each for each in files if each.name.endswith(".whl")), None):
                memo.keep(key, bool(self._ask(wheel, lambda api: module in api.layout)))
            else:
                content = files and self._releases.downloads.small_file(files[0].url, _LARGEST_ARCHIVE)
                memo.keep(key, bool(content and _archive_has(content, module)))
        return bool(memo.facts[key])

    def _history(self, distribution: str, until: datetime.date | None = None) -> list[_Release]:
        """Oldest first. The index is asked again once a day, unless what is kept reaches past `until`."""
        distribution, today = canonical_name(distribution), str(datetime.date.today())
        memo = self._memo(distribution)
        with self._locks[distribution]:
            listed_on = memo.facts.get("listed on", "")
            if listed_on != today and not (until and listed_on > str(until)):
                rows = [list(each) for each in _releases_of(self._releases.files_of(distribution))]
                if rows != memo.facts.get("releases"):
                    memo.keep("releases", rows)
                memo.keep("listed on", today)
            return [_Release(*row) for row in memo.facts.get("releases", [])]

    def _memo(self, distribution: str) -> Memo:
        """One for each distribution, so that a question reads only what is known of its own."""
        distribution = canonical_name(distribution)
        with self._locks[""]:
            if distribution not in self._memos:
                name = re.sub(r"[^a-z0-9-]", "_", distribution)[:100]
                self._memos[distribution] = self._releases.memo(f"names-{_RULES}/{name}")
            return self._memos[distribution]

    def _files(self, distribution: str, version: str) -> list[ReleaseFile]:
        """With those of other builds, such as 2.1+cpu for 2.1, and the other way round."""
        distribution = canonical_name(distribution)
        with self._locks[distribution]:
            files, wanted = self._releases.files_of(distribution), _parsed(version)
        return [each for each in files if _parsed(str(each.version)) == wanted]

    def _open(self, url: str) -> PackageApi:
        return PackageApi(RemoteWheel(self._releases.sources.session, url))

    def _ask(self, wheel: ReleaseFile | None, question: Callable[[PackageApi], Result]) -> Result | None:
        """None if there is no wheel, or it can't be read by ranges."""
        if wheel is None:
            return None
        try:
            return question(self._api(wheel.url))
        except OSError as error:
            problem = f"Can't read {wheel.name}: {type(error).__name__}."
            raise SourceUnavailable(problem, "Check the connection, and the login to the index.") from None
        except (NoRanges, RecursionError, *DAMAGED):
            return None


def _has_each(api: PackageApi, names: Sequence[str]) -> list[bool | None]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(api.has, names))


def _releases_of(files: Iterable[ReleaseFile]) -> list[_Release]:
    by_version = defaultdict(list)
    for file in files:
        by_version[Version(file.version.public)].append(file)
    return [
        _Release(
            str(version),
            str(min((each.date for each in found if each.date), default="")),
            _best_wheel(found) is not None,
            not version.is_prerelease and not all(each.is_yanked for each in found),
        )
        for version, found in sorted(by_version.items())
    ]


def _best_wheel(files: Iterable[ReleaseFile]) -> ReleaseFile | None:
    """For Linux on x86-64 or for anywhere, and for Python 3 if there is a choice."""
    fitting = [each for each in files if re.search(r"(linux\w*_x86_64|-any)\.whl$", each.name)]
    return min(fitting, key=lambda each: (not re.search("[-.](cp|py)3", each.name), each.name), default=None)


def _archive_has(content: bytes, module: str) -> bool:
    """A source archive has its code at the top or in a folder such as src. Of an extension, only the egg-info tells."""
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            paths, declared = zipfile.ZipFile(io.BytesIO(content)).namelist(), []
        else:
            with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                paths = archive.getnames()
                lists = (archive.extractfile(each) for each in paths if each.endswith(".egg-info/top_level.txt"))
                declared = [name for file in filter(None, lists) for name in file.read(10_000).split()]
    except (tarfile.TarError, OSError, KeyError, *DAMAGED):
        return False
    pattern = re.compile(rf"[^/]+/([^/]+/){{0,2}}{module.replace('.', '/')}(/__init__)?\.pyx?")
    return module.encode() in declared or any(map(pattern.fullmatch, paths))


@lru_cache(maxsize=4096)
def _parsed(version: str) -> Version | None:
    """Without its local part."""
    try:
        return Version(Version(version).public)
    except InvalidVersion:
        return None


def _short(version: str) -> str:
    return re.sub(r"^(\d+\.\d+)(\.0)+$", r"\1", version)


def _date(day: str) -> datetime.date | None:
    return datetime.date.fromisoformat(day) if day else None
