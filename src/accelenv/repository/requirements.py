"""pip's requirements files, and the `pip:` lines of a conda file."""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from accelenv.base.conflicts import refuse_markers
from accelenv.base.limits import DEEPEST, MOST_REQUIREMENTS, PastLimit
from accelenv.base.textfiles import read_package_list
from accelenv.model.requirement import Kind, Requirement, Role
from accelenv.repository import indexes, lines
from accelenv.repository.contents import Contents, Item, LeftOut, ResolverSetting, Spot

_LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-U": "--upgrade",
    "-C": "--config-settings",
}
_INDEX_ROLES: dict[str, Role] = {
    "--index-url": "main",
    "--index": "main",  # pip takes the start of an option's name
    "--default-index": "main",
    "--extra-index-url": "beside",
    "--extra-index": "beside",
    "--find-links": "beside",
}
_FLAGS: dict[str, Callable[[Spot], Item]] = {
    "--no-index": indexes.none_but_links,
    "--pre": lambda spot: ResolverSetting(spot.place, "prerelease", "allow"),
}
_OTHER_OPTION = re.compile(
    r"--(upgrade|user|force-reinstall|(prefer|only|no)-binary|no-(deps|cache-dir|build-isolation|use-pep517)"
    r"|use-[\w-]+|(global|install|build)-option|config-settings|(all-releases|only-final))"
)


def read(path: Path, root: Path) -> Contents:
    contents = Contents(has_requirements=True)
    contents.items += RequirementLines(contents).of_file(Spot(root, path))
    return contents


class RequirementLines:
    """Follows includes, each of them once, and records their files in `contents`."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._seen: set[tuple[Path, Kind]] = set()

    def of_file(self, spot: Spot, kind: Kind = "pip", depth: int = 0) -> Iterator[Item]:
        key = (spot.file.resolve(), kind)
        if key in self._seen:
            return
        self._seen.add(key)
        self._contents.files.append(spot.file)
        text = read_package_list(spot.file)
        refuse_markers(text, spot.file)
        self._contents.count_file(text, spot)
        for number, line in _whole_lines(text):
            yield from self.of_line(line, spot.at(number), kind, depth)

    def of_line(self, line: str, spot: Spot, kind: Kind = "pip", depth: int = 0) -> Iterator[Item]:
        requirement, *options = re.split(r"\s(?=--[a-z]|-[rceifUC])", f" {line.strip()}")
        if len(options) > MOST_REQUIREMENTS:
            raise PastLimit(spot.place, f"has over {MOST_REQUIREMENTS:,} options")
        # A file of hashes has many for each package, and they cost little.
        self._contents.count_requirements(max(1, sum(not each.startswith("--hash") for each in options)), spot)
        hashes = [re.sub(r"--hash[=\s]*", "", each).strip() for each in options if each.startswith("--hash")]
        if requirement.strip():
            yield from (_with_hashes(item, hashes, spot) for item in _of_kind(requirement, spot, kind))
        for text in (each for each in options if not each.startswith(("--hash", "--require-hashes"))):
            option = re.split(r"[=\s]", text, maxsplit=1)[0] if text.startswith("--") else text[:2]
            value = text[len(option) :].strip().removeprefix("=").strip()
            if value.startswith(("'", '"')):
                value = value.strip(value[0])
            option = _LONG_NAMES.get(option, option)
            if option in ("--requirement", "--requirements", "--constraint"):
                yield from self._included(text, value, spot, "constraint" if option == "--constraint" else kind, depth)
            elif option == "--editable":
                is_bare_folder = re.fullmatch(r"[\w.-]+(\[.*\])?", value)
                yield from _of_kind(f"./{value}" if is_bare_folder else value, spot, kind)
            elif option in _INDEX_ROLES:
                yield from indexes.listed(value, spot, _INDEX_ROLES[option], is_flat=option == "--find-links")
            elif option == "--trusted-host":
                yield indexes.trusted(value, spot)
            elif option in _FLAGS or _OTHER_OPTION.fullmatch(option):
                yield _FLAGS[option](spot) if option in _FLAGS else LeftOut(spot.place, f"pip's option `{option}`")
                if value and re.match(r"--(pre$|upgrade|user|force|no-(deps|cache|build|index))", option):
                    yield from _of_kind(value, spot, kind)  # these take no value, so it is a package
            else:
                yield lines.fault(spot, option, "is not an option of a requirements file")

    def _included(self, text: str, name: str, spot: Spot, kind: Kind, depth: int) -> Iterator[Item]:
        path = spot.file.parent / name.removeprefix("file:").replace("\\ ", " ").replace("\\", "/")
        if re.match(r"https?://", name):
            yield lines.fault(spot, text, "names a file on the web, which may change (save a copy, and name that)")
        elif not os.path.isfile(path):
            yield lines.fault(spot, text, "names a file that doesn't exist")
        elif depth >= DEEPEST:
            yield lines.fault(spot, text, f"is more than {DEEPEST} includes deep")
        else:
            yield from self.of_file(Spot(spot.root, path), kind, depth + 1)


def _of_kind(line: str, spot: Spot, kind: Kind) -> Iterator[Item]:
    item = lines.requirement(line, spot, kind)
    if kind == "constraint" and isinstance(item, Requirement) and item.kind != kind:
        # A constraint must not bring its package in.
        yield lines.fault(spot, line, "is a constraint with an address (make it a requirement)", item.name)
    else:
        yield item


def _with_hashes(item: Item, hashes: list[str], spot: Spot) -> Item:
    if not hashes or not isinstance(item, Requirement):
        return item
    allowed = frozenset(each.removeprefix("sha256:").lower() for each in hashes if each.startswith("sha256:"))
    if not allowed:
        return lines.fault(spot, item.text, "has no sha256 among its hashes, and no other can be checked", item.package)
    return item._replace(hashes=allowed)


def _whole_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line and its number, without comments, and joined where it ends with a backslash."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if not (line or parts):
            continue
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []
