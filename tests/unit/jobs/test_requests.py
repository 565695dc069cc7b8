"""From flags and profiles to directives."""

import codecs
import re

import pytest

from accelenv.base import units
from accelenv.base.errors import BadInput
from accelenv.hardware.gpus import AMD, NVIDIA, Gpus, NvidiaDriver, PciGpu
from accelenv.jobs.step.device_check import obstacle
from support.jobs import rendered
from support.locks import SHIPPED
from support.machines import intel, nvidia

REQUEST = {"target": "cuda", "gpus": 2, "nodes": 3, "cpus": 8, "memory": "16G", "time": "1d2h", "queue": "gpu"}
PROFILE = """format = 1
[profiles.big]  # für die A100
scheduler = "slurm"
target = "cuda13"
partition = "gpu"
account = 1234
gpu-resource = "gpu:a100"
time = 01:30:00
modules = ["module purge", "gcc/12"]
directives = "#SBATCH --qos=short"
offline = true
"""


def directives(script):
    return re.findall(r"^#(?:SBATCH|PBS) (.*)", script, re.MULTILINE)


@pytest.mark.parametrize(
    ("seconds", "texts"),
    [
        (1200, ["20m", "20 min", "00:20:00", "0-00:20", "1200s", " 20M "]),
        (5400, ["1h30m", "1.5h", "1h 30min", "1:30:00", "90 minutes"]),
        (129_600, ["1-12", "1-12:00:00", "36:00:00", "1d12h", "1.5 days"]),
    ],
)
def test_times(seconds, texts):
    assert {units.seconds(text) for text in texts} == {seconds}


def test_sizes():
    assert {units.mebibytes(text) for text in ("16G", "16gb", "16 GiB", "16Gi", "16384M", "16777216kb")} == {16384}
    assert [units.mebibytes(text) for text in ("1.5G", "1T", "1k")] == [1536, 1024**2, 1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"time": "20"}, "Write 20m or 20s"),
        ({"time": "1:30"}, "Write 1h30m or 1m30s"),
        *(({"time": text}, "not a time") for text in ("", "0m", "1h30", "-5m", "2y", "400d", "1,5h", "1 " * 9000)),
        ({"memory": "16"}, "Write 16G or 16M"),
        *(({"memory": text}, "not a size") for text in ("0G", "1,5G", "lots", "16G\n#SBATCH -x")),
        *(({"array": text}, "not an array") for text in ("", "5-1", "0-9:0", "0-9%0", "a")),
        ({"array": "0-9999999"}, "at most 100,000"),
        *(({key: "a\n#SBATCH -x"}, "directive") for key in ("queue", "account", "constraint", "gpu_resource")),
        *(({"queue": text}, "directive") for text in ("a --exclusive", "-x", "a#b", "$q", "a\n")),
        *(({"name": text}, "job's name") for text in ("a b", "%j", "../a", "a\n", "")),
        ({"directives": ["--qos=a\ntouch made"]}, "not one directive"),
        ({"modules": ["gcc; touch made"]}, "not a module"),
        ({"env": ["TOKEN=secret"]}, "only a variable's name"),
        ({"nodes": 0}, "--nodes can't be 0"),
        ({"target": "cpu", "gpus": 1}, "leave the GPUs idle"),
        ({"target": "mps"}, "Jobs run on Linux"),
        ({"target": "xpu", "backend": "jax"}, "only on the CPU"),
        ({"resume": True}, "--time"),
        ({"resume": True, "time": "1m", "save_time": "2m"}, "no time to train"),
        ({"command": ["x" * 200_000]}, "over 100 KB"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusals(settings, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        rendered("slurm", **settings)


@pytest.mark.parametrize(
    ("scheduler", "constraint", "expected"),
    [
        (
            "slurm",
            "a100|h100",
            "--nodes=3;--gres=gpu:2;--cpus-per-task=8;--mem=16G;--time=26:00:00;--partition=gpu;--constraint=a100|h100;--array=0-4:2%2",
        ),
        (
            "pbs",
            "model=a100",
            "-l select=3:ncpus=8:ngpus=2:mem=16gb:model=a100;-l place=scatter;-l walltime=26:00:00;-q gpu;-J 0-4:2%2",
        ),
        ("torque", "a100", "-l nodes=3:ppn=8:gpus=2:a100;-l mem=48gb;-l walltime=26:00:00;-q gpu;-t 0,2,4%2"),
    ],
)
def test_directives(scheduler, constraint, expected):
    assert set(directives(rendered(scheduler, **REQUEST, constraint=constraint, array="0-5:2%2"))) >= set(
        expected.split(";")
    )


def test_a_site_without_a_gpu_resource_still_checks_the_device():
    script = rendered("torque", target="xpu", gpu_resource="", constraint="gpu", cpus=2)
    assert "-l nodes=1:ppn=2:gpu" in directives(script)
    assert "step --gpus=1 " in script


def test_auto_follows_the_gpus_that_were_asked_for(shipped):
    arguments = ["submit", "--scheduler=slurm", "--dry-run"]
    assert "/envs/cpu-" in shipped(*arguments, "--", "true").stdout
    assert re.search("/(envs|images)/(cuda|xpu)-", shipped(*arguments, "--gpus=1", "--", "true").stdout)


@pytest.mark.parametrize("command", [["torchrun", "a.py"], ["python", "-m", "torch.distributed.run", "a.py"]])
def test_a_launcher_is_not_launched_twice(command):
    assert "--processes" not in rendered("slurm", command, target="cuda", gpus=2)
    assert "--processes=2" in rendered("slurm", ["python", "a.py"], target="cuda", gpus=2)


@pytest.mark.parametrize(
    "content",
    [
        PROFILE.encode(),
        codecs.BOM_UTF8 + PROFILE.replace("\n", "\r\n").encode(),
        PROFILE.encode("latin-1"),
    ],
    ids=["plain", "windows", "latin-1"],
)
def test_profile_under_variables_and_flags(shipped, tmp_path, content):
    (tmp_path / "profiles.toml").write_bytes(content)
    variables = {
        "ACCELENV_PROFILES": tmp_path / "profiles.toml",
        "ACCELENV_QUEUE": "other",
        "ACCELENV_ACCOUNT": "loses",
    }
    flags = ["--profile=big", "--account=wins", "--module=git", "--dry-run", "--scheduler=kubernetes"]
    assert "no modules" in shipped.refuses("submit", *flags, "--", "true", variables=variables, status=2)
    script = shipped("submit", "cpu", *flags[:-1], "--", "true", variables=variables).stdout
    assert {"--partition=other", "--account=wins", "--time=01:30:00", "--qos=short"} <= set(directives(script))
    assert "module purge || exit\nmodule load gcc/12 || exit\nmodule load git || exit\n" in script
    assert "HF_HUB_OFFLINE=1" in script


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[profiles.other]", "It has other"),
        ("[big]", "outside a profile"),
        ("[profiles.big]\nqeue = 'a'", "Did you mean queue?"),
        ("[profiles.big]\ngpus = true", "a whole number"),
        ("[profiles.big]\ntime = 20", "has no unit"),
        ("[profiles.big]\nscheduler = 'lsf'", "not a scheduler"),
        ("[profiles.big", "not valid TOML"),
        ("format = 2", "upgrade accelenv"),
    ],
)
def test_bad_profile(shipped, tmp_path, text, words):
    (tmp_path / "profiles.toml").write_text(text)
    variables = {"ACCELENV_PROFILES": tmp_path / "profiles.toml"}
    assert words in shipped.refuses("submit", "--profile=big", "--dry-run", "--", "true", variables=variables, status=2)


