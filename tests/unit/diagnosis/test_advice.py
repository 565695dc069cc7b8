"""The fix for one user: what `explain` makes of the names and versions in a log. tests/advice runs such fixes."""

import shlex

import pytest

from accelenv.commands import diagnose
from accelenv.diagnosis.advice import rules
from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.causes import catalogue
from accelenv.diagnosis.evidence import Evidence
from accelenv.diagnosis.explain import report
from accelenv.diagnosis.explain.frames import frame_in
from accelenv.project.projects import Project
from accelenv.project.workspace import Workspace

SITE = "/nowhere/lib/python3.11/site-packages"
NO_NMS = "RuntimeError: operator torchvision::nms does not exist"
NUMPY_1 = "A module that was compiled using NumPy 1.x cannot be run in"
NO_FLOAT = "AttributeError: module 'numpy' has no attribute 'float'."
NO_TORCH = "ModuleNotFoundError: No module named 'torch'"
NVCC = "The detected CUDA version (11.8) mismatches the version that was used to compile\nPyTorch (12.4)."
INDEX = "https://download.pytorch.org/whl"


def advice(cause, log, project=None):
    frames = list(filter(None, map(frame_in, log.splitlines())))
    return rules.advise(cause, Clues(log.splitlines()[-1], log, Evidence(project=project), frames))


def called_from(file, error):
    return f'Traceback (most recent call last):\n  File "{file}", line 7, in <module>\n{error}'


def no_library(name):
    return f"ImportError: {name}: cannot open shared object file: No such file or directory"


@pytest.mark.parametrize(
    ("cause", "log", "command"),
    [
        ("torch-package-mismatch", f"torch==1.13.1\n{NO_NMS}", "pip install 'torchvision==0.14.*' torch==1.13.1"),
        (
            "torch-package-mismatch",
            f"PyTorch version: 2.5.1+cu121\n{NO_NMS}",
            f"pip install --index-url {INDEX}/cu121 'torchvision==0.20.*' torch==2.5.1",
        ),
        (
            "torch-package-mismatch",
            f"torch   2.5.1+cpu\ntorchvision   0.20.1\n{NO_NMS}",
            f"pip install --index-url {INDEX}/cpu --force-reinstall --no-deps torchvision==0.20.1",
        ),
        ("torch-package-mismatch", f"pytorch-lightning==2.2.0\n{NO_NMS}", "pip install --upgrade torch torchvision"),
        (
            "torch-package-mismatch",
            f"torch==2.6.0\n{SITE}/torchaudio/a.py\n{no_library('libtorch_cuda.so')}",
            f"pip install --index-url {INDEX}/cpu 'torchaudio==2.6.*' torch==2.6.0",
        ),
        ("numpy2-abi", f"$ uv run train.py\n{NUMPY_1}", "uv add 'numpy<2'"),
        ("numpy2-abi", f"$ poetry run python train.py\n{NUMPY_1}", "poetry add 'numpy<2'"),
        ("numpy2-abi", f"/p/.pixi/envs/default/x\n{NUMPY_1}", "pixi add 'numpy<2'"),
        ("numpy2-abi", f"$ mamba install h5py\n{NUMPY_1}", "mamba install -c conda-forge 'numpy<2'"),
        ("numpy2-abi", f"C:\\env\\Lib\\site-packages\\a.py\n{NUMPY_1}", 'pip install "numpy<2"'),
        ("numpy2-abi", f"/nowhere/lib/python3.13/site-packages/a.py\n{NUMPY_1}", None),
        ("removed-api", called_from(f"{SITE}/old/a.py", NO_FLOAT), "pip install 'numpy<1.24'"),
        ("removed-api", called_from(f"{SITE.replace('11', '12')}/old/a.py", NO_FLOAT), None),
        (
            "removed-api",
            "AttributeError: 'FreeTypeFont' object has no attribute 'getsize'",
            "pip install 'pillow<10.0'",
        ),
        (
            "removed-api",
            "ImportError: cannot import name 'EncoderDecoderCache' from 'transformers' (x.py)",
            "pip install 'transformers>=4.43.0'",
        ),
        (
            "extension-version-range",
            "AssertionError: MMCV==2.2.0 is used but incompatible. Please install mmcv>=2.0.0rc4, <2.2.0.",
            "pip install --no-build-isolation 'mmcv>=2.0.0rc4,<2.2.0'",
        ),
        (
            "build-isolation",
            f"Collecting six\nCollecting torch-scatter==2.1.2\n{NO_TORCH}",
            "pip install torch setuptools wheel && pip install --no-build-isolation torch-scatter==2.1.2",
        ),
        ("build-isolation", "Collecting fused\nModuleNotFoundError: No module named 'unheard_of'", None),
        (
            "wheel-not-on-index",
            "ERROR: No matching distribution found for torch==2.1.0+cu118",
            f"pip install torch==2.1.0+cu118 --extra-index-url {INDEX}/cu118",
        ),
        (
            "wheel-not-on-index",
            "Could not find a version that satisfies the requirement torch==1.9.0 (from versions: 2.2.0, 2.10.0)",
            "pip install torch==2.2.0",
        ),
        (
            "nvcc-torch-mismatch",
            f"/home/a/miniconda3/envs/b\n{NVCC}",
            'conda install -c conda-forge cuda-toolkit=12.4 && export CUDA_HOME="$CONDA_PREFIX"',
        ),
        (
            "gpu-too-old",
            "torchvision\nGTX 1080 with CUDA capability sm_61 is not compatible",
            "pip install 'torch==2.7.*' 'torchvision==0.22.*'",
        ),
        ("gpu-too-old", "Found GPU0 V100 which is of cuda capability 7.0.", "pip install 'torch==2.10.*'"),
        ("gpu-too-new", "RTX 5090 with CUDA capability sm_120 is not compatible", "pip install 'torch==2.8.*'"),
        ("system-library-missing", no_library("libSM.so.6"), "sudo apt-get update && sudo apt-get install -y libsm6"),
        (
            "system-library-missing",
            f"/opt/conda/lib/a.py\n{no_library('libaio.so.1')}",
            "conda install -c conda-forge libaio",
        ),
        ("system-library-missing", no_library("libunheard.so.3"), None),
    ],
)
def test_the_command_uses_what_the_log_tells(cause, log, command):
    assert advice(cause, log).command == command


