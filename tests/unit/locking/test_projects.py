"""Fitting targets to a repository's versions, with the real rattler and uv on frameworks of a few bytes."""

import datetime
import json
import shutil

import pytest

from accelenv.base.errors import MachineCannot
from accelenv.commands import projects
from accelenv.commands.option_flags import OptionFlags
from accelenv.hardware import gpus
from accelenv.knowledge import torch_builds
from accelenv.model.packages import CondaPackage, needed_by
from accelenv.project.workspace import Workspace
from accelenv.runtimes import plan
from support.command import snapshot
from support.locks import lock_file
from support.machines import nvidia
from support.packages import PYTHON, SITE, add_conda, add_source, add_wheel
from support.projects import PLATFORM, Project

pytestmark = pytest.mark.skipif(PLATFORM != "linux-64", reason="not run: these targets are for linux-64")

TAG = "cp" + PYTHON.replace(".", "")
TARGETS = """
[targets.cpu]
summary = "for tests"
platforms = ["linux-64", "linux-aarch64"]
device = "cpu"
backends = ["torch", "tensorflow", "jax"]
on_device = ["torch", "tensorflow", "jax"]
[targets.cuda]
summary = "for tests"
platforms = ["linux-64"]
device = "cuda"
backends = ["torch", "tensorflow", "jax"]
on_device = ["torch", "tensorflow", "jax"]
cuda = { major = 12, oldest_driver = "525", architectures = ["7.0", "12.0"] }
"""
SPECS = {
    "cpu/linux-64": (["pytorch=2.10.0=cpu*"], ["tensorflow-cpu==2.20.0", "jax==0.12.1"]),
    "cpu/linux-aarch64": ([], ["torch==2.10.0", "tensorflow==2.20.0", "jax==0.12.1"]),
    "cuda/linux-64": ([], ["torch==2.10.0", "tensorflow[and-cuda]==2.20.0", "jax[cuda12]==0.12.1"]),
}


def binary(python=TAG):
    return f"{python}-{python}-manylinux2014_x86_64"


def add_frameworks(channel, index):
    add_conda(channel, "python", "3.8.20", {"bin/python": ""})
    for version in ("1.13.1", "2.2.2", "2.4.1", "2.10.0", "2.16.0"):
        add_wheel(index, "torch", version, requires=["numpy", "nvidia-cudnn-cu12; platform_machine == 'x86_64'"])
        add_wheel(index, "torchaudio", version, requires=[] if version == "2.16.0" else [f"torch=={version}"])
    for version in ("2.4.1", "2.10.0"):
        files = {f"{SITE}/torch-{version}.dist-info/METADATA": f"Name: torch\nVersion: {version}\n"}
        add_conda(channel, "pytorch", version, files, depends=["python"], build="cpu_mkl")
    for version in ("2.16.1", "2.20.0"):
        add_wheel(index, "tensorflow", version, requires=["nvidia-cudnn-cu12; extra == 'and-cuda'"])
        add_wheel(index, "tensorflow-cpu", version)
    for version in ("0.4.33", "0.12.1"):
        add_wheel(index, "jax", version, requires=["jaxlib", f"jax-cuda12-plugin=={version}; extra == 'cuda12'"])
        add_wheel(index, "jax-cuda12-plugin", version)
    add_wheel(index, "jaxlib", "0.4.33")
    add_wheel(index, "nvidia-cudnn-cu12", "9.0")
    add_wheel(index, "numpy", "1.26.4")
    add_wheel(index, "numpy", "2.5.0", day="2024-06-16")
    add_wheel(index, "plots", "1.0")


@pytest.fixture(scope="module")
def locked_frameworks(locked_once, tmp_path_factory):
    root = tmp_path_factory.mktemp("frameworks")
    site = locked_once.copy_to(root)
    add_frameworks(site.channel, site.index)
    with (site.envs / "targets.toml").open("a") as file:
        file.write(TARGETS)
    for folder, (conda, pip) in SPECS.items():
        (site.envs / folder).mkdir(parents=True)
        document = {"channels": ["forge"], "dependencies": [f"python={PYTHON}", *conda, {"pip": pip}]}
        (site.envs / folder / "environment.yml").write_text(json.dumps(document))
    site.accelenv("lock")
    site.mirror.close()
    return site


@pytest.fixture
def project(locked_frameworks, tmp_path):
    site = locked_frameworks.copy_to(tmp_path)
    yield Project(site, tmp_path / "project")
    site.mirror.close()


