from pypi_simple import PYPI_SIMPLE_ENDPOINT

from accelenv.knowledge import servers


def test_the_public_index_is_the_librarys():
    assert f"{servers.public_index()}/" == PYPI_SIMPLE_ENDPOINT
