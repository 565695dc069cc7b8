"""Writes images/<target>/Dockerfile for each target. With `--check`, fails if one differs and writes nothing."""

import sys

from accelenv.base import resources
from accelenv.hardware import accelerators
from accelenv.project.target_folder import TargetFolder
from accelenv.runtimes.images import dockerfile


def main(check: bool) -> None:
    stale = []
    for target in TargetFolder(resources.TARGETS).targets.values():
        parts, path = accelerators.of(target).image, dockerfile.path_in_clone(target.name)
        if parts is None:
            continue
        wanted = dockerfile.text(target, parts)
        if not check:
            path.parent.mkdir(exist_ok=True)
            path.write_text(wanted)
        elif not path.exists() or path.read_text() != wanted:
            stale.append(target.name)
    if stale:
        sys.exit(f"The Dockerfile of {', '.join(stale)} differs from its template. Run `scripts/nox -s dockerfiles`.")


if __name__ == "__main__":
    main(check="--check" in sys.argv[1:])
