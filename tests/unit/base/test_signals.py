"""An interruption is never lost, and waits where it must. Each case runs in a Python of its own."""

import subprocess
import sys

import pytest

START = """
import os, signal, threading, time
from accelenv.base import processes, signals
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
def interrupt():
    os.kill(os.getpid(), signal.{name})
    time.sleep(0.05)
"""
pytestmark = pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])


def printed(name, source):
    command = [sys.executable, "-c", START.format(name=name) + source]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_a_signal_during_a_fork_interrupts_and_ends_the_child(name):
    source = """
os.register_at_fork(after_in_parent=interrupt)
try:
    processes.run(["sleep", "3"], preexec_fn=lambda: None)
except KeyboardInterrupt:
    print("interrupted")
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("childless")
"""
    assert printed(name, source) == ["interrupted", "childless"]


def test_a_deferred_signal_waits_although_another_thread_runs(name):
    source = """
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
try:
    with signals.ending_like_ctrl_c(), signals.deferred():
        interrupt()
        print("finished")
except KeyboardInterrupt:
    print("interrupted")
"""
    assert printed(name, source) == ["finished", "interrupted"]
