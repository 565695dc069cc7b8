"""What one pip, uv or conda command installs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from accelenv.base.addresses import Address
from accelenv.knowledge import install_names, servers
from accelenv.knowledge.names import canonical_name
from accelenv.knowledge.packages import CHOOSE_A_BUILD
from accelenv.model.requirement import Requirement
from accelenv.repository import lines, versions
from accelenv.repository.contents import Spot

_INSTALLER = re.compile(
    r"(?P<pip>(pip[\d.]*|uv pip|mim) (-\S+ )*install|uv add) "
    r"|(conda|mamba|micromamba) (env )?(install|create|update(?<=env update)) "
)
_INDEX_OPTIONS = {"-i", "--index-url", "--extra-index-url", "--index", "--default-index", "-f", "--find-links"}
_INDEX_VARIABLE = re.compile(r"(PIP|UV)_((EXTRA_|DEFAULT_)?INDEX(_URL)?|FIND_LINKS)")
_PIP_OPTIONS_WITH_A_VALUE = _INDEX_OPTIONS | set(
    """-e --editable -r --requirement --requirements -c --constraint -t --target -p --python -C
    --config-settings --global-option --install-option --no-binary --only-binary --trusted-host
    --prefix --root --src --cache-dir --timeout --retries
    --default-timeout --proxy --cert --upgrade-strategy --use-feature --use-deprecated --progress-bar --platform --log
    --python-version --root-user-action --extra --group --optional --torch-backend --index-strategy --prerelease
    --link-mode --exclude-newer --override --no-build-isolation-package""".split()  # noqa: SIM905
)
_CONDA_OPTIONS_WITH_A_VALUE = {
    "-n",
    "--name",
    "-p",
    "--prefix",
    "-c",
    "--channel",
    "-f",
    "--file",
    "--clone",
    "--solver",
}
# A redirection, or the sentence that the command stands in.
_END = re.compile(r"\d?>.*|<|<<.*|or|and|to|if|for|then|in|the|with|is|from|as|on|via|//|-+>|--?")
_PLACEHOLDER = re.compile(
    r"[${}]|<[A-Za-z]|\.\.\.|…|(?i:\bx{2,}\b|(?<![a-z])cux+\b|\byour(?![a-z])|\byour-?(user)?name|path.to\b)"
    r"|(?i:^((my|some)[-_]?)?(packages?|pkg|module|library|name|requirements?)([-_]?name|\d)?(?![\w-]))|^[A-Z]+(_[A-Z]+)+$"
)
_CONDA_SPEC = re.compile(r"(?:(\S+)::)?(\w[\w.-]*)((?:[<>=!~]=?[\d.*]+[a-z\d]*[,|]?)*)(?:=[\w.*]+)?")


@dataclass
class Install:
    requirements: list[Requirement] = field(default_factory=list)
    doubtful: list[Requirement] = field(default_factory=list)  # never required, wherever the command stands
    files: list[str] = field(default_factory=list)  # this and the next as written
    paths: list[str] = field(default_factory=list)  # perhaps with extras


def read(words: Sequence[str], spot: Spot, variables: Mapping[str, str]) -> Install | None:
    """None if the command is no installer's."""
    start = _INSTALLER.match(" ".join(words[:8]) + " ")
    if not start:
        return None
    arguments = words[start[0].count(" ") :]
    if not start["pip"]:
        return _of_conda(*_split(arguments, _CONDA_OPTIONS_WITH_A_VALUE), spot)
    options, operands = _split(arguments, _PIP_OPTIONS_WITH_A_VALUE)
    options += [("-i", value) for name, value in variables.items() if _INDEX_VARIABLE.fullmatch(name)]
    return _of_pip(options, operands, spot)


def package(name: str, specifier: str, spot: Spot) -> list[Requirement]:
    """Python or a package of the index, if that makes sense as a requirement."""
    if name != "python":
        return _requirement(name + specifier, spot)
    found = [each for each in lines.python(specifier, spot) if isinstance(each, Requirement)]
    if not found or not re.search(r"(?<![\d.])3\.\d", specifier):
        return []
    patches = {0, *map(int, re.findall(r"3\.\d+\.(\d{1,2})\b", specifier))}
    pythons = (f"3.{minor}.{patch}" for minor in range(20) for patch in patches)
    return found if any(SpecifierSet(found[0].text).filter(pythons)) else []


