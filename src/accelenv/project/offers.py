"""The lists of packages that a repository has and `init` hasn't taken, and which of them its code needs."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.knowledge.packages import PYPI_NAMES
from accelenv.model.requirement import PUBLIC, Dependencies, Options, Requirement
from accelenv.project.survey import Survey, imports_among, names_for
from accelenv.repository import dependencies, discovery

_PACKAGE_KINDS = ("pip", "conda", "url", "git", "path")


class Offer(NamedTuple):
    key: Literal["extras", "groups", "files"]  # the setting that takes it
    name: str
    lines: Mapping[str, Requirement]  # by distribution
    has_own_source: bool  # an index or hashes, without which a name could mean another package
    is_alternative: bool  # a file that lists much of what is taken, so that it is another way and no addition


def packages_in(entries: Sequence[Requirement]) -> dict[str, Requirement]:
    """By their names on the index, also where the line is conda's."""
    named = (each for each in entries if each.kind in _PACKAGE_KINDS and each.package)
    return {
        PYPI_NAMES.get(each.package, each.package) if each.kind == "conda" else each.package: each for each in named
    }


def offers(root: Path, options: Options, declared: Dependencies, left: Sequence[str]) -> Iterator[Offer]:
    """`left` are the dependency files that aren't taken. Nothing is run."""
    untaken: list[tuple[Literal["extras", "groups", "files"], Sequence[str]]] = [
        ("extras", [name for name in declared.extras if name not in options.extras]),
        ("groups", [name for name in declared.groups if name not in options.groups]),
        ("files", [name for name in left if name not in options.files]),
    ]
    have = packages_in(declared.entries)
    for key, names in untaken:
        for name in names:
            with contextlib.suppress(BadInput):
                asked = Options(files=[name]) if key == "files" else options._replace(**{key: [name]})  # type: ignore[arg-type]
                read = dependencies.read(root, asked.files, asked.extras, asked.groups, None)
                listed = packages_in(read.entries)
                lines = {package: line for package, line in listed.items() if package not in have}
                indexes = [each for each in read.indexes if each.url != PUBLIC and each not in declared.indexes]
                has_own_source = bool(indexes) or any(line.hashes or line.channel for line in lines.values())
                is_alternative = key == "files" and len(have.keys() & listed.keys()) > len(have) / 2
                yield Offer(key, name, lines, has_own_source, is_alternative)


def files_to_follow(survey: Survey | None, found: discovery.Discovery) -> list[str]:
    """Where the files' names don't tell, it is the one that has most of what the entry points import."""
    is_at_top = any(discovery.is_for_whole_repository(name) for name in found.taken)
    if survey is None or not survey.has_code or is_at_top:
        if found.left and not found.taken:
            raise _unclear(found.left)
        return found.taken
    candidates, main = [*found.taken, *found.left], survey.code.entry_points.main
    below = [name for name in candidates if not discovery.is_for_whole_repository(name)]
    folders = {f"{posixpath.dirname(name)}/" for name in below}
    projects = tuple(folder for folder in folders if any(each.startswith(folder) for each in main))
    is_all_in_projects = all(each.startswith(projects) for each in main)
    if len(projects) > 1 and is_all_in_projects and below == candidates:
        raise _unclear(candidates)
    wanted = {tuple(names_for(need)) for need in imports_among(survey.needs) if need.when != "maybe"}
    advised = [each.text for each in survey.instructions.files]
    ranks = {}
    for offer in offers(survey.root, Options(), Dependencies(), candidates):
        met = sum(any(name in offer.lines for name in names) for names in wanted)
        is_beside_the_code = is_all_in_projects and f"{posixpath.dirname(offer.name)}/" in projects
        if offer.name in advised or is_beside_the_code or (met and met >= len(wanted) / 2):
            is_taken, is_side = offer.name in found.taken, discovery.is_for_a_side_use(offer.name)
            ranks[offer.name] = is_side, offer.name not in advised, -met, not is_taken, len(offer.lines)
    best = min(ranks, key=ranks.__getitem__, default=None)
    if best in found.taken:
        return found.taken
    # A list for Windows, the docs or the tests is still searched for single lines.
    return [best] if best and not discovery.is_for_a_side_use(best) else []


def _unclear(files: Sequence[str]) -> BadInput:
    return BadInput(
        f"It isn't clear which of these files to read: {messages.some_of(files, 12)}.",
        "Choose with `accelenv init --from FILE`, or run `accelenv init` in that project's folder.",
    )
