"""What a package requires, read from its source or from its wheel."""

from __future__ import annotations

import sys
import tempfile
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from accelenv.base.errors import BadInput
from accelenv.knowledge.platforms import PLATFORMS
from accelenv.model.requirement import SourcePackage
from accelenv.repository import source_package
from accelenv.tools.uv import Uv


def of_source(folder: Path, uv: Uv) -> SourcePackage:
    """Where no file tells, and nothing would be compiled, the package's own build back end is asked."""
    try:
        return source_package.read(folder, uv.sources.environ)
    except BadInput:
        if not folder.is_relative_to(uv.lease.scratch) or source_package.build_kind(folder) != "python":
            raise  # a build would write in the user's folder, or need what isn't installed yet
        built = Path(tempfile.mkdtemp(dir=uv.lease.scratch))
        arguments: list[str | Path] = ["build", "--wheel", "--python", sys.executable, "--out-dir", built, folder]
        if uv.run(arguments, PLATFORMS["linux-64"], uv.sources.wheels)[0] != 0:
            raise
        return of_wheel(next(built.glob("*.whl")))


def of_wheel(file: Path) -> SourcePackage:
    try:
        name, version, _, _ = parse_wheel_filename(file.name)
        (info,) = (each for each in zipfile.Path(file).iterdir() if each.name.endswith(".dist-info"))
    except (InvalidWheelFilename, zipfile.BadZipFile, ValueError):
        raise BadInput(f"{file.name} is not a wheel.", "Check the address.") from None
    fields = PathDistribution(info).metadata
    requires, extras = fields.get_all("Requires-Dist", []), fields.get_all("Provides-Extra", [])
    return SourcePackage(name, str(version), requires, extras, ",".join(fields.get_all("Requires-Python", [])), [], ".")
