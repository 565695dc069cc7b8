"""Advice for a name, an attribute or a keyword that the installed release of a package lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.version import Version

from accelenv.diagnosis.advice import classes, own_builds, pairs
from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import advice_from, by_hand
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge import modules
from accelenv.knowledge.add_ons import RELEASED_WITH_TORCH, release_for, torch_for
from accelenv.knowledge.removed import changes, home_of, newest_python, owner_of, usual_module
from accelenv.model.remedy import remedy

if TYPE_CHECKING:
    from accelenv.locking.lookup import Bound, Lookup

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
# Python suggests the nearest name. One with another first letter is seldom what was meant.
_MISSPELT = re.compile(r"(?:attribute|name) '(\w)\w*'.*Did you mean: '(?i:\1)")
_OFTEN_OWN = ("datasets", "evaluate")
_MOST_PACKAGES = 3  # in which a class or a function is sought


def with_its_module(error: str, source: str) -> str:
    """Before Python 3.7, only the line of source tells which module lacks the name."""
    if found := re.search(r"cannot import name '?(\w+)'?\s*$", error, re.ASCII):
        module = re.search(r"\bfrom (\w[\w.]{0,120}) import ", source, re.ASCII)
        return f"{error[: found.start()]}cannot import name '{found[1]}' from '{module[1]}'" if module else error
    found = re.search(r"'module' object has no attribute '(\w+)'", error, re.ASCII)
    if found and (used := re.search(rf"(?<![\w.])(\w+)((?:\.\w+){{0,6}})\.{found[1]}\b", source, re.ASCII)):
        return error.replace("'module' object", f"module '{usual_module(used[1])}{used[2]}'")
    return error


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
    if not is_about_a_name(clues.evidence):
        return _of_own_build(clues) or _hidden(clues)
    return from_tables(clues) or _of_mixed_files(clues) or _from_releases(clues) or _without_a_bound(clues)


def _of_mixed_files(clues: Clues) -> Advice | None:
    """A package that is being imported lacks a part of itself, which no release does."""
    name, asker = next(names_in(clues.evidence), ""), clues.caller()
    top, is_inner = name.partition(".")[0], re.search(r"\._\w+\._\w+$", name)
    is_its_own = asker.package == top and asker.function == "<module>" if asker else is_inner
    if not is_its_own or clues.known.versions or not _is_of_a_package(clues, name):  # a lock's files are never mixed
        return None
    package = clues.distribution_of(name)
    return by_hand(
        f"{package} asks for {name} itself, so its files are of several releases, or a part was never built. Uninstall"
        f" and reinstall {package}, and restart Python or the notebook's kernel. Failing that, upgrade {package},"
        " or build it from source."
    )


def _of_own_build(clues: Clues) -> Advice | None:
    advice = own_builds.missing_part(clues)
    return advice._replace(cause="missing-module") if advice else None


def _hidden(clues: Clues) -> Advice | None:
    """A package seems to import itself, as when a file of the user's has its name."""
    found = re.search(r"partially initialized module '(\w+)[\w.]*'", clues.evidence, re.ASCII)
    if not found or (top := found[1]) in _OFTEN_OWN or not modules.distributions_of(top):
        return None
    files = [*re.findall(r"\(([^()]+)\)", clues.evidence), *(each.file for each in clues.frames)]
    if any(re.search(rf"(?:^|[/\\]){top}\.py$", each) and "-packages" not in each for each in files):
        return by_hand(f"Your file {top}.py hides the real {top}. Rename it.")._replace(cause="import-path")
    if "no attribute" not in clues.evidence or clues.known.root:
        return None
    package = clues.distribution_of(top)
    return by_hand(
        f"Importing {top} broke off. Uninstall and reinstall {package}, and restart Python or the notebook's kernel."
        f" If a file of yours is named {top}.py, rename it."
    )._replace(cause="import-path")


def _of_a_stranger(top: str) -> Advice:
    return by_hand(
        f"The installed package {top} may hide the repository's own folder of that name. Uninstall {top}, or give the"
        " folder an __init__.py, and start from the repository's top folder or set PYTHONPATH to it."
    )._replace(cause="import-path")


