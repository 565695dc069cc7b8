"""Which of a log's messages `explain` blames, on constructed logs."""

import io
import itertools
import json
import subprocess
import sys
import tracemalloc

import pytest

from accelenv.diagnosis.explain import ranking, reading, report

SITE = "/opt/envs/a/lib/python3.12/site-packages"
OLD_DRIVER = f"{SITE}/torch/cuda/__init__.py:1: UserWarning: The NVIDIA driver on your system is too old\n"
DLOPEN = (
    "2026-01-01 10:00:00.1: W tensorflow/core/gpu_device.cc:2] Cannot dlopen some GPU libraries.\n"
    "Skipping registering GPU devices...\n"
)
NO_CUINIT = "2026-01-01 10:00:00.1: E xla/cuda_driver.cc:2] failed call to cuInit: CUDA_ERROR_NO_DEVICE\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
ASSERT = "RuntimeError: CUDA error: device-side assert triggered"
TWO_DEVICES = "RuntimeError: Expected all tensors to be on the same device"
WATCHDOG = "[E101 10:00:00.1 ProcessGroupNCCL.cpp:6] Watchdog caught collective operation timeout: WorkNCCL\n"
STEPS = "epoch 1 step 10 loss 0.9\nepoch 2 step 20 loss 0.4\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"


def raised(error, source="main()", file="/home/u/gpu-work/train.py"):
    return f'Traceback (most recent call last):\n  File "{file}", line 3, in main\n    {source}\n{error}\n'


def in_jupyter(error, source):
    return (
        f"\x1b[31m{error.partition(':')[0]}\x1b[0m      Traceback (most recent call last)\nCell In[4], line 2\n"
        f"      1 model.cuda()\n----> 2 {source}\n\n{error}\n"
    )


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def interleaved(form, *outputs):
    ranks = (prefixed(form.format(rank), text).splitlines(keepends=True) for rank, text in enumerate(outputs))
    return "".join(itertools.chain(*itertools.zip_longest(*ranks, fillvalue="")))


def torchrun(rank):
    return (
        f"E0101 10:00:01.1 7 torch/api.py:8] failed (exitcode: 1) local_rank: {rank} (pid: 9) of binary: python\n"
        + raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + f"=====\ntrain.py FAILED\n-----\nRoot Cause (first observed failure):\n[0]:\n  time      : 2026\n"
        f"  host      : n1\n  rank      : {rank} (local_rank: {rank})\n  exitcode  : 1 (pid: 9)\n=====\n"
    )


def explained(log):
    return ranking.explain(reading.blocks(io.BytesIO(log.encode())))


def ids(log):
    return [match.cause.id for match in explained(log).causes]


FIRST_CAUSES = {
    "warning alone": (DLOPEN, "tf-cannot-dlopen"),
    "warning, and training on the CPU": (DLOPEN + STEPS, "tf-cannot-dlopen"),
    "warning, and an impatient user": (DLOPEN + STEPS + raised("KeyboardInterrupt"), "tf-cannot-dlopen"),
    "heavier warning": (OLD_DRIVER + raised(TWO_DEVICES), "tensors-on-two-devices"),
    "warning that settles a vague error": (
        OLD_DRIVER + raised("RuntimeError: No CUDA GPUs are available"),
        "driver-too-old",
    ),
    "plain error about a GPU": (OLD_DRIVER + raised("ValueError: fp16 needs a GPU"), "driver-too-old"),
    "plain error in a line about GPUs": (
        DLOPEN + raised("IndexError: list index out of range", "use(gpus[0])"),
        "tf-cannot-dlopen",
    ),
    "the same in Jupyter": (DLOPEN + in_jupyter("IndexError: out of range", "use(gpus[0])"), "tf-cannot-dlopen"),
    "plain error in the add-on that warned": (
        "WARNING: fastops failed: _ARRAY_API not found\n" + raised("NameError: f", file=f"{SITE}/fastops/a.py"),
        "numpy2-abi",
    ),
    "chain": (raised(ASSERT) + HANDLING + raised(TWO_DEVICES), "device-side-assert"),
    "bug in the handler": (raised(OOM) + HANDLING + raised("NameError: name 'log' is not defined"), "gpu-oom"),
    "chain from a handled KeyError": (raised("KeyError: 1") + HANDLING + raised(OOM), "gpu-oom"),
    "warned of, then raised": (f"WARNING: {OOM}\n" + STEPS + raised(OOM) + raised("KeyError: 1"), "gpu-oom"),
    "caught, then another": (raised(OOM) + STEPS + raised(TWO_DEVICES), "tensors-on-two-devices"),
    "script says done regardless": (STEPS + raised(OOM) + "Training complete\n", "gpu-oom"),
    "stdout comes last": (raised(OOM) + STEPS, "gpu-oom"),
    "torchrun names the rank": (
        interleaved("[rank{}]: ", raised(OOM), raised(TWO_DEVICES)) + torchrun(1),
        "tensors-on-two-devices",
    ),
    "plain error in a build": (
        "error: subprocess-exited-with-error\n" + prefixed("    ", OLD_DRIVER + raised("NameError: version")),
        "driver-too-old",
    ),
    "last words without a traceback": (
        OLD_DRIVER + STEPS + "an illegal memory access was encountered",
        "illegal-memory-access",
    ),
    "only the watchdog": (WATCHDOG + torchrun(0), "nccl-failure"),
    "pip's nested build": (
        "  error: subprocess-exited-with-error\n"
        + prefixed("      ", OLD_DRIVER + raised("RuntimeError: Failed to find C compiler."))
        + "ERROR: Failed building wheel for a\n",
        "c-compiler-missing",
    ),
}


