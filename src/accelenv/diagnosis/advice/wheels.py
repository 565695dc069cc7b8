"""Advice for a release that pip can't find, or had to compile: which Pythons and releases do have wheels."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from accelenv.diagnosis.advice.clues import NAME, VERSION, Clues
from accelenv.diagnosis.advice.installing import advice_from, by_hand
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge import modules
from accelenv.knowledge.add_ons import COMPILED_ON_INSTALL, WITH_KERNELS
from accelenv.knowledge.names import canonical_name
from accelenv.knowledge.removed import newest_python
from accelenv.model.remedy import Remedy, remedy

if TYPE_CHECKING:
    from accelenv.locking.lookup import Lookup

_ANY = 0  # as a Python's minor version: a wheel for all of them
_COMMON_PYTHON = 12
_RANGE = r"(?:[<>=!~]=? ?[0-9][\w.*]{0,20},?){1,3}"
_FAILED = (
    r"(?:Failed building (?:wheel|editable) for|Could not build wheels for|Failed to (?:download and )?build:?"
    rf"(?! installable)|Building wheel for(?= \S+ \S+ did not)|Running setup.py install for) `?({NAME})"
)
_FOR_GPUS = r"cpp_extension|\bnvcc\b|\.cu\b"


def _pythons_by_release(clues: Clues, package: str) -> dict[Version, set[int]]:
    """The minor versions of the Pythons with a wheel for the log's system. Empty if the index doesn't tell."""
    system = "win_amd64" if clues.is_windows else "macosx" if clues.is_mac else r"linux\w*_x86_64"
    if clues.find("aarch64") and not clues.is_mac:
        system = "aarch64"
    elif clues.is_mac and clues.find("arm64|/opt/homebrew"):
        system = r"macosx\w*(?:arm64|universal2)"

    def read(lookup: Lookup) -> dict[Version, set[int]]:
        found: dict[Version, set[int]] = defaultdict(set)
        for file in lookup.files_of(package):
            if not file.version.is_prerelease and not file.is_yanked:
                pythons = found[Version(file.version.public)]
                if re.search(rf"(?:{system}.*|-any)\.whl$", file.name) and re.search(r"[-.](cp|py)3", file.name):
                    only = re.search(r"-cp3(\d+)-cp3", file.name)
                    pythons.add(int(only[1]) if only else _ANY)
        return found

    return clues.ask(read) or {}


def with_wheels(clues: Clues, package: str, wanted: str) -> tuple[str, list[Remedy]]:
    """For the newest release that the specifier allows: another Python, and the next release for this one."""
    releases = _pythons_by_release(clues, package)
    try:
        version = max(SpecifierSet(wanted).filter(releases), default=None)
    except InvalidSpecifier:
        return "", []
    if version is None:
        pin = re.fullmatch(rf"==({VERSION})", wanted)
        newest = newest_python(package, Version(pin[1])) if pin else None
        why = f"{package}{wanted} has no wheels for Pythons after {newest}"
        return (f"{why}.", [remedy("python", why, f"<={newest}")]) if newest else ("", [])
    pythons, own = releases[version], clues.python.minor if clues.python else None
    if _ANY in pythons or own in pythons:
        return "", []
    why, remedies = f"{package} {version} has no wheel for this system", []
    if pythons:
        span = " to ".join(dict.fromkeys([f"3.{min(pythons)}", f"3.{max(pythons)}"]))
        why = f"{package} {version} has wheels only for 64-bit Python {span}"
        nearest = min(pythons, key=lambda each: abs(each - (own or _COMMON_PYTHON)))
        remedies.append(remedy("python", why, f"==3.{nearest}.*"))
    fitting = [each for each, has in releases.items() if has and (own is None or has & {own, _ANY})]
    if later := [each for each in fitting if each > version]:
        remedies.append(remedy("constrain", why, f"{package}>={min(later)}" if own else package))
    elif own and fitting:
        remedies.append(remedy("constrain", why, f"{package}=={max(fitting)}"))
    return f"{why}.", remedies


def failed_build(clues: Clues) -> Advice | None:
    found = clues.find(_FAILED)
    name = found[1].rstrip(".") if found else (clues.being_built or "").partition("=")[0]
    package = canonical_name(name) if re.fullmatch(NAME, name) else ""
    if advice := of_another_system(clues, package):
        return advice
    if clues.find(_FOR_GPUS) or package in (*COMPILED_ON_INSTALL.values(), *WITH_KERNELS):
        return by_hand(
            f"{package or 'The package'} compiles GPU code, or code for torch. It needs the CUDA toolkit whose nvcc has"
            " the version of `torch.version.cuda`, with CUDA_HOME set to it, a C++ compiler that this nvcc accepts,"
            " and `--no-build-isolation`. A prebuilt wheel for your torch needs none of that. The compiler's own first"
            " error, above pip's, says which is missing."
        )
    if not package:
        return None
    spelled = re.escape(package).replace(r"\-", "[-_.]")
    archive = clues.find(rf"(?i)\b{spelled}(?:-({VERSION})\.(?:tar|zip)|==({VERSION}))")
    asked = clues.find(rf"(?i)Collecting {spelled}({_RANGE})")
    wanted = f"=={archive[1] or archive[2]}" if archive else asked[1].rstrip(",") if asked else ""
    why, remedies = with_wheels(clues, package, wanted)
    if remedies:
        return advice_from(clues, f"{why} So it was compiled.", *remedies)
    return by_hand(
        f"{why} {package} was compiled, and the compiler's first error says why that failed. Take a newer {package} or"
        f" an older Python, for which there may be a wheel, or conda-forge's build. Or install a C++ compiler.".strip()
    )


def of_another_system(clues: Clues, package: str) -> Advice | None:
    """A requirement that was frozen on its author's machine, and that this one can't have."""
    system = modules.only_system_of(package)
    if system in ("conda", "Ubuntu"):
        return by_hand(
            f"{package} came with the author's {system}, and was frozen with the rest. Remove {package} from the"
            " requirements, or drop its pin."
        )
    is_here = {"Windows": clues.is_windows, "macOS": clues.is_mac}.get(system)
    if not system or is_here or (system == "Linux" and not (clues.is_windows or clues.is_mac)):
        return None
    platform = {"Windows": "win32", "macOS": "darwin", "Linux": "linux"}[system]
    return by_hand(
        f"{package} is only for {system}. Elsewhere, remove {package} from the requirements, or add"
        f" `; sys_platform == '{platform}'` to its line. If the code needs it, run on {system}"
        f"{' or in WSL' if system == 'Linux' and clues.is_windows else ''}."
    )


def not_found(clues: Clues) -> Advice | None:
    """What pip can't find, where no index of its makers is the answer."""
    found = clues.find(rf"(?:found for|satisfies the requirement) ({NAME})(?:\[[\w,-]*\])?({_RANGE})?")
    if not found:
        return None
    name, wanted = found[1], (found[2] or "").rstrip(",")
    package = canonical_name(name)
    if modules.pythons_with(name):
        return by_hand(f"{name} is part of Python. Remove it from the requirements.")
    if advice := of_another_system(clues, package):
        return advice
    if package == "pytorch":
        return advice_from(clues, "For pip, its name is torch.", remedy("add", "pytorch is conda's name", "torch"))
    if place := modules.advice_for(name.replace("-", "_")):
        return by_hand(f"The makers of {name} publish it at {place}. Install it from there.")
    if (givers := modules.distributions_of(name)) and package not in givers:
        return advice_from(clues, f"{name} is the module's name.", remedy("add", f"it gives {name}", givers[0]))
    if package.startswith(("en-core-web", "zh-core-web")):
        return by_hand(f"It is a model of spaCy. Remove the line, and run `python -m spacy download {name}`.")
    why, remedies = with_wheels(clues, package, wanted.replace(" ", ""))
    if why:
        leave = f"Remove {package} from the requirements, use a build of it for this system, or run on Linux or in WSL."
        return advice_from(clues, why, *remedies or [remedy("edit", why, leave)])
    if bound := clues.find(r"require a different python version: [^\n]*Requires-Python >= ?(3\.\d+)"):
        newer = remedy("python", "pip passed over releases for newer Pythons", f">={bound[1]}")
        loose = remedy("edit", "", f"Loosen the pin of {package}.")
        return advice_from(clues, "pip passed over releases that need another Python.", newer, loose)
    return by_hand(
        f"Your index has no {package}{wanted} for this Python and system. Check the name, loosen the pin to one of the"
        " versions that pip lists, or use the Python that the repository names. An old pip may need an upgrade, and a"
        f" mirror may lack the package. If pip lists no versions, {package} may be its author's own: remove it from the"
        " requirements, and install it from its repository if the code needs it."
    )