def from_tables(clues: Clues) -> Advice | None:
    full, short = list(names_in(clues.evidence)), _short_name(clues.evidence)
    for change in changes():
        for name, new_name in change.names.items():
            if not any(_is_same(name, each) for each in full) and not (short and name.endswith(f".{short}")):
                continue
            has, lacks, installed = Version(change.has), Version(change.lacks), clues.version(change.package)
            installed = clues.python if change.package == "python" else installed
            if installed and (installed < lacks if has < lacks else installed > lacks):
                continue  # the release has the name, or lacks it for another reason
            specifier = f">={has}" if has > lacks else f"<{lacks.major}.{lacks.minor}"
            if has < lacks and has.release[:2] == lacks.release[:2]:
                specifier = f"<{lacks}"
            return _advice(clues, change.package, name, specifier, has, new_name)
    return None


def _is_same(listed: str, missing: str) -> bool:
    """What is in a module that has gone has gone too."""
    return f"{missing}.".startswith(f"{listed}.") if "." in listed else missing == listed


def _from_releases(clues: Clues) -> Advice | None:
    found = clues.ask(lambda lookup: _bound(clues, lookup))
    if not found:
        return None
    package, name, lacking, bound = found
    if bound is None:
        return _of_a_namesake(clues) or _in_no_release(clues, package, name)
    is_gone = "<" in bound.specifier
    moved = clues.ask(lambda lookup: lookup.moved_to(package, lacking, name)) if is_gone and "(" not in name else ""
    is_public = moved and not re.search(r"\.(_|src\.)", moved)
    advice = _advice(
        clues, package, name, bound.specifier, Version(bound.version), moved if moved and is_public else ""
    )
    date = [remedy("date", f"{package} {bound.version} has {name}", str(bound.date))] if bound.date and is_gone else []
    return advice._replace(remedies=[*advice.remedies, *date])


def _in_no_release(clues: Clues, package: str, name: str) -> Advice:
    text = f"No release of {package} was found to have {_shown(name)}."
    if clues.known.root or _MISSPELT.search(clues.evidence) or not re.search("import name|No module", clues.evidence):
        return by_hand(f"{text} It is misspelt, or the code needs a fork.", "program")
    if package in _OFTEN_OWN or modules.is_usual_folder(package):
        return _of_a_stranger(package)
    return by_hand(
        f"{text} The code may need a fork, a much older {package}, or one that is built from source: install the"
        f" {package} that the repository names or holds, with `pip install -e .` in its folder. If you wrote the line,"
        " check its spelling."
    )


def _bound(clues: Clues, lookup: Lookup) -> tuple[str, str, str, Bound | None] | None:
    """The package, the name in full, the release that lacks it, and the nearest that has it, if any ever had."""
    for package, name in _candidates(clues, lookup):
        installed = clues.version(package)
        version = _version(clues, lookup, package)
        if not version:
            continue
        has, is_own_use = lookup.answers(package, version, [name])[name], not _is_used_by_a_package(clues, name)
        if has is None and _OF_A_CLASS.search(clues.evidence):
            continue  # such a class makes attributes as it runs, in any release
        if not has and is_own_use and _has_it_with_letters_swapped(lookup, package, version, name):
            return package, name, version, None
        bound = lookup.nearest(package, version, [name])
        if bound and bound.specifier and (not installed or Version(bound.version) != Version(version)):
            return package, name, version, bound
        if not bound and has is False and is_own_use and (clues.frames or _MISSPELT.search(clues.evidence)):
            return package, name, version, None
    return None


def _version(clues: Clues, lookup: Lookup, package: str) -> str | None:
    """The installed one, or else the newest."""
    if installed := clues.version(package):
        return installed.public
    return lookup.newest(package)


def _has_it_with_letters_swapped(lookup: Lookup, package: str, version: str, name: str) -> bool:
    owner, _, last = name.rpartition(".")
    swapped = {last[:at] + last[at + 1] + last[at] + last[at + 2 :] for at in range(len(last) - 1)}
    near = [f"{owner}.{each}" for each in sorted(swapped) if each.isidentifier()]
    return bool(near) and any(lookup.answers(package, version, near).values())


def _is_used_by_a_package(clues: Clues, name: str) -> bool:
    caller = clues.caller(outside=name.partition(".")[0])
    return bool(caller and caller.package)


