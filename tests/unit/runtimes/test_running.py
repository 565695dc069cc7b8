import json
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelenv.__main__ import plain_run
from accelenv.base import resources
from accelenv.cli import running
from accelenv.project import lock_format
from accelenv.project.workspace import Workspace
from accelenv.runtimes import isolation
from support.locks import SHIPPED
from support.packages import PYTHON

VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"


def variables_in(site, *arguments, **variables):
    return json.loads(site.python(VARIABLES, *arguments, variables=variables))


def test_status_and_streams_are_the_commands(ready):
    code = "import sys; print(sys.stdin.read().upper()); print('noise', file=sys.stderr); sys.exit(42)"
    result = ready.accelenv("run", "tiny", "--", "python", "-c", code, stdin="hello", status=42)
    assert result.stdout == "HELLO\n"
    assert result.stderr == "accelenv: running in the native tiny environment\nnoise\n"


def test_arguments_arrive_unchanged(ready):
    arguments = ["--device", "a b", "--", "$HOME", "", "-h", "line\nbreak", "é"]
    result = ready.accelenv(
        "run", "--", "python", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *arguments
    )
    assert json.loads(result.stdout) == arguments


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGPIPE])
def test_signals_reach_the_command(ready, number):
    with ready.accelenv.start("run", "tiny", "--", "sh", "-c", "echo up; exec sleep 20") as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == -number


def test_command_that_cannot_start(ready, tmp_path):
    assert "check its path" in ready.accelenv.refuses("run", "tiny", "--", "train.py", status=127)
    ready.accelenv.refuses("run", "tiny", "--", tmp_path, status=126)
    assert "no command to run" in ready.accelenv.refuses("run", "tiny", status=2)


def test_other_pythons_packages_cannot_shadow(ready, tmp_path):
    foreign, own = tmp_path / f"lib/python{PYTHON}/site-packages", tmp_path / "src"
    for folder, module in ((foreign, "helper"), (own, "mine")):
        folder.mkdir(parents=True)
        (folder / f"{module}.py").write_text("__version__ = 'theirs'")
    variables = {"PYTHONPATH": f"{foreign}:{own}", "PYTHONUSERBASE": tmp_path}
    code = "import helper, mine, sys; print(helper.__version__, sys.flags.no_user_site)"
    assert ready.python(code, variables=variables) == "1.0 1"


def test_conda_activation_applies(ready):
    variables = variables_in(ready)
    assert variables["ENGINE_DATA"] == variables["CONDA_PREFIX"] + "/share"


def test_order_of_backend_settings(ready, tmp_path):
    def backend(*arguments, **variables):
        seen = variables_in(ready, *arguments, HOME=tmp_path, **variables)
        with open(f"{seen['KERAS_HOME']}/keras.json") as file:
            return seen.get("KERAS_BACKEND") or json.load(file)["backend"]

    assert backend() == "torch"
    assert not (tmp_path / ".keras").exists()
    (tmp_path / ".keras").mkdir()
    (tmp_path / ".keras/keras.json").write_text('{"backend": "tensorflow"}')  # which this target lacks
    assert backend() == "torch"
    (tmp_path / ".keras/keras.json").write_text('{"backend": "jax"}', encoding="utf-8-sig")
    assert backend() == "jax"
    assert backend(KERAS_BACKEND="torch") == "torch"
    assert backend("--backend", "jax", KERAS_BACKEND="torch") == "jax"


def test_device_cpu_overrides_the_shell(ready):
    seen = variables_in(
        ready, "--device=cpu", CUDA_VISIBLE_DEVICES="0", KERAS_TORCH_DEVICE="cuda", JAX_PLATFORMS="cuda"
    )
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["KERAS_TORCH_DEVICE"], seen["JAX_PLATFORMS"]) == ("", "cpu", "cpu")


@pytest.mark.parametrize("option", ["--device=gpu", "--device=cuda", "--device=cuda:-1", "--backend=tensorflow"])
def test_choice_that_cannot_be_obeyed_is_refused_before_installing(site, option):
    site.accelenv.refuses("run", "tiny", option, "--", "true", status=2)
    assert not site.home.exists()


def test_hook_hides_mps_from_a_stand_in_torch(tmp_path):
    (tmp_path / "torch.py").write_text(
        "from types import SimpleNamespace as Space\n"
        "mps, accelerator, backends = Space(), Space(), Space(mps=Space(is_available=lambda: True))\n"
    )
    code = "import importlib.util as u; u.find_spec('torch'); import torch; print(torch.backends.mps.is_available())"
    path = f"{resources.GUEST_PACKAGE / 'hide_mps'}:{tmp_path}"
    assert subprocess.check_output([sys.executable, "-c", code], env={"PYTHONPATH": path}) == b"False\n"


WORDS = ["cpu", "cuda", "--native", "--native=1", "--device", "--device=cpu", "--backend", "--backend=", "--", "-h", ""]
WORDS += ["pytest", "--with", "--with=a", "--env-file", "--mount"]


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(WORDS), max_size=5), st.sampled_from([["--", "python"], ["python"]]))
def test_quick_parser_agrees_with_click(words, end):
    arguments, workspace = [*words, *end], Workspace({})
    if plain := plain_run(["run", *arguments], workspace):
        parsed = running.run.make_context("run", arguments, obj=workspace).params
        del parsed["native"]  # which a plain run is anyway
        expected = {"tail": plain.pop("words"), "target": "auto", **plain}
        assert {name: value for name, value in parsed.items() if value} == expected


def test_run_imports_nothing_heavy(ready):
    stderr = ready.accelenv("run", "tiny", "--", "true", variables={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "accelenv.commands.run" in imported
    assert not imported & {"click", "dataclasses", "yaml", "rich", "rattler", "filelock", "subprocess"}


def test_commands_used_inside_images_need_no_installer():
    names = "test", "run", "simulate", "diagnose", "bench", "targets", "listing", "shell"
    modules = ", ".join(f"accelenv.commands.{name}" for name in names)
    code = f"import sys; sys.modules.update(rattler=None, uv=None); import accelenv.cli, {modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_projects_lock_is_read_without_an_installer(tmp_path):
    (tmp_path / "accelenv.lock").write_text(lock_format.excerpt([SHIPPED.lock("cpu", "linux-64")]))
    code = "import sys; sys.modules.update(rattler=None, uv=None); from accelenv.__main__ import main; main()"
    variables = {"ACCELENV_ENVS": str(tmp_path), "ACCELENV_HOME": str(tmp_path / "home")}
    for words in (["list", "cpu", "--platform", "linux-64"], ["targets"]):
        shown = subprocess.check_output([sys.executable, "-c", code, *words], cwd=tmp_path, env=variables, text=True)
        assert "torch" in shown


def test_uid_with_no_name_gets_one(monkeypatch, tmp_path):
    target = SHIPPED.targets["cpu"]
    assert "USER" not in isolation.isolated(tmp_path, tmp_path, target, {})
    monkeypatch.setattr("os.getuid", lambda: 54321)
    assert isolation.isolated(tmp_path, tmp_path, target, {})["USER"] == "uid54321"
