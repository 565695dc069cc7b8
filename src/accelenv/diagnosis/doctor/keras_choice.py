"""Which backend Keras 3 will choose when it is imported."""

from __future__ import annotations

from collections.abc import Mapping

from accelenv.diagnosis.doctor.facts import EnvironmentFacts
from accelenv.knowledge.platforms import version_numbers


def has_keras_3(environment: EnvironmentFacts) -> bool:
    return version_numbers(environment.versions.get("keras", "0")) >= (3,)


def backend(environment: EnvironmentFacts, variables: Mapping[str, str]) -> tuple[str, str]:
    """Return the backend's name, and the setting that chose it."""
    if variables.get("KERAS_BACKEND"):
        return variables["KERAS_BACKEND"], "KERAS_BACKEND"
    if environment.keras_json_backend:
        return environment.keras_json_backend, "keras.json"
    return "tensorflow", "Keras's default"
