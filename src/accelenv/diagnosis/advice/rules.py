"""Which rule gives the advice for each cause."""

from __future__ import annotations

from collections.abc import Callable

from accelenv.diagnosis.advice import add_ons, builds, drift, missing_libraries, missing_modules, missing_names, wheels
from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import advice_from
from accelenv.diagnosis.answer import Advice
from accelenv.diagnosis.causes import Case

RULES: dict[str, Callable[[Clues], Advice | None]] = {
    "torch-package-mismatch": add_ons.for_another_torch,
    "ipex-torch-mismatch": add_ons.for_another_torch,
    "extension-version-range": add_ons.outside_its_range,
    "extension-without-gpu-build": add_ons.without_gpu_code,
    "removed-api": missing_names.missing_name,
    "missing-module": missing_modules.missing_module,
    "numpy2-abi": drift.other_numpy,
    "torch-load-weights-only": drift.refused_checkpoint,
    "mkl-too-new": drift.newer_mkl,
    "keras3-transformers": drift.needs_keras_2,
    "keras-backend-missing": drift.keras_backend,
    "cpu-only-build": builds.torch_without_gpu,
    "build-failed": wheels.failed_build,
    "requirements-conflict": wheels.conflict,
    "build-isolation": builds.isolated_build,
    "wheel-not-on-index": builds.not_on_index,
    "nvcc-missing": builds.fitting_nvcc,
    "nvcc-torch-mismatch": builds.fitting_nvcc,
    "gpu-too-new": builds.torch_for_this_gpu,
    "gpu-too-old": builds.torch_for_this_gpu,
    "system-library-missing": missing_libraries.system_library,
    "mixed-cuda-majors": missing_libraries.for_another_cuda,
    "gpu-library-missing": missing_libraries.gpu_library,
}


def advise(cause: str, clues: Clues, case: Case | None = None) -> Advice | None:
    """None if the log doesn't tell enough. The cause's general fix then stands."""
    if case:
        return advice_from(clues, case.why, *case.remedies)
    return RULES[cause](clues) if cause in RULES else None
