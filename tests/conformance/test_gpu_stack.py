"""The GPU libraries and tools are all there, from one release. None of this needs a GPU."""

import os
import re
from pathlib import Path

import pytest
from assertions import assert_none
from subject import DEVICE, SUBJECT, is_inside

from accelenv_guest.worker import call_once

pytestmark = pytest.mark.integrity

FOUND = SUBJECT.inspection
LLVM_BITCODE = b"BC\xc0\xde"

# Apple's GPU libraries are part of macOS.
if DEVICE in ("cuda", "xpu"):

    @pytest.mark.parametrize("framework", SUBJECT.on_device)
    def test_gpu_libraries_resolve_inside_the_environment(framework):
        libraries = FOUND["gpu_libraries"][framework]
        assert any(each["needed_by"] != framework or each["path"] for each in libraries), (
            f"{framework} has no GPU library"
        )
        assert_none(
            f"GPU libraries of {framework} that the environment doesn't supply",
            (
                f"{each['name']}, needed by {each['needed_by']}, is {each['path'] or 'missing'}"
                for each in libraries
                if not each["inside"]
            ),
        )


@pytest.mark.cuda
def test_has_one_cuda_major():
    majors = FOUND["cuda_majors"]
    listing = "; ".join(f"CUDA {major}: {', '.join(names)}" for major, names in majors.items())
    assert list(majors) == [str(SUBJECT.cuda["major"])], f"expected CUDA {SUBJECT.cuda['major']} alone, found {listing}"


@pytest.mark.cuda
@pytest.mark.parametrize("framework", SUBJECT.on_device)
def test_framework_loads_its_gpu_libraries(framework):
    seen = call_once("cuda_stack.loaded_libraries", framework=framework, cuda_major=SUBJECT.cuda["major"])
    assert_none(f"libraries that {framework} failed to load", seen["failures"])
    loaded = [path for path in seen["paths"] if re.match(FOUND["gpu_library_pattern"], os.path.basename(path))]
    assert_none(f"GPU libraries that {framework} took from outside", (path for path in loaded if not is_inside(path)))
    assert any("libcudnn" in path for path in loaded), f"{framework} didn't load cuDNN, only {loaded}"


@pytest.mark.cuda
def test_ptxas_is_inside_and_serves_every_architecture():
    ptxas = call_once("cuda_stack.assembler", architectures=SUBJECT.cuda["architectures"])
    assert ptxas["path"], "there is no ptxas on PATH"
    assert is_inside(ptxas["path"]), f"the ptxas on PATH is {ptxas['path']}, outside the environment"
    assert_none("architectures that ptxas refuses", (f"{name}: {why}" for name, why in ptxas["refusals"].items()))


@pytest.mark.cuda
def test_libdevice_is_where_xla_looks():
    flag = re.search(r'--xla_gpu_cuda_data_dir=(?:"([^"]+)"|(\S+))', os.environ.get("XLA_FLAGS", ""))
    assert flag, "XLA_FLAGS names no CUDA folder"
    path = Path(flag[1] or flag[2], "nvvm/libdevice/libdevice.10.bc")
    assert is_inside(path), f"{path} is outside the environment"
    assert path.is_file(), f"{path} is missing"
    assert path.read_bytes().startswith(LLVM_BITCODE), f"{path} is not LLVM bitcode"


# JAX lists no architectures: it compiles at run time, with the ptxas that is checked above.
@pytest.mark.cuda
@pytest.mark.parametrize("framework", [name for name in SUBJECT.on_device if name != "jax"])
def test_compiled_architectures_cover_the_target(framework, record_property):
    flags = call_once("cuda_stack.compiled_architectures", framework=framework)
    record_property("compiled for", " ".join(flags))
    compiled = [
        (kind, divmod(int(number), 10)) for kind, number in re.findall(r"(sm|compute)_(\d+)\b", " ".join(flags))
    ]

    def covered(architecture):
        wanted = tuple(map(int, architecture.split(".")))
        # Machine code serves later GPUs of its own major version. PTX serves all later ones.
        return any(built <= wanted and (kind == "compute" or built[0] == wanted[0]) for kind, built in compiled)

    assert_none(
        f"architectures that {framework} ({' '.join(flags) or 'no CUDA build'}) can't run on",
        (architecture for architecture in SUBJECT.cuda["architectures"] if not covered(architecture)),
    )
