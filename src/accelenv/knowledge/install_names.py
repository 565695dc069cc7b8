"""install_names.toml, as values."""

from __future__ import annotations

import re

from accelenv.knowledge import packages
from accelenv.knowledge.tables import table

_TABLE = table("install_names")

# conda's name and PyPI's, for the packages that are known to be the same project.
WHEEL_OF: dict[str, str] = {
    **{name: name for name in (*_TABLE["same_on_pypi"].split(), *packages.SAME_ON_PYPI - packages.OF_A_MACHINE)},
    **packages.PYPI_NAMES,
}
PROGRAMS = set(_TABLE["programs"].split())
TOOLING = re.compile(_TABLE["tooling"])
DEVELOPMENT = re.compile(_TABLE["development"])
INDEXES_LIKE_PYPI = re.compile(_TABLE["indexes_like_pypi"])
NOT_ON_PYPI: list[str] = _TABLE["not_on_pypi"]
SPELLINGS: dict[str, str] = _TABLE["spellings"]
IMAGES: dict[str, str] = _TABLE["images"]
