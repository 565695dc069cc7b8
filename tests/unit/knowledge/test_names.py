"""The names that a framework goes by."""

import pytest

from accelenv.knowledge.names import plain_name


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("pytorch", "torch"),
        ("tensorflow-cpu", "tensorflow"),
        ("tf-nightly-macos", "tensorflow"),
        ("keras-nightly", "keras"),
        ("tensorflow-metal", "tensorflow-metal"),
        ("pytorch-lightning", "pytorch-lightning"),
    ],
)
def test_plain_name(name, plain):
    assert plain_name(name) == plain
