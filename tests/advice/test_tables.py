"""The tables of advice, against the packages that they describe."""

import json
import os
import subprocess
import sys

import pytest
import uv

from accelenv.base.home import Home
from accelenv.knowledge.removed import changes
from accelenv.locking.lookup import Lookup
from accelenv.network.sources import Sources

OF_PACKAGES = [change for change in changes() if change.package != "python"]
# Importing these needs a torch of their own, so their files are read instead.
NEED_TORCH = {"torchvision", "torchaudio"}
NEED_NUMPY_1 = {"pandas", "matplotlib"}
IMPORTABLE = """
import json, pkgutil, sys

def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True

print(json.dumps([name for name in sys.argv[1:] if exists(name)]))
"""


def names_in(change, version, folder):
    package, names = change.package, list(change.names)
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", folder]
    extra = ["--no-deps"] if package in NEED_TORCH else ["numpy<2"] if package in NEED_NUMPY_1 else []
    subprocess.run([*install, f"{package}=={version}", *extra], check=True)
    if package in NEED_TORCH:
        return [name for name in names if is_in_files(folder.joinpath(*name.split(".")))]
    ask = [sys.executable, "-S", "-c", IMPORTABLE, *names]
    return json.loads(subprocess.run(ask, cwd=folder, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def is_in_files(path):
    is_exported = f'"{path.name}",' in (path.parent / "__init__.py").read_text()
    return path.is_dir() or path.with_suffix(".py").exists() or is_exported


def row(change):
    return f"{change.package}-{change.lacks}"


@pytest.mark.parametrize("change", [each for each in OF_PACKAGES if each.is_from_files], ids=row)
def test_the_files_of_one_release_have_the_names_and_those_of_the_other_do_not(change, tmp_path):
    lookup = Lookup.without_lease(Home(tmp_path), Sources.from_settings(os.environ))
    assert all(lookup.answers(change.package, change.has, change.names).values())
    assert not any(lookup.answers(change.package, change.lacks, change.names).values())


@pytest.mark.parametrize("change", [each for each in OF_PACKAGES if not each.is_from_files], ids=row)
def test_one_release_has_the_names_and_the_other_lacks_them(change, tmp_path):
    assert names_in(change, change.has, tmp_path / "has") == list(change.names)
    assert names_in(change, change.lacks, tmp_path / "lacks") == []
