"""The training steps that `accelenv bench` times on each of Keras's backends, on the CPU."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import layers

from accelenv_guest.bench import timing


class _Training:
    def __init__(self, name: str, batch: int) -> None:
        numbers = np.random.default_rng(0)
        if name == "mlp":
            body, inputs = (
                [layers.Dense(128, "relu"), layers.Dense(128, "relu")],
                numbers.random((batch, 32), "float32"),
            )
        else:
            body = [layers.Embedding(10_000, 32), layers.GlobalAveragePooling1D()]
            inputs = numbers.integers(10_000, size=(batch, 128), dtype="int32")
        self.model, self.batch = keras.Sequential([*body, layers.Dense(10)]), (inputs, numbers.integers(10, size=batch))
        self.model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def transfer(self) -> Any:
        return self.batch

    def step(self, batch: Any) -> None:
        self.model.train_on_batch(*batch)

    def synchronize(self) -> None:
        """`train_on_batch` returns the loss as a number, and so has waited."""


def measure(model: str, batch: int, seconds: float) -> dict[str, float]:
    return timing.measure(_Training(model, batch), seconds)
