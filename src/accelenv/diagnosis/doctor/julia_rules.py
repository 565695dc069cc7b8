"""Whether a Julia project's CUDA.jl and Flux suit the driver and the card."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from accelenv.diagnosis.doctor.facts import Facts
from accelenv.diagnosis.doctor.finding import Finding
from accelenv.diagnosis.doctor.machine_rules import vendor_device
from accelenv.hardware.accelerators.cuda import cuda_obstacle
from accelenv.hardware.cuda_visibility import visible_gpus
from accelenv.hardware.gpus import NvidiaGpu
from accelenv.knowledge.cuda import OLDEST_GPU, Cuda, oldest_driver
from accelenv.knowledge.julia import FIRST_FOR_CARD, FLUX_FOR, OLDEST_CUDA
from accelenv.knowledge.platforms import version_numbers

CUDA_JL = "CUDA.jl"
_RUNTIME = "julia-cuda-runtime"


def findings(facts: Facts) -> Iterator[Finding]:
    if facts.julia is None:
        return
    if facts.julia.problem:
        evidence = f"the Julia project wasn't checked: {facts.julia.problem}"
        yield Finding(_RUNTIME, "warning", evidence, "Restore the manifest, or delete it and run `Pkg.instantiate()`.")
    if vendor_device(facts) != "cuda":
        return
    versions = facts.julia.versions
    for finding in (*_driver_and_card(versions, facts), *_flux(versions)):
        breaks = [CUDA_JL] if finding.severity == "error" else []
        yield finding._replace(evidence=f"{finding.evidence} (static, from the Julia manifest)", breaks=breaks)


def _add(release: str, versions: Mapping[str, str]) -> str:
    """The command that moves CUDA.jl to a release, and Flux with it if this Flux would hold it back."""
    packages = [f'PackageSpec(name="CUDA", version="{release}")']
    first_flux, series = FLUX_FOR.get(version_numbers(release)[0], ("0", ""))
    if version_numbers(versions.get("Flux", first_flux)) < version_numbers(first_flux):
        packages.append(f'PackageSpec(name="Flux", version="{series}")')
    return f"`julia --project -e 'using Pkg; Pkg.add([{', '.join(packages)}])'`"


def _driver_and_card(versions: Mapping[str, str], facts: Facts) -> Iterator[Finding]:
    if not (release := version_numbers(versions.get("CUDA", ""))):
        return
    name, driver = f"{CUDA_JL} {versions['CUDA']}", facts.gpus.nvidia
    cuda, before = next(row[1:] for row in OLDEST_CUDA if release >= row[0])
    if obstacle := cuda_obstacle(name, Cuda.of(cuda), facts.gpus):
        finding = Finding.of(obstacle, "error")
        if obstacle.id == "driver-too-old":
            finding = finding._replace(without_root=f"run {_add(before, versions)}." if before else "")
        yield finding
        return
    assert driver
    has_cuda_13 = version_numbers(driver.version) >= version_numbers(oldest_driver(13))
    if has_cuda_13 and (5, 4) <= release < (5, 8, 3):
        evidence = f"{name} refuses a driver for CUDA 13, and NVIDIA's driver is {driver.version}"
        yield Finding(_RUNTIME, "error", evidence, f"Run {_add('5.9', versions)}.")
    yield from _card(visible_gpus(facts.gpus)[0], versions, has_cuda_13)


def _card(gpu: NvidiaGpu, versions: Mapping[str, str], has_cuda_13: bool) -> Iterator[Finding]:
    """`gpu` is the first visible one, which is the one that CUDA.jl uses unless it is told otherwise."""
    release, capability = version_numbers(versions["CUDA"]), version_numbers(gpu.capability)
    if not capability:
        return
    facts = f"the {gpu.name} has compute capability {gpu.capability}, and {CUDA_JL} {versions['CUDA']}"
    first = FIRST_FOR_CARD.get(capability[0], "0")
    if capability < version_numbers(OLDEST_GPU[12]) and release >= (5, 9):
        yield Finding("gpu-too-old", "error", f"{facts} needs {OLDEST_GPU[12]}", f"Run {_add('5.8', versions)}.")
    elif release < version_numbers(first):
        evidence = f"{facts} is from before {first}, the first to compile for it"
        yield Finding("gpu-too-new", "error", evidence, f"Run {_add('5.9', versions)}.")
    elif capability < version_numbers(OLDEST_GPU[13]) and has_cuda_13 and (5, 9) <= release < (6, 2):
        # Only a warning, because the project's preferences may have chosen a runtime already.
        evidence = f"{facts} chooses its runtime by the driver alone. That gives CUDA 13, which needs {OLDEST_GPU[13]}"
        fix = """Run `julia --project -e 'using CUDA; CUDA.set_runtime_version!(v"12.9")'`."""
        yield Finding(_RUNTIME, "warning", evidence, fix)


def _flux(versions: Mapping[str, str]) -> Iterator[Finding]:
    """From 0.14 on, Flux doesn't bring its GPU packages. Only a warning: the default environment may have them."""
    absent = [name for name in ("CUDA", "cuDNN") if name not in versions]
    if absent and version_numbers(versions.get("Flux", "0")) >= (0, 14):
        evidence = f"Flux {versions['Flux']} needs {' and '.join(absent)} for the GPU, which the project lacks"
        names = ", ".join(f'"{name}"' for name in absent)
        fix = f"Run `julia --project -e 'using Pkg; Pkg.add([{names}])'`, and put `using CUDA` in the program."
        yield Finding("extension-without-gpu-build", "warning", evidence, fix)
