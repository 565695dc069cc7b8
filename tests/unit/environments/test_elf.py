"""Reading shared objects, against what the real linker makes of them."""

import contextlib
import ctypes
import random
import sys

import pytest

from accelenv.environments.inspection import elf, gpu_libraries
from support.binaries import library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds ELF libraries")
SOURCE = """
    int needed(void), optional(void) __attribute__((weak));
    const char *text = "a constant";
    int calls(void) { return needed() + optional(); }
"""


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_tables(tmp_path, style):
    other = library(tmp_path / "libs/libother.so.1", source="int needed(void) { return 1; }")
    many = "".join(f"int v{number} = 1;" for number in range(0, 400, 2))
    path = library(tmp_path / "a.so", other, f"-Wl,--hash-style={style},-rpath,$ORIGIN/libs:/x", source=SOURCE + many)
    binary, loaded = elf.read(str(path)), ctypes.CDLL(str(path))
    assert binary.needed[0] == "libother.so.1"
    assert binary.search_path() == [f"{tmp_path}/libs", "/x"]
    assert binary.undefined() == [b"needed"]
    assert not binary.defines(b"needed")
    for name in (f"v{number}" for number in range(400)):
        assert binary.defines(name.encode()) == hasattr(loaded, name)
    assert binary.has_constant(b"a constant")
    assert not binary.has_constant(b"calls")


@pytest.mark.parametrize(("tags", "winner"), [("--disable-new-dtags", "own"), ("--enable-new-dtags", "given")])
def test_search_path_comes_between_rpath_and_runpath(tmp_path, tags, winner):
    own, given = (library(tmp_path / folder / "libcudart.so.12") for folder in ("own", "given"))
    library(tmp_path / "torch/lib/libtorch.so", own, f"-Wl,{tags},-rpath,$ORIGIN/../../own")
    (tmp_path / "torch/lib/libbroken.so").write_bytes(own.read_bytes()[:100])
    (found,) = gpu_libraries.resolve("torch", tmp_path, tmp_path, [str(given.parent)], [])
    assert (found.path, found.needed_by) == (str(tmp_path / winner / own.name), "libtorch.so")


def test_damage_raises_only_what_callers_expect(tmp_path):
    whole, path, numbers = library(tmp_path / "a.so", source=SOURCE).read_bytes(), tmp_path / "b.so", random.Random(0)
    for content in (b"", b"INPUT(libc.so.6)", whole[:40], whole[:900]):
        path.write_bytes(content)
        assert elf.read(str(path)) is None
    for _ in range(200):
        damaged = bytearray(whole)
        for _ in range(30):
            damaged[numbers.randrange(6, 1200)] = numbers.randrange(256)
        path.write_bytes(damaged)
        if binary := elf.read(str(path)):
            with contextlib.suppress(*elf.DAMAGE):
                binary.search_path(), binary.undefined(), binary.defines(b"calls"), binary.has_constant(b"a")
