"""What each kind of dependency file is read as."""

from __future__ import annotations

import textwrap

import pytest
from packaging.markers import Marker

from accelenv.base.errors import BadInput
from accelenv.model.requirement import git_key
from accelenv.repository import dependencies as repository
from accelenv.repository import markers, other_locks, setup_call, source_package
from accelenv.repository.discovery import discover

PACKAGE = "[project]\nname = 'other'\n"
OWN = """
    [project]
    name = "My_Demo"
    requires-python = ">=3.9"
    dependencies = [
      "torch>=2",  # not "plots"
    ]
    [project.optional-dependencies]
    plots = ["plots"]
    all = ["my-demo[plots,all]; os_name == 'posix'", "tables"]
    [dependency-groups]
    lint = ["ruff", {include-group = "dev"}]
    Dev = [{include-group = "lint"}, "pytest"]
"""


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else textwrap.dedent(content).removeprefix("\n").encode()
            )
        return tmp_path

    return write


@pytest.fixture
def read(write):
    """Writes the files, and reads the first."""
    return lambda files, extras=(), groups=(): repository.read(write(files), list(files)[:1], extras, groups, {})


def texts(declared, kind=None):
    return [entry.text for entry in declared.entries if kind in (None, entry.kind)]


def holds(marker, platform, machine="x86_64"):
    return not marker or Marker(marker).evaluate({"sys_platform": platform, "platform_machine": machine})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_as_people_save_them(read, encoding):
    text = (
        "# café\n--extra-index-url https://me:hunter2@x/\nplots==1.0 \\\n  --hash=sha256:00 --hash=sha256:11  # why\n"
        "torch==1.13.1+cu117 -f https://x/\nengine @ file:///croot/engine_170/work\nold>=1.7.*\n-e .\nlast>=1.0<2"
    )
    declared = read({"requirements.txt": text.replace("\n", "\r\n").encode(encoding)})
    assert texts(declared) == ["plots==1.0", "torch==1.13.1+cu117", "engine", "old>=1.7", "last<2,>=1.0"]
    assert [entry.place for entry in declared.entries[:2]] == ["requirements.txt, line 3", "requirements.txt, line 5"]
    assert (declared.entries[0].hashes, declared.notes, declared.faults) == ({"00", "11"}, [], [])
    assert [(each.role, each.is_flat) for each in declared.indexes] == [("beside", False), ("beside", True)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "plots\xa0==1.0\n"),
        ("requirements.txt", "plots=1.0=pypi_0\n"),
        ("demo.yml", "channels: []\ndependencies:\n-\xa0pip:\n  - plots==1.0\n"),
    ],
)
def test_lists_from_powershell_or_a_web_page(read, name, text):
    assert texts(read({name: text.replace("\n", "\r\n").encode("utf-16")})) == ["plots==1.0"]


def test_includes_and_constraints(read, tmp_path):
    declared = read(
        {
            "a.txt": '-r "more files/b.txt"\n-cpins.txt',
            "more files/b.txt": "--requirement=../a.txt\nplots",
            "pins.txt": "plots<2\nown @ git+https://x/own",
            ".python-version": "# ours\n3.10.4\n",
        }
    )
    assert [entry[:3] for entry in declared.entries] == [
        ("pip", "plots", "more files/b.txt, line 2"),
        ("constraint", "plots<2", "pins.txt, line 1"),
    ]
    assert declared.files == [tmp_path / name for name in ("a.txt", "more files/b.txt", "pins.txt", ".python-version")]
    assert declared.preferred_python == "3.10"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "-e git+https://x/a.git@v1#egg=b[c]&subdirectory=d",
            ("git", "git+https://x/a.git@v1#subdirectory=d", "b", ("c",)),
        ),
        ("b[c] @ git+https://x/a@v1 ; os_name == 'posix'", ("git", "git+https://x/a@v1", "b", ("c",))),
        ("git+git@x.org:me/a.git", ("git", "git+ssh://git@x.org/me/a.git", "", ())),
        ("git+git://github.com/me/a", ("git", "git+https://github.com/me/a", "", ())),
        ("https://x/b-1%2Bcpu-py3-none-any.whl", ("url", "https://x/b-1%2Bcpu-py3-none-any.whl", "b", ())),
        ("./libs/b[c]", ("path", "libs/b", "", ("c",))),
        ("-e libs\\b", ("path", "libs/b", "", ())),
        ("b @ file:libs/b", ("path", "libs/b", "b", ())),
    ],
)
def test_addresses_and_paths(read, line, expected):
    (entry,) = read({"requirements/base.txt": line, "libs/b/pyproject.toml": PACKAGE}).entries
    assert (entry.kind, entry.text, entry.name, entry.extras) == expected