def test_torch_project_gets_its_version_in_each_targets_build_and_nothing_else(project):
    project.write("requirements.txt", "torch==2.4.1+cu118", "nvidia-cudnn-cu12")
    said = project.init("cpu", "cuda").stderr
    on_cpu, on_cuda = project.versions("cpu"), project.versions("cuda")
    assert on_cpu == {"python": f"{PYTHON}.0", "torch": "2.4.1", "numpy": "2.5.0"}
    assert on_cuda == {**on_cpu, "nvidia-cudnn-cu12": "9.0"}
    assert "+cu118 names a build" in said
    assert "can't drive Blackwell" in said

    cuda = lock_file(project.folder).targets["cuda"]
    assert cuda.backends == ["torch"]
    plan.validate(plan.Request(cuda, gpus=nvidia("6.1")), {})
    with pytest.raises(MachineCannot, match=r"torch 2\.8 is the nearest"):
        plan.validate(plan.Request(cuda, gpus=nvidia("12.0")), {})
    project.accelenv("lock", "--torch=2.10")
    assert project.versions("cuda")["torch"] == "2.10.0"


@pytest.mark.parametrize(
    ("capability", "torch", "nearest"), [("8.6", "1.6.0", "1.13"), ("6.1", "2.10.0", "2.7"), ("7.0", "2.16.0", "2.10")]
)
def test_nearest_torch_for_a_gpu(capability, torch, nearest):
    assert torch_builds.nearest_for(capability, torch) == nearest


def test_old_torch_gets_numpy_1_and_the_wheel_where_conda_has_no_build(project):
    project.write("requirements.txt", "torch==2.2.2", "torchaudio")
    assert "no CPU build of torch 2.2.2" in project.init("cpu").stderr
    assert project.versions("cpu").items() >= {"torch": "2.2.2", "torchaudio": "2.2.2", "numpy": "1.26.4"}.items()


def test_cuda_on_arm_is_unserved_rather_than_given_a_cpu_build(project):
    envs = project.site.envs
    shutil.copytree(envs / "cpu/linux-aarch64", envs / "cuda/linux-aarch64")
    table = (envs / "targets.toml").read_text()
    (envs / "targets.toml").write_text(
        table.replace('"linux-64"]\ndevice = "cuda"', '"linux-64", "linux-aarch64"]\ndevice = "cuda"')
    )
    project.write("requirements.txt", "torch==2.4.1")
    assert "On Arm, torch 2.4.1 is a CPU build" in project.init("cuda").stderr
    project.accelenv("lock", "--torch=2.16")
    assert lock_file(project.folder).targets["cuda"].platforms == ["linux-64", "linux-aarch64"]


def test_tested_versions_hold_unless_the_project_needs_newer_ones(project):
    project.write("requirements.txt", "torch")
    project.init("cuda")
    assert project.versions("cuda")["torch"] == "2.10.0"
    project.accelenv("lock", "--latest")
    assert project.versions("cuda")["torch"] == "2.16.0"
    assert lock_file(project.folder).targets["cuda"].cuda.major == 13


def test_tensorflow_and_jax_get_the_cuda_libraries_only_on_cuda(project):
    add_wheel(project.site.index, "addons", "1.0", requires=["tensorflow"])
    project.write("requirements.txt", "tensorflow-gpu==2.16.1", "jax[cuda12]==0.4.33", "addons")
    project.init("cpu", "cuda")
    shared = {"python": f"{PYTHON}.0", "addons": "1.0", "jax": "0.4.33", "jaxlib": "0.4.33"}
    assert project.versions("cpu") == {**shared, "tensorflow-cpu": "2.16.1"}
    on_cuda = {"tensorflow": "2.16.1", "jax-cuda12-plugin": "0.4.33", "nvidia-cudnn-cu12": "9.0"}
    assert project.versions("cuda") == shared | on_cuda


def test_project_that_names_no_framework_gets_the_whole_set_or_those_it_chooses(project, tmp_path):
    project.write("requirements.txt", "plots")
    project.init("cpu")
    outside = json.loads(project.accelenv("list", "cpu", "--json", cwd=tmp_path).stdout)["packages"]
    assert project.versions("cpu").items() > {each["name"]: each["version"] for each in outside}.items()
    assert project.versions("cpu")["plots"] == "1.0"
    project.accelenv("lock", "--frameworks=jax")
    assert set(project.versions("cpu")) == {"python", "plots", "jax", "jaxlib"}


