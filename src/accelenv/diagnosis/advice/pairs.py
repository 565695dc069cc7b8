"""Advice for a failure inside one installed package that uses another."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from packaging.version import Version

from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import advice_from, by_hand
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge import modules
from accelenv.model.remedy import Remedy, remedy

if TYPE_CHECKING:
    from accelenv.locking.lookup import Lookup

# Importing may also fail for a file, a variable or the network, which other releases won't cure.
_OF_A_RELEASE = re.compile(r"\b(?:Attribute|Import|Type|Name|Syntax|Value|Runtime|Assertion|System|Pydantic\w+)Error")


def as_of(clues: Clues, moved: str, kept: str) -> list[Remedy]:
    """`moved` as it was when the installed `kept` came out, and then everything as it was. Only ever backwards."""
    of_kept, of_moved = clues.version(kept), clues.version(moved)

    def find(lookup: Lookup) -> list[Remedy]:
        date = lookup.date_of(kept, of_kept.public) if of_kept else None
        then = lookup.newest_on(moved, date) if date else None
        if not then or (of_moved and Version(then) >= Version(of_moved.public)):
            return []
        reason = f"{kept} {of_kept} came out on {date}, when {moved} was at {then}"
        return [remedy("constrain", reason, f"{moved}<={then}"), remedy("date", reason, str(date))]

    return (clues.ask(find) or []) if of_kept else []


def clash(clues: Clues, user: str, used: str, why: str) -> Advice:
    back, forward = as_of(clues, used, user), remedy("constrain", f"{user} fails with this {used}", user)
    if back:
        return advice_from(clues, f"{why} {back[0].reason}.", back[0], forward, back[1])
    if older_user := as_of(clues, user, used):
        catching_up = remedy("constrain", f"{used} is older than {user}", used)
        return advice_from(clues, f"{why} {catching_up.reason}.", catching_up, *older_user)
    same_time = remedy("edit", "", f"Install the {used} that was current when your {user} came out.")
    return advice_from(clues, why, forward, same_time)


def failure_between(clues: Clues) -> Advice | None:
    """For an error while packages are imported, before the program has given them anything that could be wrong."""
    if not _OF_A_RELEASE.search(clues.evidence) or not _is_during_an_import(clues):
        return None
    inner, *outer = clues.packages
    top = next(each.package for each in reversed(clues.frames) if each.package)
    if "SyntaxError" in clues.evidence and (modules.advice_for(top) or modules.is_usual_folder(top)):
        return by_hand(
            f"The installed {top} is another project of that name. Uninstall it, and run `pip install -e .` in the"
            f" repository that holds the real {top}."
        )._replace(cause="import-path")
    if "SyntaxError" in clues.evidence:
        reason = f"this {inner} has syntax that this Python doesn't know"
        newer_python = [remedy("python", reason, f">=3.{clues.python.minor + 1}")] if clues.python else []
        other = remedy("edit", reason, f"Install a release of {inner} from the time of your Python.")
        return advice_from(clues, f"This {inner} was written for another Python.", other, *newer_python)
    if outer:
        return clash(clues, outer[0], inner, f"Importing {outer[0]} fails inside {inner}.")
    named = [each for each in clues.known.requires.get(inner, ()) if each.replace("-", "_") in clues.message]
    if named:
        return clash(clues, inner, named[0], f"Importing {inner} fails over {named[0]}.")
    date = (
        clues.ask(lambda lookup: lookup.date_of(inner, version.public)) if (version := clues.version(inner)) else None
    )
    its_time = remedy("date", f"{inner} came out on that day", str(date))
    same_time = remedy("edit", "", f"Reinstall {inner} in a fresh environment, with the packages of its time.")
    newer = remedy("constrain", f"{inner} fails at import", inner)
    why = f"{inner} fails while it is imported, so it doesn't fit another package or this Python."
    return advice_from(clues, why, newer, its_time if date else same_time)


def _is_during_an_import(clues: Clues) -> bool:
    """A module that was run, as by `python -m`, has the same frame as one that was imported, but no importer."""
    frames = [each for each in clues.frames if not each.is_standard or "runpy" in each.file]
    imports = [at for at, each in enumerate(frames) if each.package and each.function in ("<module>", "")]
    if not imports or imports[-1] == 0 or (not frames[imports[-1]].function and "SyntaxError" not in clues.evidence):
        return False
    return "runpy" not in frames[imports[-1] - 1].file and all(each.package for each in frames[imports[-1] :])


def model_code(clues: Clues) -> Advice | None:
    """A model that brings its own code uses transformers' inner parts, which change in every release."""
    if (
        not re.search(r"\b(?:Attribute|Import)Error|TypeError: .*argument", clues.evidence)
        or "'NoneType'" in clues.evidence
    ):
        return None
    last = next((each for each in reversed(clues.frames) if each.package != "torch"), None)
    if not last or "transformers_modules" not in last.file:
        return None
    step = "Install the transformers that its config.json names as `transformers_version`, or update the model's files."
    return advice_from(clues, "The model's own code is for another transformers.", remedy("edit", "", step))
