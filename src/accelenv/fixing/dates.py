"""The search over dates: which days are worth an install, and which one package may stand for a day."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement as Pep508
from packaging.version import Version

from accelenv.base.errors import SourceUnavailable
from accelenv.knowledge.names import canonical_name
from accelenv.locking.lookup import Lookup
from accelenv.locking.releases import Releases
from accelenv.model.lock import Lock
from accelenv.model.remedy import Change, Remedy

_DAY, _YEAR = datetime.timedelta(days=1), datetime.timedelta(days=365)
_MOST_PACKAGES = 3
_END_OF_A_LOG = 1000  # characters


def remedies(packages: Sequence[str], lock: Lock, as_of: datetime.date | None, lookup: Lookup) -> list[Remedy]:
    """Likeliest first. `packages` are those that the failure passed through, the innermost first."""
    versions, days = lock.distributions, {}
    for name in [each for each in map(canonical_name, packages) if each in versions][:_MOST_PACKAGES]:
        with contextlib.suppress(SourceUnavailable):
            if day := lookup.date_of(name, versions[name]):
                days[f"{name} {versions[name]}"] = day
    if not days:
        return []
    (innermost, its_day), today = next(iter(days.items())), datetime.date.today()
    # A package worked with what there was on its own day. The newest day changes the least.
    found = [(day, f"the day of {pin}") for pin, day in sorted(days.items(), key=lambda each: each[1], reverse=True)]
    found.append((its_day - _DAY, f"the last day before {innermost}"))
    found += [(min(as_of + _YEAR, today), f"a later day than {as_of}")] if as_of else []
    found += [(its_day - years * _YEAR, f"{years} year(s) before {innermost}") for years in (1, 3)]
    return [Remedy((Change("date", str(day)),), f"the releases of {what}") for day, what in found if day != as_of]


def bounds(failing: Lock, passing: Lock, packages: Sequence[str], log: str) -> Iterator[Remedy]:
    """For each package that a date has moved, a bound that moves it alone. The nearest to the failure come first."""
    old, new = failing.distributions, passing.distributions
    inner = list(map(canonical_name, packages))
    words = {canonical_name(each) for each in re.findall(r"[\w-]+", log[-_END_OF_A_LOG:])}
    named = [name for name in old if name in words]  # as the package that lacks a name is, which has no frame
    near = [
        *inner,
        *named,
        *(needed for name in inner for needed in failing.requires.get(name, ())),
        *failing.direct,
        *old,
    ]
    moved = [name for name in dict.fromkeys(near) if name in old and new.get(name, old[name]) != old[name]]
    for name in moved:
        was, works = Version(old[name]), Version(new[name])
        line = f"{name}{'<=' if works < was else '>='}{works.public}"
        yield Remedy((Change("constrain", line),), f"the command fails with {name} {was}, and passes with {works}")


def first_day_for(line: str, releases: Releases) -> datetime.date | None:
    """When the index first had a release that meets the requirement."""
    wanted = Pep508(line)
    files = [each for each in releases.files_of(canonical_name(wanted.name)) if not each.is_yanked]
    fitting = set(wanted.specifier.filter(each.version for each in files))
    return min((each.date for each in files if each.date and each.version in fitting), default=None)
