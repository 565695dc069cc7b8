"""environment.yml, and the plain lists that `conda list --export` writes."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelenv.base.addresses import Address
from accelenv.base.conflicts import refuse_markers
from accelenv.base.errors import BadInput
from accelenv.base.textfiles import parse_yaml, read_package_list
from accelenv.knowledge import servers
from accelenv.knowledge.packages import OF_A_MACHINE
from accelenv.model.requirement import ListedIndex, Requirement
from accelenv.repository import lines, markers, versions
from accelenv.repository.contents import Contents, Item, LeftOut, Spot
from accelenv.repository.requirements import RequirementLines

_SPEC = re.compile(r"(?P<name>\w[\w.+-]*)\s*(?P<version>[<>=!~]*[^\s=]*(?:(?<=[<>!~,|=])=[^\s=]*)*)(?:[=\s](\S+))?")
_VERSION = re.compile(r"(?:(?:[<>=!~]=|[<>=])?(?:\*|\d[\w.*+!]*)(?:[,|](?!$)|$))*")
_PACKAGE_FILE = re.compile(r"(\w+://.*)/([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#.*)?")
_OTHER_PYTHON = re.compile(r"cp3\d+t|cp3?\*t|pypy|graal|debug|nogil")  # in a build string
_FOLLOWED = ("dependencies", "channels", "variables")
_CHANGING_NO_PACKAGE = ("name", "prefix", "platforms", "category", "description")


def is_environment(text: str) -> bool:
    return bool(re.search(r"""(?m)^[ {]{0,8}["']?dependencies["']? ?:""", text))


def is_export(text: str) -> bool:
    """People often save such a list as requirements.txt."""
    return bool(re.search(r"(?m)^(@EXPLICIT|# \$ conda create --name|[\w.-]+=[\w.+!]+=\w+ *$)", text))


def read_export(path: Path, root: Path) -> Contents:
    whole = read_package_list(path)
    refuse_markers(whole, path)
    contents, text_lines = Contents(files=[path]), whole.split("\n")
    contents.count_requirements(len(text_lines), Spot(root, path))
    for number, line in enumerate(text_lines, 1):
        text = line.partition("#")[0].strip()
        if text and text != "@EXPLICIT":
            contents.items += spec(text, Spot(root, path, number))
    return _with_exports_marked(contents)


def read(path: Path, root: Path) -> Contents:
    text, spot = read_package_list(path), Spot(root, path)
    document = parse_yaml(text, path, as_nodes=True)
    contents = Contents(files=[path])
    if document is None:
        return contents
    sections = [(key.value, value) for key, value in document.value] if document.id == "mapping" else []
    if not any(key in (*_FOLLOWED, "name") for key, _ in sections):
        raise BadInput(f"{spot.place} is not a conda environment file.", "Give it a `dependencies:` list.")
    reader = _Dependencies(contents, spot, text.split("\n"))
    for key, section in sections:
        if key in ("channels", "dependencies"):
            if section.id != "sequence" and not _is_empty(section):
                place = spot.at(section.start_mark.line + 1).place
                raise BadInput(f"{place}: `{key}` is not a list.", "Start each of its lines with `- `.")
            for node in _members(section):
                contents.items += reader.of_channel(node) if key == "channels" else reader.of_node(node)
        elif key not in (*_FOLLOWED, *_CHANGING_NO_PACKAGE):
            contents.items.append(_other_key(str(key), spot))
    return _with_exports_marked(contents)


def _other_key(key: str, spot: Spot) -> Item:
    """conda passes over a key that it doesn't know, and so over the packages under it."""
    if key == "pip":
        return lines.fault(spot, "pip:", "is at the left margin (write `- pip:` as a line of `dependencies:`)")
    if meant := difflib.get_close_matches(key.lower()[:100], _FOLLOWED, 1):
        return lines.fault(spot, f"{key}:", f"is no key of a conda file (write `{meant[0]}:`)")
    return LeftOut(spot.place, f"`{key[:100]}`, which accelenv doesn't follow")


def _with_exports_marked(contents: Contents) -> Contents:
    """In an export, a solver chose the versions and builds. It shows by what no person would pin."""
    entries = [item for item in contents.items if isinstance(item, Requirement) and item.kind == "conda"]
    plumbing = [each for each in entries if each.package in OF_A_MACHINE and re.search(r"==?\d", each.text)]
    with_builds = [each for each in plumbing if _is_exact(each.build)]
    is_export = len(plumbing) >= 4 or bool(with_builds and all(_is_exact(each.build) for each in entries))
    marked = {each for each in (entries if is_export else with_builds) if "*" not in each.build}
    contents.items = [
        item._replace(exported=True) if isinstance(item, Requirement) and item in marked else item
        for item in contents.items
    ]
    return contents


def _is_exact(build: str) -> bool:
    return bool(build) and "*" not in build


def spec(text: str, spot: Spot) -> Iterator[Item]:
    """One conda requirement, such as `pytorch::pytorch=2.1=py3.10_0`."""
    source, _, rest = text.strip().rpartition("::")
    if file := _PACKAGE_FILE.fullmatch(rest[:1000]):
        source, rest = file[1], "=".join(file.groups()[1:])
    brackets = dict(re.findall(r"""(\w+)=["']?((?<=["'])[^"']*|[^,\]]*)""", rest[:1000].partition("[")[2]))
    if brackets:
        rest = f"{rest.partition('[')[0]} {brackets.get('version', '')}"
    rest = re.sub(r"([<>=,|]) | (?=[,|])", r"\1", " ".join(rest.split()))
    parts = _SPEC.fullmatch(rest) if len(rest) < 500 else None
    if not parts or not _VERSION.fullmatch(parts["version"]) or not _is_valid(_joined(parts[1], parts[2])):
        yield lines.fault(spot, text, "is not a conda requirement", lines.name_in(rest))
        return
    name, version, build = parts[1].lower(), parts[2], parts[3] or brackets.get("build", "")
    if build == "pypi_0":  # pip installed it
        yield lines.with_version(name, version.lstrip("="), spot)
    elif not re.fullmatch(r"[\w.*+-]*", build):
        yield lines.fault(spot, text, "has a build string that can't be read", name)
    elif name == "python-freethreading" or (name in ("python", "python_abi") and _OTHER_PYTHON.search(build)):
        yield lines.fault(spot, text, "asks for a build of Python that accelenv can't lock wheels for", "python")
    elif name == "python":
        try:
            yield from lines.python(versions.any_python(versions.of_conda(version)), spot)
        except ValueError:
            yield lines.fault(spot, text, "is not a range of Python versions", name)
    else:
        source = source or brackets.get("channel", "")
        named = list(channel(re.sub(r"/(noarch|(linux|osx|win)-\w+)$", "", source), spot)) if source else []
        yield from (item for item in named if not isinstance(item, Requirement))
        own = "".join(each.text for each in named if isinstance(each, Requirement))
        own, build = "" if servers.is_usual_channel(own) else own, "" if build == "*" else build
        yield Requirement("conda", _joined(name, version), spot.place, build=build, channel=own)


def channel(text: str, spot: Spot) -> Iterator[Item]:
    """A lock names a channel, and not its address. So a private one is named after the end of its address."""
    from rattler import Channel

    name = text = text.strip().rstrip("/")
    if text.startswith((".", "/", "~")):
        text = (spot.file.parent / Path(text).expanduser()).resolve().as_uri()
    if "://" in text:
        address = Address.of(text)
        name = address.path.rpartition("/")[2] or address.host.partition(":")[0]
        is_public = address.host == Address.of(Channel("conda-forge").base_url).host and "/t/" not in address.path
        if "/pkgs/" in address.path:
            name = "defaults"
        elif is_public or servers.is_public_mirror(text):
            name = address.path.rpartition("/cloud/")[2].strip("/")
        elif name not in ("conda-forge", "pytorch", "nvidia"):  # those are a company's copies
            name = f"own-{name}" if servers.is_usual_channel(name) else name
            yield ListedIndex(text, spot.place, "channel", name)
    if re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", name, re.ASCII) and not name.startswith("t/"):
        yield Requirement("channel", name, spot.place)
    else:
        yield lines.fault(spot, text, "is not a channel")


def _joined(name: str, version: str) -> str:
    if version.strip("=") in ("", "*"):
        return name
    if version[0].isdigit():
        return f"{name} {version}" if re.search(r"[*,|]", version) else f"{name}=={version}"
    return name + version


def _is_valid(text: str) -> bool:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    try:
        MatchSpec(text)
    except InvalidMatchSpecError:
        return False
    return True


def _is_empty(node: Any) -> bool:
    return bool(node.tag.endswith(":null"))


def _members(node: Any) -> list[Any]:
    return [each for each in node.value if not _is_empty(each)] if node.id == "sequence" else []


class _Dependencies:
    def __init__(self, contents: Contents, spot: Spot, text_lines: list[str]) -> None:
        self._pip = RequirementLines(contents)
        self._spot = spot
        self._lines = text_lines

    def of_channel(self, node: Any) -> Iterator[Item]:
        yield from (
            channel(node.value, self._at(node)) if node.id == "scalar" else [self._fault(node, "is not a channel")]
        )

    def of_node(self, node: Any) -> Iterator[Item]:
        if node.id == "scalar":
            yield from self._selected(spec(node.value, self._at(node)), node)
        elif node.id == "mapping":
            for key, value in node.value:
                yield from self._selected(self._of_section(key, value), key)
        else:
            yield self._fault(node, "is not a conda requirement")

    def _of_section(self, key: Any, value: Any) -> Iterator[Item]:
        selector = re.fullmatch(r"sel\((\w+)\)", str(key.value))  # micromamba's form
        if selector and value.id == "scalar" and (marker := markers.of_platform(selector[1])):
            yield from (markers.only_where(item, marker) for item in spec(value.value, self._at(value)))
        elif lines.name_in(str(key.value)) == "pip" and (value.id == "sequence" or _is_empty(value)):
            for node in _members(value):
                if node.id == "scalar":
                    yield from self._selected(self._pip.of_line(node.value, self._at(node)), node)
                else:
                    yield self._fault(node, "is not a requirement")
        else:
            yield self._fault(key, "is neither a conda requirement nor a `pip:` list")

    def _selected(self, items: Iterator[Item], node: Any) -> Iterator[Item]:
        comment = re.search(r"#\s*\[([^\]]{1,200})\]", self._line(node)[-500:])
        marker = (comment and markers.of_selector(comment[1])) or ""
        return (markers.only_where(item, marker) for item in items)

    def _at(self, node: Any) -> Spot:
        return self._spot.at(node.start_mark.line + 1)

    def _line(self, node: Any) -> str:
        return "".join(self._lines[node.start_mark.line : node.start_mark.line + 1])

    def _fault(self, node: Any, problem: str) -> Item:
        return lines.fault(self._at(node), self._line(node)[:500].strip().removeprefix("- "), problem)
