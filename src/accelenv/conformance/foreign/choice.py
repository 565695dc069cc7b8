"""On which device someone else's environment is tested. These are pure rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelenv.base.errors import BadInput, CheckFailed, MachineCannot
from accelenv.conformance.foreign.survey import Survey
from accelenv.hardware import accelerators, fit
from accelenv.hardware.device import Device
from accelenv.hardware.gpus import AMD, Gpus
from accelenv.knowledge.cuda import USUAL_CUDA, Cuda
from accelenv.model.targets import Target


class DeviceChoice(NamedTuple):
    device: Device
    reason: str
    target: Target  # what the environment is held to, as if it were one of ours
    gpus: Gpus  # the machine that it was chosen for
    unchecked: Sequence[str] = ()  # what this choice leaves out, and the user should know


def choose(
    name: str,
    survey: Survey,
    frameworks: Sequence[str],
    asked: Device | None,
    gpus: Gpus,
    *,
    static: bool = False,
    simulate: bool = False,
) -> DeviceChoice:
    """Without `asked`, the machine decides and not the packages, so that a CPU build beside a GPU fails."""

    def target(kind: str) -> Target:
        return _as_target(name, survey, frameworks, kind, simulate)

    if simulate:
        device, reason = asked or Device("cuda"), "simulated"
        if device.kind == "cpu" or device.number:
            raise BadInput("--simulate needs a kind of GPU.", "Give --device cuda, xpu or mps, or leave it out.")
        return DeviceChoice(device, reason, target(device.kind), gpus)
    if asked:
        device, reason = asked, "as --device asks"
    else:
        kinds = (each.kind for each in accelerators.gpu_kinds() if each.is_worth_trying(gpus))
        kind = next((each for each in kinds if target(each).on_device and _is_there(target(each), survey, gpus)), "cpu")
        device = Device(kind)
        reason = "because this machine has " + ("no GPU that the suite can use" if kind == "cpu" else "such a GPU")
    chosen = target(device.kind)
    if not static:
        _require_device(chosen, survey, gpus)
    if not chosen.on_device:
        raise CheckFailed(f"On {device.kind} the suite checks only torch, and {name} has none.", "Give `--device cpu`.")
    return DeviceChoice(device, reason, chosen, gpus, _unchecked(chosen, survey, gpus, was_asked=bool(asked)))


def _as_target(name: str, survey: Survey, frameworks: Sequence[str], kind: str, simulate: bool) -> Target:
    # TensorFlow and JAX have builds of their own only for CUDA, and only torch is simulated.
    on_device = [each for each in frameworks if each == "torch" or (kind in ("cpu", "cuda") and not simulate)]
    cuda = None
    if kind == "cuda":
        major = max(filter(None, map(survey.cuda_major, frameworks)), default=USUAL_CUDA)
        cuda = Cuda.of(str(major))
    return Target(name, "", [survey.platform], kind, list(frameworks), on_device, cuda=cuda, hides_gpus=kind == "cpu")


def _is_there(target: Target, survey: Survey, gpus: Gpus) -> bool:
    """A GPU that can't be used counts too: testing the CPU in its place would hide the fault."""
    if target.device == "mps":
        return survey.platform == "osx-arm64"
    obstacle = fit.device_obstacle(target, gpus)
    return obstacle is None or obstacle.has_hardware


def _require_device(target: Target, survey: Survey, gpus: Gpus) -> None:
    if target.device == "mps" and survey.platform != "osx-arm64":
        problem, advice = f"that is a Mac's GPU, and this Python is for {survey.platform}", ""
    elif obstacle := fit.device_obstacle(target, gpus):
        problem, advice = obstacle.problem, f"{obstacle.advice} "
    else:
        return
    others = [each for each in target.on_device if survey.built_for(each) not in (target.device, "")]
    besides = f" Besides, its {others[0]} is built for {survey.built_for(others[0])}." if others else ""
    raise MachineCannot(
        f"Not run: {target.name} can't be tested on {target.device}, because {problem}.{besides}",
        f"{advice}`--device cpu` tests it on the CPU, and `--static` checks the packages without a GPU.",
    )


def _unchecked(target: Target, survey: Survey, gpus: Gpus, *, was_asked: bool) -> list[str]:
    lines = [
        f"{each} was checked on the CPU, because on {target.device} the suite knows only torch"
        for each in target.backends
        if each not in target.on_device
    ]
    if target.device == "cpu" and not was_asked:
        builds = {each: survey.built_for(each) for each in target.backends}
        lines += [
            f"{each} is built for {kind}, and only its CPU code was checked"
            for each, kind in builds.items()
            if kind not in ("cpu", "")
        ]
        if any(gpu.vendor == AMD for gpu in gpus.pci):
            lines.append("this machine's AMD GPU wasn't checked, because the suite doesn't know ROCm")
    return lines
