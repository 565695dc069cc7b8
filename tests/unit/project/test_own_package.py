"""What `pip install -e` would give, for each way to describe a package. A plain Python runs it, with no environment."""

import os
import subprocess
import sys

import pytest

from accelenv.base import resources
from accelenv.base.errors import BadInput
from accelenv.model.packages import Wheel
from accelenv.project import lock_format, own_package, projects
from accelenv.project.workspace import Workspace
from accelenv.runtimes import own_code
from support.locks import SHIPPED

pytestmark = pytest.mark.lengthy

OURS = '\n[tool.accelenv]\nformat = 2\ntargets = ["cpu"]\n'
NAMED = '[project]\nname = "birds"\nversion = "1.2"\n'
DYNAMIC = '[project]\nname = "birds"\ndynamic = ["version"]\n'
SETUP = "from setuptools import setup, find_packages\n"
MAIN = "def main():\n    print('tweet')\n    return 3\n"
VERSION = "import importlib.metadata as m; print(m.version('birds'))"


class Folder:
    def __init__(self, root):
        self.root, self.home = root / "my birds", root / "home"

    def write(self, files):
        for name, text in {"pyproject.toml": "", **files}.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes((text + OURS * (name == "pyproject.toml")).encode())
        (self.root / "accelenv.lock").write_text("format = 1\n")
        return self

    def variables(self, **more):
        variables = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", **more}
        workspace = Workspace({**variables, "ACCELENV_HOME": str(self.home)}, self.root)
        own_code.enter(variables, own_code.folders(workspace, "cpu"))
        return variables | {"PYTHONDONTWRITEBYTECODE": "1"}

    def run(self, *command, status=0, **more):
        done = subprocess.run(command, env=self.variables(**more), cwd="/", capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout.strip()

    def python(self, code, **more):
        return self.run("python", "-c", code, **more)

    def git(self, *words):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@t", *words]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


LAYOUTS = {
    "flat": ("birds", {"pyproject.toml": NAMED}),
    "src": ("src/birds", {"pyproject.toml": NAMED}),
    "beside kernels": ("birds", {"pyproject.toml": NAMED, "src/kernel.cu": ""}),
    "package-dir": ("lib/birds", {"pyproject.toml": NAMED + '[tool.setuptools]\npackage-dir = {"" = "lib"}'}),
    "one package": ("a/birds", {"pyproject.toml": NAMED + '[tool.setuptools]\npackage-dir = {birds = "a/birds/"}'}),
    "renamed": ("src", {"pyproject.toml": NAMED + '[tool.setuptools]\npackage-dir = {birds = "src"}'}),
    "the top itself": (".", {"setup.py": SETUP + "setup(name='birds', package_dir={'birds': ''})"}),
    "find": ("b/birds", {"pyproject.toml": NAMED + '[tool.setuptools.packages.find]\nwhere = ["a", "b"]'}),
    "cfg": ("py/birds", {"setup.cfg": "\ufeff[metadata]\r\nname = birds\r\n[options]\r\npackage_dir =\r\n  = py\r\n"}),
    "cfg renamed": ("py", {"setup.cfg": "[metadata]\nname = birds\n[options]\npackage_dir =\n  birds = py\n"}),
    "computed": ("py/birds", {"setup.py": SETUP + "setup(**dict(name='birds', package_dir={'': 'PY'.lower()}))"}),
    "hatch": ("py/birds", {"pyproject.toml": NAMED + '[tool.hatch.build.targets.wheel]\npackages = ["py/birds"]'}),
    "hatch sources": ("py/birds", {"pyproject.toml": NAMED + '[tool.hatch.build]\nsources = ["py"]'}),
    "poetry": (
        "py/birds",
        {"pyproject.toml": '[tool.poetry]\nname = "birds"\npackages = [{include = "birds", from = "py"}]'},
    ),
    "pdm": ("py/birds", {"pyproject.toml": NAMED + '[tool.pdm.build]\npackage-dir = "py"'}),
    "uv": ("py/birds", {"pyproject.toml": NAMED + '[tool.uv.build-backend]\nmodule-root = "py"'}),
}


@pytest.mark.parametrize(("place", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_package_is_imported_from_its_real_folder(folder, place, files):
    folder.write({**files, f"{place}/__init__.py": "", f"{place}/__main__.py": "import birds; print(birds.__file__)"})
    before = sorted(folder.root.rglob("*"))
    assert folder.run("python", "-m", "birds") == str(folder.root / place / "__init__.py")
    assert sorted(folder.root.rglob("*")) == before


def test_top_folder_is_left_out_of_a_src_layout(folder):
    folder.write({"pyproject.toml": NAMED, "src/birds/__init__.py": "", "train.py": ""})
    assert folder.python("import importlib.util as u; print(u.find_spec('train'))") == "None"


def test_package_in_a_folder_of_the_repository_and_one_of_an_earlier_lock(folder):
    files = {"a/pyproject.toml": NAMED, "b/setup.py": SETUP + "setup(name='fish')", "b/src/fish.py": ""}
    project = projects.Project(folder.write(files).root, {"files": ["a/pyproject.toml"]})
    found = own_package.installation(project, ["b/src"], {})
    assert found.folders == [".", "a", "b/src"]
    assert {name.split("/")[1] for name in found.files} == {"birds-1.2.dist-info", "fish-0.0.0.dist-info"}


def test_packages_within_others_may_be_elsewhere(folder):
    places = "{'corp.birds': 'a', 'flock.extra': 'b'}"
    files = {f"{name}/__init__.py": f"n = {name!r}" for name in ("a", "b", "flock", "corp/fish")}
    folder.write({"setup.py": SETUP + f"setup(name='birds', package_dir={places})", **files})
    code = "from corp import birds, fish; import flock.extra; print(birds.n, fish.n, flock.n, flock.extra.n)"
    assert folder.python(code) == "a corp/fish flock b"


VERSIONS = {
    "spelling": {"pyproject.toml": NAMED.replace("1.2", "v1.02")},
    "attr": {
        "pyproject.toml": DYNAMIC + '[tool.setuptools.dynamic]\nversion = {attr = "birds.V"}',
        "birds/__init__.py": "import torch\nfrom .about import NUMBER as V",
        "birds/about.py": "NUMBER: str = '1.2'  # now",
    },
    "computed attr": {
        "setup.cfg": "[metadata]\nname = birds\nversion = attr: birds.V",
        "src/birds/__init__.py": "import torch\nV = '.'.join(map(str, (1, 2)))",
    },
    "file": {"pyproject.toml": DYNAMIC + '[tool.setuptools.dynamic]\nversion = {file = "V"}', "V": "\ufeff1.2\r\n"},
    "cfg file": {"setup.cfg": "[metadata]\nname = birds\nversion = file: V", "V": "1.2\n"},
    "setup.py": {"setup.py": SETUP + "setup(name='birds', version=open('V').read())", "V": "1.2\n"},
    "hatch": {"pyproject.toml": DYNAMIC + '[tool.hatch.version]\npath = "a.py"', "a.py": "VERSION = '1.2'"},
    "hatch pattern": {
        "pyproject.toml": DYNAMIC + "[tool.hatch.version]\npath = 'V'\npattern = 'is (?P<version>.+)'",
        "V": "it is 1.2",
    },
    "pdm": {
        "pyproject.toml": DYNAMIC + '[tool.pdm]\nversion = {source = "file", path = "a.py"}',
        "a.py": "__version__ = '1.2'",
    },
    "flit": {"pyproject.toml": DYNAMIC + '[tool.flit.module]\nname = "b"', "src/b.py": "__version__ = '1.2'"},
    "poetry": {"pyproject.toml": '[tool.poetry]\nname = "birds"\nversion = "1.2"'},
}


@pytest.mark.parametrize("files", VERSIONS.values(), ids=VERSIONS)
def test_version_follows_its_file(folder, files):
    assert folder.write(files).python(VERSION) == "1.2"
    assert folder.write({name: text.replace("2", "3") for name, text in files.items()}).python(VERSION) == "1.3"


def test_version_follows_git_and_its_module_is_not_written(folder, capsys):
    settings = DYNAMIC + '[tool.setuptools_scm]\nversion_file = "src/birds/_version.py"'
    folder.write({"pyproject.toml": settings, "src/birds/__init__.py": "from ._version import __version__"})
    code = "import birds; print(birds.__version__)"
    assert folder.python(code) == "0+unknown"
    assert "without its version" in capsys.readouterr().err
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "a"]):
        folder.git(*words)
    assert folder.python(VERSION).startswith("0.1.dev1+g")
    folder.git("tag", "v1.2")
    assert folder.python(code) == "1.2"
    folder.git("commit", "--allow-empty", "-qm", "b")
    version = f"1.3.dev1+g{folder.git('rev-parse', 'HEAD')[:9]}"
    assert (folder.python(VERSION), folder.git("status", "--porcelain")) == (version, "")
    ((name, value),) = own_package.installation(projects.at(folder.root), [], {}).variables.items()
    assert (value, folder.python(VERSION, **{name: "7"})) == (version, "7")


ENTRY_POINTS = {
    "standard": {
        "pyproject.toml": NAMED + 'scripts.sing = "birds:main"\n[project.entry-points."My.Group"]\nOwl = "birds:main"'
    },
    "poetry": {
        "pyproject.toml": '[tool.poetry]\nname = "birds"\nscripts.sing = {reference = "birds:main", type = "console"}\n'
        'plugins."My.Group".Owl = "birds:main"'
    },
    "cfg": {
        "setup.cfg": "[metadata]\nname = birds\n[options.entry_points]\nconsole_scripts =\n  sing = birds:main\n"
        "My.Group =\n  Owl = birds:main"
    },
    "setup.py": {
        "setup.py": SETUP + "setup(name='birds', entry_points="
        "{'console_scripts': ['sing=birds:main [x]'], 'My.Group': f'{\"Owl\"} = birds:main'})"
    },
    "text": {
        "setup.py": SETUP + "setup(name='birds', entry_points="
        "'[console_scripts]\\n sing = birds:main\\n[My.Group]\\n Owl = birds:main')"
    },
}


@pytest.mark.parametrize("files", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_entry_points(folder, files):
    folder.write({**files, "birds.py": MAIN})
    assert folder.run("sing", status=3) == "tweet"
    code = "import importlib.metadata as m; m.entry_points(group='My.Group')['Owl'].load()()"
    assert folder.python(code) == "tweet"
    folder.write({name: text.replace("sing", "hum") for name, text in files.items()})
    assert folder.run("sh", "-c", "command -v sing || hum", status=3) == "tweet"


def test_script_files_run_from_where_they_are(folder):
    scripts = {"bin/a": "#!/usr/bin/python2\nimport birds; birds.main()", "bin/b": '#!/bin/sh\necho "$1"'}
    folder.write({"setup.py": SETUP + f"setup(name='birds', scripts={list(scripts)})", "birds.py": MAIN, **scripts})
    assert (folder.run("a"), folder.run("b", "$x y")) == ("tweet", "$x y")


def test_requirements_are_listed_without_addresses(folder):
    lists = (
        'dependencies = ["a>1", "b @ https://u:secret@b.test/b.whl"]\noptional-dependencies.x = ["c; os_name==\'a\'"]'
    )
    found = folder.write({"pyproject.toml": NAMED + lists}).python(VERSION.replace("version", "requires"))
    assert found == str(["a>1", "b", "c; (os_name=='a') and extra == \"x\""])


@pytest.mark.parametrize("settings", ["", NAMED, NAMED + '[tool.setuptools]\npackage-dir = {"" = "src"}'])
def test_folders_hide_nothing_but_the_users_own_path_does(folder, settings):
    folder.write({"pyproject.toml": settings, **{f"src/{name}.py": "mine = 1" for name in ("logging", "idna", "b")}})
    code = "import logging, idna, b; print(*(hasattr(each, 'mine') for each in (logging, idna, b)))"
    assert folder.python(code) == "False False True"
    assert folder.python(code, PYTHONPATH=str(folder.root / "src")) == "True True True"


def test_users_sitecustomize_still_runs(folder):
    folder.write({"src/b.py": "", "hooks/sitecustomize.py": "print('hook')"})
    assert folder.python("import b", PYTHONPATH=str(folder.root / "hooks")) == "hook"


def test_purged_installation_is_made_again_and_a_whole_one_is_not_read_again(folder, monkeypatch):
    folder.write({"pyproject.toml": NAMED + 'scripts.sing = "birds:main"', "birds.py": MAIN}).variables()
    next(folder.home.rglob("sing")).unlink()
    assert folder.run("sing", status=3) == "tweet"
    monkeypatch.setattr(own_package, "installation", None)
    assert folder.run("sing", status=3) == "tweet"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a job's copy of accelenv never runs on 3.10")
def test_it_is_read_with_only_the_standard_library_as_on_a_jobs_nodes(folder):
    folder.write({"setup.py": SETUP + "setup(name='BIRDS'.lower(), version='1-a')", "birds.py": ""})
    lock = SHIPPED.lock("cpu", "linux-64").only_python()
    (folder.root / "accelenv.lock").write_text(
        lock_format.excerpt([lock._replace(wheels=[Wheel("birds", "1", "0" * 64)])])
    )
    code = (
        "import pathlib; from accelenv.project import own_package, projects; "
        "print(*own_package.installation(projects.at(pathlib.Path.cwd()), [], {}).files)"
    )
    variables = {"PYTHONPATH": str(resources.HOST_PACKAGE.parent)}
    shown = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=folder.root, env=variables, text=True)
    assert f"{projects.METADATA}/birds/__init__.py" in shown.split()


def test_files_for_an_image_name_its_folder(folder):
    folder.write({"pyproject.toml": NAMED + 'scripts.sing = "birds:main"\n[tool.setuptools.package-dir]\nbirds = "a"'})
    files = own_package.installation(projects.at(folder.root), [], {}, seen_at="/workspace").files
    assert "bin/sing" in files
    assert b"/workspace/a" in files[f"{projects.METADATA}/birds/__init__.py"]
    assert not any(str(folder.root.parent).encode() in content for content in files.values())


@pytest.mark.parametrize(
    "line",
    [
        "scripts.a = 1",
        "scripts = []",
        "entry-points.a = 1",
        '[tool.setuptools]\npackage-dir = {"" = 1}',
        '[tool.setuptools]\npackage-dir = {"" = "a\\u0000"}',
        "[tool.poetry]\npackages = [1]",
    ],
)
def test_setting_of_the_wrong_type_is_refused(folder, line):
    with pytest.raises(BadInput, match="my birds"):
        folder.write({"pyproject.toml": NAMED + line}).variables()
    assert not folder.home.exists()


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": NAMED + 'scripts."../../x" = "a:b"'},
        {"pyproject.toml": NAMED + 'scripts.a = "a:b; import os"'},
        {"pyproject.toml": NAMED + 'scripts.python = "a:b"'},
        {"pyproject.toml": NAMED + 'entry-points.a.b = "c\\n[d]"'},
        {"setup.py": SETUP + "import absent\nsetup(name='birds', entry_points={'console_scripts': absent.ALL})"},
    ],
)
def test_entry_point_that_cannot_be_installed_is_named_once(folder, files, capsys):
    folder.write(files).variables()
    assert "entry" in capsys.readouterr().err
    assert folder.python("import importlib.metadata as m; print(len(m.distribution('birds').entry_points))") == "0"
    assert not capsys.readouterr().err
    assert not list(folder.home.rglob("bin"))


def test_setup_py_of_another_kind_is_not_run(folder):
    folder.write({"setup.py": "def setup(**_): print(undefined)\nsetup(name=open('made', 'w'))", "b.py": ""})
    assert not own_package.installation(projects.at(folder.root), [], {}).files