def test_every_bad_line_is_a_fault(read):
    bad = [
        "plots=1.0",
        "./absent",
        "./empty",
        "-r no.txt",
        "--what",
        "hg+https://me:hunter2@x/a",
        "git+https://${T}@x/a",
    ]
    declared = read({"requirements.txt": "\n".join([*bad, "good"]), "empty/README": ""})
    assert [fault.place for fault in declared.faults] == [f"requirements.txt, line {n}" for n in range(1, 8)]
    assert [fault.name for fault in declared.faults[:3]] == ["plots", "absent", "empty"]
    assert (texts(declared), "hunter2" in str(declared)) == (["good"], False)


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[project"},
        {"environment.yml": "a: ["},
        {"env.yml": "- a"},
        {"setup.cfg": "x"},
        {"uv.lock": ""},
    ],
)
def test_unparsable_file_is_refused(read, files):
    with pytest.raises(BadInput, match=next(iter(files))):
        read(files)


@pytest.mark.parametrize(
    "text",
    ["dependencies:\n- pip:\n  - plots", "[packages]\nplots = '*'", "[project]\ndependencies = ['plots']", "plots"],
)
def test_format_is_told_by_content(read, text):
    assert texts(read({"mine": text})) == ["plots"]


def test_extras_and_groups_are_taken_only_when_chosen(read):
    declared = read({"pyproject.toml": OWN})
    assert [entry[:3] for entry in declared.entries] == [
        ("python", ">=3.9", "pyproject.toml, line 3"),
        ("pip", "torch>=2", "pyproject.toml, line 5"),
    ]
    assert (declared.extras, declared.groups) == (["all", "plots"], ["dev", "lint"])
    chosen = read({"pyproject.toml": OWN}, ["ALL"], ["dev"])
    assert texts(chosen, "pip") == ["torch>=2", 'plots; os_name == "posix"', "tables", "ruff", "pytest"]
    with pytest.raises(BadInput, match="Choose from: all, plots"):
        read({"pyproject.toml": OWN}, ["absent"])


def test_own_package_stands_for_its_requirements(read):
    assert texts(read({"requirements.txt": "-e .[plots]", "pyproject.toml": OWN})) == [">=3.9", "torch>=2", "plots"]
    assert texts(read({"requirements.txt": "tables"}, ["plots"])) == ["tables", "plots"]


def test_dynamic_dependencies(read):
    toml = "[project]\nname = 'a'\ndynamic = ['dependencies']\n"
    assert read({"pyproject.toml": toml}).faults[0].place == "pyproject.toml, line 3"
    declared = read({"pyproject.toml": toml + "[tool.setuptools.dynamic]\ndependencies.file = 'r.in'", "r.in": "plots"})
    assert [entry[:3] for entry in declared.entries] == [("pip", "plots", "r.in, line 1")]


