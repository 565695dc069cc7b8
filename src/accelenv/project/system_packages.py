"""A project's `apt` packages. They go into its image, and have no part in its locks."""

from __future__ import annotations

import re

from accelenv.model.definition import BadEntry

# Debian's rule for names, except that apt takes a final hyphen as an order to remove the package.
_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]")


def checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        remedy = "Give one package's name in lower case, such as libgl1, with no version or option."
        raise BadEntry(name, "is not the name of an apt package", remedy)
    return name
