"""`add -r FILE`: a file's lines as entries for [tool.accelenv]. They are copied once, and the file isn't followed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement as Pep508

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.model.requirement import Requirement
from accelenv.repository import dependencies as repository


class Listed(NamedTuple):
    wheels: list[str]
    conda: list[str]
    addressed: list[Requirement]  # their names and commits are still to be found


def read(files: Sequence[str], root: Path, environ: Mapping[str, str]) -> Listed:
    declared = repository.read(root, [str(Path(name).absolute()) for name in files], (), (), environ)
    if declared.faults:
        lines = [f"{fault.place}: {fault.text[:100]!r} {fault.problem}." for fault in declared.faults]
        raise BadInput("\n".join(lines[:20]), "Correct that, and run the command again. Nothing was added.")
    limits = [each for each in declared.entries if each.kind == "constraint" and not Pep508(each.text).marker]
    listed, used = Listed([], [], []), set()
    for entry in declared.entries:
        if entry.kind == "pip":
            wanted = Pep508(entry.text)
            own_limits = [each for each in limits if each.package == entry.package]
            for limit in own_limits:
                wanted.specifier &= Pep508(limit.text).specifier
            listed.wheels.append(str(wanted))
            used |= {entry, *own_limits}
        elif entry.has_address:
            listed.addressed.append(entry)
            used.add(entry)
        elif entry.kind == "conda" and not entry.marker and entry.package != "python":
            listed.conda.append(entry.text)
            used.add(entry)
    if not any(listed):
        raise BadInput(f"{messages.some_of(files)} names no package.", "Name a file that lists packages.")
    for note in declared.notes:
        messages.report(note)
    if unused := [f"{entry.text} ({entry.place})" for entry in declared.entries if entry not in used]:
        messages.warn(
            f"LEFT OUT, as `add` can't record such lines: {messages.some_of(unused)}. "
            "`accelenv init --from FILE` follows the whole of a file."
        )
    return listed
