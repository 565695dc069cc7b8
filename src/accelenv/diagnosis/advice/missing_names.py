"""Advice for a name, an attribute or a keyword that the installed release of a package lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.version import Version

from accelenv.diagnosis.advice import pairs
from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import Advice, advice_from, by_hand, remedy
from accelenv.knowledge import modules
from accelenv.knowledge.add_ons import RELEASED_WITH_TORCH, release_for, torch_for
from accelenv.knowledge.removed import changes
from accelenv.model.remedy import Change, Remedy

if TYPE_CHECKING:
    from accelenv.locking.lookup import Lookup

_DOTTED = r"['`]?([A-Za-z_][\w.]{0,120}(?<!\.))['`]?"
_OF_A_CLASS = re.compile(rf"(?:type object {_DOTTED}|{_DOTTED} object) has no attribute {_DOTTED}", re.ASCII)
_KEYWORD = re.compile(rf"{_DOTTED}\(\) got an unexpected keyword argument {_DOTTED}", re.ASCII)
_BUILT_IN = {
    "NoneType",
    "list",
    "dict",
    "tuple",
    "str",
    "int",
    "float",
    "bool",
    "set",
    "function",
    "bytes",
    "Namespace",
}
_MOST_PACKAGES = 3  # in which a class or a function is sought


def names_in(error: str) -> Iterator[str]:
    """Those that the message gives in full."""
    if found := re.search(rf"(?<!initialized )module {_DOTTED} has no attribute {_DOTTED}", error, re.ASCII):
        yield f"{found[1]}.{found[2]}"
    if found := re.search(rf"cannot import name {_DOTTED} from (?!partially){_DOTTED}", error, re.ASCII):
        yield f"{found[2]}.{found[1]}"
    if found := re.search(rf"No module named {_DOTTED}", error, re.ASCII):
        yield found[1]
    if found := re.search(r"`np\.(\w{1,60})` was (?:removed|a deprecated alias)", error, re.ASCII):
        yield f"numpy.{found[1]}"
    if found := re.search(rf"{_DOTTED} was (?:deprecated in JAX \S+ and )?removed in JAX", error, re.ASCII):
        yield found[1]


def _short_name(error: str) -> str | None:
    """A message names a class or a function without its module: `DataFrame.append`, `Trainer(tokenizer=)`."""
    if (found := _OF_A_CLASS.search(error)) and (found[1] or found[2]) not in _BUILT_IN:
        return f"{found[1] or found[2]}.{found[3]}"
    if found := _KEYWORD.search(error):
        return f"{found[1].removesuffix('.__init__').removesuffix('.__new__')}({found[2]}=)"
    return None


def is_about_a_name(error: str) -> bool:
    return bool(_short_name(error) or next(names_in(error), None))


def missing_name(clues: Clues) -> Advice | None:
    """Its blame is "program" for a name that no release ever had."""
    return from_tables(clues) or clues.ask(lambda lookup: _from_releases(clues, lookup))


def from_tables(clues: Clues) -> Advice | None:
    full, short = list(names_in(clues.evidence)), _short_name(clues.evidence)
    for change in changes():
        for name, new_name in change.names.items():
            if name not in full and not (short and f".{name}".endswith(f".{short}")):
                continue
            has, lacks, installed = Version(change.has), Version(change.lacks), clues.version(change.package)
            if installed and (installed < lacks if has < lacks else installed > lacks):
                continue  # the release has the name, or lacks it for another reason
            specifier = f">={has}" if has > lacks else f"<{lacks.major}.{lacks.minor}"
            return _advice(clues, change.package, name, specifier, has, new_name, Version(change.newest_python))
    return None


def _from_releases(clues: Clues, lookup: Lookup) -> Advice | None:
    for package, name in _candidates(clues, lookup):
        installed = clues.version(package)
        version = installed.public if installed else ""
        bound = lookup.nearest(package, version, [name])
        if bound and bound.specifier and (not installed or Version(bound.version) != Version(version)):
            lacking = version or lookup.newest_on(package, clues.today) or ""
            moved = lookup.moved_to(package, lacking, name) if "<" in bound.specifier and "(" not in name else ""
            advice = _advice(clues, package, name, bound.specifier, Version(bound.version), moved)
            if bound.date:
                date = remedy("date", f"{package} {bound.version} has {name}", str(bound.date))
                advice = advice._replace(remedies=[*advice.remedies, *([date] if "<" in bound.specifier else [])])
            return advice
        caller = clues.caller(outside=name.partition(".")[0])
        newest = version or lookup.newest_on(package, clues.today)
        is_own_use = caller is not None and caller.package is None
        if not bound and newest and (is_own_use or not clues.frames) and lookup.missing(package, newest, [name]):
            return by_hand(f"No release of {package} has {_shown(name)}.", "program")
    return None


def _candidates(clues: Clues, lookup: Lookup) -> Iterator[tuple[str, str]]:
    """Each with its distribution. Only a package that is known to be installed is asked about."""
    in_traceback = [each.package for each in reversed(clues.frames) if each.package]
    for name in names_in(clues.evidence):
        top = name.partition(".")[0]
        is_elsewhere = re.search(r"' \((?!unknown)(?![^)]*-packages)[^)]*[/\\]", clues.evidence)
        is_in_site = re.search(rf"-packages[/\\]+{top}\b", clues.evidence) or top in in_traceback
        package = clues.distribution_of(name)
        if not is_elsewhere and (is_in_site or modules.distributions_of(name) or clues.is_installed(package)):
            yield package, name
    if not (short := _short_name(clues.evidence)):
        return
    owner, rest = re.fullmatch(r"(\w+)(.*)", short).groups()  # type: ignore[union-attr]
    if owner in ("__init__", "__new__"):  # before Python 3.10, only the line of source names the class
        called = re.findall(r"\b([A-Z]\w+)\(", clues.frames[-1].source if clues.frames else "")
        if not called:
            return
        owner = called[0]
    imported = clues.imported_names()
    if exact := next((each for each in imported if each.endswith(f".{owner}")), None):
        yield clues.distribution_of(exact), exact + rest
        return
    if modules.distributions_of(owner):  # as in numpy.ndarray
        yield clues.distribution_of(short), short
        return
    tops = dict.fromkeys([*in_traceback[:1], *(each.partition(".")[0] for each in imported), *in_traceback])
    for top in list(tops)[:_MOST_PACKAGES]:
        package = clues.distribution_of(top)
        installed = clues.version(package)
        version = installed.public if installed else lookup.newest_on(package, clues.today)
        if not version:
            continue
        is_at_top = lookup.answers(package, version, [f"{top}.{owner}"])[f"{top}.{owner}"]
        if place := f"{top}.{owner}" if is_at_top else lookup.moved_to(package, version, f"{top}.{owner}"):
            yield package, place + rest
            return


def _shown(name: str) -> str:
    function, _, keyword = name.removesuffix("=)").partition("(")
    return f"the argument `{keyword}` of {function}" if keyword else name


def _advice(
    clues: Clues, package: str, name: str, specifier: str, has: Version, new_name: str, python: Version | None = None
) -> Advice:
    """`has` is the nearest release with the name, and `python` the newest that it has wheels for."""
    bound, caller = specifier.lstrip("<>="), clues.caller(outside=name.partition(".")[0])
    user = clues.distribution_of(caller.package) if caller and caller.package else None
    if specifier.startswith(">"):
        reason = f"{_shown(name)} is new in {package} {bound}"
        forward = remedy("constrain", reason, package + specifier)
        assumed = "" if clues.version(package) else f" The log doesn't give your {package}, so it is taken to be older."
        older_user = pairs.as_of(clues, user, package) if user else []
        return advice_from(
            clues, f"{reason[0].upper() if '(' in name else reason[0]}{reason[1:]}.{assumed}", forward, *older_user
        )
    reason = f"{package} {bound} removed {_shown(name)}"
    why, pins = f"{reason}.", [package + specifier]
    if package in RELEASED_WITH_TORCH and (torch := torch_for(package, has.major, has.minor)):
        why += f" torch has to go back with {package}."
        others = [each for each in RELEASED_WITH_TORCH if each != package and clues.uses(each)]
        pins += [f"torch=={torch}.*", *filter(None, (release_for(each, Version(torch)) for each in others))]
    is_there = clues.is_installed(package) or not clues.known.versions
    back = Remedy(tuple(Change("constrain" if is_there else "add", each) for each in pins), reason)
    if python and clues.python and clues.python > python and not clues.project:  # a project's Python follows by itself
        why += f" Going back to {package} {has} needs Python {python}, and yours is {clues.python}."
        back = back._replace(changes=(Change("edit", f"Make an environment with Python {python} and `{pins[0]}`."),))
    remedies = [back]
    if user and user != package:
        why += f" {user} still uses it."
        remedies.append(pairs.newer(clues, user, reason))
    if new_name:
        place = f"In {caller}" if caller else "In the code"
        remedies.append(remedy("edit", reason, f"{place}, use `{new_name}` in place of `{name}`."))
    return advice_from(clues, why, *remedies)


def general_advice(clues: Clues, name: str) -> Advice:
    """Where the releases couldn't be asked, or don't tell."""
    top = name.partition(".")[0]
    package, caller = clues.distribution_of(name), clues.caller(outside=top)
    text = f"The code was written for another release of {package}, and no release with {name} was found."
    if caller and caller.package:
        return pairs.clash(clues, clues.distribution_of(caller.package), package, text)
    return by_hand(f"{text} Install the {package} that the repository names, or the one of its time.", "packages")
