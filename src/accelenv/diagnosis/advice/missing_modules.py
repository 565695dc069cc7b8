"""Advice for a module that can't be imported: from the checkout first, then from the tables, last from the index."""

from __future__ import annotations

import contextlib
import re

from packaging.version import Version

from accelenv.base.errors import BadInput
from accelenv.diagnosis.advice import missing_names, own_builds
from accelenv.diagnosis.advice.clues import NAME, Clues
from accelenv.diagnosis.advice.installing import advice_from, by_hand
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge import modules
from accelenv.knowledge.names import canonical_name, package_name
from accelenv.model.remedy import remedy

_MISSING = re.compile(
    r"No module named ['\"\u2018]?([A-Za-z_][\w.]{0,120}(?<!\.))(?![\w/-])"
    # A folder without __init__.py was imported in the package's place.
    r"|cannot import name \S+ from '(\w{1,60})' \(unknown location\)",
    re.ASCII,
)
_ONLY_ON_UNIX = ("fcntl", "grp", "pwd", "resource", "termios", "pty", "readline", "_curses")
_NAMED = re.compile(
    rf"PackageNotFoundError: (?:No package metadata was found for )?({NAME})$"
    rf"|The '({NAME})[^']*' distribution was not found"
    rf"|Missing optional dependency '({NAME})'|Error: .*?(?i:please install|requires the) [`'\"]?({NAME})(?<!\.)"
    rf"|Error: [`'\"]?({NAME})[`'\"]? (?:is (?:not installed|required)|must be installed|needs to be installed)"
    rf"|\. ({NAME}) is required (?:for|to) "
)
_NO_NAMES = ("", "a", "an", "the", "it", "them", "this", "these", "one", "all", "with", "from", "using", "via", "by")
_UPGRADE = re.compile(r"pip3? install (?:\S+ )?(?:-U|--upgrade)\b")
_WANTS_A_PACKAGE = re.compile(
    r"ImportError|NotFoundError|NotInstalled|(?i:not (?:installed|available|found)|requires|please)"
)
_ASKED_TO_INSTALL = re.compile(
    rf"(?:pip3? install (?:(?:-U|--upgrade|-q) )?['\"`]?|requires `(?=[\w-]+>=))"
    rf"((?!git\+|https?:){NAME}(?<![._-])(?:\[[a-z0-9]{{1,30}}(?:[,_-][a-z0-9]{{1,30}}){{0,5}}\])?"
    rf"(?:(?:[<>]=?|==)[0-9]{{1,4}}(?:\.[0-9]{{1,4}}){{0,3}})?)(?![\w/+:@-]|\.\w)"
)


def module_in(error: str) -> str | None:
    found = _MISSING.search(error)
    return found and (found[1] or found[2])


def missing_module(clues: Clues) -> Advice | None:
    if "No module named 'transformers_modules." in clues.evidence:
        return by_hand("transformers names a model's code after its folder. Give an absolute path with no dot in it.")
    if not (module := module_in(clues.evidence)):
        return _named_by_the_message(clues)
    top, caller = module.partition(".")[0], clues.caller()
    is_for_a_package = bool(caller and caller.package)
    if advice := missing_names.from_tables(clues):
        return advice._replace(cause="removed-api")
    if advice := _of_python(clues, module):
        return advice
    if unbuilt := {*modules.distributions_of(module), canonical_name(top)}.intersection(clues.known.needs_cuda):
        return by_hand(
            f"{min(unbuilt)} needs CUDA to build, so this target leaves it out. Run the code with a `cuda` target, or"
            " replace that import.",
            "machine",
        )
    if clues.known.root and not clues.is_installed(clues.distribution_of(module)):
        with contextlib.suppress(BadInput, OSError):
            if advice := _from_checkout(clues, module):
                return advice
    # Python names the first part that it can't find, so the package above it is there.
    listed = modules.listed_part(module)
    is_python_2 = "ImportError: No module named" in clues.evidence and "'" not in clues.evidence  # which names it all
    if is_python_2 and not listed:
        return _not_on_the_index(clues, top) or _unknown(clues, top, is_for_a_package)
    if module not in (top, listed) and not is_python_2:
        return _part_of_a_package(clues, module)
    reason = f"{caller.package if caller and is_for_a_package else 'the code'} imports {module}"
    if caller and caller.package:
        names = {*modules.distributions_of(module), canonical_name(top)}
        for line in clues.optional_requirements(clues.distribution_of(caller.package)):
            if package_name(line) in names:
                wanted = re.sub(r"[ ()]", "", line)
                return advice_from(clues, f"{caller.package} needs {top} for this.", remedy("add", reason, wanted))
    if listed:
        return _from_table(clues, module, reason)
    if (advice := asked_for(clues)) or (advice := _not_on_the_index(clues, module)):
        return advice
    return _unknown(clues, module, is_for_a_package)