def test_uv_sources(read):
    toml = """
        [project]
        name = "demo"
        dependencies = ["torch==2.6", "client[x]>=1", "tool", "gone"]
        [tool.uv]
        override-dependencies = ["numpy<2"]
        constraint-dependencies = ["scipy<2"]
        workspace.members = ["libs/*"]
        [tool.uv.sources]
        torch = {index = "cu"}
        client = {workspace = true}
        core = {workspace = true}
        tool = [{git = "https://x/tool", tag = "v1", marker = "sys_platform == 'linux'"}]
        gone = {path = "gone"}
    """
    client = "[project]\nname = 'client'\ndependencies = ['core']"
    core = "[project]\nname = 'core'"
    declared = read({"pyproject.toml": toml, "libs/a/pyproject.toml": client, "libs/b/pyproject.toml": core})
    assert [(entry.kind, entry.text, entry.extras, entry.marker) for entry in declared.entries] == [
        ("pip", "torch==2.6", (), ""),
        ("path", "libs/a", ("x",), ""),
        ("git", "git+https://x/tool@v1", (), 'sys_platform == "linux"'),
        ("pip", 'tool; sys_platform != "linux"', (), ""),
        ("path", "libs/b", (), ""),
        ("constraint", "scipy<2", (), ""),
        ("override", "numpy<2", (), ""),
    ]
    assert [(fault.place, fault.name) for fault in declared.faults] == [("pyproject.toml, line 13", "gone")]


def test_poetry(read):
    toml = """
        [tool.poetry.dependencies]
        python = "~3.8 || ~3.10"
        a = "^0.2.3"
        b = {version = "~1.2", extras = ["x"]}
        c = [{version = "1.0+cpu", python = "<3.9"}, {version = ">= 2, != 2.1", platform = "linux"}]
        d = {version = "1.*", optional = true}
        e = {git = "https://x/e.git", branch = "main"}
        f = "^what"
        [tool.poetry.extras]
        more = ["D"]
        [tool.poetry.group.docs.dependencies]
        g = "*"
    """
    declared = read({"pyproject.toml": toml})
    assert texts(declared) == [
        ">=3.8,!=3.9.*,<3.11",
        "a<0.3.0,>=0.2.3",
        "b[x]<1.3,>=1.2",
        'c==1.0+cpu; python_version < "3.9"',
        'c!=2.1,>=2; sys_platform == "linux"',
        "git+https://x/e.git@main",
    ]
    assert [(fault.place, fault.name) for fault in declared.faults] == [("pyproject.toml, line 8", "f")]
    assert texts(read({"pyproject.toml": toml}, ["more"], ["docs"]))[-2:] == ["d==1.*", "g"]


def test_pipfile(read):
    text = """
        [packages]
        a = "==1.0"
        b = {version = "*", extras = ["x"], sys_platform = "== 'linux'"}
        [dev-packages]
        c = "*"
        [requires]
        python_version = "3.8"
    """
    assert texts(read({"Pipfile": text}, groups=["dev"])) == ["==3.8.*", "a==1.0", 'b[x]; sys_platform == "linux"', "c"]


def test_pixi_platform_overrides_the_general_entry(read):
    text = """
        [workspace]
        channels = ["conda-forge"]
        [dependencies]
        python = "3.11.*"
        pytorch = {version = ">=2.2, <2.3", channel = "pytorch"}
        blas = "1.2.*"
        [target.osx-arm64.dependencies]
        blas = "2.0"
        [pypi-dependencies]
        demo = {path = ".", editable = true}
        [feature.web.pypi-dependencies]
        gradio = "<5"
    """
    declared = read({"pixi.toml": text, "pyproject.toml": OWN}, groups=["web"])
    assert texts(declared, "channel") == ["conda-forge"]
    assert (texts(declared, "python"), texts(declared, "pip")) == (["==3.11.*", ">=3.9"], ["torch>=2", "gradio<5"])
    conda = [entry for entry in declared.entries if entry.kind == "conda"]
    assert [each.text for each in conda if holds(each.marker, "darwin", "arm64")] == ["blas==2.0", "pytorch>=2.2,<2.3"]
    assert [each.text for each in conda if holds(each.marker, "darwin")] == ["pytorch>=2.2,<2.3", "blas 1.2.*"]


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
@pytest.mark.parametrize("machine", ["x86_64", "arm64"])
def test_negated_marker(platform, machine):
    marker = (
        "sys_platform == 'linux' and ('arm' not in platform_machine or python_version < '3') or sys_platform == 'win32'"
    )
    assert holds(markers.negated(marker), platform, machine) != holds(marker, platform, machine)


