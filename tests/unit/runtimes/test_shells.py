"""`shell`, `activate` and `deactivate`, in the real shells."""

import json
import os
import pty
import shlex
import shutil
import subprocess
import sys

import pytest

from accelenv.runtimes import shells
from support.projects import Project, add_target

SHELLS = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(name), reason=f"{name} isn't installed"))
    for name in ("bash", "zsh", "sh", "fish", "tcsh")
]
ODD = '/a b/it\'s "x" $(touch ran) `touch ran` $HOME !x *;\\é{a,b}'
USERS = """
import os
from accelenv.project.workspace import Workspace
from accelenv.environments import store, users
home = Workspace.of_this_process().home
print(any(f"process {os.getppid()} " in each for each in users.users_of(*store.all_environments(home), home)))
"""
SHELLS_OWN = {"_", "SHLVL", "PWD", "OLDPWD", shells.RECORD}


@pytest.fixture
def variables(ready, tmp_path):
    """With `accelenv` on PATH, and `dump FILE`, which saves its variables."""
    (tmp_path / "bin").mkdir()
    dump = "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"
    for name, words in {"accelenv": ["-m", "accelenv"], "dump": ["-Ic", dump]}.items():
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, *words])} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    path = f"{tmp_path}/bin:/usr/bin:/bin"
    return ready.accelenv.variables | {"PATH": path, "HOME": str(tmp_path), "LANG": "C.UTF-8", "TERM": "dumb"}


def dumped(path):
    return {name: value for name, value in json.loads(path.read_text()).items() if name not in SHELLS_OWN}


def evaluate(shell, words):
    forms = {"fish": "accelenv {} --shell fish | source", "tcsh": 'eval "`accelenv {} --shell tcsh`"'}
    return forms.get(shell, 'eval "$(accelenv {})"').format(words)


