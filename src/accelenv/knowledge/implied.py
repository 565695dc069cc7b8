"""implied.toml, as values."""

from __future__ import annotations

import datetime

from accelenv.knowledge.tables import table

_TABLE = table("implied")
_MODULE_FOR = {name: module for module, names in _TABLE["modules"].items() for name in names}
_FRAMEWORK_FOR = {module: framework for framework, names in _TABLE["framework"].items() for module in names}
_KERAS_3 = datetime.date(2023, 11, 27)


def module_for(name: str) -> str:
    """What using a dotted name imports besides. Empty for nearly all."""
    parts = name.split(".")
    prefixes = (".".join(parts[:count]) for count in range(2, len(parts) + 1))
    return next((_MODULE_FOR[each] for each in prefixes if each in _MODULE_FOR), "")


def framework_for(module: str, date: datetime.date | None) -> str:
    """The framework on which a top-level module computes by default, if it leaves the choice to its user."""
    return "tensorflow" if module == "keras" and date and date < _KERAS_3 else _FRAMEWORK_FOR.get(module, "")
