"""Verdicts on failures, with a checkout and an index as evidence."""

import json
from typing import get_args

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from accelenv.base.errors import BuildFailed
from accelenv.base.home import Home
from accelenv.commands import diagnose
from accelenv.diagnosis.causes import catalogue
from accelenv.diagnosis.remedies import Evidence, judge, read, with_advice
from accelenv.locking.lookup import Lookup
from accelenv.model.remedy import Kind
from accelenv.network.sources import Sources
from accelenv.project.workspace import Workspace
from support.command import Accelenv, bare_variables
from support.facts import machine
from support.mirror import Mirror
from support.packages import add_wheel

SITE = "/nowhere/lib/python3.11/site-packages"
EXTENSION = "from setuptools import setup, Extension\nsetup(name='ops', ext_modules=[Extension('fast_ops', ['a.c'])])"


def raised(error, *files):
    frames = "".join(f'  File "{file}", line 7, in <module>\n    pass\n' for file in ("train.py", *files))
    return f"Traceback (most recent call last):\n{frames}{error}\n"


def no_module(name, *files):
    return raised(f"ModuleNotFoundError: No module named '{name}'", *files)


def no_attribute(name, *files):
    return raised(f"AttributeError: module 'lib' has no attribute '{name}'", *files)


def changes(verdict):
    return [" ".join(" ".join(change) for change in each.changes) for each in verdict.remedies]


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for minor in range(6):
        source = "always = 1\n" + ("old = 1\ndef f(lr): ...\n" if minor < 2 else "def f(rate): ...\n")
        files = {"lib/__init__.py": source + "new = 1\n" * (minor >= 4), "lib/tools.py": "def old(): ..."}
        add_wheel(folder, "lib", f"1.{minor}.0", files=files, day=f"2020-{minor + 1:02}-01")
    add_wheel(folder, "user", "2.0", day="2020-02-15")
    add_wheel(folder, "stranger", "1.0", files={"stranger/__init__.py": ""})
    mirror = Mirror(folder)
    yield mirror
    mirror.close()


@pytest.fixture
def evidence(mirror, tmp_path):
    variables = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": mirror.url}
    lookup = Lookup.without_lease(Home(tmp_path / "home"), Sources.from_settings(variables))

    def with_files(files=()):
        for name, text in {"train.py": "import lib\nlib.f(lr=1)\n", **dict(files)}.items():
            (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "code" / name).write_text(text)
        return Evidence(tmp_path / "code", {"python": "3.11.9", "lib": "1.3.0", "user": "2.0"}, lookup)

    return with_files


@pytest.mark.parametrize(
    ("module", "files", "first"),
    [
        ("yaml", {}, "add pyyaml"),
        ("yaml", {"requirements.txt": "six", "requirements-train.txt": "pyyaml==5.1"}, "add pyyaml==5.1"),
        ("yaml", {"pyproject.toml": "[project]\nname='a'\n[project.optional-dependencies]\nio=['pyyaml']"}, "extra io"),
        ("stranger", {"README.md": "# Install\n```sh\npip install stranger\n```"}, "add stranger"),
        ("stranger", {"third_party/stranger/__init__.py": ""}, "variable PYTHONPATH=third_party"),
        ("fast_ops", {"ops/setup.py": EXTENSION}, "build ops"),
        ("tomllib", {}, "python >=3.11"),
    ],
)
def test_a_missing_module(evidence, module, files, first):
    verdict = judge(no_module(module), evidence(files))
    assert (changes(verdict)[0], verdict.blame) == (first, "environment")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("ImportError: No engine is usable.\n - Missing optional dependency 'pyarrow'.", ["add pyarrow"]),
        ("ImportError: No engine is usable.\n - It failed. pyarrow is required for parquet.", ["add pyarrow"]),
        ("RuntimeError: Please set the LIB_ARRAYS=1 environment variable first.", ["variable LIB_ARRAYS=1"]),
        ("RuntimeError: It failed. Set the environment variable LIB_FULL_ERROR=1 to see why.", []),
    ],
)
def test_what_a_package_asks_for(evidence, error, expected):
    log = raised(error, f"{SITE}/lib/a.py").replace('a.py", line 7, in <module>', 'a.py", line 7, in read')
    assert changes(judge(log, evidence())) == expected


def test_a_package_that_needs_cuda_is_not_offered_again(evidence):
    verdict = judge(no_module("flash_attn"), evidence()._replace(needs_cuda=["flash-attn"]))
    assert verdict.blame == "machine"
    assert "needs CUDA to build" in changes(verdict)[0]


def test_a_namesake_on_the_index_is_only_suggested(evidence):
    (only,) = changes(judge(no_module("stranger"), evidence()))
    assert only.startswith("edit The index's stranger has such a module")


def test_an_empty_submodule_comes_before_the_index(evidence):
    known = evidence({".gitmodules": "[submodule]\n  path = vendor/stranger\n"})
    (known.root / "vendor/stranger").mkdir(parents=True)
    assert "git submodule update" in changes(judge(no_module("stranger"), known))[0]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (no_attribute("old"), ["constrain lib<1.2", "edit", "date 2020-02-01"]),
        (no_attribute("old", f"{SITE}/user/a.py"), ["constrain lib<1.2", "constrain user>2.0", "edit", "date"]),
        (no_attribute("new"), ["constrain lib>=1.4"]),
        (raised("TypeError: f() got an unexpected keyword argument 'lr'"), ["constrain lib<1.2", "date"]),
        (
            raised("AttributeError: can't set attribute", f"{SITE}/user/a.py", f"{SITE}/lib/b.py"),
            ["constrain lib<=1.1.0", "constrain user>2.0", "date 2020-02-15"],
        ),
    ],
    ids=["removed", "used by a package", "too new", "keyword", "pair"],
)
def test_the_releases_give_the_bound(evidence, log, expected):
    found = changes(judge(log, evidence()))
    assert [text[: len(start)] for text, start in zip(found, expected, strict=True)] == expected