def test_conda_file(read):
    text = """
        channels: [pytorch, defaults]
        dependencies:
          - python=3.9.18=h955ad1f_0
          - x264=1!157.2=h7b_0
          - nvidia::cuda >= 11.7, <12
          - pytorch=2.1=*cuda*
          - gcc  # [not win]
          - plots  # [optional]
          - pip:
            - -r file:more.txt
          - pip:
            - torch==1.13.1+cu117  # [linux]
          - what is this
          - scipy=1..2
    """
    declared = read({"docker/env.yaml": text, "docker/more.txt": "tables"})
    assert [(each.kind, each.spec, each.marker, each.exported) for each in declared.entries][2:] == [
        ("python", "==3.9.18.*", "", False),
        ("conda", 'x264=1!157.2[build="h7b_0"]', "", False),
        ("conda", "cuda>=11.7,<12", "", False),
        ("conda", 'pytorch=2.1[build="*cuda*"]', "", False),
        ("conda", "gcc", 'sys_platform != "win32"', False),
        ("conda", "plots", "", False),
        ("pip", "tables", "", False),
        ("pip", 'torch==1.13.1+cu117; sys_platform == "linux"', "", False),
    ]
    assert [fault.place for fault in declared.faults] == ["docker/env.yaml, line 13", "docker/env.yaml, line 14"]


def test_conda_export_saved_as_requirements(read):
    declared = read({"requirements.txt": "# platform: linux-64\nzlib=1.2=h5_0\nplots=1.0=pypi_0\n"})
    assert [entry[:2] for entry in declared.entries] == [("conda", "zlib=1.2"), ("pip", "plots==1.0")]


def test_setup_cfg(read):
    text = """
        [options]
        python_requires = >=3.8
        install_requires =
            a>=1  # why
            b; os_name == "posix"
        [options.extras_require]
        more = c; d
    """
    declared = read({"setup.cfg": text, "setup.py": "import setuptools\nsetuptools.setup()"}, ["more"])
    assert texts(declared) == [">=3.8", "a>=1", 'b; os_name == "posix"', "c", "d"]
    assert declared.entries[1].place == "setup.cfg, line 4"


def test_setup_py_that_needs_torch_and_nvcc_is_read_and_changes_nothing(read, tmp_path):
    script = """
        import os, shutil, subprocess, torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension, CUDA_HOME
        nvcc = subprocess.check_output(["touch", "ran"]).split()[3]
        assert CUDA_HOME, "no CUDA"
        os.makedirs("build")
        os.remove("base.txt")
        with open("version.py", "w") as file:
            file.write("1.2")
        class Build(BuildExtension): pass
        def main():
            needs = open("base.txt").read().splitlines() + [f"torch=={torch.__version__}"]
            if torch.version.hip:
                needs.append("rocm")
            setup(name="demo", version=open("version.py").read(), long_description=open("absent").read(),
                  install_requires=needs, extras_require={":os_name == 'nt'": ["win"]},
                  ext_modules=[CUDAExtension("a", ["a.cu"])])
        if __name__ == "__main__":
            main()
    """
    declared = read({"setup.py": script, "base.txt": "# ours\nplots>=1\n"})
    assert texts(declared) == ["plots>=1", "torch", 'win; os_name == "nt"']
    assert (declared.entries[0].place, declared.has_extensions) == ("base.txt, line 2", True)
    assert declared.files == [tmp_path / "setup.py", tmp_path / "base.txt"]
    assert source_package.read(tmp_path, {})[:2] == ("demo", "1.2")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base.txt", "setup.py"]