def test_extra_that_alone_names_the_framework_is_taken_and_the_others_are_described(project):
    extras = ["[project.optional-dependencies]", 'torch = ["torch==2.2.2"]', 'demo = ["plots"]']
    project.write("pyproject.toml", "[project]", 'name = "own"', 'version = "1"', 'dependencies = ["numpy"]', *extras)
    said = project.init("cpu").stderr
    assert "taking the extra torch" in said
    assert "extras that are not taken: demo (plots)" in said
    assert project.settings["extras"] == ["torch"]
    assert project.versions("cpu")["torch"] == "2.2.2"
    assert "jax" not in project.versions("cpu")
    assert project.python("import os; print(repr(os.environ['CUDA_VISIBLE_DEVICES']))", "cpu") == "''"


def test_wheel_gets_the_library_that_it_opens_and_a_keras_that_suits_its_numpy(project):
    add_conda(project.site.channel, "libsndfile", "1.2", {"lib/libsndfile.so": ""})
    add_wheel(project.site.index, "soundfile", "0.10.3")
    for version in ("3.15.0", "3.16.0"):
        add_wheel(project.site.index, "keras", version, requires=["numpy"])
    project.write("requirements.txt", "torch==2.2.2", "soundfile", "keras")
    project.init("cuda")
    assert project.versions("cuda").items() > {"libsndfile": "1.2", "keras": "3.15.0"}.items()


def test_keras_suits_torch_2_4(project):
    add_wheel(project.site.index, "torch", "2.4.1", requires=["numpy"])
    for version in ("3.15.0", "3.16.0"):
        add_wheel(project.site.index, "keras", version, requires=["numpy"])
    project.write("requirements.txt", "torch==2.4.1", "keras")
    project.init("cuda")
    assert project.versions("cuda")["keras"] == "3.15.0"


def test_target_that_exists_for_a_newer_torch_keeps_it(project):
    with (project.site.envs / "targets.toml").open("a") as file:
        file.write(TARGETS[TARGETS.index("[targets.cuda]") :].replace("targets.cuda", "targets.newest"))
    shutil.copytree(project.site.envs / "cuda", project.site.envs / "newest")
    spec = project.site.envs / "newest/linux-64/environment.yml"
    spec.write_text(spec.read_text().replace("torch==2.10.0", "torch==2.16.0"))
    project.site.accelenv("lock", "newest")
    project.write("requirements.txt", "torch")
    project.init("cpu", "newest")
    assert [project.versions(target)["torch"] for target in ("cpu", "newest")] == ["2.10.0", "2.16.0"]


def test_refusal_shows_the_conflict_on_the_python_that_has_the_wheels(project):
    add_wheel(project.site.index, "frames", "1.3.5", requires=["numpy>=2"], tag=binary("cp38"))
    project.write("requirements.txt", "torch", "frames==1.3.5", "numpy==1.26.4")
    message = project.refuses("init", "--target=cuda", status=2)
    assert "line 2: frames==1.3.5" in message
    assert "line 3: numpy==1.26.4" in message


def test_pin_for_pip_holds_for_what_a_conda_package_brings(project):
    for version in ("1.0", "2.0"):
        files = {f"{SITE}/plots-{version}.dist-info/METADATA": f"Name: plots\nVersion: {version}\n"}
        add_conda(project.site.channel, "plots", version, files, depends=["python"])
    add_conda(project.site.channel, "viewer", "1.0", {"bin/viewer": ""}, depends=["python", "plots"])
    project.write("environment.yml", "dependencies: [viewer, {pip: [torch, plots==1.*]}]")
    project.init("cuda")
    assert project.versions("cuda")["plots"] == "1.0"


def test_old_binary_gets_an_old_python_and_numpy_1_not_a_compiler(project):
    add_wheel(project.site.index, "frames", "0.1")
    add_wheel(project.site.index, "frames", "1.3.5", requires=["numpy"], tag=binary("cp38"))
    add_source(project.site.index, "frames", "1.3.5", requires=["numpy"])
    project.write("requirements.txt", "torch", "frames")
    project.init("cuda")
    assert project.versions("cuda").items() >= {"python": "3.8.20", "frames": "1.3.5", "numpy": "1.26.4"}.items()
    assert "these are compiled: frames" in project.accelenv("lock", f"--python={PYTHON}").stderr


