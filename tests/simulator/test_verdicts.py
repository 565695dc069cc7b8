"""What becomes of a fault or a limit, wherever it is raised. A comment in each program says what its line must give."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

START = """import asyncio, atexit, concurrent.futures as futures, contextlib, logging, multiprocessing as mp
import os, subprocess, sys, threading, torch; sys.path.append("site-packages")
g, c = torch.ones(2, device="cuda"), torch.ones(2)
def in_thread(target, *args):
    thread = threading.Thread(target=target, args=args, name="side")
    thread.start(); thread.join()
"""

NOBODY_CATCHES = """
threading.excepthook = lambda failure: None
in_thread(lambda: g + c)  # thread
in_thread(torch.add, g, c)
process = mp.get_context("fork").Process(target=lambda: g.sum())  # process
process.start(); process.join()
with futures.ThreadPoolExecutor() as pool:
    futures.wait([pool.submit(lambda: g + c)], return_when="FIRST_EXCEPTION")  # task
    pool.submit(torch.mul, g, c)  # task
def in_pool(_): return c.cuda()  # task
with mp.get_context("fork").Pool(1) as pool:
    pool.map_async(in_pool, range(3)).wait()
async def forgotten(): g + c  # task
async def main():
    global task
    task = asyncio.create_task(forgotten())
    await asyncio.sleep(0)
asyncio.run(main())
if not os.fork():
    try: c.cuda()  # process
    except RuntimeError: os._exit(1)
os.wait()
atexit.register(lambda: g + c)  # callback
sys.excepthook = lambda *error: sys.exit(0)
g - c  # program
"""

CAUGHT = """
import library
try: g + c  # program
except Exception: logging.exception("failed")
with contextlib.suppress(TypeError): g.numpy()  # program
library.probe(g)  # library
library.probe_by_message(g)  # library
try: library.probe_by_message(g)  # library
except Exception: pass
try: library.retry_if_full(g, c)  # program
except RuntimeError: pass
try: library.fail_through_helper(g, c)  # program
except ValueError: pass
library.log_and_continue(lambda: g + c)  # framework
def task(_): return g + c  # program
with futures.ThreadPoolExecutor() as pool, contextlib.suppress(RuntimeError):
    list(pool.map(task, range(3)))
async def gathered(): g + c  # program
async def main(): await asyncio.gather(gathered(), return_exceptions=True)
asyncio.run(main())
class Data(list):
    def __getitem__(self, index): return c.cuda()  # program
try: list(torch.utils.data.DataLoader(Data([0]), num_workers=1, multiprocessing_context="fork"))
except RuntimeError: pass
try: g * c  # program
except RuntimeError: os._exit(0)
"""

LIBRARY = """
def probe(x):
    try: return x.numpy()
    except Exception: return x.cpu().numpy()
def probe_by_message(x):
    try: return x.numpy()
    except TypeError as error:
        if "Tensor.cpu()" not in str(error): raise
def retry_if_full(x, y):
    try: return x + y
    except RuntimeError as error:
        if "out of memory" not in str(error): raise
def _fail(error): raise ValueError("bad input") from error
def fail_through_helper(x, y):
    try: return x + y
    except Exception as error: _fail(error)
def log_and_continue(step):
    try: step()
    except Exception as error: print(error)
"""

CHILDREN = """
import concurrent.futures as futures, multiprocessing as mp, os, subprocess, sys
def bad():
    import torch
    torch.ones(2).cuda() + torch.ones(2)  # program
if __name__ == "__main__":
    subprocess.run([sys.executable, "-I", "-c", ""])
    subprocess.run([sys.executable, "-c", ""], env={"CUDA_VISIBLE_DEVICES": "0"})
    os.system(f"cd . && PYTHONPATH=src {sys.executable} -c ''")
    os.system(f"PYTHONPATH=src:$PYTHONPATH {sys.executable} -c '' -I; echo python -I")
    with futures.ProcessPoolExecutor(1, mp.get_context("spawn")) as pool:
        pool.submit(os.system, "true").result()
        pool.submit(bad).result()
"""

TESTS = """
import pytest
def test_expects():
    with pytest.raises(RuntimeError): g + c  # test