def asked_for(clues: Clues) -> Advice | None:
    """A package's own message says what to install."""
    asked = _ASKED_TO_INSTALL.findall(clues.message) if _WANTS_A_PACKAGE.search(clues.evidence) else []
    # Of several, the one with a bound says most.
    wanted = max((each for each in asked if package_name(each) != "pip"), key=lambda each: "=" in each, default=None)
    if wanted is None:
        return None
    caller = clues.caller()
    who = caller.package if caller and caller.package else "the code"
    is_upgrade = "[" not in wanted and (clues.is_installed(package_name(wanted)) or _UPGRADE.search(clues.message))
    asked_by = remedy("constrain" if is_upgrade else "add", f"{who} asks for it", wanted)
    return advice_from(clues, f"The message of {who} names the package that it needs.", asked_by)


def _named_by_the_message(clues: Clues) -> Advice | None:
    if advice := asked_for(clues):
        return advice
    found = _NAMED.search(clues.message if _WANTS_A_PACKAGE.search(clues.evidence) else clues.evidence)
    name = next(filter(None, found.groups()), "") if found else ""
    package = next(iter(modules.distributions_of(name.replace("-", "_"))), None)
    if package is None and any(canonical_name(name) in each for each in modules.known_modules().values()):
        package = canonical_name(name)
    if package:
        return advice_from(clues, f"The code needs {name}.", remedy("add", "the code asks for it", package))
    if name.lower() not in _NO_NAMES and re.search(rf"(?i)please install \W?{re.escape(name)}", clues.evidence):
        return by_hand(f"The code asks for it by name. Install {name} as the project's instructions say.")
    if name and re.search("(Package|Distribution)NotFound", clues.evidence):
        return by_hand(
            f"{name} isn't installed. If it is the repository's own, run `pip install -e .` in its top folder."
            f" Otherwise install {name} as the project's instructions say."
        )
    return None


def _of_python(clues: Clues, module: str) -> Advice | None:
    top = module.partition(".")[0].replace("pyaudioop", "audioop")  # the name under which pydub tries again
    module = top if "." not in module else module
    if modules.is_python_2_only(top):
        return by_hand(f"`{top}` is a module of Python 2. Port the import to Python 3, or run it with Python 2.7.")
    if not (span := modules.pythons_with(top)) or module != top:
        return None
    first, last = span
    if top in _ONLY_ON_UNIX and (clues.is_windows or not clues.frames):
        return by_hand(f"Windows has no `{top}`. Run the code on Linux or in WSL, or guard the import.", "machine")
    oldest, newest = modules.pythons_with("os") or span
    if last != newest and (not clues.python or clues.python > Version(last)):
        gone = f"3.{Version(last).minor + 1}"
        reason = f"Python {gone} removed {top}"
        remedies = [remedy("python", reason, f"<{gone}")]
        if stand_in := {"distutils": "setuptools", "audioop": "audioop-lts"}.get(top):
            remedies.insert(0, remedy("add", f"{reason}, and this brings it back", stand_in))
        return advice_from(clues, f"{reason}.", *remedies)
    if first != oldest:
        return advice_from(clues, f"{top} is new in Python {first}.", remedy("python", f"it has {top}", f">={first}"))
    return by_hand(
        f"This Python was built or packaged without `{top}`. Install the system's package for it, such as python3-tk,"
        " libffi-dev, liblzma-dev, libbz2-dev or libsqlite3-dev, and reinstall Python. Or take Python from conda or uv."
    )


def _from_checkout(clues: Clues, module: str) -> Advice | None:
    from accelenv.diagnosis.advice.checkout import Checkout  # it takes long to import
    from accelenv.repository.in_tree import FILLS_SUBMODULES

    assert clues.known.root
    checkout, top = Checkout(clues.known.root, clues.project), module.partition(".")[0]
    reason, folder = f"the code imports {module}", checkout.folder_with(module, clues.caller())
    has_file = folder is not None and checkout.has_file_for(module, folder)
    if not has_file and (builder := checkout.builder_of(module)):
        return advice_from(clues, f"{module} is made by the repository's build.", remedy("build", reason, builder))
    if module == top and (package := checkout.package_with(module)):
        return advice_from(clues, f"{top} is the repository's own, in {package}.", remedy("build", reason, package))
    if folder is not None and has_file and "unknown location" not in clues.evidence:
        path = remedy("variable", f"{top} is in the folder {folder or '.'}", f"PYTHONPATH={folder or '.'}")
        return advice_from(clues, f"{top} is the repository's own, and its folder isn't on Python's path.", path)
    listed = (
        None
        if folder is not None and module != top
        else checkout.remedy_from_its_lists([*modules.distributions_of(module), canonical_name(top)], reason)
    )
    if listed:
        return advice_from(clues, f"{listed.reason[0].upper()}{listed.reason[1:]}.", listed)
    if submodule := checkout.empty_submodule_for(module):
        return by_hand(f"The submodule {submodule} is empty. Run `{FILLS_SUBMODULES}`.")
    if folder is not None:
        return by_hand(f"The repository's own {top} has no such module.", "program")
    if not modules.distributions_of(module) and (own := checkout.misspelling_of(top)):
        return by_hand(f"The repository has no {top}, but it has {own}.", "program")
    return None


