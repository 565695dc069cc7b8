"""A Julia project's manifest, against constructed machines."""

import json

import pytest

from accelenv.diagnosis.doctor import collect
from accelenv.diagnosis.doctor.diagnosis import diagnose
from accelenv.diagnosis.doctor.facts import JuliaProject
from support.command import Accelenv, bare_variables
from support.facts import card, machine
from support.locks import SHIPPED

FORMAT_1 = '[[CUDA]]\ndeps = ["Adapt"]\nversion = "3.5.0"\n\n[[Flux]]\nversion = "0.12.8"\n\n[[Dates]]\nuuid = "a"\n'
FORMAT_2 = 'julia_version = "1.7.0"\nmanifest_format = "2.0"\n\n' + FORMAT_1.replace("[[", "[[deps.")


def diagnosis(gpus, project):
    return diagnose(machine(gpus)._replace(julia=project), SHIPPED.targets.values())


@pytest.mark.parametrize("text", [FORMAT_1, FORMAT_2, "\ufeff" + FORMAT_2.replace("\n", "\r\n")])
@pytest.mark.parametrize("name", ["Manifest.toml", "JuliaManifest.toml", "Manifest-v1.11.toml"])
def test_manifest_is_read_from_a_folder_below(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert collect.julia_project(tmp_path / "src").versions == {"CUDA": "3.5.0", "Flux": "0.12.8"}


def test_damaged_manifest_is_said_to_be_unchecked(tmp_path):
    (tmp_path / "Manifest.toml").write_text("[[CUDA")
    (finding,) = diagnosis(None, collect.julia_project(tmp_path)).findings
    assert (finding.severity, "wasn't checked" in finding.evidence) == ("warning", True)


@pytest.mark.parametrize(
    ("gpus", "versions", "cause", "device", "advice"),
    [
        (card("V100", "470.82"), {"CUDA": "5.9.0"}, "driver-too-old", "fails", 'version="5.8"'),
        (card("V100", "470.82"), {"CUDA": "5.8.5"}, None, "cuda", ""),
        (card("H100", "580.65"), {"CUDA": "5.8.2"}, "julia-cuda-runtime", "fails", 'version="5.9"'),
        (card("H100", "580.65"), {"CUDA": "5.8.3"}, None, "cuda", ""),
        (card("H100"), {"CUDA": "3.13.1", "Flux": "0.13.4"}, "gpu-too-new", "fails", 'name="Flux"'),
        (card("RTX 5090"), {"CUDA": "5.6.1"}, "gpu-too-new", "fails", 'version="5.9"'),
        (card("V100", "580.65"), {"CUDA": "5.9.0"}, "julia-cuda-runtime", "cuda", "set_runtime_version!"),
        (card("V100", "580.65"), {"CUDA": "6.2.0"}, None, "cuda", ""),
        (card("H100"), {"CUDA": "5.9.0", "Flux": "0.16.5"}, "extension-without-gpu-build", "cuda", '["cuDNN"]'),
        (card("H100"), {"CUDA": "4.4.0", "Flux": "0.13.17"}, None, "cuda", ""),
        (None, {"CUDA": "3.5.0", "Flux": "0.16.5"}, None, "cpu", ""),
    ],
)
def test_versions_against_the_driver_and_card(gpus, versions, cause, device, advice):
    found = diagnosis(gpus, JuliaProject("Manifest.toml", versions))
    assert [(each.framework, each.device, each.evidence) for each in found.verdicts] == [("CUDA.jl", device, "static")]
    of_julia = [each for each in found.findings if "static" in each.evidence]
    assert [each.id for each in of_julia] == ([cause] if cause else [])
    assert all(advice in each.fix + each.without_root for each in of_julia)


def test_command_finds_the_project_and_saves_it(tmp_path):
    (tmp_path / "Manifest.toml").write_text(FORMAT_2)
    accelenv = Accelenv(bare_variables(tmp_path / "home"))
    accelenv("doctor", "--save", "facts.json", cwd=tmp_path)
    saved = json.loads(accelenv("doctor", "--from", tmp_path / "facts.json", "--json").stdout)
    assert (saved["verdict"][-1]["framework"], saved["verdict"][-1]["version"]) == ("CUDA.jl", "3.5.0")
