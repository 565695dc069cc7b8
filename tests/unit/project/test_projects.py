"""Projects, with the real rattler and uv on the tiny site."""

import json
import shutil
import signal
import subprocess

import pytest

from accelenv.base import resources
from accelenv.base.textfiles import parse_toml
from accelenv.hardware import fit
from accelenv.project import projects
from accelenv.project import settings as project_settings
from accelenv.project.adoption import own_definition
from support.command import snapshot
from support.locks import SHIPPED
from support.machines import nvidia
from support.packages import SITE, add_conda, add_wheel
from support.projects import Project, add_target


@pytest.fixture
def empty(site, tmp_path):
    for name in ("plots", "tables"):
        add_wheel(site.index, name, "1.0")
    return Project(site, tmp_path / "my project")


@pytest.fixture
def project(empty):
    empty.init()
    return empty


def test_add_and_remove_keep_the_targets_pins(project, site):
    add_wheel(site.index, "helper", "2.0")
    before = (project.folder / "accelenv.lock").read_text()
    assert "+ plots 1.0" in project.accelenv("add", "plots").stdout
    assert project.pins() == ["helper==1.0", "plots==1.0", "trainer==1.0"]
    (inner := project.folder / "a/b").mkdir(parents=True)
    assert project.python("import plots; print(plots.__version__)", cwd=inner) == "1.0"
    assert "plots==1.0" in project.accelenv("export", "tiny", "--format=requirements", cwd=inner).stdout
    project.accelenv("remove", "Plots")
    assert (project.folder / "accelenv.lock").read_text() == before
    assert "wasn't added" in project.refuses("remove", "trainer", status=2)


def test_one_target_alone_and_conda(empty, site):
    add_target(site, "other", [])
    add_conda(site.channel, "codec", "3.0", {"share/codec.txt": "here"})
    empty.init("tiny", "other")
    empty.accelenv("add", "plots", "--target=other")
    empty.accelenv("add", "--conda", "codec=3")
    assert ("plots==1.0" in empty.pins("other"), "plots==1.0" in empty.pins()) == (True, False)
    assert empty.python("import sys; print(open(sys.prefix + '/share/codec.txt').read())") == "here"
    assert "init --target third" in empty.refuses("add", "plots", "--target=third", status=2)


def test_frameworks_are_never_overwritten(empty, site):
    for version in ("2.0", "3.0"):
        add_wheel(site.index, "torch", version)
        for name in ("tensorflow", "tensorflow-cpu"):
            add_wheel(site.index, name, version, files={"tensorflow/__init__.py": f"origin = {name!r}"})
    add_wheel(site.index, "tf-keras", "2.0", requires=["tensorflow>=2,<3"])
    add_wheel(site.index, "impostor", "1.0", files={"torch/__init__.py": "mine = True"})
    add_target(site, "full", ["torch<3", "tensorflow-cpu==2.0"])
    empty.init("tiny", "full")
    empty.accelenv("add", "tf-keras", "--target=full")
    assert empty.python("import tf_keras, tensorflow; print(tensorflow.origin)", "full") == "tensorflow-cpu"

    before = snapshot(empty.folder)
    assert "impostor would overwrite the files of torch" in empty.refuses("add", "impostor", status=2)
    assert snapshot(empty.folder) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_add_changes_nothing(project, site, number):
    before = snapshot(project.folder)
    with site.accelenv.start("add", "plots", cwd=project.folder) as process:
        assert "locking" in process.stderr.readline()
        process.send_signal(number)
        assert process.wait(60) != 0
    assert snapshot(project.folder) == before


