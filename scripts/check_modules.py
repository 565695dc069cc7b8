"""Check knowledge/modules.toml against the index: does each row's distribution hold its module?

Usage: python scripts/check_modules.py [MODULE ...]. With no module, every row is checked.
Only the first distribution of a row is checked, as no other is ever installed. Nothing is built or run.
"""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from accelenv.base.errors import SourceUnavailable
from accelenv.base.home import Home
from accelenv.knowledge import modules
from accelenv.locking.lookup import Lookup
from accelenv.network.sources import Sources


def main() -> int:
    lookup = Lookup.without_lease(Home.locate(os.environ, in_image=False), Sources.from_settings(os.environ))

    def problem_of(module: str) -> str:
        if not modules.distributions_of(module):
            return f"{module}: not in the table"
        try:
            provider = lookup.provider(module)
        except SourceUnavailable as error:
            return f"{module}: {error}"
        is_confirmed = provider and provider.is_confirmed
        return "" if is_confirmed else f"{module}: not in the newest {modules.distributions_of(module)[0]}"

    asked = sys.argv[1:] or list(modules.known_modules())
    with ThreadPoolExecutor(8) as pool:
        problems = list(filter(None, pool.map(problem_of, asked)))
    print(*problems, f"{len(asked) - len(problems)} of {len(asked)} confirmed", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
