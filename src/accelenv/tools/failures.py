"""Turns what rattler or uv printed into an error that says what to do."""

from __future__ import annotations

import re
import shutil

from accelenv.base.errors import AccelenvError, MachineCannot, OutOfSpace, SourceUnavailable
from accelenv.base.home import Home
from accelenv.base.messages import quote
from accelenv.knowledge.names import canonical_name
from accelenv.network import logins

_DISK_FULL = re.compile(r"No space left|quota exceeded|os error (28|122|69)\b", re.IGNORECASE)
_NOT_WRITABLE = re.compile(r"Permission denied|Read-only file system")
_CERTIFICATE = re.compile(r"certificate|UnknownIssuer", re.IGNORECASE)
_REFUSED = re.compile(r"\b40[137] [A-Z]")
_NETWORK = re.compile(
    r"error sending request|Failed to (fetch|download)|connection|dns error|timed out|HTTP status"
    r"|(decoding|reading a) (response )?body|end of file|unexpected.?eof|could not find subdir",
    re.IGNORECASE,
)
_PASSING = re.compile(
    r"(error \(|error: |HTTP )(408|429|50[0234])\b|(decoding|reading a) (response )?body|end of file"
    r"|(unexpected|early).?eof"
    r"|connection (reset|closed)|Empty reply|transfer closed|too slow|timed out|hung up unexpectedly",
    re.IGNORECASE,
)


def words_of(text: str) -> set[str]:
    """Everything in a solver's message that could be a package's name."""
    return {canonical_name(word) for word in re.findall(r"[A-Za-z][\w.-]*\w", text)}


def is_passing(output: str) -> bool:
    """Whether the server was busy or the connection broke, so that another try may succeed."""
    return bool(_PASSING.search(output))


def of_full_disk(output: str, home: Home) -> AccelenvError | None:
    # rattler doesn't always pass the cause on, so look at the disk as well.
    if _DISK_FULL.search(output) or shutil.disk_usage(home.root).free < 100_000:
        return OutOfSpace(f"The disk or quota of {home.root} is full.")
    return None


def is_lack_of_room(output: str) -> bool:
    return bool(_DISK_FULL.search(output))


def of_machine(output: str, home: Home, source: str, settings: str) -> AccelenvError | None:
    """The error, if the disk or the network is to blame. `settings` names where the source is configured."""
    if full := of_full_disk(output, home):
        return full
    if _NOT_WRITABLE.search(output):
        remedy = "Correct the permissions, or set ACCELENV_HOME to a folder of your own."
        return MachineCannot(f"Can't write in {home.root}:\n{quote(output)}", remedy)
    if _CERTIFICATE.search(output):
        remedy = "If your network has a certificate authority of its own, set ACCELENV_CA_BUNDLE to its PEM file."
    elif _REFUSED.search(output):
        where = logins.WHERE if "index" in source else logins.WHERE_FOR_CONDA
        remedy = f"Check the address and the login in {settings}. {where}"
    elif _NETWORK.search(output):
        remedy = (
            f"Check the connection, and the mirror and proxy in {settings}. "
            "Then run the command again: finished downloads are kept."
        )
    else:
        return None
    return SourceUnavailable(f"Can't download from {source}:\n{quote(output)}", remedy)