def conflict(clues: Clues) -> Advice | None:
    if found := clues.find(rf"requires a different Python: \S+ not in '((?:{_RANGE} ?){{1,2}})'"):
        needed = found[1].replace(" ", "")
        return advice_from(clues, f"The package needs Python {needed}.", remedy("python", "a package needs it", needed))
    pinned = clues.find(rf"The user requested ({NAME})(?:==|[<>~])")
    if not pinned:
        return _needed_by_all(clues)
    spelled = re.escape(pinned[1])
    others = re.findall(
        rf"(?im)^\s*({NAME}) \S+ depends on ({spelled}[<>=!~][\w.,<>=!*+ ]{{1,60}}?)(?:;|\s*$)", clues.log
    )
    needs = " and ".join(dict.fromkeys(f"{who} needs `{what}`" for who, what in others[:3]))
    return by_hand(f"{needs or 'Another package needs another release'}. Loosen or remove the pin of {pinned[1]}.")


def _needed_by_all(clues: Clues) -> Advice | None:
    """pip reports a conflict when each release of a package needs one that has no wheel for this Python."""
    needs = re.findall(rf"(?m)^\s*({NAME}) \S+ depends on ({NAME})({_RANGE})?", clues.log)
    if len({(user, needed) for user, needed, _ in needs}) != 1:
        return None
    user, needed, wanted = needs[0]
    why, remedies = with_wheels(clues, canonical_name(needed), wanted.rstrip(","))
    return advice_from(clues, f"{user} needs {needed}. {why}", remedies[0]) if remedies else None