def _without_a_bound(clues: Clues) -> Advice | None:
    """Where the releases couldn't be asked, or don't tell."""
    if advice := _of_own_build(clues):
        return advice
    name = next((each for each in names_in(clues.evidence) if _is_of_a_package(clues, each)), None)
    if name is None:
        return (
            _of_a_namesake(clues)
            or _between_packages(clues)
            or _of_a_keyword(clues)
            or classes.missing_attribute(clues)
        )
    if _MISSPELT.search(clues.evidence) and not _is_used_by_a_package(clues, name):
        return by_hand("The name is misspelt.", "program")
    package, caller = clues.distribution_of(name), clues.caller(outside=name.partition(".")[0])
    text = f"This {package} has no {name}."
    if caller and caller.package:
        return pairs.clash(clues, clues.distribution_of(caller.package), package, f"{text} {caller.package} uses it.")
    if advice := _of_a_namesake(clues):
        return advice
    return by_hand(
        f"{text} Install the release of {package} that the repository names, or that of its time: downgrade {package}"
        f" to an older one for old code, and otherwise upgrade {package}. Rename any file or folder of yours that is"
        f" named {name.partition('.')[0]}. If you wrote the line, check its spelling.",
        "packages",
    )


def _of_a_namesake(clues: Clues) -> Advice | None:
    for top in (each.partition(".")[0] for each in names_in(clues.evidence)):
        if place := modules.advice_for(top):
            return by_hand(
                f"This {top} is another project of that name, or another release. Uninstall it, and install it from"
                f" {place}. Old code needs an older release of {top}, or a commit of the code's time."
            )
    return None


def _between_packages(clues: Clues) -> Advice | None:
    """One installed package passes a keyword that another doesn't take. Arguments passed on may be the user's."""
    caller = clues.caller()
    is_keyword = _KEYWORD.search(clues.evidence) and not re.search(r"(forward|call__|call)\(\)", clues.evidence)
    if not (is_keyword and caller and caller.package and caller.source) or "*" in caller.source:
        return None
    user = clues.distribution_of(caller.package)
    text = f"{user} passes an argument that the installed release of another package doesn't take."
    older = remedy("edit", "", f"Install the package that it calls as it was when your {user} came out.")
    return advice_from(clues, text, remedy("constrain", f"{user} calls another release", user), older)._replace(
        blame="packages"
    )


def _of_a_keyword(clues: Clues) -> Advice | None:
    """The line that spells the keyword out tells whose it is."""
    found = _KEYWORD.search(clues.evidence)
    if not found or clues.known.root or re.search(r"(forward|call__|call)$", found[1]):
        return None
    keyword = found[2]
    passer = next((each for each in reversed(clues.frames) if re.search(rf"\b{keyword} ?=", each.source)), None)
    if passer and passer.package:
        package = clues.distribution_of(passer.package)
        return by_hand(
            f"This {package} passes `{keyword}`, which the code that it calls doesn't take. Downgrade {package} to the"
            " older release that the repository names, or upgrade what it calls.",
            "packages",
        )
    function = found[1].removesuffix(".__init__").rpartition(".")[2]
    called = [each for each in _named_in_source(clues) if each.endswith(f".{function}")]
    top = called[0].partition(".")[0] if called else owner_of(function)
    if not top:
        return None
    package = clues.distribution_of(top)
    return by_hand(
        f"In this {package}, {function} takes no `{keyword}`. Remove that argument, or install the release that the"
        f" repository names: downgrade {package} to an older one for old code, and otherwise upgrade {package}.",
        "packages",
    )


def _is_of_a_package(clues: Clues, name: str) -> bool:
    """Whether its module is known to be an installed package, and not a file of that name."""
    top = name.partition(".")[0]
    # An editable install is outside site-packages too. With no checkout to ask, a folder of its name is taken for one.
    may_be_editable = not clues.known.root and re.search(rf"[/\\]{top}[/\\]+{top}[/\\]", clues.evidence)
    is_elsewhere = re.search(r"' \((?!unknown)(?![^)]*-packages)[^)]*[/\\]|consider renaming", clues.evidence)
    if is_elsewhere and not may_be_editable:
        return False
    if re.search(rf"-packages[/\\]+{top}\b", clues.evidence) or any(each.package == top for each in clues.frames):
        return True
    if clues.known.versions:
        return clues.is_installed(clues.distribution_of(name))
    return bool(modules.distributions_of(name)) and top not in _OFTEN_OWN


