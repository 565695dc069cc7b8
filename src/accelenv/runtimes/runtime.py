"""What `run`, `test`, `simulate`, `doctor`, `bench` and jobs ask of the place where a command runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from accelenv.base import execute

if TYPE_CHECKING:
    from accelenv.model.lock import Lock


class Launch(NamedTuple):
    """A process to start on this machine."""

    command: list[str]
    variables: dict[str, str]


class Runtime(Protocol):
    lock: Lock | None  # None where accelenv doesn't know what the packages should be

    @property
    def description(self) -> str:
        """For messages, as in "the native cpu environment"."""

    def missing(self) -> str:
        """The command that would make this runtime, or "" if it is there. Asking changes nothing."""

    def prepare(self) -> None:
        """Install, build or pull whatever is missing. No other method does."""

    def wrap(self, command: Sequence[str]) -> Launch:
        """What to start here so that the command runs there."""

    def run(self, command: Sequence[str]) -> int:
        """Run a command for the user. Unless there is something to clean up afterwards, this process becomes it."""
        execute.become(*self.wrap(command))


class PythonRuntime(Runtime, Protocol):
    """A runtime whose Python can be started and inspected directly. A container's can't: it has its own accelenv."""

    @property
    def python(self) -> str: ...

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """All the variables of a program there, starting from these."""
