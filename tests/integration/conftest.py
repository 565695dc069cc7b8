"""Real environments, in a home of their own so that breaking them harms no work of the developer's."""

import json
import os
import shutil
from pathlib import Path

import pytest

from accelenv.base.home import Home
from accelenv.hardware.system import this_system
from accelenv.project.workspace import Workspace
from support.command import Accelenv
from support.locks import SHIPPED
from support.sabotage import Sabotage


def pytest_collection_modifyitems(items):
    # This test needs a cpu environment that nothing has used. Going first, it spares the others a second install.
    items.sort(key=lambda item: item.name != "test_importing_the_frameworks_compiles_almost_nothing")


@pytest.fixture(scope="session")
def home():
    usual = Workspace.of_this_process().home
    with usual.scratch("test") as root:
        # A copy by hard links: it saves the downloads, and takes next to no space.
        for cache in (usual.conda_cache, usual.wheel_cache):
            if cache.exists():
                shutil.copytree(cache, root / "cache" / cache.name, symlinks=True, copy_function=_link_or_copy)
        yield Home(root)


def _link_or_copy(source, destination):
    # The tools rewrite their small index files in place.
    (shutil.copy2 if source.endswith((".lock", ".http", ".msgpack")) else os.link)(source, destination)


@pytest.fixture(scope="session")
def accelenv(home):
    return Accelenv({**os.environ, "ACCELENV_HOME": home.root})


@pytest.fixture(scope="session")
def install(accelenv):
    def install(target):
        if this_system().platform not in SHIPPED.targets[target].platforms:
            pytest.skip(f"not run: {target} isn't for {this_system().platform}")
        return Path(accelenv("install", target).stdout.strip())

    return install


@pytest.fixture(scope="session")
def cpu(install):
    return install("cpu")


@pytest.fixture
def sabotage():
    started = []

    def start(prefix):
        started.append(Sabotage(prefix))
        return started[-1]

    yield start
    for each in started:
        each.undo()


@pytest.fixture
def run_checks(accelenv, tmp_path):
    """Runs `accelenv test`, and returns its report with `red`: the failed checks' messages by name."""

    def run(target, *options, select="", status, program=accelenv):
        program(
            "test", target, "--native", *options, "--report", tmp_path, "--", "-k", select, status=status, cwd=tmp_path
        )
        report = json.loads((tmp_path / "report.json").read_text())
        failed = (check for check in report["checks"] if check["outcome"] == "failed")
        return report | {"red": {check["id"].partition("::test_")[2]: check["message"] for check in failed}}

    return run