def _candidates(clues: Clues, lookup: Lookup) -> Iterator[tuple[str, str]]:
    """Each with its distribution. Only a package that is known to be installed is asked about."""
    in_traceback = [each.package for each in reversed(clues.frames) if each.package]
    yield from (
        (clues.distribution_of(each), each) for each in names_in(clues.evidence) if _is_of_a_package(clues, each)
    )
    if not (short := _short_name(clues.evidence)):
        return
    owner, rest = re.fullmatch(r"(\w+)(.*)", short).groups()  # type: ignore[union-attr]
    if owner in ("__init__", "__new__"):  # before Python 3.10, only the line of source names the class
        called = re.findall(r"\b([A-Z]\w+)\(", clues.frames[-1].source if clues.frames else "")
        if not called:
            return
        owner = called[0]
    imported = [*clues.imported_names(), *_named_in_source(clues), *filter(None, [home_of(owner)])]
    if exact := next((each for each in imported if each.endswith(f".{owner}")), None):
        yield clues.distribution_of(exact), exact + rest
        return
    if modules.distributions_of(owner):  # as in numpy.ndarray
        yield clues.distribution_of(short), short
        return
    if "(" not in rest and not clues.known.versions:
        return  # the class may be the user's own, and only have the name of a package's
    tops = dict.fromkeys([*in_traceback[:1], *(each.partition(".")[0] for each in imported), *in_traceback])
    for top in list(tops)[:_MOST_PACKAGES]:
        package = clues.distribution_of(top)
        version = _version(clues, lookup, package)
        if not version:
            continue
        is_at_top = lookup.answers(package, version, [f"{top}.{owner}"])[f"{top}.{owner}"]
        if place := f"{top}.{owner}" if is_at_top else lookup.moved_to(package, version, f"{top}.{owner}"):
            yield package, place + rest
            return


def _named_in_source(clues: Clues) -> Iterator[str]:
    """The calls in the failing line of the user's code whose module is plain, as in `gr.Image(`."""
    own = [each for each in clues.frames if not each.package and not each.is_standard]
    for alias, rest in re.findall(r"(?<![\w.])(\w+)(\.[\w.]+)\(", own[-1].source if own else "", re.ASCII):
        if modules.distributions_of(name := usual_module(alias) + rest):
            yield name


def _shown(name: str) -> str:
    function, _, keyword = name.removesuffix("=)").partition("(")
    return f"the argument `{keyword}` of {function}" if keyword else name


def _advice(clues: Clues, package: str, name: str, specifier: str, has: Version, new_name: str) -> Advice:
    """`has` is the nearest release with the name."""
    if package == "python":
        word = "is new in" if specifier.startswith(">") else "was removed in"
        reason = f"{name} {word} Python {specifier.lstrip('<>=')}"
        edit = [remedy("edit", reason, f"Use `{new_name}` in its place.")] if new_name else []
        return advice_from(clues, f"{reason}.", remedy("python", reason, specifier), *edit)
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
    back, python = remedy("constrain", reason, *pins), newest_python(package, has)
    remedies = [back]
    if python and not clues.project and not clues.python:  # a project's Python follows by itself
        why += f" {package} {has} has wheels up to Python {python}."
    elif python and not clues.project and clues.python and clues.python > Version(python):
        why += f" Going back to {package} {has} needs Python {python}, and yours is {clues.python}."
        remedies = [remedy("edit", reason, f"Make an environment with Python {python} and `{pins[0]}`.")]
    if user and user != package:
        why += f" {user} still uses it."
        remedies.append(remedy("constrain", reason, user))
    if new_name:
        old_name = name.removesuffix(")").rpartition("(")[2]
        place = f"In {caller}" if caller else "In the code"
        remedies.append(remedy("edit", reason, f"{place}, use `{new_name}` in place of `{old_name}`."))
        if caller and not user:  # one line of the user's own is a smaller change than an older release
            return advice_from(clues, why, remedies[-1], *remedies[:-1])._replace(remedies=remedies)
    return advice_from(clues, why, *remedies)