def test_locks_outlive_a_new_accelenv_and_travel(project, site, tmp_path):
    project.accelenv("add", "plots")
    for name in ("helper", "plots"):
        add_wheel(site.index, name, "2.0")
    site.accelenv("lock", "--upgrade")  # as a new release would
    project.accelenv("add", "tables")
    assert project.pins() == ["helper==1.0", "plots==1.0", "tables==1.0", "trainer==1.0"]
    copy = shutil.copytree(project.folder, tmp_path / "copy")
    elsewhere = {"ACCELENV_HOME": tmp_path / "clean", "ACCELENV_ENVS": tmp_path / "absent"}
    code = "import helper, plots; print(helper.__version__, plots.__version__)"
    assert project.python(code, cwd=copy, variables=elsewhere) == "1.0 1.0"
    project.accelenv("lock", "--upgrade", "plots")
    assert project.pins()[:2] == ["helper==1.0", "plots==2.0"]
    project.accelenv("lock", "--upgrade")
    assert project.pins()[:2] == ["helper==2.0", "plots==2.0"]


def test_settings_edited_by_hand(project):
    with (project.folder / "pyproject.toml").open("a") as file:
        file.write('dependencies = ["plots"]\n')
    for command in (["run", "--", "true"], ["lock", "--check"]):
        assert "accelenv lock" in project.refuses(*command, status=1)
    project.accelenv("lock")
    project.accelenv("lock", "--check")
    with (project.folder / "pyproject.toml").open("a") as file:
        file.write('dependancies = ["tables"]\n')
    last_line = len((project.folder / "pyproject.toml").read_text().splitlines())
    assert f"line {last_line}: 'dependancies'" in project.refuses("lock", status=2)


def test_own_code_is_importable_and_does_not_leak(project, site, tmp_path):
    (project.folder / "src/mine").mkdir(parents=True)
    (project.folder / "src/mine/__init__.py").touch()
    other = Project(site, tmp_path / "other")
    other.init()
    code = "import importlib.util as u; print(u.find_spec('mine') is not None)"
    assert (project.python(code), other.python(code)) == ("True", "False")
    nested = [
        "sh",
        "-c",
        'cd "$0" && exec "$@"',
        other.folder,
        *site.accelenv.program,
        "run",
        "--",
        "python",
        "-c",
        code,
    ]
    assert project.accelenv("run", "--", *nested).stdout == "False\n"


def test_prune_spares_a_project_until_it_moves_on(project, site):
    project.accelenv("add", "plots")
    first = project.accelenv("install").stdout
    project.python("import plots", variables={"PYTHONDONTWRITEBYTECODE": ""})
    assert site.accelenv("envs", "prune").stdout == "nothing to remove\n"
    project.accelenv("add", "tables")
    project.accelenv("install")
    bytecode = [next(path.glob(f"{SITE}/plots/__pycache__/*")) for path in site.installed()]
    assert bytecode[0].samefile(bytecode[1])
    assert site.accelenv("envs", "prune").stdout == f"removed {first.strip().rpartition('/')[2]}\n"


def test_own_target_with_its_own_index(empty, site):
    add_wheel(site.mirror.folder / "vendor", "trainer", "0.9+old", requires=["helper"])
    (empty.folder / "pyproject.toml").write_text(f"""
[tool.accelenv]
targets = ["old"]
dependencies = ["plots"]
[tool.accelenv.target.old]
from = "tiny"
pins = ["trainer==0.9+old"]
without = ["jax"]
index = {{ name = "vendor", url = "{site.mirror.url}/vendor", packages = ["trainer"] }}
""")
    assert empty.python("import plots, trainer; print(trainer.__version__)", "auto") == "0.9+old"
    assert json.loads(empty.accelenv("targets", "--json").stdout)["targets"][0]["backends"] == ["torch"]


def test_recipe_for_pascal_is_a_valid_target(tmp_path):
    page = (resources.DATA / "docs/how-to/projects.md").read_text()
    project = projects.Project(tmp_path, parse_toml(page.split("```toml")[-1].split("```")[0])["tool"]["accelenv"])
    (settings,) = project_settings.targets(project)
    pascal = own_definition(settings, SHIPPED.definition("cuda", "linux-64"))
    assert fit.device_obstacle(pascal.target, nvidia("6.1")) is None
    wanted = set(pascal.pip)
    assert {"torch==2.10.0+cu126", "keras==3.16.0"} <= wanted
    assert not any(each.startswith(("jax", "tensorflow")) for each in wanted)


BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/tool-0.3-py3-none-any.whl", "w") as wheel:
        wheel.write("tool.py")
        metadata = "Metadata-Version: 2.1\\nName: tool\\nVersion: 0.3\\nRequires-Dist: plots\\n"
        wheel.writestr("tool-0.3.dist-info/METADATA", metadata)
        wheel.writestr("tool-0.3.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("tool-0.3.dist-info/RECORD", "tool.py,,\\n")
    return "tool-0.3-py3-none-any.whl"
"""


def test_git_branch_is_locked_at_its_commit(project, tmp_path):
    (repository := tmp_path / "tool").mkdir()
    (repository / "backend.py").write_text(BACKEND)
    (repository / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )

    def commit(text):
        (repository / "tool.py").write_text(text)
        for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "change"]):
            subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t", *words], cwd=repository, check=True)
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=repository, text=True).strip()

    first = commit("state = 'first'")
    project.accelenv("add", f"git+{repository.as_uri()}@main")
    commit("state = 'second'")
    assert project.dependencies == [f"tool @ git+{repository.as_uri()}@{first}"]
    assert project.python("import plots, tool; print(tool.state)") == "first"
    assert "login" in project.refuses("add", "git+https://me:secret@127.0.0.1:9/x", status=2)


WANTED = ["plots==1.0", 'tables[fast]; python_version >= "3"']
CLEAN = "\n".join([*WANTED, "helper==0.5"]) + "\n"
SAVED = {
    "clean": {"requirements.txt": CLEAN},
    "BOM and CRLF": {"requirements.txt": CLEAN.replace("\n", "\r\n").encode("utf-8-sig")},
    "PowerShell": {
        "requirements.txt": (CLEAN + "pywin32==306; os_name == 'nt'\n").replace("\n", "\r\n").encode("utf-16")
    },
    "comments and options": {
        "requirements.txt": "# café\n--index-url https://mirrors.aliyun.com/pypi/simple/\n-e .\n"
        f"{WANTED[0]} \\\n  --no-cache-dir  # why\n\n{WANTED[1]}\nhelper==0.5"
    },
    "includes": {
        "requirements.txt": '-r "more files/base.txt"\nhelper==0.5',
        "more files/base.txt": f"-r ../requirements.txt\n{CLEAN}",
    },
    "pip freeze in conda": {"requirements.txt": CLEAN + "engine @ file:///croot/engine_170/work\n"},
    "pyproject": {"pyproject.toml": f"[project]\nname = 'x'\ndependencies = {json.dumps(CLEAN.splitlines())}\n"},
    "conda env export": {
        "environment.yml": "name: x\nchannels:\n  - pytorch\n  - defaults\ndependencies:\n  - _libgcc_mutex=0.1=main\n"
        "  - libffi=3.4.4=h6a678d5_0\n  - vs2015_runtime=14.27=h5e58377_2\n  - pip:\n"
        + "".join(f"      - {line}\n" for line in CLEAN.splitlines())
        + "prefix: C:\\Users\\me\\envs\\x\n"
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_init_takes_up_files_as_people_save_them(empty, site, form):
    for name, content in SAVED[form].items():
        (empty.folder / name).parent.mkdir(exist_ok=True)
        (empty.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    add_wheel(site.index, "helper", "0.5")
    empty.init()
    assert empty.settings["files"] == [next(iter(SAVED[form]))]
    assert empty.pins() == ["helper==0.5", "plots==1.0", "tables==1.0", "trainer==1.0"]


@pytest.mark.parametrize("line", ["./vendor/thing", "plots=1.0", "-r absent.txt", "https://x/y.whl", "plots==7"])
def test_what_cannot_be_locked_is_named_by_its_line(empty, line):
    (empty.folder / "requirements.txt").write_text(f"tables\n\n{line}\n")
    assert "requirements.txt, line 3" in empty.refuses("init", "--target=tiny", status=2)
    assert [path.name for path in empty.folder.iterdir()] == ["requirements.txt"]


def test_users_files_keep_their_form(shipped, tmp_path):
    (folder := tmp_path / "project/.devcontainer/cpu").mkdir(parents=True)
    (folder / "devcontainer.json").write_text("mine")
    original = (
        b"\xef\xbb\xbf# caf\xe9\r\n[project]\r\nname   = 'Demo'  # aligned\r\n\r\n[tool.ruff]\r\nline-length = 99\r\n"
    )
    (path := tmp_path / "project/pyproject.toml").write_bytes(original)
    path.chmod(0o600)
    shipped("init", "--target=cpu", "--target=cuda", "--target=mps", cwd=path.parent)  # with no network
    assert path.read_bytes().startswith(original)
    assert (b"\n" not in path.read_bytes().replace(b"\r\n", b""), path.stat().st_mode & 0o777) == (True, 0o600)
    written = snapshot(folder.parent)
    assert written.pop("cpu/devcontainer.json") == b"mine"
    assert "--gpus=all" in json.loads(written.pop("cuda/devcontainer.json"))["runArgs"]
    assert written == {}


def test_kernel_outlives_a_relock(project, site, tmp_path):
    launcher = "import plots, sys; print(plots.__version__, sys.argv[2])"
    add_wheel(site.index, "ipykernel", "1.0", files={"ipykernel_launcher.py": launcher})
    folder = project.accelenv("kernel", variables={"JUPYTER_DATA_DIR": tmp_path / "jupyter"}).stdout.strip()
    with open(f"{folder}/kernel.json") as file:
        kernel = json.load(file)
    project.accelenv("add", "plots")
    variables = {name: value for name, value in site.accelenv.variables.items() if not name.startswith("ACCELENV")}
    output = subprocess.check_output(kernel["argv"], env=variables | kernel["env"], cwd="/", text=True)
    assert output == "1.0 {connection_file}\n"
    assert "ipykernel" not in project.versions()


def test_project_gets_none_of_jupyters_packages_and_a_lock_that_has_them_stays(empty, site, tmp_path):
    add_wheel(site.index, "ipykernel", "1.0", requires=["helper", "tables"])
    site.edit("environment.yml", "- trainer", "- trainer\n      - ipykernel")
    site.accelenv("lock")
    empty.init()
    assert empty.pins() == ["helper==1.0", "trainer==1.0"]
    empty.accelenv("add", "plots")
    assert empty.pins() == ["helper==1.0", "plots==1.0", "trainer==1.0"]
    released = Project(site, tmp_path / "released")
    released.init_as_released()
    released.accelenv("lock", "--check")
    released.accelenv("kernel", variables={"JUPYTER_DATA_DIR": tmp_path / "jupyter"})
    assert "ipykernel" in released.versions()
    assert not (site.home / "cache/locks").exists()


def test_extra_index_that_lacks_this_platform_moves_no_pin(project, site):
    add_wheel(site.mirror.folder / "extra", "helper", "1.0", tag="py3-none-win_amd64")
    project.accelenv("add", "plots", variables={"PIP_EXTRA_INDEX_URL": f"{site.mirror.url}/extra"})
    assert project.pins() == ["helper==1.0", "plots==1.0", "trainer==1.0"]


def test_local_package_has_its_folders_scripts_and_entry_points(project):
    arguments = "package_dir={'birds': 'python'}, entry_points={'console_scripts': ['sing = birds:main']}"
    project.write("lib/setup.py", "from setuptools import setup", f"setup(name='birds', version='1', {arguments})")
    code = "[each.name for each in m.distribution('birds').entry_points]"
    project.write("lib/python/__init__.py", "import importlib.metadata as m", f"def main(): print({code})")
    project.accelenv("add", "./lib")
    assert project.accelenv("run", "--", "sing").stdout == "['sing']\n"


def test_fork_takes_the_place_of_the_locked_original(site, tmp_path):
    fork = Project(site, tmp_path / "fork")
    fork.write("pyproject.toml", "[project]", 'name = "helper"', 'version = "1.7"', 'dependencies = ["trainer"]')
    fork.init()
    code = "import helper, importlib.metadata as m; print(helper.__version__, m.version('helper'))"
    assert fork.python(code) == "1.0 1.0"  # so far it only shares the name
    fork.write("src/helper/__init__.py", "__version__ = 'mine'")
    assert fork.python(code) == "mine 1.7"
