"""A Dockerfile, as the versions that its base image has and the shell script that it amounts to."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accelenv.knowledge import install_names
from accelenv.model.requirement import Requirement
from accelenv.repository import install_lines, shell
from accelenv.repository.contents import Spot

_INSTRUCTION = re.compile(r"(?im)^[ \t]*([a-z]+)[ \t]+((?:.*\\\n)*.*)")


def of_base_images(text: str, spot: Spot) -> Iterator[Requirement]:
    defaults: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if argument := re.match(r"""(?i)\s*ARG\s+(\w+)=["']?([^\s"']*)""", line):
            defaults[argument[1]] = shell.expanded(argument[2], defaults)
        elif base := re.match(r"(?i)\s*FROM\s+(?:--\S+\s+)*(\S+)", line):
            image, _, tag = shell.expanded(base[1], defaults).rpartition(":")
            name = install_names.IMAGES.get(re.sub(r"^docker\.io/(library/)?", "", image))
            if name and (version := re.match(r"\d+(\.\d+){1,2}(?![\w.])", tag)):
                yield from install_lines.package(name, install_lines.release(version[0]), spot.at(number))
            if python := re.search(r"\bpy(?:thon)?-?3\.?(\d{1,2})\b", tag):
                yield from install_lines.package("python", f"3.{python[1]}", spot.at(number))


def as_script(text: str) -> str:
    """Each command stays on its line."""
    text = re.sub(r"\\[ \t]+\n", "\\\\\n", text)
    # Docker passes over comments and blank lines in the middle of an instruction.
    text = re.sub(r"(?<=\\\n)(?:[ \t]*(?:#.*)?\n)+", lambda found: "\\\n" * found[0].count("\n"), text)
    return _INSTRUCTION.sub(_as_command, text)


def _as_command(found: re.Match[str]) -> str:
    keyword, rest = found[1].upper(), found[2]
    if keyword in ("RUN", "CMD", "ENTRYPOINT"):
        rest = re.sub(r"^(--\S+\s+)*(<<-?\S+$)?", lambda flags: "\\\n" * flags[0].count("\n"), rest)
        if rest.startswith(('["', '[ "')):
            rest = re.sub(r'^\[|(?<=")\s?,|\]\s*$', " ", rest)
        return f"( {rest} )" if "#" not in rest else rest  # a `cd` holds only for its instruction
    if keyword in ("ARG", "ENV"):
        return "export " + re.sub(r"^(\w+)[ \t]+(.*)", r'\1="\2"', rest)
    if keyword == "WORKDIR":
        return f"cd {rest}"
    return found[0] if found[1].islower() else "\n" * found[0].count("\n")  # a line of a here-document