def release(version: str) -> str:
    """The specifier for a version as people write it, where 1.7 stands for each of its patches."""
    stem = version.rstrip(".*x")
    return f"=={stem}" if stem.count(".") >= 2 else f"=={stem}.*"


def _split(arguments: Sequence[str], with_value: set[str]) -> tuple[list[tuple[str, str]], list[str]]:
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if operands and re.fullmatch(r"[<>=!~]=[\d.*]*|@|\[[\w,-]+\]", word):  # as in `torch >= 1.7`
            operands[-1] += word + (next(words, "") if word[-1] in "=@" else "")
        elif _END.fullmatch(word):
            break
        elif word.startswith("-"):
            name, _, value = word.partition("=")
            if short := re.fullmatch(r"-[qUvy]*([refic])(.*)", word):  # as in -qr FILE
                name, value = f"-{short[1]}", short[2].lstrip("=")
            options.append((name, value or (next(words, "") if name in with_value else "")))
        else:
            operands.append(word.rstrip(","))
    return options, operands


def _of_pip(options: list[tuple[str, str]], operands: list[str], spot: Spot) -> Install:
    install, names = Install(), {name for name, _ in options}
    indexes = [value for name, value in options if name in _INDEX_OPTIONS and not _is_like_pypi(value)]
    # Another index's package may have a namesake on the public one.
    is_private = not all(map(servers.has_hardware_builds, indexes))
    is_for_development = bool(names & {"--dev", "--group", "--optional"})
    if not is_private:
        install.files = [value for name, value in options if name in ("-r", "--requirement", "--requirements")]
    editable = [value for name, value in options if name in ("-e", "--editable")]
    for word in (*editable, *operands):
        is_address = "://" in word or "git@" in word
        if not is_address and (word in editable or re.match(r"\.|[^;]*/|[^;]*\.(whl|zip|gz|txt|py|ya?ml)$", word)):
            install.paths.append(word)
            continue
        for entry in _requirement(word, spot):
            if is_private and not entry.has_address:
                continue
            # A wheel's file is for one Python and one platform, unless its name says otherwise.
            is_one_build = entry.kind == "url" and ".whl" in entry.text and "-none-any.whl" not in entry.text
            is_tool = is_for_development or install_names.DEVELOPMENT.fullmatch(entry.package)
            is_elsewhere = indexes or (entry.kind == "pip" and entry.package in install_names.NOT_ON_PYPI)
            if not is_one_build and not re.search(r"==[\d.]+dev\d", entry.text):  # nightly builds don't last
                (install.doubtful if is_elsewhere or is_tool else install.requirements).append(entry)
    return install


def _is_like_pypi(url: str) -> bool:
    address = Address.of(url)
    if install_names.INDEXES_LIKE_PYPI.match(f"{address.host}{address.path}/"):
        return True
    return servers.is_public_index(url)


def _requirement(text: str, spot: Spot) -> list[Requirement]:
    if _PLACEHOLDER.search(text) or not re.match(r"\d*[A-Za-z]", text):
        return []
    entry = lines.requirement(text, spot)
    if not isinstance(entry, Requirement) or entry.kind == "path" or install_names.TOOLING.fullmatch(entry.package):
        return []
    if entry.kind == "pip" and (name := install_names.SPELLINGS.get(entry.package)):
        entry = entry._replace(text=name + (entry.text[len(entry.package) :] if name == "torch" else ""))
    return [entry]


def _of_conda(options: list[tuple[str, str]], operands: list[str], spot: Spot) -> Install:
    install = Install(files=[value for name, value in options if name in ("-f", "--file")])
    channels = [value for name, value in options if name in ("-c", "--channel")]
    for word in operands:
        if not (spec := _CONDA_SPEC.fullmatch(word[:200])):
            continue
        name, specifier = canonical_name(spec[2]), versions.of_conda(spec[3])[-1]
        if exact := re.fullmatch(r"==?([\d.]+)", spec[3]):
            specifier = release(exact[1])
        if name == "python":
            install.requirements += package(name, specifier, spot)
            continue
        if name in install_names.PROGRAMS:
            found = [Requirement("conda", name + spec[3], spot.place)]
        elif name in install_names.WHEEL_OF and (name not in CHOOSE_A_BUILD or name.startswith("pytorch")):
            found = package(install_names.WHEEL_OF[name], specifier, spot)
        else:
            continue
        is_usual = all(map(servers.is_usual_channel, [spec[1]] if spec[1] else channels))
        (install.requirements if is_usual else install.doubtful).extend(found)
    return install
