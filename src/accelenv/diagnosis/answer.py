"""What a diagnosis answers: who is to blame, and a fix for this user."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from accelenv.model.remedy import Remedy

Blame = Literal[
    "environment",  # a named cause in the environment
    "packages",  # no cause is named, but it failed inside packages' code
    "program",  # an ordinary bug, or bad input
    "machine",  # what no lock can cure: the GPU, memory, the network, missing data
    "unknown",
]


class Advice(NamedTuple):
    text: str
    command: str | None = None
    remedies: Sequence[Remedy] = ()  # the likeliest first
    blame: Blame | None = None  # where it isn't that of the cause in general
    otherwise: str = ""  # the next remedies, in words
    cause: str = ""  # where the evidence shows another one than was asked about

    def __str__(self) -> str:
        return " ".join(filter(None, [self.text, self.command and f"Run `{self.command}`.", self.otherwise]))