def test_the_users_own_code_gets_an_edit_and_no_pin():
    given = advice("removed-api", called_from("train.py", NO_FLOAT))
    assert given.text.endswith("In train.py, line 7, use `float` in place of `numpy.float`.")
    assert given.command is None


def test_an_unknown_name_gets_no_invented_version():
    assert advice("removed-api", "AttributeError: module 'numpy' has no attribute 'flaot'").command is None
    assert advice("torch-package-mismatch", f"{SITE}/own/_C.so: undefined symbol: _ZN3c10") is None


@pytest.mark.parametrize("text", ["a;touch${IFS}x", "$(id)", "--index-url=x", "./a`id`", "file:///a%3Bid", "a'b"])
def test_text_from_a_log_stays_out_of_the_shell(text):
    given = advice("build-isolation", f"Collecting {text}\n{NO_TORCH}")
    assert given is None or shlex.split(given.command)[-1] in ("a", "./a")


def test_versions_and_the_installer_are_read_from_the_environment_that_the_log_names(tmp_path):
    record = tmp_path / "lib/python3.11/site-packages/torch-2.4.1.dist-info"
    record.mkdir(parents=True)
    (record / "INSTALLER").write_text("uv")
    given = advice("torch-package-mismatch", called_from(f"{record.parent}/torchvision/a.py", NO_NMS))
    assert given.command == "uv pip install 'torchvision==0.19.*' torch==2.4.1"


@pytest.mark.parametrize(("line", "is_against"), [("numpy==2.1.0", True), ("numpy>=2", True), ("numpy>1.20", False)])
def test_a_project_gets_an_edit_where_its_own_line_would_refuse_the_pin(tmp_path, line, is_against):
    (tmp_path / "requirements.txt").write_text(f"six\n{line}\n")
    given = advice("numpy2-abi", NUMPY_1, Project(tmp_path, {"format": 2, "files": ["requirements.txt"]}))
    assert given.command == (None if is_against else "accelenv add 'numpy<2'")
    assert (f"In requirements.txt, line 2, change `{line}` to `numpy<2`" in given.text) == is_against


def test_every_rule_is_for_a_cause_of_the_catalogue():
    assert set(rules.RULES) <= set(catalogue())


@pytest.mark.parametrize(
    ("log", "command"),
    [
        (NUMPY_1, "pip install 'numpy<2'"),
        (called_from("a.py", "ModuleNotFoundError: No module named 'pkg_resources'"), "pip install 'setuptools<82.0'"),
        ("TypeError: Descriptors cannot be created directly.", "pip install 'protobuf<3.21'"),
        ("RuntimeError: CUDA out of memory. Tried to", None),
    ],
)
def test_the_reports_hold_the_command(tmp_path, log, command):
    (tmp_path / "log").write_text(log)
    explanation = diagnose.with_advice(diagnose.explain(str(tmp_path / "log")), Workspace({}), asks_index=False)
    first = report.as_document(explanation)["causes"][0]
    assert first["command"] == command
    assert (command or catalogue()[first["id"]].fix) in first["fix"]
    assert ("   run: " in report.as_text(explanation)) == bool(command)