def script(shell, lines, variables, folder):
    (folder / "script").write_text("\n".join(lines) + "\n")
    return subprocess.run([shell, "script"], env=variables, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("shell", SHELLS)
def test_activate_gives_runs_variables_and_can_be_repeated_switched_and_undone(shell, variables, tmp_path):
    odd = ODD if shell == "tcsh" else f"{ODD}\nline"
    variables |= {"PYTHONPATH": f"{odd}:/other/site-packages", "VIRTUAL_ENV": odd, "CUDA_VISIBLE_DEVICES": "2,3"}
    flags = "tiny --device cpu --backend jax"
    lines = ["dump before", f"accelenv run {flags} -- dump run", "accelenv run tiny -- dump plain-run"]
    for words, name in [(flags, "once"), (flags, "twice"), ("tiny", "switched")]:
        lines += [evaluate(shell, f"activate {words}"), f"dump {name}"]
    finished = script(shell, [*lines, evaluate(shell, "deactivate"), "dump after"], variables, tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert dumped(tmp_path / "run") == dumped(tmp_path / "once") == dumped(tmp_path / "twice")
    assert odd in dumped(tmp_path / "once")["PYTHONPATH"]
    assert dumped(tmp_path / "switched") == dumped(tmp_path / "plain-run")
    assert dumped(tmp_path / "after") == dumped(tmp_path / "before")
    assert not (tmp_path / "ran").exists()


def test_activate_prints_none_of_the_users_other_variables(ready):
    assert "hunter2" not in ready.accelenv("activate", "tiny", variables={"MY_SETTING": "hunter2"}).stdout


def test_a_script_stops_when_activation_fails(variables, tmp_path):
    finished = script("sh", ["set -eu", evaluate("sh", "activate absent"), "echo went on"], variables, tmp_path)
    assert (finished.returncode, finished.stdout) == (1, "")


def test_deactivating_keeps_what_the_user_changed_meanwhile():
    active = shells.recorded({"PATH": "/usr/bin"}, {"PATH": "/env/bin:/usr/bin", "KERAS_BACKEND": "jax", "A": "1"})
    edited = active | {"PATH": f"/mine:{active['PATH']}", "KERAS_BACKEND": "torch"}
    assert shells.undone(edited) == {"PATH": "/mine:/usr/bin", "KERAS_BACKEND": "torch"}


def test_a_broken_record_gets_one_message(ready):
    assert "Unset it" in ready.accelenv.refuses("deactivate", status=2, variables={shells.RECORD: "[1]"})


def test_switching_to_another_target_leaves_nothing_of_the_first(site, variables, tmp_path):
    add_target(site, "other", ["helper"])
    variables = site.accelenv.variables | {"PATH": variables["PATH"]}
    lines = ["PS1='$ '", *(evaluate("sh", f"activate {name}") for name in ("tiny", "other")), "dump now", 'echo "$PS1"']
    assert script("sh", lines, variables, tmp_path).stdout == "(other) $ \n"  # installing printed no text as code
    assert "envs/tiny-" not in json.dumps(dumped(tmp_path / "now"))


@pytest.mark.parametrize("shell", SHELLS)
def test_an_environment_is_in_use_while_a_shell_has_it(shell, site, variables, tmp_path):
    site.install()
    (tmp_path / "users.py").write_text(USERS)
    (tmp_path / "bin/wrapper").write_text('#!/bin/sh\n"$@"\nexit\n')  # so that the shell isn't accelenv's parent
    (tmp_path / "bin/wrapper").chmod(0o755)
    ask = f"{sys.executable} users.py"
    activate = evaluate(shell, "activate tiny").replace("accelenv", "wrapper accelenv")
    lines = [ask, activate, ask, evaluate(shell, "deactivate"), ask, f"echo {ask} | accelenv shell tiny --shell sh"]
    finished = script(shell, lines, site.accelenv.variables | {"PATH": variables["PATH"]}, tmp_path)
    assert finished.stdout.split() == ["False", "True", "False", "True"], finished.stderr


def test_a_projects_name_never_runs_in_the_prompt(site, tmp_path):
    project = Project(site, tmp_path / "$(touch ran)")
    project.init_as_released()
    assert "$(" not in project.accelenv("activate").stdout.split("_accelenv_prompt='")[1]


def in_a_terminal(command, typed, variables, folder):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(["setsid", "-wc", *command], env=variables, cwd=folder, **streams) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += terminal.read(4096)
    return process.returncode, shown.decode(errors="replace")


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
@pytest.mark.parametrize("shell", SHELLS)
def test_shell_has_the_last_word_over_the_users_startup_files(shell, variables, tmp_path):
    (tmp_path / "conda").mkdir()
    (tmp_path / "conda/python").symlink_to("/bin/false")
    (tmp_path / ".config/fish").mkdir(parents=True)
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)  # or fish starts making them
    settings = {"PATH": '"$HOME/conda:$PATH"', "CONDA_PREFIX": "/conda", "VIRTUAL_ENV": "/venv", "READ": "yes"}
    posix = "".join(f"export {name}={value}\n" for name, value in settings.items()) + "alias python=false\n"
    for name in (".bashrc", ".zshrc", ".shrc"):
        (tmp_path / name).write_text(f"{posix}PS1='mine> '\n")
    (tmp_path / ".config/fish/config.fish").write_text(f"{posix}function fish_prompt; echo 'mine> '; end\n")
    csh = posix.replace("export", "setenv").replace("=", " ").replace("$HOME", "${HOME}")
    (tmp_path / ".tcshrc").write_text(csh + "set prompt = 'mine> '\n")
    variables |= {"SHELL": shutil.which(shell), "ENV": str(tmp_path / ".shrc"), "PYTHONPATH": ODD}
    typed = "dump inside; python -c 'import trainer, sys; sys.exit(7)'; exit " + (
        "$status" if shell == "fish" else "$?"
    )
    status, shown = in_a_terminal(["accelenv", "shell", "tiny", "--device=cpu"], f"{typed}\n", variables, tmp_path)
    assert status == 7, shown
    assert "(tiny) mine> " in shown
    script("sh", ["accelenv run tiny --device=cpu -- dump run"], variables, tmp_path)
    inside, run = dumped(tmp_path / "inside"), dumped(tmp_path / "run")
    assert f"{tmp_path}/conda" in inside["PATH"].split(":")
    assert inside.pop("PATH").split(":")[0] == run.pop("PATH").split(":")[0]
    assert {name: inside.get(name) for name in run} == run
    assert inside["READ"] == "yes"
    assert not [name for name in inside if name in ("VIRTUAL_ENV", "ZDOTDIR") or "STARTUP" in name]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shell", SHELLS)
def test_shell_takes_commands_from_a_pipe(shell, ready, variables):
    typed = "python -c 'import trainer; print(trainer.__version__)'\nexit 5\n"
    finished = ready.accelenv("shell", "tiny", "-q", "--shell", shell, stdin=typed, status=5, variables=variables)
    assert (finished.stdout, finished.stderr) == ("1.0\n", "")


def test_a_shell_that_isnt_there_is_refused(ready):
    assert "--shell" in ready.accelenv.refuses("shell", "tiny", status=2, variables={"SHELL": "/no/such/shell"})
