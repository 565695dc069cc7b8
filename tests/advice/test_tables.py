"""The tables of advice, against the packages that they describe."""

import json
import subprocess
import sys

import pytest
import uv

from accelenv.knowledge.removed import changes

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


@pytest.mark.parametrize("change", changes(), ids=lambda change: f"{change.package}-{change.lacks}")
def test_one_release_has_the_names_and_the_other_lacks_them(change, tmp_path):
    assert names_in(change, change.has, tmp_path / "has") == list(change.names)
    assert names_in(change, change.lacks, tmp_path / "lacks") == []