@pytest.mark.parametrize(
    "body",
    [
        "setup(install_requires=open('absent').readlines())",
        "import helper\nsetup(install_requires=[each for each in helper.needs() if each])",
        "needs = ['a']\nneeds.extend(open('absent'))\nsetup(install_requires=needs)",
        "import helper\nsetup(**helper.options)",
        "import time\ntime.sleep(60)\nsetup(install_requires=list('a'))",
    ],
)
def test_setup_py_that_cannot_be_told_is_a_fault(read, monkeypatch, body):
    if "sleep" in body:
        monkeypatch.setattr(setup_call, "SECONDS_TO_RUN", 0.2)
    declared = read({"setup.py": f"from setuptools import setup\n{body}"})
    assert ([fault.text for fault in declared.faults], declared.entries) == (["install_requires"], [])


def test_setup_py_for_python_2(read):
    script = (
        "from distutils.core import setup\nprint 'hello'\nNEEDS = ['a']\nsetup(version=v(), install_requires=NEEDS)"
    )
    assert texts(read({"setup.py": script})) == ["a"]


def setup_script(*names):
    return f"from setuptools import setup\nsetup(install_requires={list(names)})"


CONDA = "dependencies:\n- python=3.9\n- pytorch\n- plots\n"
EXPORT = "dependencies:\n" + "".join(f"- lib{number}=1.0=h0\n" for number in range(60)) + "- pytorch=2.0=h0"
CHOICES = {
    "nothing": ({"pyproject.toml": "[tool.ruff]", "docs/requirements.txt": "a", "Chart.yaml": "dependencies: []"}, []),
    "pyproject first": (
        {"pyproject.toml": OWN, "environment.yml": CONDA, "requirements.txt": "torch"},
        ["pyproject.toml"],
    ),
    "conda before pip": ({"environment.yml": CONDA, "requirements.txt": "torch\nplots"}, ["environment.yml"]),
    "export": ({"environment.yml": EXPORT, "requirements.txt": "torch"}, ["requirements.txt"]),
    "no overlap": ({"environment.yml": CONDA, "requirements.txt": "a"}, ["environment.yml", "requirements.txt"]),
    "only Python": (
        {"env.yml": "dependencies: [python=3.9]", "requirements.txt": "a"},
        ["env.yml", "requirements.txt"],
    ),
    "only tools": ({"pyproject.toml": OWN, "requirements.txt": "black\nsphinx"}, ["pyproject.toml"]),
    "only groups": ({"pyproject.toml": "[dependency-groups]\na = []", "requirements.txt": "a"}, ["requirements.txt"]),
    "subset": ({"requirements.txt": "a==1\nb", "setup.py": setup_script("a")}, ["requirements.txt"]),
    "no subset": ({"requirements.txt": "a", "setup.py": setup_script("a", "b")}, ["requirements.txt", "setup.py"]),
    "odd name": ({"requirements-web.txt": "a", "setup.py": setup_script("b")}, ["setup.py"]),
    "folder": ({"requirements/base.txt": "a", "requirements/dev.txt": "b"}, ["requirements/base.txt"]),
    "below": ({"docker/environment.yaml": CONDA, "web/requirements.txt": "a"}, ["docker/environment.yaml"]),
    "unclear": ({"a/requirements.txt": "a", "b/requirements.txt": "b"}, []),
    "virtualenv": ({"v/pyvenv.cfg": "", "v/requirements.txt": "a", "requirements-dev.txt": "a"}, []),
    "broken": ({"pyproject.toml": "[project", "requirements.txt": "a"}, ["pyproject.toml"]),
}


@pytest.mark.parametrize("case", CHOICES)
def test_discovery(write, case):
    files, taken = CHOICES[case]
    assert discover(write(files)).taken == taken


def test_discovery_names_what_it_left(write):
    root = write({"requirements.txt": "-r reqs/a.txt", "reqs/a.txt": "a", "dev-requirements.txt": "b", "Pipfile": ""})
    assert discover(root) == (["requirements.txt"], ["Pipfile", "dev-requirements.txt"])


