"""An environment is in use for as long as anything that `run` started lives, and no longer."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from accelenv.base import lease, mounts, process_table
from accelenv.base.home import Home
from accelenv.environments import use_marks, users
from accelenv.environments.store import Environment
from accelenv.environments.use_marks import UseMark

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
# It ends, and leaves a child with no descriptors or session of ours.
DAEMON = """
import subprocess as s
print(s.Popen(["/bin/sleep", "60"], start_new_session=True, stdin=-3, stdout=-3, stderr=-3).pid)
"""


@pytest.fixture
def home(site):
    return Home(site.home)


@pytest.fixture
def environment(site):
    return Environment(site.install())


@contextlib.contextmanager
def running(site, *command):
    with site.accelenv.start("run", "tiny", "--", *command, "sh", "-c", "echo ready; read line") as program:
        try:
            assert program.stdout.readline() == "ready\n"
            yield program
        finally:
            program.kill()


def test_shell_with_no_variables_keeps_it_until_it_is_killed(site, environment):
    with running(site, "env", "-i") as program:
        assert f"process {program.pid} " in site.accelenv.refuses("envs", "remove", "tiny", status=1)
        (listed,) = json.loads(site.accelenv("envs", "--json").stdout)["environments"]
        assert (listed["in_use"], len(listed["used_by"])) == (True, 1)
        site.add_engine(site.channel, "2.0")
        site.accelenv("lock", "--upgrade")
        assert f"keeping {environment.name}" in site.accelenv("envs", "prune").stderr
    site.accelenv("envs", "prune")
    assert site.installed() == list(site.home.glob("users/*")) == []


def test_its_python_started_directly(environment, home):
    with subprocess.Popen([environment.python, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as python:
        python.stdout.readline()
        assert [each.split()[1] for each in users.users_of(environment, home)] == [str(python.pid)]
        python.kill()


def test_daemon_that_has_kept_only_its_variables(site, environment, home):
    daemon = int(site.python(DAEMON))
    try:
        assert users.users_of(environment, home) == [f"process {daemon} (sleep)"]
    finally:
        os.kill(daemon, signal.SIGKILL)


@linux_only
def test_program_in_a_container_is_seen_by_its_lock(site, environment, home, monkeypatch):
    monkeypatch.setattr(process_table, "running", list)
    monkeypatch.setattr(process_table, "pid_namespace", lambda: "another")
    with running(site):
        assert "probably on" in users.users_of(environment, home)[0]
    assert users.users_of(environment, home) == []


def test_marked_shell_as_ps_shows_it_and_a_reused_pid(environment, home, monkeypatch):
    if not os.path.exists("/bin/ps"):
        pytest.skip("needs ps")
    monkeypatch.setattr(process_table, "running", process_table.from_ps)  # as on macOS
    monkeypatch.setattr(process_table, "clock", time.time)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as shell:
        use_marks.mark(environment, home, shell.pid)
        assert users.users_of(environment, home) == [f"process {shell.pid} (cat)"]
        ((path, mark),) = use_marks.marks_of(environment, home).items()
        path.rename(path.with_name(mark._replace(made=mark.made - 60).file_name))  # before this process started
        assert users.users_of(environment, home) == []


def test_other_machine_that_shares_no_locks_is_believed_for_a_week(environment, home, monkeypatch):
    path = home.users / environment.name / UseMark("node7", "its boot", "1", 42, 5.0, True).file_name
    path.touch()
    assert users.users_of(environment, home) == [f"process 42 on node7 (if it has ended, delete {path})"]
    with monkeypatch.context() as patch:
        patch.setattr(mounts, "mount_of", lambda folder: mounts.MountedDisk(kind="nfs4", options=("local_lock=none",)))
        assert users.users_of(environment, home) == []  # there its lock would show
    os.utime(path, (0, time.time() - 8 * 86_400))
    assert users.users_of(environment, home) == []


def test_run_that_starts_during_a_removal_waits_and_installs_again(site, environment, home):
    with lease.hold(home), users.barred(environment, home) as used_by:
        assert used_by == []
        late = site.accelenv.start("run", "tiny", "--", "python", "-c", "import helper")
        assert "waiting for another accelenv" in late.stderr.readline()
        environment.delete()
    assert "installing" in late.communicate()[1]
    assert late.returncode == 0


def test_bar_of_a_killed_remover_stops_nobody(site, environment):
    use_marks.set_bar(environment, True)
    assert site.python("print(1)") == "1"
    assert not use_marks.is_barred(environment)


def test_read_only_home(site, small_disk, home):
    small_disk("size=32m")
    environment = Environment(site.install())
    shutil.rmtree(home.users)
    small_disk("ro")
    with running(site) as program:
        assert users.users_of(environment, home) == [f"process {program.pid} (sh)"]


def test_the_locks_descriptor_fits_in_the_first_table(ready):
    """A higher one makes Linux grow the table, which is slow in a process that has loaded NVIDIA's driver."""
    code = "import os; print(*(n for n in map(int, os.listdir('/dev/fd')) if n > 9))"
    (descriptor,) = ready.python(code).split()
    assert int(descriptor) < 64


def test_python_started_directly_during_a_long_removal(environment, home, monkeypatch):
    monkeypatch.setattr(users, "_SECONDS_BETWEEN_LOOKS", -1)
    command = [environment.python, "-c", "print(flush=True); input()"]
    with users.all_barred([environment], home) as found, subprocess.Popen(command, stdin=-1, stdout=-1) as python:
        python.stdout.readline()
        ((_, using),) = users.with_latecomers(found, home)
        python.kill()
    assert (found[environment], [each.split()[1] for each in using]) == ([], [str(python.pid)])