def test_the_new_place_of_a_name_is_given(evidence):
    assert "use `lib.tools.old` in place of `lib.old`" in changes(judge(no_attribute("old"), evidence()))[1]


@pytest.mark.parametrize(
    ("log", "blame"),
    [
        (no_attribute("never"), "program"),
        (no_module("helpres"), "program"),
        (no_module("helpers.gone"), "program"),
        (raised("KeyError: 'label'"), "program"),
        (raised("KeyError: 'label'\nSegmentation fault (core dumped)"), "program"),
        (raised("ValueError: no such split", "<frozen runpy>", f"{SITE}/user/train.py"), "program"),
        (raised("_pickle.UnpicklingError: Weights only load failed. Unsupported operand 10"), "program"),
        (raised("FileNotFoundError: [Errno 2] No such file or directory: 'a.csv'"), "machine"),
        (raised("TypeError: odd", f"{SITE}/user/a.py", f"{SITE}/lib/b.py").replace("<module>", "f"), "packages"),
    ],
)
def test_what_has_no_cause_gets_no_remedy(evidence, log, blame):
    verdict = judge(log, evidence({"helpers/__init__.py": ""}))
    assert (verdict.remedies, verdict.blame) == ([], blame)


def test_two_runs_that_fail_alike_have_one_error():
    one, other = (
        judge(raised(f"TypeError: <a at {at}> in {site}/lib/a.py", f"{site}/user/a.py", f"{site}/lib/a.py"), Evidence())
        for site, at in [(SITE, "0x7f00aa10"), ("/other/site-packages", "0x7f00bb20")]
    )
    assert (one.error, one.packages) == (other.error, ["lib", "user"])


@pytest.mark.parametrize(
    ("log", "said"),
    [
        (no_module("cv2"), "pip install opencv-python"),
        ("`np.int` was a deprecated alias for the builtin `int`.", "numpy<1.24"),
        (raised("ImportError: cannot import name 'Mapping' from 'collections'"), "Python 3.9"),
        ("OSError: [WinError 1455] Die Auslagerungsdatei ist zu klein.", "page file"),
        ("ERROR: No matching distribution found for torch==1.7.0", "Python 3.8"),
        ("KeyError: 'LOCAL_RANK'", "torchrun"),
        (
            "ImportError: Using this requires `accelerate>=0.21.0`: run `pip install accelerate -U`",
            "accelerate>=0.21.0",
        ),
        ("Input In [3], in <cell line: 1>()\nModuleNotFoundError: No module named 'nms_cuda'", "never built"),
    ],
)
def test_the_tables_answer_with_no_index(log, said):
    assert said in with_advice(read(log.encode()), Evidence()).causes[0].fix


def test_every_case_has_changes_that_can_be_made():
    cases = (case for cause in catalogue().values() for case in cause.cases.values())
    for kind, value in (change for case in cases for each in case.remedies for change in each.changes):
        assert kind in get_args(Kind)
        assert {"add": Requirement, "constrain": Requirement, "python": SpecifierSet}.get(kind, str)(value)


def test_a_failed_install_names_its_cause():
    error = BuildFailed("pyyaml can't be built.", "See the log.", raised("AttributeError: cython_sources"))
    assert "pyyaml>=6.0.1" in diagnose.failed_build(error, Workspace({}))


def test_only_package_names_reach_the_index(mirror, tmp_path):
    accelenv = Accelenv(bare_variables(tmp_path) | {"PIP_INDEX_URL": mirror.url})
    log = raised(f"ImportError: cannot import name 'old' from 'lib' ({SITE}/lib/__init__.py)", "/private/plan.py")
    mirror.requests.clear()
    accelenv("explain", "--offline", stdin=log)
    accelenv("explain", stdin=raised("KeyError: 'private'"))
    assert not mirror.requests
    (cause,) = json.loads(accelenv("explain", "--json", stdin=log).stdout)["causes"]
    assert cause["remedies"][0]["changes"] == [{"kind": "constrain", "value": "lib<1.2"}]
    assert mirror.requests
    assert not [each for each in map(str, mirror.requests) if "lib" not in each or "old" in each or "private" in each]


def test_doctor_advises_the_lock_in_a_projects_environment(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.accelenv]\nformat = 2\ntargets = ["cpu"]\n')
    workspace = Workspace({"ACCELENV_HOME": str(tmp_path / "home")}, tmp_path)
    facts = machine()
    python = facts.environment.python._replace(path=f"{workspace.home.root}/envs/a/bin/python")
    facts = facts._replace(environment=facts.environment._replace(python=python, built_for_numpy_1={"old": "1.0"}))
    (finding,) = diagnose.doctor(workspace, facts, None, for_strangers=False).findings
    assert finding.fix == "Run `accelenv add 'numpy<2'`."
