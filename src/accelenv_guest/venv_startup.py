"""The Python of a project's `.venv` runs this at its start."""

import fcntl
import os
import site


def start(packages: str, receipt: str, own_packages: str) -> None:
    site.addsitedir(packages)  # which runs the .pth files there
    # A shared lock tells accelenv what is in use: the environment, and any packages that uv or pip has put here.
    for path in (receipt, own_packages) if len(os.listdir(own_packages)) > 1 else (receipt,):
        try:
            fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
        except OSError:
            continue