def _part_of_a_package(clues: Clues, module: str) -> Advice | None:
    top = module.partition(".")[0]
    if advice := _not_on_the_index(clues, top) if not own_builds.COMPILED.search(module) else None:
        return advice
    if "is not a package" in clues.evidence:
        return by_hand(
            f"A file named {top}.py hides the package {top}. Rename that file, or run from the repository's top folder."
        )
    if own_builds.COMPILED.search(module):
        return own_builds.not_built(module)
    is_package = modules.distributions_of(module) or clues.is_installed(clues.distribution_of(module))
    if (is_package or top in {each.package for each in clues.frames}) and (advice := missing_names.missing_name(clues)):
        if any(re.search(r"\b(?:pickle|torch|joblib|dill)\.load", each.source) for each in clues.frames):
            package = clues.distribution_of(module)
            saved = f"A pickle asks for it, so install the {package} that saved the file, usually an older one."
            advice = advice._replace(text=f"{advice.text} {saved}")
        return advice._replace(cause="removed-api")
    return by_hand(
        f"The {top} that Python found has no such part. If {top} is the repository's own, a package of the same name"
        f" may hide it: uninstall that, and run `pip install -e .` in the repository or set PYTHONPATH to its top"
        " folder. If the part's folder is empty, run `git submodule update --init --recursive`. Or the code needs"
        f" another {top}: update it, or install the older release or the fork that the repository names."
    )


def _from_table(clues: Clues, module: str, reason: str) -> Advice:
    package = modules.distributions_of(module)[0]
    if present := next((each for each in modules.distributions_of(module) if each in clues.known.versions), None):
        return missing_names.missing_name(clues) or by_hand(
            f"{present} is installed, so another Python ran the code, or the package is damaged. Reinstall it."
        )
    why = f"{module} comes from the package {package}."
    if not clues.known.root:
        why += " If the project lists it, install its requirements, and see that its environment is the active one."
        why += _for_a_notebook(clues)
    return advice_from(clues, why, remedy("add", reason, package))


def _for_a_notebook(clues: Clues) -> str:
    is_notebook = any(re.match("Cell|Input|<ipython|/tmp/ipy", each.file) for each in clues.frames)
    return " In a notebook, install with `%pip`, and then restart the kernel." if is_notebook else ""


def _not_on_the_index(clues: Clues, module: str) -> Advice | None:
    if not (place := modules.advice_for(module)):
        return None
    if not place.startswith("git+"):
        return by_hand(f"{module} isn't on the index. It comes with {place}.")
    return by_hand(
        f"The makers of {module} publish it at {place}, and a package of that name on the index may be another's."
        " Install that address, or clone it and run `pip install -e .` there. If it is the repository's own, do that"
        " in the repository's top folder."
    )


def _unknown(clues: Clues, module: str, is_for_a_package: bool) -> Advice:
    """The name alone is no reason to install a stranger's code, so it is only put in words."""
    own = f"run `pip install -e .` in the repository's top folder, or set PYTHONPATH to the folder that holds {module}"
    if "ImportError: No module named" in clues.evidence and "'" not in clues.evidence:
        own += ". This is Python 2, which needs an __init__.py in the folder, so the code may be for Python 3"
    if any(re.search(rf"[/\\]{re.escape(module)}[/\\]", each.file) for each in clues.frames if not each.package):
        return by_hand(f"{module} seems to be the repository's own, as it is in the traceback's paths. So {own}.")
    if own_builds.COMPILED.search(module):
        return own_builds.not_built(module)
    if modules.is_usual_folder(module):
        return by_hand(f"{module} is most likely a folder of the repository. Start from its top folder, or {own}.")
    provider = clues.ask(lambda lookup: lookup.provider(module))
    guess = provider.distribution if provider else canonical_name(module)
    found = f"The index's {guess} has such a module" if provider else f"Its package may be named {guess}"
    text = f"{found}, but a name proves nothing: check the project's instructions before you `pip install {guess}`."
    if not clues.known.root and not is_for_a_package:
        text += f" No checkout was at hand. If the module is the repository's own, {own}."
        text += " If it is another's, clone that, or run `git submodule update --init`." + _for_a_notebook(clues)
    # With no frame, no checkout and no such package, the name is all there is.
    return by_hand(text, None if provider or clues.frames or clues.known.root else "unknown")
