"""`explain`, on constructed logs around the libraries' own messages."""

import bz2
import gzip
import io
import json
import lzma
import re
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelenv.diagnosis.causes import catalogue, contexts
from accelenv.diagnosis.explain import ranking, reading
from accelenv.diagnosis.explain.phrases import Phrase
from support.command import Accelenv, bare_variables

ROOT = Path(__file__).parents[3]
DLOPEN = "W gpu_device.cc:2342] Cannot dlopen some GPU libraries. Please make sure the missing libraries are installed"
HOST_OOM = "OOM when allocating tensor with shape[8] and type float on /job:localhost/device:CPU:0 by allocator cpu"
TWO_DEVICES = (
    "RuntimeError: Expected all tensors to be on the same device, but got index is on cpu, different from others"
)

LOGS = {
    TWO_DEVICES: "tensors-on-two-devices",
    "Input type (MPSFloatType) and weight type (torch.FloatTensor) should be the same": "input-vs-weight-type",
    "NVIDIA A100 with CUDA capability sm_80 is not compatible with the current PyTorch": "gpu-too-new",
    "Tesla K80 with CUDA capability sm_37 is not compatible with the current PyTorch": "gpu-too-old",
    "RuntimeError: CUDA error: no kernel image is available for execution on the device": "gpu-too-new gpu-too-old",
    "GPU0 which is of cuda capability 5.2.\nno kernel image is available for execution": "gpu-too-old gpu-too-new",
    f"{DLOPEN}\nEpoch 1/3\n{HOST_OOM}": "tf-cannot-dlopen cpu-oom",
    HOST_OOM.replace("CPU:0 by allocator cpu", "GPU:0 by allocator GPU_0_bfc"): "gpu-oom",
    "srun: job 7 queued\nRuntimeError: No CUDA GPUs are available": "job-without-gpu cuda-visible-devices no-driver",
    "PBS: job killed: walltime 3625 exceeded limit 3600\njob.sh: line 9: 311 Killed": "walltime-exceeded cpu-oom",
    "step 40\nKilled\n": "cpu-oom",
    "File \"keras/src/backend/__init__.py\"\nModuleNotFoundError: No module named 'jax'": "keras-backend-missing",
    "ModuleNotFoundError: No module named 'jax'": "",
    "RuntimeError: mat1 and mat2 shapes cannot be multiplied, on cuda:0": "",
    "Could not find cuda drivers on your machine\nCreated device /job:localhost/device:GPU:0 with 6 MB": "",
    "Could not load dynamic library 'libnvinfer.so.7': cannot open shared object file": "",
    # The source around a failure names errors that didn't happen.
    """    291     raise AssertionError("Torch not compiled with CUDA enabled")
--> 298 torch._C._cuda_init()
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
RuntimeError: The NVIDIA driver on your system is too old (found version 11040).""": "driver-too-old",
}


def explained(content):
    return ranking.explain(reading.blocks(io.BytesIO(content.encode() if isinstance(content, str) else content)))


def ids(content):
    return " ".join(match.cause.id for match in explained(content).causes)


def each_line(form, width=None):
    def save(text):
        lines = text.splitlines()
        lines = [part for line in lines for part in textwrap.wrap(line, width)] if width else lines
        return "".join(form.replace("{}", line) + "\n" for line in lines)

    return save


def notebook(text):
    cell = {"source": ["# last time: CUDA out of memory"], "outputs": [{"ename": "E", "traceback": text.splitlines()}]}
    return json.dumps({"cells": [cell]}, indent=1)


