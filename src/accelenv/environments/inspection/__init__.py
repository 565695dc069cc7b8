"""Reading an installed environment from its metadata and binaries, without importing from it."""

from pathlib import Path

LAYER_BASE = "site-environment"  # in a layer, the link to its base
LAYER_VIEW = "site-view/site-packages"  # links to the base's packages, where the layer has only some of them


def site_packages(prefix: Path) -> Path:
    # conda adds lib/python3.1 as a link to lib/python3.12.
    found = [path for path in sorted(prefix.glob("lib/python3*/site-packages")) if not path.parent.is_symlink()]
    return found[0] if found else prefix / "lib/python3/site-packages"
