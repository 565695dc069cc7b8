"""conda.lock: JSON, with one package on each line so that a relock gives a readable diff."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.formats import require_format
from accelenv.base.textfiles import read_json
from accelenv.model.packages import CondaPackage

FORMAT = 1
RESTORE = "Restore it from version control, or delete it and run `accelenv lock`."


def dumps(packages: Sequence[CondaPackage], platform: str, digest: str) -> str:
    """`digest` is of what was asked for."""
    head = {"format": FORMAT, "platform": platform, "spec": digest}
    rows = [
        json.dumps({key: value for key, value in package._asdict().items() if value or value == 0})
        for package in sorted(packages, key=lambda package: package.name)
    ]
    return json.dumps(head)[:-1] + ', "packages": [\n' + ",\n".join(rows) + "\n]}\n"


def load(path: Path) -> tuple[list[CondaPackage], str]:
    """The packages, and the digest that `dumps` was given."""
    document = read_json(path, RESTORE)
    try:
        require_format(document.get("format"), FORMAT, path)
        packages = list(map(CondaPackage.of, document["packages"]))
        if not any(package.name == "python" for package in packages):
            raise ValueError("it has no python")
        return packages, document["spec"]
    except (AttributeError, KeyError, TypeError):
        raise BadInput(f"{path} is damaged: an entry is missing or has the wrong form.", RESTORE) from None
    except ValueError as error:
        raise BadInput(f"{path} is damaged: {error}.", RESTORE) from None