def test_old_repository_is_solved_as_of_its_last_commit(project):
    add_wheel(project.site.index, "plots", "2.0", day="2023-02-01")
    project.write("requirements.txt", "torch==1.13.1", "plots")
    project.commit("2023-01-15")
    assert "as-of: 2023-01-15" in project.init("cuda").stderr
    assert (project.settings["as-of"], project.versions("cuda")["plots"]) == ("2023-01-15", "1.0")
    project.accelenv("lock", "--check")
    project.accelenv("lock", "--as-of=2023-02-01")
    assert project.versions("cuda")["plots"] == "2.0"
    add_wheel(project.site.index, "torch", "2.1.0", day="2023-10-04")
    project.accelenv("lock", "--torch=2.1")
    assert "2023-10-04" < project.settings["as-of"] < "2024-02-01"


@pytest.mark.parametrize(
    ("code", "frameworks"),
    [("import jax", {"jax"}), ("import numpy", set()), ("import torch, logs\nlogs.board()", {"torch"})],
)
def test_imports_decide_the_frameworks(project, code, frameworks):
    project.write("requirements.txt", "plots", "numpy")
    project.write("train.py", code)
    project.write("logs.py", "def board():", "    import tensorflow")
    project.write("convert.py", "import tensorflow" if frameworks else "")
    project.init("cuda")
    assert project.versions("cuda").keys() & {"torch", "tensorflow", "jax"} == frameworks


def test_dated_torch_gives_way_to_the_oldest_that_drives_the_gpu(project, monkeypatch, capsys):
    add_wheel(project.site.index, "torch", "2.8.0", day="2025-08-06")
    for version in ("2.2.2", "2.4.1", "2.10.0", "2.16.0"):
        add_wheel(project.site.index, "torch", version, day="2026-01-21")
    project.write("train.py", "import torch")
    project.commit("2023-01-15")
    monkeypatch.setattr(gpus, "collect", lambda environ: nvidia("12.0"))
    monkeypatch.chdir(project.folder)
    projects.init(Workspace(project.site.accelenv.variables), ["cuda"], OptionFlags())
    assert "torch 1.13.1 can't drive it" in capsys.readouterr().err
    assert project.versions("cuda")["torch"] == "2.8.0"


def test_maintained_repository_gets_todays_versions(project):
    add_wheel(project.site.index, "plots", "2.0", day=datetime.date.today())
    project.write("requirements.txt", "torch==1.13.1", "plots")
    project.commit(datetime.date.today() - datetime.timedelta(days=10))
    project.init("cuda")
    assert project.versions("cuda")["plots"] == "2.0"


def test_platform_that_cannot_be_served_does_not_stop_the_others(project):
    add_wheel(project.site.index, "video", "0.6", tag="py3-none-manylinux2014_x86_64")
    project.write("requirements.txt", "plots", "video")
    assert "NOT SERVED on linux-aarch64" in project.init("cpu").stderr
    assert project.versions("cpu")["video"] == "0.6"
    project.accelenv("lock", "--check")
    assert "requirements.txt, line 2: video" in project.refuses("list", "cpu", "--platform=linux-aarch64", status=3)


def test_wheel_for_a_newer_glibc_raises_the_floor(project):
    add_wheel(project.site.index, "meshes", "0.19", tag="py3-none-manylinux_2_31_x86_64")
    project.write("requirements.txt", "meshes==0.19")
    assert "needs glibc 2.35" in project.init("cuda").stderr
    assert lock_file(project.folder).lock("cuda", PLATFORM).platform.floor == "2.35"
    project.accelenv("lock", "--check")


def test_refusal_names_every_line_and_its_way_out_works(project):
    add_wheel(project.site.index, "frames", "1.3.5", tag=binary("cp38"))
    lines = ["frames==1.3.5", "plots==7", "torch", "no-such-thing", "./third_party/absent", "tensorflow==1.15"]
    project.write("requirements.txt", *lines)
    before = snapshot(project.folder)
    message = project.refuses("init", "--target=cuda", status=2)
    assert [number for number in range(1, 7) if f"requirements.txt, line {number}:" in message] == [2, 4, 5, 6]
    assert snapshot(project.folder) == before
    way_out = message.partition("`accelenv ")[2].partition("`")[0].split()
    assert "Left out, as `skip` asks" in project.accelenv(*way_out, "--target=cuda").stderr
    listed = json.loads(project.accelenv("list", "--json").stdout)
    assert {"plots", "no-such-thing", "tensorflow"} < set(listed["skipped"])
    assert "frames" in project.versions("cuda")


def test_the_users_file_stays_the_source_of_truth(project):
    project.write("requirements.txt", "torch")
    project.init("cuda")
    project.write("requirements.txt", "# only a comment is new", "torch")
    project.accelenv("lock", "--check")
    project.write("requirements.txt", "torch", "plots")
    for command in (["lock", "--check"], ["run", "--", "true"]):
        assert "requirements.txt changed" in project.refuses(*command, status=1)
    assert "plots: none -> 1.0" in project.accelenv("lock").stdout
    project.accelenv("lock", "--check")