SAVED = {
    "as it is": str,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 appended": lambda text: b"start\n" + text.encode("utf-16-le"),
    "invalid bytes": lambda text: b"\xff\xc3(\n" + text.encode() + b"\n\x80",
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip, cut short": lambda text: gzip.compress(text.encode() + b"\n")[:-6],
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "colours": lambda text: re.sub(r"\w+", lambda word: f"\x1b[1;31m{word[0]}\x1b[0m", text),
    "colours in the journal": lambda text: re.sub(r"\w+", lambda word: f"#033[31m{word[0]}#033[0m", text),
    "progress bar": lambda text: " 45%|████▌   | 9/20 [00:01<00:02]\r" * 50 + "\n" + text,
    "notebook": notebook,
    "Docker's JSON": lambda text: "".join(
        json.dumps({"log": f"{line}\n", "stream": "stderr"}) + "\n" for line in text.splitlines()
    ),
    "GitHub": each_line("test\tRun\t2026-03-01T10:00:00.1234567Z {}"),
    "journal": each_line("Mar  1 10:00:00 node1 python[77]: {}"),
}
WRAPPED = {
    "mid-word": lambda text: "\n".join(text[start : start + 23] for start in range(0, len(text), 23)),
    "box": each_line("│ {} │", 30),
    "CI": each_line("2026-03-01T10:00:00.1234567Z {}", 30),
    "journal": each_line("Mar 11 10:00:00 node1 python[77]: {}", 30),
    "rank": each_line("1: [rank1]: {}", 30),
    "compose": each_line("trainer-1  | {}", 30),
}


@pytest.mark.parametrize("form", SAVED)
def test_log_gives_its_causes_however_it_was_saved(form):
    assert {log: ids(SAVED[form](log)) for log in LOGS} == LOGS


@pytest.mark.parametrize("form", WRAPPED)
def test_wrapped_lines(form):
    plain = {log: causes for log, causes in LOGS.items() if "raise" not in log and "Killed\n" not in log}
    assert {log: ids(WRAPPED[form](log)) for log in plain} == plain


@pytest.mark.lengthy
@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.integers(-len(TWO_DEVICES) - 8, 8), st.sampled_from(["step 1 loss 2\n", "step 1 loss 2 "]))
def test_message_is_found_across_blocks(offset, filler):
    before = (filler * reading.BLOCK)[: reading.BLOCK + offset]
    (match,) = explained(before + TWO_DEVICES + filler * 9).causes
    assert match.sighting.line == before.count("\n") + 1
    assert "Expected all tensors" in match.sighting.text


def test_command(tmp_path):
    accelenv = Accelenv(bare_variables(tmp_path))
    output = accelenv(
        "explain", stdin=f"oneDNN custom operations are on\n[bold]\x1b]0;title\x07\x9b{TWO_DEVICES}"
    ).stdout
    assert "line 2:" in output
    assert "Harmless:\n  line 1" in output
    assert not re.search("[\x1b\x07\x9b]", output)
    assert "accelenv doctor" in accelenv("explain", stdin="No CUDA GPUs are available").stdout.splitlines()[0]
    assert json.loads(accelenv("explain", "--json").stdout)["causes"] == []
    (tmp_path / "bad.gz").write_bytes(gzip.compress(b"text" * 99)[:-8] + b"\xff" * 8)
    for path, problem in [
        (tmp_path / "absent", "No such file"),
        (tmp_path, "directory"),
        (tmp_path / "bad.gz", "damaged"),
    ]:
        assert problem in accelenv.refuses("explain", path, status=2)


def test_catalogue_is_whole():
    for cause in catalogue().values():
        assert cause.is_harmless or cause.fix
        assert set(cause.root_of) <= set(catalogue())
        for first, *others in (sign.split(" & ") for sign in cause.signs):
            assert first[0] not in "!@"
            for term in (first, *(each.removeprefix("!") for each in others)):
                phrases = contexts()[term[1:]] if term.startswith("@") else [term]
                assert not any(Phrase(each).pattern.search(b"") for each in phrases)
    sources = " ".join(
        path.read_text()
        for folder in ("diagnosis/doctor", "hardware")
        for path in (ROOT / "src/accelenv" / folder).rglob("*.py")
    )
    assert set(re.findall(r'(?:Finding\(\s*|id=)"([a-z0-9-]+)"', sources)) <= set(catalogue())
    sources += (ROOT / "src/accelenv/diagnosis/remedies.py").read_text()
    assert all(cause.signs or f'"{cause.id}"' in sources for cause in catalogue().values())
