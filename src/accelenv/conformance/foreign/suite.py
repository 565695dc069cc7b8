"""Describing someone else's environment to the suite, and running it there."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelenv.base import progress, resources
from accelenv.base.messages import some_of
from accelenv.conformance import runner, subject
from accelenv.conformance.foreign import inspection
from accelenv.conformance.foreign.choice import DeviceChoice
from accelenv.conformance.foreign.survey import Survey, numbers
from accelenv.conformance.result import Result, Unlocked
from accelenv.hardware import accelerators
from accelenv.hardware import device as devices
from accelenv.hardware.device import Device
from accelenv.hardware.gpus import Gpus
from accelenv.runtimes.stage import Stage
from accelenv.simulation.session import Simulation


def files_for_an_image() -> dict[str, str]:
    guest, host = resources.GUEST_PACKAGE, resources.HOST_PACKAGE
    sources = {f"guest/accelenv_guest/{path.relative_to(guest)}": path for path in guest.rglob("*.py")}
    sources |= {f"host/accelenv/{name}": host / name for name in inspection.FILES_FOR_AN_IMAGE}
    return {name: path.read_text(encoding="utf-8") for name, path in sources.items()}


def run_suite(
    stage: Stage,
    survey: Survey,
    choice: DeviceChoice,
    gpus: Gpus,
    *,
    scratch: Path,
    environ: Mapping[str, str],
    static: bool,
    simulate: bool,
    pytest_arguments: Sequence[str],
    image: str | None = None,
) -> Result:
    """`scratch` is from `runner.workplace`, `environ` is accelenv's own, and `image` is the image's id."""
    started, target = time.monotonic(), choice.target
    with progress.step("inspecting the environment's files"):
        found = inspection.inspect(stage, survey, target.backends)
    variables, on_cpu = _variables(stage, survey, choice, gpus, simulate)
    described: dict[str, Any] = _describe(survey, choice, gpus, simulate) | {
        "target": "the image" if image else "the environment",
        "inspection": found,
        "cpu_variables": subject.changes(variables, on_cpu),
        "python": stage.python,
        "launcher": stage.launcher,
    }
    if simulate:
        variables = Simulation(target.device).variables(variables, Path(stage.folder, "guest/accelenv_guest"))
    before = stage.environ if stage.launcher else runner.variables_of_pytest(environ, scratch)
    described |= {"variables": subject.changes(before, variables), "static": static}
    checks, complete = runner.run_pytest(described, scratch, environ, pytest_arguments)
    unchecked = [*choice.unchecked, *_left_out(stage, survey, target.backends)]
    if not (static or simulate):
        unchecked += _overridden_choices(stage.environ if image else environ, variables, survey.versions)
    unlocked = Unlocked(
        target, survey.platform, described["versions"], survey.executable, choice.reason, image, unchecked
    )
    return Result(unlocked, checks, complete, round(time.monotonic() - started, 1), target if simulate else None)


def _describe(survey: Survey, choice: DeviceChoice, gpus: Gpus, simulate: bool) -> dict[str, Any]:
    target, versions = choice.target, survey.versions
    left_out = set(survey.frameworks) - set(target.backends)
    if "torch" not in target.backends:
        left_out |= {"torchvision", "intel-extension-for-pytorch"}
    versions = {name: version for name, version in versions.items() if name not in left_out}
    # The frameworks must have code for this machine's GPU. Among different GPUs, only CUDA knows which it will take.
    capabilities = set(accelerators.of(target).capabilities(gpus))
    cuda = target.cuda and target.cuda._replace(architectures=list(capabilities) if len(capabilities) == 1 else [])
    return {
        "foreign": True,
        "fitted": True,  # the checks adapt to its versions
        "device": "cpu" if simulate else target.device,
        "simulated": target.device if simulate else None,
        "borrowed": False,
        "backends": target.backends,
        "on_device": [] if simulate else target.on_device,
        "left_out": sorted(left_out & set(survey.versions)),
        "builds": {name: survey.built_for(name) for name in target.backends},
        "cuda_majors": {name: survey.cuda_major(name) for name in target.backends},
        "extensions": ["intel_extension_for_pytorch"] if "intel-extension-for-pytorch" in versions else [],
        "cuda": cuda and cuda._asdict(),
        "cuda_describes_torch": False,
        "known_gaps": {},  # it is held to this machine's GPU, so nothing is excused
        "prefix": survey.prefix,
        "versions": {"python": survey.version, **versions},
        "distributions": versions,
        "locked_gpu_packages": [],
        "direct": {},
    }


def _variables(
    stage: Stage, survey: Survey, choice: DeviceChoice, gpus: Gpus, simulate: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the probes' variables, and those with which they must stay on the CPU."""
    target, folder, accelerator = choice.target, stage.folder, accelerators.of(choice.target)
    plain = {**accelerator.default_variables(Path(folder)), **stage.environ, **runner.FEW_THREADS}
    plain |= {
        "PATH": _joined(posixpath.dirname(survey.executable), plain.get("PATH") or os.defpath),
        "PYTHONPATH": _joined(f"{folder}/guest", plain.get("PYTHONPATH")),
        "KERAS_BACKEND": _keras_backend(survey, target.backends),
        # Whatever the frameworks write goes to the scratch folder.
        "KERAS_HOME": f"{folder}/keras",
        "TMPDIR": folder,
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
    }
    if survey.is_conda:
        plain["CONDA_PREFIX"] = survey.prefix
    if all(module["has_bytecode"] for module in survey.modules.values()):
        plain["PYTHONDONTWRITEBYTECODE"] = "1"
    else:  # as after uv or pixi. Every probe would compile the frameworks again, so they share a cache elsewhere
        plain.pop("PYTHONDONTWRITEBYTECODE", None)
        plain["PYTHONPYCACHEPREFIX"] = f"{folder}/bytecode"

    on_cpu = plain | devices.variables(Device("cpu"), target, gpus, stage.environ)
    for each in accelerators.gpu_kinds():  # the build is for any of them, whichever device is tested
        if each.kind in map(survey.built_for, target.backends):
            on_cpu |= each.hiding_variables
            if each.hiding_startup:
                hiding = f"{folder}/guest/accelenv_guest/{each.hiding_startup}"
                on_cpu["PYTHONPATH"] = _joined(hiding, plain["PYTHONPATH"])
    if simulate:
        return plain | {"JAX_PLATFORMS": "cpu"}, on_cpu
    if target.device == "cpu":
        return on_cpu, on_cpu
    # A container sees only the chosen GPU, so inside it needs no number.
    device = Device(target.device) if stage.launcher else choice.device
    return plain | devices.variables(device, target, gpus, stage.environ), on_cpu


