import pytest

from accelenv.network.remote_wheel import RemoteWheel
from accelenv.repository.package_api import PackageApi
from support.packages import add_wheel

TYPED = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .core import Net\nelse:\n"
GETATTR = "OLD = {'a': 1}\ndef __getattr__(name):\n    if name in OLD:\n        return 1\n    raise AttributeError\n"
CORE = """
__all__ = ['Net']
class Base:
    def __init__(self, size):
        self.size = size
class Net(Base): ...
def fit(data, **more): ...
"""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from .core import *", {"p.Net": True, "p.fit": False, "p.core.fit": True, "q.x": None}),
        ("from .core import Net", {"p.Net.size": True, "p.Net.x": False, "p.Net(size=)": True, "p.Net(x=)": False}),
        ("from .core import fit", {"p.fit(data=)": True, "p.fit(x=)": None, "p.fit.x": None}),
        ("try:\n    from other import a\nexcept ImportError:\n    b = 1", {"p.a": True, "p.b": True, "p.a.x": None}),
        ("from other import *", {"p.x": None}),
        ("from .fast import *", {"p.x": None, "p.fast": True}),
        ("a = 1\ndel a", {"p.a": False}),
        ("for each in dir(x):\n    globals()[each] = 1", {"p.x2": None}),
        ("for each in ['a']:\n    globals()[each] = 1", {"p.a": True, "p.b": False}),
        (GETATTR, {"p.a": True, "p.b": False}),
        ("def __getattr__(name):\n    return load(name)", {"p.a": None}),
        ("T = {'a': ('old', f), 'b': ('gone', None)}\n__getattr__ = make(__name__, T)", {"p.a": True, "p.b": False}),
        (f"{TYPED}    sys.modules[__name__] = Lazy(['a'])", {"p.Net": True, "p.a": None, "p.b": False}),
        ("from . import core\ncore.added = 1", {"p.core.added": None, "p.core.other": False}),
        ("print 'of Python 2'", {"p.a": None}),
    ],
)
def test_what_a_package_has(tmp_path, source, expected):
    files = {"p/__init__.py": source, "p/core.py": CORE, "p/fast.abi3.so": ""}
    api = PackageApi(RemoteWheel(None, add_wheel(tmp_path, "p", "1", files=files).as_uri()))
    assert {name: api.has(name) for name in expected} == expected