def test_fails(): g * c
def test_thread(): in_thread(lambda: g - c)
def test_graph(): torch.cuda.CUDAGraph()
"""


@pytest.fixture
def run(accelenv, python, tmp_path):
    """Runs a program beside an installed library, and returns its report and its messages."""
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(LIBRARY)

    def run(source, *options, status=0):
        (tmp_path / "train.py").write_text(source)
        command = "simulate", "--python", python, "--report=report.json", *options, "train.py"
        finished = accelenv(*command, status=status, cwd=tmp_path)
        report = json.loads((tmp_path / "report.json").read_text())
        assert ("no fault" in finished.stderr.lower()) == (report["verdict"] == "clean")
        assert finished.stderr.endswith(report["summary"] + "\n")
        return report, finished.stderr

    return run


def marked(source):
    lines = enumerate(source.splitlines(), 1)
    return {number: found[1] for number, line in lines if (found := re.search(r"  # (\w+)$", line))}


def by_line(events, key):
    return {each["at"]["line"]: each[key] for each in events}


def test_fault_that_nobody_catches_fails_the_run(run):
    report, messages = run(START + NOBODY_CATCHES, status=1)
    # A thread with no line of the user's gets the line that started it.
    assert by_line(report["faults"], "ended") == marked(START + NOBODY_CATCHES) | {6: "thread"}
    assert (report["verdict"], report["program_status"], report["caught_faults"]) == ("faults", 0, [])
    assert "in:      thread side\n  ended:   a thread" in messages


def test_caught_faults_are_listed_with_their_catchers(run):
    report, messages = run(START + CAUGHT)
    assert by_line(report["caught_faults"], "caught_by") == marked(START + CAUGHT)
    assert (report["verdict"], report["faults"]) == ("caught-faults", [])
    assert "at:      train.py:9  try: g + c" in messages
    assert "caught:  by the program at train.py:10" in messages
    assert "in:      DataLoader worker 0" in messages


def test_strict_fails_on_a_caught_fault(run):
    source = START + "try: g + c\nexcept RuntimeError: sys.exit()"
    report, _ = run(source, "--strict", status=1)
    assert (report["verdict"], report["strict"], report["faults"]) == ("caught-faults", True, [])


def test_probing_is_neither_repaired_nor_a_failure(run):
    report, _ = run(START + "import library; library.probe(g + g)", "--strict", "--keep-going")
    assert (report["verdict"], len(report["caught_faults"])) == ("expected-faults", 1)


def test_fatal_fault_is_told_from_a_caught_one_with_its_message(run):
    source = START + (
        "def last(): g + c  # program\n"
        "with contextlib.suppress(RuntimeError): last()\n"
        "with contextlib.suppress(RuntimeError): g + c\n"
        "try: last()\nexcept Exception: sys.exit(5)"
    )
    report, _ = run(source, status=5)
    assert by_line(report["faults"], "ended") == marked(source)
    assert by_line(report["caught_faults"], "caught_by") == {9: "program"}


def test_handler_frees_the_tensors_of_the_failed_call(run):
    source = "import gc; gc.disable()\ndef step(): torch.ones(9999).cuda().numpy()\ntry: step()\nexcept TypeError: pass"
    run(f"{START}{source}\nassert torch.cuda.memory_allocated() < 9999")


def test_launcher_without_torch(run):
    report, _ = run(CHILDREN, status=1)
    assert by_line(report["faults"], "ended") == marked(CHILDREN)
    assert report["faults"][0]["raised_in"] == ["process SpawnProcess-1"]
    assert by_line(report["escaped"], "reason") == {
        7: "it was started with -I",
        8: "its environment was replaced",
        9: "its PYTHONPATH was replaced",
    }


@pytest.mark.parametrize(
    ("source", "options", "status", "verdict"),
    [
        ("in_thread(lambda: torch.cuda.CUDAGraph())", [], 3, "cannot-simulate"),
        ("with contextlib.suppress(Exception): torch.cuda.CUDAGraph()", [], 0, "partly-checked"),
        ("with contextlib.suppress(Exception): torch.cuda.CUDAGraph()", ["--strict"], 3, "partly-checked"),
    ],
)
def test_limit_is_listed(run, source, options, status, verdict):
    report, messages = run(f"{START}g + g\n{source}", *options, status=status)
    assert (report["verdict"], by_line(report["limits"], "message")) == (verdict, {8: "graph capture"})
    assert "at:      train.py:8" in messages


def test_only_real_work_passes(run):
    seeded = "import torch; torch.cuda.get_device_name(0); torch.cuda.manual_seed_all(0); x = torch.ones(2).cuda()"
    report, _ = run(seeded)
    assert (report["verdict"], report["used_device"], report["worked"]) == ("nothing-checked", True, False)
    assert run(f"{seeded}; x + x")[0]["verdict"] == "clean"


def test_pytest_and_the_actions_summary(run, tmp_path):
    report, messages = run(START + TESTS, "--strict", "-m", "pytest", status=1)
    assert by_line(report["faults"], "ended") == {11: "test", 12: "thread"}
    assert by_line(report["caught_faults"], "caught_by") == marked(START + TESTS)
    assert by_line(report["limits"], "raised_in") == {13: ["train.py::test_graph"]}
    assert "in:      train.py::test_fails" in messages

    code = "import action, json; print(action.simulation_summary(json.load(open('report.json')), ''))"
    variables = {"PYTHONPATH": str(Path(__file__).parents[2] / "scripts"), "RUNNER_TEMP": "."}
    summary = subprocess.check_output([sys.executable, "-Bc", code], env=variables, cwd=tmp_path, text=True)
    headings = ["Simulated cuda: failed", "Fault 1", "Fault 2", "Caught fault 1", "Limit of the simulator 1"]
    assert re.findall(r"^#+ (.*)", summary, re.MULTILINE) == headings


ON_CPU = "import torch; x = torch.zeros(8, 4, device='cuda'); model = torch.nn.Linear(4, 4)\n"
TRAINS = "model(torch.ones(4)).sum().backward(); torch.optim.SGD(model.parameters(), 0.1).step()\n"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("source", "is_left"),
    [
        (TRAINS + "x + x", True),
        pytest.param("model(torch.ones(4))", True, marks=slow),
        pytest.param("model(torch.ones(4)).cuda() + x", False, marks=slow),  # an encoder that is kept on the CPU
        pytest.param(TRAINS + "torch.nn.Linear(4, 4, device='cuda')(x)", False, marks=slow),
        pytest.param(TRAINS + "x @ model.weight.cuda()", False, marks=slow),  # offloaded
        pytest.param(TRAINS + "x.requires_grad_().sum().backward()", False, marks=slow),
    ],
)
def test_model_that_never_reaches_the_device(run, source, is_left):
    report, _ = run(ON_CPU + source)
    assert by_line(report["warnings"], "id") == ({2: "model-not-on-device"} if is_left else {})
    assert report["verdict"] == ("partly-checked" if is_left else "clean")


@pytest.mark.parametrize("name", ["SIGKILL", *(pytest.param(each, marks=slow) for each in ("SIGTERM", "SIGINT"))])
def test_stopped_run_keeps_its_peak(accelenv, python, tmp_path, name):
    (tmp_path / "train.py").write_text(
        "import os, time, torch; model = torch.nn.Linear(512, 512, bias=False).cuda()\n"
        "torch.ones(1 << 20, device='cuda'); print(os.getpid(), flush=True); time.sleep(600)"
    )
    command = "simulate", "--python", python, "--report=report.json", "train.py"
    with accelenv.start(*command, cwd=tmp_path, start_new_session=True) as process:
        program = int(process.stdout.readline())
        os.kill(program if name == "SIGKILL" else process.pid, signal.Signals[name])
        process.communicate()
    report = json.loads((tmp_path / "report.json").read_text())
    assert (process.returncode, report["peak_bytes"]) == (128 + signal.Signals[name], {"cuda:0": 5 << 20})
    assert report["memory"]["peaks"][0]["parts"]["parameters"] == 1 << 20


ASKS_THE_DRIVER = """
import os, pathlib, re, subprocess, sys, torch; sys.path.append("site-packages")
import pynvml as nvml
def smi(*words): return subprocess.check_output(["nvidia-smi", *words], text=True).splitlines()
held = torch.ones(8 << 20, device="cuda:1")
card = torch.cuda.get_device_properties(1)
declared = pathlib.Path(torch.__file__).with_name("_C").joinpath("__init__.pyi").read_text()
fields = re.findall(r"^    (\\w+):", re.search(r"class _CudaDeviceProperties:\\n(.*?)\\n\\n", declared, re.S)[1], re.M)
assert len(fields) > 5 and all(hasattr(card, each) for each in fields)
assert card.memory_clock_rate * 2000 * card.memory_bus_width // 8 == 320e9