def _keras_backend(survey: Survey, frameworks: Sequence[str]) -> str:
    return "tensorflow" if () < numbers(survey.versions.get("keras", "")) < (3,) else frameworks[0]


def _joined(first: str, rest: str | None) -> str:
    return f"{first}:{rest}" if rest else first


def _left_out(stage: Stage, survey: Survey, frameworks: Sequence[str]) -> list[str]:
    lines = [f"{name} wasn't checked, as --frameworks asks" for name in survey.frameworks if name not in frameworks]
    if survey.activation_scripts and stage.environ.get("CONDA_PREFIX") != survey.prefix:
        lines.append(
            f"conda's activation scripts ({some_of(survey.activation_scripts, 3)}) weren't run, since they can write "
            "in the environment" + ("" if stage.launcher else ". If it needs them, activate it first")
        )
    return lines


def _overridden_choices(theirs: Mapping[str, str], ours: Mapping[str, str], installed: Collection[str]) -> list[str]:
    """Name the variables that keep the user's own programs on the CPU, though the checks ran on the GPU."""
    return [
        f"{name}={theirs[name]} was overridden for the checks. Until you unset it, {package} stays on the CPU"
        for name, package in (("JAX_PLATFORMS", "jax"), ("KERAS_TORCH_DEVICE", "keras"))
        if package in installed and theirs.get(name, "").startswith("cpu") and not ours[name].startswith("cpu")
    ]


def why_not_simulable(stage: Stage, survey: Survey, frameworks: Sequence[str]) -> str | None:
    if "torch" not in frameworks:
        return "only torch is simulated, and it has none to check"
    script = "guest/accelenv_guest/simulator/versions.py"
    result = stage.ask(script, survey.versions["torch"], survey.version, timeout=60)
    return result.answer["obstacle"] if result.answer else f"its versions couldn't be checked:\n{result.log}"
