"""`--shapes-only`, and the advice to use it."""

import json
import resource
from pathlib import Path

import pytest

from support.command import snapshot

PROGRAMS = Path(__file__).with_name("without_values")
TINY_TENSORS_ONLY = {"ACCELENV_SMALL_BYTES": 64}
slow = pytest.mark.slow


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("real")


@pytest.mark.parametrize("target", ["cpu", pytest.param("oldest", marks=slow)])
def test_a_large_model_runs_and_changes_no_file(accelenv, python_of, target, tmp_path):
    write(tmp_path, "old/model.pt", "old/log.txt", "wiped/model.pt")
    for name in ("link.pt", "second-link.pt"):
        (tmp_path / name).symlink_to("old/model.pt")
    before = snapshot(tmp_path)
    options = "--python", python_of(target), "--shapes-only", "--json"
    finished = accelenv("simulate", *options, PROGRAMS / "behaviour.py", cwd=tmp_path)
    assert snapshot(tmp_path) == {**before, "prepared.txt": b"real"}
    assert not (tmp_path / "new").exists()
    report = json.loads(finished.stdout)
    assert (report["verdict"], report["faults"]) == ("shapes-only", [])
    assert report["peak_bytes"]["cuda:0"] > 120e9
    assert "no fault" not in finished.stderr
    assumed = {(each["kind"], each["at"]["code"].partition("(")[0]) for each in report["shapes_only"]["assumed"]}
    assert {("branch", "assert torch.isfinite"), ("shape", "assert len"), ("number", "print")} <= assumed
    assert str(tmp_path / "old/model.pt") in report["shapes_only"]["withheld_files"]


def test_a_bad_label_is_still_found(simulate):
    source = "nn.functional.cross_entropy(torch.rand(2, 10**6, device='cuda'), torch.tensor([0, 10**6]).cuda())"
    assert "Label 1000000 is outside" in simulate(source, "--shapes-only", status=1).stderr


def test_a_run_with_values_names_the_flag(accelenv, python, tmp_path):
    (tmp_path / "train.py").write_text("import torch; torch.nn.Linear(10**5, 10**5).cuda()")

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (20 << 30, 20 << 30))

    refusal = accelenv.refuses("simulate", "--python", python, "train.py", status=3, cwd=tmp_path, preexec_fn=limit)
    assert "more memory than this machine has" in refusal
    assert "--shapes-only" in refusal


def peaks_in(output):
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


@slow
def test_peaks_equal_those_with_values(accelenv, python, libraries):
    command = "simulate", "--python", python
    program, variables = PROGRAMS / "small_models.py", libraries | TINY_TENSORS_ONLY
    with_values = peaks_in(accelenv(*command, program, variables=variables).stdout)
    without = peaks_in(accelenv(*command, "--shapes-only", program, variables=variables).stdout)
    assert len(with_values) == 20
    assert without == pytest.approx(with_values, rel=0.01)


@slow
@pytest.mark.parametrize("target", ["cpu", "oldest"])
def test_one_rank_stands_for_all(accelenv, python_of, target):
    def run(options, launch, width):
        launcher = "-m", "torch.distributed.run", *launch.split()
        command = "simulate", "--python", python_of(target), "--json", *options, *launcher
        return accelenv(*command, PROGRAMS / "sharded.py", width, variables=TINY_TENSORS_ONLY)

    two = "--standalone --nproc-per-node 2"
    alone, together = run(["--shapes-only"], two, 256), run([], two, 256)
    assert peaks_in(alone.stderr) == pytest.approx(peaks_in(together.stderr), rel=0.01)
    many = run(["--shapes-only"], "--nnodes 8 --nproc-per-node 8", 32768)
    assert json.loads(many.stdout)["shapes_only"]["ranks"] == 64
    assert peaks_in(many.stderr)["fsdp2"] < peaks_in(many.stderr)["ddp"] / 2


@slow
def test_a_pipeline_is_refused(accelenv, python, tmp_path):
    source = "import torch, torch.distributed as d; d.init_process_group('nccl'); d.send(torch.ones(1).cuda(), 1)"
    (tmp_path / "train.py").write_text(source)
    command = "simulate", "--python", python, "--shapes-only", "torchrun", "--nproc-per-node=2", "train.py"
    assert "runs only the first rank" in accelenv(*command, status=3, cwd=tmp_path).stderr


@slow
def test_libraries_save_and_upload_nothing(accelenv, python, libraries, tmp_path):
    write(tmp_path, "run/model.safetensors", "run/model-00001-of-00002.safetensors", "run/checkpoint-0/optimizer.pt")
    before = snapshot(tmp_path)
    command = "simulate", "--python", python, "--shapes-only", "--json", PROGRAMS / "with_libraries.py"
    report = json.loads(accelenv(*command, variables=libraries, cwd=tmp_path, status=3).stdout)
    assert "an upload to the Hugging Face Hub" in report["cannot_simulate"]
    assert snapshot(tmp_path) == before
