"""What someone else's Python has installed, and which of its frameworks the suite will check."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput, CheckFailed, MachineCannot
from accelenv.knowledge.names import canonical_name, plain_name
from accelenv.model.targets import BACKENDS
from accelenv.runtimes.probes import Stage

UNKNOWN = "unknown"  # the version of a package that has no metadata
_OLDEST_TORCH = (2, 4)
_SECONDS_TO_ANSWER = 120
_MODULES = (*BACKENDS, "torchvision", "keras", "numpy", "intel_extension_for_pytorch")


class Survey(NamedTuple):
    """The answer of the guest's survey_python.py."""

    version: str
    executable: str = ""
    prefix: str = ""
    folders: Sequence[str] = ()
    system: str = ""
    machine: str = ""
    is_conda: bool = False
    activation_scripts: Sequence[str] = ()
    distributions: Mapping[str, Mapping[str, Any]] = {}  # each with `version` and `requires`
    modules: Mapping[str, Mapping[str, Any]] = {}  # each with `version`, `device`, `cuda` and `has_bytecode`

    @classmethod
    def of(cls, stage: Stage) -> Survey:
        try:
            result = stage.ask("guest/accelenv_guest/survey_python.py", timeout=_SECONDS_TO_ANSWER)
        except OSError as error:
            words = str(error.strerror)
        else:
            if result.answer and "version" in result.answer:
                return cls(**result.answer)
            words = "\n".join(result.log.strip().splitlines()[-4:])
        raise BadInput(
            f"{stage.python} doesn't answer as a Python 3" + (f":\n{messages.quote(words)}" if words else "."),
            "Repair it, or give another with --python.",
        )

    @property
    def platform(self) -> str:
        """As conda spells it."""
        system = "osx" if self.system == "Darwin" else self.system.lower()
        return f"{system}-{'64' if self.machine == 'x86_64' else self.machine}"

    def holders(self, module: str) -> list[str]:
        """The installed distributions that bring a module."""
        return sorted(name for name in self.distributions if plain_name(name) == canonical_name(module))

    @property
    def versions(self) -> dict[str, str]:
        """Those of the packages that the suite uses. One counts if its files or its metadata are there, so that a
        half-removed one fails its checks."""
        found = {}
        for module in _MODULES:
            if holders := self.holders(module):
                found[canonical_name(module)] = self.distributions[holders[0]]["version"]
            elif module in self.modules:
                found[canonical_name(module)] = self.modules[module]["version"] or UNKNOWN
        return found

    @property
    def frameworks(self) -> list[str]:
        return [name for name in BACKENDS if name in self.versions]

    def built_for(self, framework: str) -> str:
        """cpu, cuda, xpu, mps or rocm, or "" if its files are gone."""
        return str(self.modules.get(framework, {}).get("device", ""))

    def cuda_major(self, framework: str) -> int | None:
        major = self.modules.get(framework, {}).get("cuda", "").partition(".")[0]
        return int(major) if major.isdecimal() else None


def numbers(version: str) -> tuple[int, ...]:
    """The major and minor number. Empty if the version is unknown."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def parse_frameworks(text: str | None) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")] if text is not None else []
    if unknown := [name for name in names if name not in BACKENDS]:
        raise BadInput(f"{unknown[0]!r} is not a framework.", f"Give --frameworks some of {', '.join(BACKENDS)}.")
    return names


def frameworks_to_check(survey: Survey, wanted: Sequence[str], name: str) -> list[str]:
    """Return those that were asked for, or else all. `name` is what messages call the environment."""
    if not survey.executable:
        raise MachineCannot(
            f"Not run: {name} has Python {survey.version}, and the suite needs 3.8 or later.", "Test a newer one."
        )
    if not survey.frameworks:
        raise CheckFailed(
            f"{name} has no {messages.either(BACKENDS)}, so nothing was checked.",
            "Install one there, or give the Python that has it with --python. Your shell's PYTHONPATH doesn't count.",
        )
    if absent := [each for each in wanted if each not in survey.frameworks]:
        raise CheckFailed(f"{name} has no {absent[0]}.", f"It has {', '.join(survey.frameworks)}.")
    chosen = [each for each in survey.frameworks if each in wanted or not wanted]
    if "torch" in chosen and () < numbers(survey.versions["torch"]) < _OLDEST_TORCH:
        others = ",".join(each for each in chosen if each != "torch")
        raise MachineCannot(
            f"Not run: {name} has torch {survey.versions['torch']}, and the suite checks torch 2.4 and later.",
            "`accelenv doctor --python PATH` examines any version."
            + (f" `--frameworks {others}` checks the rest." if others else ""),
        )
    return chosen