@pytest.mark.parametrize(("flags", "words"), [([], "no scheduler here"), (["--scheduler=pbs"], "qsub is not on PATH")])
def test_absent_scheduler(shipped, tmp_path, flags, words):
    assert words in shipped.refuses("submit", *flags, "--", "true", variables={"PATH": tmp_path}, status=3)


GRANTED = {"SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize(
    ("target", "gpus", "environ", "words"),
    [
        ("cuda", Gpus(), {}, "no GPU was granted"),
        ("cuda", nvidia(visible=""), {"CUDA_VISIBLE_DEVICES": ""}, "no GPU was granted"),
        ("cuda", nvidia(visible="NoDevFiles"), {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, "no GPU was granted"),
        ("cuda", Gpus([PciGpu(NVIDIA, 1)], NvidiaDriver("570.1")), {}, "no GPU was granted"),
        ("cuda", Gpus(), GRANTED, "granted a GPU, but this node has no NVIDIA driver"),
        ("cuda", Gpus([PciGpu(NVIDIA, 0x2330)]), GRANTED, "not the driver's libraries"),
        ("cuda", intel(0x0BD5), {}, "Submit the xpu target"),
        ("cuda", Gpus([PciGpu(AMD, 1)]), GRANTED, "this node's GPU is AMD's"),
        ("xpu", nvidia(), GRANTED, "Submit the cuda target"),
        ("cuda13", nvidia(driver="535.1", count=2), GRANTED, "too old"),
        ("cuda", nvidia(count=4, visible="0"), GRANTED, "was granted 1"),
        ("cuda", nvidia(count=2), {}, None),
        ("xpu", intel(0x0BD5), {}, None),
    ],
)
def test_device_check_on_constructed_nodes(target, gpus, environ, words):
    found = obstacle(SHIPPED.targets[target], gpus, 2, environ)
    assert (words in f"{found.problem} {found.remedy}") if words else found is None
