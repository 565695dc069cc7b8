"""Thin sessions over accelenv and the checkers. What follows `--` goes to the command unchanged."""

from __future__ import annotations

import re
import runpy
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
TARGETS = re.findall(r"^\[targets\.([\w-]+)\]", (ROOT / "envs/targets.toml").read_text(), re.MULTILINE)

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "none"  # they all share the environment of scripts/toolenv.py


def tool(session: nox.Session, name: str, *arguments: str) -> None:
    folder = runpy.run_path(str(ROOT / "scripts/toolenv.py"))["ensure"]()
    session.run(str(folder / name), *arguments, external=True)


def accelenv(session: nox.Session, *arguments: str) -> None:
    session.chdir(session.invoked_from)  # so that a relative --report lands where the user stands
    tool(session, "accelenv", *arguments, *session.posargs)


def add_test_session(target: str) -> None:
    def test(session: nox.Session) -> None:
        # A --report after `--` comes later on the command line, and wins.
        accelenv(session, "test", target, "--report", str(ROOT / "reports" / target))

    test.__doc__ = f"Install the {target} target and run the conformance suite in it."
    nox.session(name=f"test-{target}")(test)


for name in TARGETS:
    add_test_session(name)


@nox.session
def lock(session: nox.Session) -> None:
    """Bring the locks up to date. `-- --upgrade` takes the newest versions."""
    accelenv(session, "lock")


@nox.session
def lint(session: nox.Session) -> None:
    """Style, the boundary between host and guest, and stale locks."""
    tool(session, "ruff", "check", *session.posargs)
    tool(session, "ruff", "format", "--check")
    tool(session, "lint-imports", "--no-cache")
    tool(session, "accelenv", "lock", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Type-check the source."""
    tool(session, "mypy", *session.posargs)


def pytest(session: nox.Session, folder: str) -> None:
    tool(session, "pytest", "-o", f"testpaths={folder}", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """The quick tests. They download nothing."""
    pytest(session, "tests/unit")


@nox.session
def integration(session: nox.Session) -> None:
    """Install real environments, and break them. `-- --gpu-packages` adds the CUDA targets."""
    pytest(session, "tests/integration")


@nox.session
def bench(session: nox.Session) -> None:
    """Time install, run and the suite, beside micromamba."""
    tool(session, "python", "benchmarks/speed.py", *session.posargs)
