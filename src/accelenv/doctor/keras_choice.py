"""The backend that Keras 3 takes at import."""

from __future__ import annotations

from collections.abc import Mapping

from accelenv.doctor.facts import Environment
from accelenv.platforms import version_numbers


def has_keras_3(environment: Environment) -> bool:
    return version_numbers(environment.versions.get("keras", "0")) >= (3,)


def backend(environment: Environment, variables: Mapping[str, str]) -> tuple[str, str]:
    """Its name, and what chose it."""
    if variables.get("KERAS_BACKEND"):
        return variables["KERAS_BACKEND"], "KERAS_BACKEND"
    if environment.keras_json_backend:
        return environment.keras_json_backend, "keras.json"
    return "tensorflow", "Keras's default"
