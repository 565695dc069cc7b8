import pytest


def pytest_addoption(parser):
    parser.addoption("--gpu-packages", action="store_true", help="also install the CUDA targets (over 10 GB each)")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--gpu-packages"):
        for item in items:
            if item.get_closest_marker("gpu_packages"):
                item.add_marker(pytest.mark.skip(reason="not run without --gpu-packages"))
