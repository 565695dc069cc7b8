"""Which files get their bytecode in advance."""

import pytest

from accelenv.environments.bytecode import loaded_on_import

OTHERS = ["pkg/used.py", "pkg/idle.py", "pkg/deep/__init__.py", "pkg/deep/leaf.py"]


def loaded(tmp_path, files):
    site = tmp_path / "lib/python3.12/site-packages"
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(text.encode())
    found = loaded_on_import(str((site / name).resolve()) for name in files)
    return {path.rpartition("site-packages/")[2].rpartition("python3.12/")[2] for path in found}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("import os, pkg.used as u", ["pkg/used.py"]),
        ("from . import used\r\n", ["pkg/used.py"]),
        ("from pkg import (\n    name,\n    used,\n)", ["pkg/used.py"]),
        ("try:\n    from .used import name\nexcept ImportError:\n    pass", ["pkg/used.py"]),
        ("def later():\n    from . import idle", []),
        ("from pkg.deep.leaf import name", ["pkg/deep/__init__.py", "pkg/deep/leaf.py"]),
    ],
)
def test_follows_the_imports_that_run_at_once(tmp_path, text, expected):
    files = {"pkg/__init__.py": text, **dict.fromkeys(OTHERS, "")}
    assert loaded(tmp_path, files) == {"pkg/__init__.py", *expected}


def test_follows_cycles_parents_and_the_standard_library(tmp_path):
    files = {
        "pkg/__init__.py": "import pkg.deep.leaf",
        "pkg/deep/leaf.py": "from .. import used",
        "pkg/used.py": "import pkg\nimport email.parser",
        "../email/parser.py": "",
        "../email/idle.py": "",
    }
    assert loaded(tmp_path, files) == {"pkg/__init__.py", "pkg/deep/leaf.py", "pkg/used.py", "email/parser.py"}
