"""Advice for an attribute that an object of a well-known package's class lacks, where no release gives a bound."""

from __future__ import annotations

import re

from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import by_hand
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge.removed import owner_of

_LACKING = re.compile(r"'(?:\w+\.)*(\w{1,80})' object has no attribute '(\w{1,80})'", re.ASCII)
# These are asked of the wrong object: of a model in place of its wrapper, its weights or its output.
_OF_ANOTHER_OBJECT = "module copy items keys values get append shape size to cuda cpu detach logits".split()  # noqa: SIM905
# Their classes are everywhere, so a name that the user's code asks of them is mostly the user's mistake.
_EVERYDAY = ("torch", "sklearn")
_OFTEN_PICKLED = (*_EVERYDAY, "torch_geometric", "gensim")


def missing_attribute(clues: Clues) -> Advice | None:
    found = _LACKING.search(clues.evidence)
    if not found or found[2] in _OF_ANOTHER_OBJECT or not (top := owner_of(found[1])):
        return None
    kind, attribute, package = found[1], found[2], clues.distribution_of(top)
    asker = next((each for each in reversed(clues.frames) if "__getattr" not in each.function), None)
    is_its_own = f"self.{attribute}" in asker.source and asker.package == top if asker else attribute.startswith("_")
    if is_its_own and top in _OFTEN_PICKLED:
        return by_hand(
            f"This {kind} lacks what this {package} gives each one, so it was probably pickled by an older {package}."
            f" Install the release of {package} that saved the file, or build the model anew and load only its"
            " state_dict."
        )._replace(cause="saved-by-another-release")
    if top in _EVERYDAY or clues.known.root:  # with a checkout, `fix` can try other dates instead of guessing
        return None
    return by_hand(
        f"{kind} is a class of {package}, and this release of it has no `{attribute}`. Install the release of {package}"
        f" that the repository names: downgrade {package} to an older one for old code, and otherwise upgrade"
        f" {package}. If you wrote the line, check its spelling.",
        "packages",
    )