assert smi("-L")[1] == f"GPU 1: Tesla T4 (UUID: GPU-{card.uuid})"
assert smi("--query-gpu=index,gpu_name,memory.total", "--format=csv") == [
    "index, name, memory.total [MiB]", "0, Tesla T4, 16384 MiB", "1, Tesla T4, 16384 MiB"]
unused, used = map(int, smi("--query-gpu", "memory.used", "--format=csv,noheader,nounits"))
assert unused == 0 and used >= 32
assert smi("-i", "1", "--query-compute-apps=pid", "--format=csv,noheader") == [str(os.getpid())]
assert f"{used}MiB / 16384MiB" in "".join(smi())

nvml.nvmlInit()
handle = nvml.nvmlDeviceGetHandleByIndex(1)
assert (nvml.nvmlDeviceGetCount(), nvml.nvmlDeviceGetName(handle)) == (2, "Tesla T4")
assert nvml.nvmlDeviceGetCudaComputeCapability(handle) == (7, 5)
assert nvml.nvmlDeviceGetMemoryInfo(handle).used >> 20 == used
assert [each.pid for each in nvml.nvmlDeviceGetComputeRunningProcesses(handle)] == [os.getpid()]
assert nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM) == torch.cuda.clock_rate() == card.clock_rate // 1000
assert nvml.nvmlDeviceGetUtilizationRates(handle).gpu == torch.cuda.utilization() == 0
try: nvml.nvmlDeviceGetVbiosVersion(handle)  # caught
except nvml.NVMLError_NotSupported: pass
subprocess.run(["nvidia-smi", "topo", "-m"], check=True)  # program
"""


def test_driver_answers_for_the_card(run, tmp_path):
    shutil.copy(pynvml.__file__, tmp_path / "site-packages")
    report, _ = run(ASKS_THE_DRIVER, "--gpu=T4", "--devices=2", status=3)
    assert {line: ended or "caught" for line, ended in by_line(report["limits"], "ended").items()} == marked(
        ASKS_THE_DRIVER
    )
    assert [each["message"] for each in report["limits"]] == [
        "NVML's nvmlDeviceGetVbiosVersion",
        "nvidia-smi's `topo -m`",
    ]


def test_accelenv_sees_the_real_machine(accelenv, python, tmp_path):
    asks = (
        "import os, pynvml; from accelenv.hardware import gpus; gpus._loads = lambda name: True; "
        "print([gpu.name for gpu in gpus.collect(os.environ).nvidia.gpus])"
    )
    command = [sys.executable, "-c", asks]
    (tmp_path / "train.py").write_text(f"import subprocess; subprocess.run({command}, check=True)")
    simulated = accelenv("simulate", "--python", python, "--gpu=MX110", "train.py", cwd=tmp_path)
    assert simulated.stdout == subprocess.check_output(command, text=True)


OWN_KERNELS = """
import ctypes, torch
def launch(x): torch._C._cuda_getCurrentRawStream(0)
def load(x): ctypes.CDLL("libcudart.so.0")
def extension(x): int("x must be a CUDA tensor")
"""
USES_KERNELS = """
import fused
in_thread(lambda: fused.launch(g))  # thread
in_thread(lambda: fused.extension(g))  # thread
in_thread(lambda: fused.extension(c))
try: g + c
except RuntimeError: logging.exception("failed")
fused.load(g)  # program
"""


def test_kernel_of_a_library_is_a_limit_and_our_frames_are_hidden(run, tmp_path):
    (tmp_path / "site-packages/fused.py").write_text(OWN_KERNELS)
    report, messages = run(START + USES_KERNELS, status=3)
    assert by_line(report["limits"], "ended") == marked(START + USES_KERNELS)
    assert {each["message"] for each in report["limits"]} == {"a GPU kernel of fused"}
    assert messages.count("Traceback") == 5
    assert "accelenv_guest/" not in messages
