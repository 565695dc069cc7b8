"""The digests of locks that `run` has read before, with which it finds their environments without parsing them."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from accelenv.base import readings
from accelenv.base.errors import AccelenvError
from accelenv.base.textfiles import read_text
from accelenv.model.variant import Variant

if TYPE_CHECKING:
    from accelenv.model.lock import Lock


def digest(variant: Variant) -> str | None:
    """None if these locks are new, or can't be read. `load` then says why."""
    text = _text(variant)
    return readings.recall(variant.folder, text) if text else None


def load(variant: Variant) -> Lock:
    from accelenv.model.lock import Lock

    text = _text(variant)
    lock = Lock.load(variant)
    if text and text == _text(variant):  # no relock came between
        readings.note(variant.folder, text, lock.digest)
    return lock


def _text(variant: Variant) -> str | None:
    with contextlib.suppress(AccelenvError):
        return f"{read_text(variant.conda_lock_path)}\0{read_text(variant.wheel_lock_path)}"
    return None
