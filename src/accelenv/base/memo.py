"""Facts about package files that took a download to learn, kept in the cache. Only the lease's holder writes."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from accelenv.base.home import Home


class Memo:
    """One line of JSON for each fact. A line that a crash cut short is passed over, and learned again."""

    def __init__(self, home: Home, subject: str) -> None:
        self._path = home.source_cache / f"{subject}-1.jsonl"
        self.facts: dict[str, Any] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, TypeError):
                self.facts.update(json.loads(line))

    def keep(self, key: str, fact: Any) -> None:
        self.facts[key] = fact
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write("\n" + json.dumps({key: fact}))