def test_init_says_what_it_took_and_left(project):
    assert "Found no dependency file" in project.init("cuda").stderr
    lines = ["[project]", 'name = "demo"', 'dependencies = ["torch"]', "[dependency-groups]", 'lint = ["plots"]']
    project.write("pyproject.toml", *lines, "[tool.accelenv]", "format = 2", 'targets = ["cuda"]')
    project.write("requirements-docs.txt", "sphinx")
    said = project.accelenv("init", "--from=pyproject.toml").stderr
    assert all(words in said for words in ("reading pyproject.toml", "taken: requirements-docs.txt", "taken: lint"))
    assert "plots" not in project.versions("cuda")
    project.accelenv("init", "--group=lint")
    assert "plots" in project.versions("cuda")


def test_conda_file(project):
    site = project.site
    for name, depends in {"lightning": ["python", "pytorch"], "only_conda": ["python", "pytorch >=2"]}.items():
        add_conda(site.channel, name, "2.0", {f"{SITE}/{name}-2.0.dist-info/METADATA": ""}, depends=depends)
    for name in ("libsndfile", "ffmpeg"):
        add_conda(site.channel, name, "1.2", {f"share/{name}": ""})
    for name in ("lightning", "ffmpeg", "libpysal", "tritonclient"):
        add_wheel(site.index, name, "2.0")
    conda = ["pytorch=2.4", "pytorch-cuda=11.8", "lightning", "only_conda", "libsndfile", "ffmpeg=1.2"]
    project.write("environment.yml", json.dumps({"dependencies": [*conda, {"pip": ["libpysal", "tritonclient"]}]}))
    project.init("cuda")
    origins = {
        each["name"]: each["origin"] for each in json.loads(project.accelenv("list", "--json").stdout)["packages"]
    }
    assert {name for name in origins if origins[name] == "conda"} == {"python", "only-conda", "libsndfile", "ffmpeg"}
    assert {"torch", "lightning", "libpysal", "tritonclient"} < set(origins)
    assert project.versions("cuda")["torch"] == "2.4.1"


def test_released_project_keeps_its_frameworks_and_can_change_one(project):
    project.init_as_released("cuda")
    before = project.versions("cuda")
    project.accelenv("add", "torchaudio")
    assert project.versions("cuda") == before | {"torchaudio": "2.10.0"}
    project.accelenv("add", "torch==2.4.1")
    assert project.versions("cuda") == before | {"torch": "2.4.1", "torchaudio": "2.4.1"}


@pytest.mark.parametrize("flag", ["--as-of=yesterday", "--python=three", "--frameworks=pytorch", "--from=absent.txt"])
def test_bad_flag(project, flag):
    assert flag.partition("=")[2] in project.refuses("init", "--target=cuda", flag, status=2)
    assert list(project.folder.iterdir()) == []


def test_conda_names_that_differ_only_in_a_dash_are_two_packages():
    def package(name, *depends):
        return CondaPackage(name, "1", "0", 0, "conda-forge", "noarch", "", "", 0, 0, 0, {}, depends=depends)

    both = [package("typing_extensions"), package("typing-extensions", "typing_extensions ==1")]
    assert needed_by(["typing_extensions >=1"], both) == both[:1]
    assert needed_by(["typing-extensions"], both) == both


def test_script_gets_its_targets_build_and_with_takes_no_framework_away(project):
    def installed(*words):
        code = "import importlib.metadata as m; print(*(f'{d.name}-{d.version}' for d in m.distributions()))"
        project.write("plain.py", code)
        project.write("alone.py", "# /// script", '# dependencies = ["torch==2.4.1+cu118"]', "# ///", code)
        return set(project.accelenv("run", *words).stdout.split())

    assert installed("cpu", "alone.py") == {"torch-2.4.1", "numpy-2.5.0"}
    assert installed("cuda", "alone.py") == {"torch-2.4.1", "numpy-2.5.0", "nvidia-cudnn-cu12-9.0"}
    project.accelenv("init", "--target=cuda", "--no-infer")
    assert installed("--with", "torchaudio", "plain.py") == installed("plain.py") | {"torchaudio-2.10.0"}
    older = installed("--with", "torch==2.4.1", "plain.py")
    assert older >= {"torch-2.4.1", "tensorflow-2.20.0", "jax-0.12.1"}
