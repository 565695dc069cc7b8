"""Advice for code that was written for another release of a library."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.version import Version

from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import Advice, command, install
from accelenv.knowledge.add_ons import RELEASED_WITH_TORCH, release_for, torch_for
from accelenv.knowledge.names import ALL_TENSORFLOWS
from accelenv.knowledge.removed import Change, changes

_DOTTED = r"['`]?([A-Za-z_][\w.]{0,120})['`]?"


def missing_name(clues: Clues) -> Advice | None:
    if re.search("Descriptors cannot (not )?be created directly", clues.evidence):  # the message gives the version
        return install(clues, "A package's generated code is too old for this protobuf.", "protobuf<3.21")
    for missing in _missing_names(clues.evidence):
        for change in changes():
            for name in change.names:
                # A message names a class without its module.
                if name == missing or (missing[0].isupper() and name.endswith(f".{missing}")):
                    return _for_change(clues, change, name)
    return None


def _missing_names(error: str) -> Iterator[str]:
    if found := re.search(rf"(?:module {_DOTTED}|{_DOTTED} object) has no attribute {_DOTTED}", error):
        yield f"{found[1] or found[2]}.{found[3]}"
    if found := re.search(rf"cannot import name {_DOTTED} from {_DOTTED}", error):
        yield f"{found[2]}.{found[1]}"
    if found := re.search(rf"No module named {_DOTTED}", error):
        yield found[1]
    if found := re.search(r"`np\.(\w{1,60})` was removed", error):
        yield f"numpy.{found[1]}"
    if found := re.search(rf"{_DOTTED} was removed in JAX", error):
        yield found[1]


def _for_change(clues: Clues, change: Change, name: str) -> Advice:
    package, has, lacks = change.package, Version(change.has), Version(change.lacks)
    if has > lacks:
        return install(clues, f"{name} is new in {package} {has}.", f"{package}>={has}")
    why, new_name = f"{name} was removed in {package} {lacks}.", change.names[name]
    caller = clues.caller(outside=name.partition(".")[0])
    if new_name and caller and caller.package is None:
        return Advice(f"{why} In {caller}, use `{new_name}` in place of `{name}`.")
    if caller and caller.package:
        why += f" {caller.package} still uses it, so a newer {caller.package} may also help."
    elif new_name:
        why += f" In your own code, use `{new_name}` instead."
    newest_python = Version(change.newest_python)
    if clues.python and clues.python > newest_python and not clues.project:  # a project changes its Python by itself
        return Advice(f"{why} Going back to {package} {has} needs Python {newest_python}, and yours is {clues.python}.")
    pins = [f"{package}<{lacks.major}.{lacks.minor}"]
    if package in RELEASED_WITH_TORCH and (torch := torch_for(package, has.major, has.minor)):
        why += f" torch has to go back with {package}."
        others = [each for each in RELEASED_WITH_TORCH if each != package and clues.uses(each)]
        pins += [f"torch=={torch}.*", *filter(None, (release_for(each, Version(torch)) for each in others))]
    return install(clues, why, *pins)


def other_numpy(clues: Clues) -> Advice | None:
    if advice := missing_name(clues):
        return advice
    if "numpy._core" in clues.evidence and "No module named" in clues.evidence:
        return install(
            clues, "The file was pickled under NumPy 2, which NumPy 1 reads from 1.26.1 on.", "numpy>=1.26.1"
        )
    numpy = clues.version("numpy")
    is_about_numpy_2 = clues.find(r"NumPy 1\.x|_ARRAY_API|NumPy 2\.0|Expected 96 from C header, got 88|0x2000000")
    if not (numpy.major >= 2 if numpy else is_about_numpy_2):
        return None
    caller = clues.caller(outside="numpy")
    culprit = caller.package if caller and caller.package else "A package"
    numpy_2 = next(each for each in changes() if (each.package, each.lacks) == ("numpy", "2.0.0"))
    if clues.python and clues.python > Version(numpy_2.newest_python) and not clues.project:
        return Advice(f"{culprit} needs NumPy 1, which has no wheels for Python {clues.python}. Upgrade that package.")
    return install(clues, f"{culprit} was built for NumPy 1.", "numpy<2")


def refused_checkpoint(clues: Clues) -> Advice | None:
    held = clues.find(r"Unsupported global: GLOBAL ([\w.]{1,120})")
    why = f"The file holds {f'an object of {held[1]}' if held else 'more than weights'}, and loading that can run code."
    caller = clues.caller(outside="torch")
    if caller is None:
        return Advice(f"{why} Only if you trust the file, pass `weights_only=False` to torch.load.")
    if caller.package is None:
        return Advice(f"{why} Only if you trust the file, pass `weights_only=False` to torch.load in {caller}.")
    why += f" {caller.package} makes the call. Only if you trust the file, restore torch's old default in this shell."
    return Advice(why, f"{'set' if clues.is_windows else 'export'} TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1")


def newer_mkl(clues: Clues) -> Advice | None:
    if clues.project:
        return Advice("The project's locked torch doesn't have this fault, so start the program with `accelenv run`.")
    words = ["pixi", "add"] if clues.tool() == "pixi" else [clues.conda or "conda", "install"]
    return Advice("This torch needs an MKL from before 2024.1.", command(clues, [*words, "mkl<2024.1"]))


def needs_keras_2(clues: Clues) -> Advice | None:
    if not re.search("tf.keras|not yet supported in Transformers", clues.evidence):
        return None
    tensorflow = next(filter(None, map(clues.version, ALL_TENSORFLOWS)), None)
    fitting = f"tf-keras=={tensorflow.major}.{tensorflow.minor}.*" if tensorflow else "tf-keras"
    return install(clues, "tf-keras is Keras 2, and installs beside Keras 3.", fitting)