INFO = "Metadata-Version: 1.1\nName: my-demo\nVersion: 1.0\n"
ARCHIVES = {
    "PKG-INFO": ({"PKG-INFO": INFO + "Requires-Dist: a (>=1)\n", "setup.py": setup_script("b")}, ["a>=1"]),
    "egg-info": (
        {"PKG-INFO": INFO, "src/my_demo.egg-info/requires.txt": "a\n\n[:os_name=='nt']\nb\n\n[x:os_name=='nt']\nc"},
        ["a", 'b; os_name == "nt"', 'c; os_name == "nt" and extra == "x"'],
    ),
    "empty egg-info": ({"PKG-INFO": INFO, "my_demo.egg-info/PKG-INFO": INFO, "setup.py": setup_script("b")}, []),
    "old PKG-INFO": ({"PKG-INFO": INFO, "setup.py": setup_script("b")}, ["b"]),
    "Poetry": ({"pyproject.toml": "[tool.poetry]\nname='my-demo'\nversion='1.0'\ndependencies.a='^1'"}, ["a<2,>=1"]),
}


@pytest.mark.parametrize("case", ARCHIVES)
def test_source_package(write, case):
    files, requires = ARCHIVES[case]
    assert source_package.read(write(files), {})[:3] == ("my-demo", "1.0", requires)


@pytest.mark.parametrize("files", [{}, {"PKG-INFO": INFO}, {"setup.py": setup_script("a")}])
def test_source_package_that_cannot_be_told(write, files):
    with pytest.raises(BadInput):
        source_package.read(write(files), {})


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"setup.py": "import os, torch", "csrc/a.cu": ""}, "cuda"),
        ({"pyproject.toml": "[build-system]\nrequires = ['torch>=2']"}, "torch"),
        ({"setup.py": "setup(ext_modules=[Extension('a', ['a.c'])])", "a.c": ""}, "compiler"),
        ({"pyproject.toml": "[build-system]\nrequires = ['maturin']", "src/lib.rs": ""}, "compiler"),
        ({"setup.py": setup_script("torch"), "kernels/a.cu": ""}, "python"),
    ],
)
def test_build_kind(write, files, kind):
    assert source_package.build_kind(write(files)) == kind


@pytest.mark.parametrize("change", ["more(wanted)", "alias = wanted; alias.append('b')", "more(**{'names': wanted})"])
def test_list_that_setup_py_changes(read, change):
    script = f"""
        from setuptools import setup
        wanted = ['a']
        def more(names): names.append('b')
        {change}
        setup(name='x', install_requires=wanted)
    """
    assert texts(read({"setup.py": script})) == ["a", "b"]


@pytest.mark.parametrize("key", ["pip", "dependancies", "Dependencies", "variable"])
def test_misplaced_key_of_a_conda_file_is_a_fault(read, key):
    assert [each.text for each in read({"environment.yml": f"name: x\n{key}:\n  - plots\n"}).faults] == [f"{key}:"]


def test_version_of_a_systems_own_package_is_a_fault(read):
    assert [each.name for each in read({"requirements.txt": "distro-info===0.23ubuntu1"}).faults] == ["distro-info"]


def test_pixi_names_what_is_not_followed(read):
    text = '[constraints]\na = "<2"\n[system-requirements]\ncuda = "12"\n[activation]\nscripts = ["a.sh"]\nenv.A = "1"'
    named = [note.split("`")[1] for note in read({"pixi.toml": text}).notes]
    assert named == ["constraints", "system-requirements", "activation.scripts"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", '[[package]]\nname = "a"\nsource = {git = "https://x.org/t/a?tag=v1#abc"}'),
        ("pdm.lock", '[[package]]\nname = "a"\ngit = "https://x.org/t/a.git"\nref = "v1"\nrevision = "abc"'),
        (
            "poetry.lock",
            '[[package]]\nsource = {type = "git", url = "git@x.org:t/a", reference = "v1", resolved_reference = "abc"}',
        ),
    ],
)
def test_commits_of_another_lock(write, name, text):
    found = other_locks.beside(write({"requirements.txt": "", name: text}), ["requirements.txt"])
    assert found.commits == {git_key("https://x.org/t/a.git", "v1"): "abc"}
