"""The oldest driver for each CUDA."""

import re

import pytest

from accelenv.diagnosis.causes import catalogue
from accelenv.knowledge import torch_builds
from accelenv.knowledge.cuda import Cuda, oldest_driver


@pytest.mark.parametrize(
    ("release", "major", "driver"),
    [("8.0", 8, "384.81"), ("10.1", 10, "418.39"), ("11.8", 11, "450.80"), ("14", 14, "580"), ("", 12, "525")],
)
def test_driver_of_a_release(release, major, driver):
    assert Cuda.of(release) == (major, driver, [], "")


def test_old_torch_needs_the_driver_of_its_minor_release():
    assert torch_builds.cuda_of("1.12.1").oldest_driver == "440.33"


def test_a_target_may_give_its_own_driver():
    table = {"major": 12, "architectures": ["7.0"]}
    assert Cuda.from_table(table).oldest_driver == "525"
    assert Cuda.from_table({**table, "oldest_driver": "570"}).oldest_driver == "570"


def test_the_catalogue_of_causes_quotes_the_table():
    quoted = re.findall(r"CUDA (\d+) needs (?:driver )?(\d{3})", str(catalogue()))
    assert quoted
    assert all(oldest_driver(int(major)) == driver for major, driver in quoted)
