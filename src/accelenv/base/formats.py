"""The version number that every stored file carries."""

from __future__ import annotations

from pathlib import Path

from accelenv.base.errors import BadInput


class NewerFormat(BadInput):
    """The file isn't damaged, so nothing may pass over it or replace it."""


def require_format(found: object, supported: int, path: Path) -> None:
    """Refuse a stored file that this release can't read whole."""
    if found is None:
        raise BadInput(f"{path} has no format number.", "Restore it from version control.")
    if type(found) is not int or found < 1:
        numbers = " or ".join(str(number) for number in range(1, supported + 1))
        raise BadInput(
            f"`format` in {path} is {found!r:.40}, which is not a format number.",
            f"Write it as {numbers}, without quotes.",
        )
    if found > supported:
        raise NewerFormat(
            f"{path} has format {found}, and this accelenv reads formats up to {supported}.",
            "A newer accelenv wrote it: upgrade accelenv.",
        )


REPORT_FORMAT = 1  # the format of the test suite's report, which is also stored in an image's verdict
LOCK_FORMAT = 1  # of accelenv.lock