@pytest.mark.parametrize("case", FIRST_CAUSES)
def test_first_cause(case):
    log, cause = FIRST_CAUSES[case]
    assert ids(log)[:1] == [cause]


@pytest.mark.parametrize(
    "error",
    [
        "KeyError: 'label'",
        "FileNotFoundError: [Errno 2] No such file or directory: 'a.csv'",
        "ModuleNotFoundError: No module named 'helpers'",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)",
        "json.decoder.JSONDecodeError: Expecting value",
    ],
)
@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "2026-03-01T10:00:00.1234567Z "])
def test_ordinary_bug_gets_no_diagnosis(error, prefix):
    for traceback in raised(error), in_jupyter(error, "main()"):
        log = prefixed(prefix, OLD_DRIVER + DLOPEN + NO_CUINIT + traceback)
        explanation = explained(log)
        assert (explanation.causes, explanation.last_error[:2]) == ([], (log.count("\n"), error))


@pytest.mark.parametrize("form", ["[rank{}]: ", "{}: ", "[1,{}]<stderr>:", "0: [rank{}]: ", "(Worker pid={}) "])
def test_rank_that_only_lost_its_peer_is_not_blamed(form):
    lost = raised("torch.distributed.DistBackendError: NCCL error: ncclRemoteError: remote process exited")
    assert ids(interleaved(form, lost, raised(OOM)))[0] == "gpu-oom"
    explanation = explained(interleaved(form, lost + WATCHDOG, raised("KeyError: 'label'")) + torchrun(0))
    assert (explanation.causes, explanation.last_error.text) == ([], "KeyError: 'label'")


@pytest.mark.parametrize(
    "log",
    [
        OLD_DRIVER + STEPS + "Training complete.\n",
        raised(OOM) + "halving the batch\n" + STEPS + "Done\n",
        NO_CUINIT + STEPS,
        NO_CUINIT + "ERROR: no route to the metrics server\n" + STEPS,
        DLOPEN + "===== 12 passed in 3.1s =====\n",
    ],
)
def test_healthy_log_gets_no_diagnosis(log):
    explanation = explained(log)
    assert (explanation.causes, explanation.last_error) == ([], None)
    assert explanation.unrelated


@pytest.mark.parametrize(
    "log",
    [
        OLD_DRIVER + raised("KeyError: 'label'", "x = batch['label'].to(device)"),
        OLD_DRIVER + raised("AttributeError: 'list' object has no attribute 'cuda'"),
        DLOPEN + raised("ValueError: bad rank", file=f"{SITE}/keras/src/backend/tensorflow/nn.py"),
        DLOPEN + "train.py: error: unrecognized arguments: --x\n",
        DLOPEN + "FAILED t.py::test_a - assert 1 == 2\n",
        NO_CUINIT + raised("RuntimeError: Dataset not found", file=f"{SITE}/torchvision/a.py"),
        prefixed("1: ", raised("KeyError: 'a'")) + "srun: error: n1: task 0: Killed\n",
        "Warning: Performing scalar indexing on task\nERROR: LoadError: UndefVarError: `x` not defined\n",
    ],
)
def test_other_shapes_of_an_ordinary_failure(log):
    explanation = explained(log)
    assert explanation.causes == []
    assert explanation.unrelated


def test_python_s_own_chain_after_a_warning():
    program = (
        "import warnings\nwarnings.warn('The NVIDIA driver on your system is too old')\n"
        "try: {}['a']\nexcept KeyError: int('x')"
    )
    log = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False).stderr
    assert ids(log.partition("Traceback")[0]) == ["driver-too-old"]
    assert ids(log) == []


def test_unknown_error_is_shown_with_the_doctor_command():
    error = "RuntimeError: can't reach https://me:hunter2secret@example.org/a"
    explanation = explained(raised(error, file=f"{SITE}/a/b.py") + torchrun(0))
    document, text = report.as_document(explanation), report.as_text(explanation)
    assert (document["causes"], document["last_error"]["line"]) == ([], 4)
    assert document["doctor"] == "accelenv doctor --deep --python /opt/envs/a/bin/python"
    assert document["doctor"] in text
    assert "RuntimeError: can't reach" in text
    assert "hunter2secret" not in text + json.dumps(document) + explanation.excerpt


def test_unknown_error_is_shown_beside_a_warning_that_may_explain_it():
    assert "fp16 needs a GPU" in report.as_text(explained(OLD_DRIVER + raised("ValueError: fp16 needs a GPU")))
    assert "is not known" not in report.as_text(explained(raised(OOM)))


@pytest.mark.parametrize("offset", [-60_000, -40, 40])
def test_last_error_far_from_both_ends(offset):
    filler = "loading shard of the data set\n" * 80_000
    before = (OLD_DRIVER + filler)[: reading.BLOCK + offset] + "\n" + raised("KeyError: 'a'")
    explanation = explained(before + filler)
    assert (explanation.causes, explanation.last_error.line) == ([], before.count("\n"))
    assert len(explanation.excerpt) < 40_000


@pytest.mark.parametrize("unit", [raised("KeyError: 'a'"), "ValueError: on one line "])
@pytest.mark.lengthy
def test_memory_does_not_grow_with_the_log(unit):
    block = unit.encode() * (100_000 // len(unit))

    def peak(count):
        tracemalloc.start()
        try:
            assert ranking.explain(block + b" " for _ in range(count)).last_error
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(25) < peak(3) + 1_000_000
