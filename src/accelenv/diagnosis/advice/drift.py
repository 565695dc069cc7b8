"""Advice for code that was written for another release of a library."""

from __future__ import annotations

import re

from packaging.version import Version

from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import advice_from, command, install, upgrade
from accelenv.diagnosis.advice.missing_names import from_tables
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge.names import ALL_TENSORFLOWS
from accelenv.knowledge.removed import newest_python
from accelenv.model.remedy import remedy

_SET_A_VARIABLE = re.compile(
    r"\b(?:[Ss]et|export) (?:the )?(?:env\w* var\w* )?[`'\"]?"
    r"([A-Z][A-Z0-9]*_[A-Z0-9_]{1,60})=[`'\"]?([\w:-]{1,40})(?![\w/<])"
)
# These only print more, or turn off a check that protects the user.
_NO_CURE = re.compile(
    r"DEBUG|LOG|VERBOSE|TRACE|ERROR|BLOCKING|DSA|ALLOW|TRUST|UNSAFE|SKIP|IGNORE|DISABLE|_OK|KEY|TOKEN"
)


def other_numpy(clues: Clues) -> Advice | None:
    if advice := from_tables(clues):
        return advice
    if "numpy._core" in clues.evidence and "No module named" in clues.evidence:
        return install(
            clues, "The file was pickled under NumPy 2, which NumPy 1 reads from 1.26.1 on.", "numpy>=1.26.1"
        )
    numpy = clues.version("numpy")
    is_about_numpy_2 = clues.find(
        r"Numpy is not available|NumPy 1\.x|_ARRAY_API|NumPy 2\.0|Expected 96 from C header, got 88|0x2000000"
    )
    if clues.find(r"Expected (?:88|96) from C header, got 80|against API version 0x\w+ but this version of numpy is"):
        return upgrade(clues, "A package was built for a newer NumPy than this one.", "numpy")
    if not (numpy.major >= 2 if numpy else is_about_numpy_2):
        return None
    caller = clues.caller(outside="numpy")
    culprit = caller.package if caller and caller.package else "A package"
    if clues.python and clues.python > Version(newest_python("numpy", Version("1.26")) or "3") and not clues.project:
        return Advice(f"{culprit} needs NumPy 1, which has no wheels for Python {clues.python}. Upgrade that package.")
    reason = f"{culprit} was built for NumPy 1"
    newer = [remedy("constrain", reason, clues.distribution_of(caller.package))] if caller and caller.package else []
    return advice_from(clues, f"{reason}.", remedy("constrain", reason, "numpy<2"), *newer)


def variable_asked_for(clues: Clues) -> Advice | None:
    """A package's own message says which variable to set."""
    found, caller = _SET_A_VARIABLE.search(clues.message), clues.caller()
    if not (found and caller and caller.package) or _NO_CURE.search(found[1]):
        return None
    asked = remedy("variable", f"{caller.package} asks for it", f"{found[1]}={found[2]}")
    return advice_from(clues, f"The message of {caller.package} names the variable that it needs.", asked)


def refused_checkpoint(clues: Clues) -> Advice | None:
    held = clues.find(r"Unsupported global: GLOBAL ([\w.]{1,120})")
    why = f"The file holds {f'an object of {held[1]}' if held else 'more than weights'}, and loading that can run code."
    caller = clues.caller(outside="torch")
    if caller is None:
        return Advice(f"{why} Only if you trust the file, pass `weights_only=False` to torch.load.")
    old_default = remedy("variable", "torch 2.6 stopped loading objects", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1")
    older = remedy("constrain", "torch 2.6 stopped loading objects", "torch<2.6")
    if caller.package is None:
        text = f"{why} Only if you trust the file, pass `weights_only=False` to torch.load in {caller}."
        return Advice(text, None, [remedy("edit", "", text), old_default, older])
    why += f" {caller.package} makes the call. Only if you trust the file, restore torch's old default in this shell."
    return advice_from(clues, why, old_default, older)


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


def keras_backend(clues: Clues) -> Advice | None:
    missing = re.search(r"No module named '(tensorflow|jax|torch)'", clues.evidence)
    if not missing or not clues.known.versions:
        return None
    present = filter(clues.is_installed, ("torch", "jax", "tensorflow"))
    switches = [remedy("variable", f"{each} is installed", f"KERAS_BACKEND={each}") for each in present]
    adding = remedy("add", "it is Keras's backend", missing[1])
    return advice_from(clues, f"Keras is set to use {missing[1]}, which isn't installed.", *switches, adding)
