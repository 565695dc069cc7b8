"""A fitted target's row of targets.toml, and what the user must be told about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from packaging.version import Version

from accelenv.base import messages
from accelenv.knowledge import framework_gaps, torch_builds
from accelenv.knowledge.cuda import Cuda
from accelenv.knowledge.names import package_name
from accelenv.knowledge.packages import TENSORFLOWS
from accelenv.locking import frameworks
from accelenv.locking.attempt import Fit
from accelenv.model.lock import Lock


def of(
    base_row: Mapping[str, Any], fits: Sequence[Fit], unserved: Mapping[str, str], skipped: list[str]
) -> dict[str, Any]:
    """`fits` are those of the platforms that are served."""
    row = {key: value for key, value in base_row.items() if key != "shared_versions"}
    row |= {"fitted": True, "platforms": [name for name in row["platforms"] if name not in unserved]}
    details: dict[str, Any] = {"unserved": dict(unserved), "skipped": skipped}
    if fits:
        fit = fits[0]
        if "based_on" not in row and not fit.plan.whole_set:  # the shipped summary describes the shipped packages
            row["summary"] = f"This project's packages, on the {row['device']} device"
        backends = [name for name in fit.backends if all(name in each.backends for each in fits)]
        if not set(base_row["backends"]) & {
            package_name(name).removesuffix("-cpu") for name in fit.task.base.distributions
        }:
            backends = backends or base_row["backends"]  # a site's target, whose frameworks have other names
        row |= {"backends": backends, "on_device": [name for name in backends if _is_on_device(name, fit)]}
        if cuda := frameworks.cuda_row(fit.task, fit.versions, fit.gpu_support):
            details |= {"cuda": cuda._asdict(), "torch": fit.versions.get("torch", "")}
        details["direct"] = sorted({name for each in fits for name in _direct(each)})
        details["paths"] = sorted({package.import_path for each in fits for package in each.addressed} - {""})
        details["floors"] = {
            each.plan.platform.name: each.plan.platform.floor
            for each in fits
            if each.plan.platform != each.task.base.variant.platform
        }
    return row | {key: value for key, value in details.items() if value}


def _direct(fit: Fit) -> list[str]:
    named = {package_name(spec) for spec in fit.conda.specs} - {*map(package_name, fit.task.base_spec.conda)}
    of_conda = [name for each in fit.conda.packages if package_name(each.name) in named for name in each.provides]
    twins = [name for name in TENSORFLOWS if name in fit.solution] if set(fit.direct) & set(TENSORFLOWS) else []
    return [*fit.direct, *of_conda, *twins]


def _is_on_device(framework: str, fit: Fit) -> bool:
    target = fit.task.base.variant.target
    if target.cuda and framework != "torch":
        return any(each.framework == framework for each in fit.gpu_support)
    return target.device == "cpu" or framework in target.on_device


def warnings(fit: Fit, lock: Lock) -> Iterator[str]:
    target, versions = lock.variant.target, lock.headline_versions
    if cuda := target.cuda:
        for name in set(target.backends) - set(target.on_device):
            if name in fit.task.base.variant.target.on_device and f"{name}-cpu" not in fit.direct:
                yield (
                    f"In {target.name}, {name} {versions.get(name, '')} RUNS ONLY ON THE CPU: "
                    f"no CUDA libraries for it fit beside the other packages.\n{fit.why_not_on_gpu}".strip()
                )
        if target.torch and _is_narrower_than_usual(cuda, fit):
            yield _about_gpus(target.torch, cuda)
    if fit.resolver.forced_builds & set(lock.distributions):
        names = ", ".join(sorted(fit.resolver.forced_builds & set(lock.distributions)))
        yield f"No Python has wheels for all the pins, so on {lock.variant.platform.name} these are compiled: {names}."
    if not fit.plan.whole_set and frameworks.wants_whole_set(fit.task):
        yield f"The frameworks of {target.name} don't fit beside the project's packages, so only those it needs are in."


def notes(fit: Fit, lock: Lock) -> Iterator[str]:
    if built := [wheel.name for wheel in lock.pip.wheels if wheel.build not in ("", "none")]:
        yield f"built from source when they are installed: {messages.some_of(built, 12)}"
    target = lock.variant.target
    if target.cuda and target.torch and not _is_narrower_than_usual(target.cuda, fit):
        yield _about_gpus(target.torch, target.cuda)
    yield from (gap.problem for gap in framework_gaps.for_lock(lock))
    early = [wheel.pin for wheel in lock.pip.wheels if wheel.is_from_index and Version(wheel.version).is_prerelease]
    if early:
        yield f"pre-releases, where nothing else meets the requirements: {messages.some_of(early)}"


def _is_narrower_than_usual(cuda: Cuda, fit: Fit) -> bool:
    usual = fit.task.base.variant.target.cuda
    return bool(usual and set(torch_builds.families_left_out(cuda)) - set(torch_builds.families_left_out(usual)))


def _about_gpus(torch: str, cuda: Cuda) -> str:
    left_out = messages.either(torch_builds.families_left_out(cuda) or ["GPUs that came after it"])
    return (
        f"torch {torch} is built for CUDA {cuda.major}, needs driver {cuda.oldest_driver}, and can't drive {left_out}. "
        "`accelenv lock --torch VERSION` takes another."
    )
