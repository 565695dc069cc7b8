"""What the doctor finds in compiled packages, on environments of tiny shared objects."""

import os
import sys

import pytest

from accelenv.diagnosis.doctor import collect, saving
from accelenv.diagnosis.doctor.diagnosis import diagnose
from accelenv.diagnosis.doctor.facts import Facts
from accelenv.environments.inspection import linking
from support.binaries import library, write
from support.command import snapshot
from support.facts import card, machine
from support.locks import SHIPPED

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds ELF libraries")
PRESENT, ABSENT = "_ZN3c106detail4failEv", "_ZN2at4_ops4goneEv"
OLD_STRING = "_ZN3c105checkERKSs"
NEW_STRING = "_ZN3c105checkERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
NUMPY_1 = ("module compiled against ABI version", "numpy.core._multiarray_umath")
MISMATCH = "torch-package-mismatch"


class Site:
    """A site-packages with a CUDA 12 build of torch, on a system that has only libc."""

    def __init__(self, folder, stubs):
        self.folder, self.stubs = folder, stubs
        self.package("torch", "2.10.0", {"lib/libc10.so": {"defines": [PRESENT, NEW_STRING]}})
        write(folder / "torch/version.py", "__version__ = '2.10.0+cu128'\ncuda = '12.8'\n")

    def package(self, name, version, binaries):
        module = name.replace("-", "_")
        write(self.folder / module / "__init__.py", "raise SystemExit('imported')")
        for path, parts in binaries.items():
            self._build(self.folder / module / path, **parts)
        info = self.folder / f"{module}-{version}.dist-info"
        paths = [f"{info.name}/WHEEL", *(f"{module}/{path}" for path in ("__init__.py", *binaries))]
        write(info / "RECORD", "".join(f"{path},,\n" for path in paths))
        write(info / "METADATA", f"Name: {name}\nVersion: {version}\n\n")

    def _build(self, path, links=(), calls=(), defines=(), texts=()):
        if not path.name.startswith("lib"):
            defines = [*defines, f"PyInit_{path.name.partition('.')[0]}"]
        source = "".join(f"void {name}(void) {{}}" for name in defines)
        source += "".join(f"void {name}(void); void *use_{name} = {name};" for name in calls)
        source += "".join(f'const char *text{number} = "{text}";' for number, text in enumerate(texts))
        stubs = [self.stubs / name if (self.stubs / name).exists() else library(self.stubs / name) for name in links]
        library(path, *stubs, source=source)

    def findings(self, gpus=None):
        before = snapshot(self.folder)
        facts = machine(gpus)._replace(environment=collect.environment(sys.executable, {}))
        assert snapshot(self.folder) == before
        reloaded = saving.typed(Facts, saving.plain(facts))
        return {each.id: each for each in diagnose(reloaded, SHIPPED.targets.values()).findings}


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    return tmp_path_factory.mktemp("stubs")


@pytest.fixture
def site(tmp_path, stubs, monkeypatch):
    for name in ("libc.so.6", "ld-linux-aarch64.so.1"):
        write(tmp_path / "system" / name)
    answer = {"prefix": str(tmp_path), "folders": [str(tmp_path / "site")], "version": "3.12", "machine": os.uname()[4]}
    monkeypatch.setattr(collect.probes, "ask", lambda *_: answer)
    monkeypatch.setattr(linking, "system_folders", lambda: [str(tmp_path / "system")])
    return Site(tmp_path / "site", stubs)


def on_torch(*links, **parts):
    return {"links": ["libc10.so", *links], **parts}


@pytest.mark.parametrize(
    ("binary", "cause", "words"),
    [
        (on_torch(calls=[PRESENT, ABSENT]), MISMATCH, ABSENT),
        (on_torch(calls=["torch_dtype_newer"]), MISMATCH, "torch_dtype_newer"),
        (on_torch(calls=[OLD_STRING]), MISMATCH, "_GLIBCXX_USE_CXX11_ABI=1"),
        (on_torch("libtorch_cuda_cu.so"), MISMATCH, "libtorch_cuda_cu.so"),
        (on_torch("libcudart.so.13", "libcuda.so.1"), "gpu-library-missing", "libcudart.so.13"),
    ],
)
def test_any_add_on_that_would_not_link(site, binary, cause, words):
    site.package("unheard-of", "1.0", {"_C.so": binary})
    found = site.findings()
    assert [(each.id, each.severity) for each in found.values()] == [(cause, "error")]
    assert words in found[cause].evidence
    assert "--no-binary unheard-of" in found[cause].fix


def test_each_add_on_gets_its_own_fix(site):
    site.package("torchaudio", "2.8.0", {"libtorchaudio.so": on_torch(calls=[ABSENT])})
    site.package("other", "1.0", {"_C.so": on_torch(calls=[ABSENT])})
    site.package("sparse", "1.0", {"_C.so": on_torch("libcusparse.so.12")})
    found = site.findings()
    assert "torchaudio==2.10.0" in found[MISMATCH].fix
    assert "--no-binary other" in found[MISMATCH].fix
    assert "install 'nvidia-cusparse-cu12'" in found["gpu-library-missing"].fix


def test_one_broken_file_among_many(site):
    site.package("big", "1.0", {"a.so": on_torch(), "b.so": on_torch(), "c.so": on_torch("libcudart.so.13")})
    assert site.findings()["gpu-library-missing"].severity == "warning"
    site.package("big", "1.0", {"a.so": on_torch(), "b.so": on_torch(), "c.so": on_torch(calls=[ABSENT])})
    assert site.findings()[MISMATCH].severity == "error"


def test_sound_packages_and_their_plug_ins_are_no_finding(site):
    own = "_ZN2at6native4mineEv"
    add_on = {
        "_C.so": on_torch("libcuda.so.1", "libcudart.so.12", calls=[PRESENT, NEW_STRING, own]),
        "libmine.so": {"defines": [own]},
        "libcudart-0123abcd.so.12": {},
        "_ffmpeg.so": on_torch("libavutil.so.58", "libnppicc.so.12"),
        "libfor_torch29.so": on_torch(calls=[ABSENT]),
        "libfor_torch210.so": on_torch(calls=[PRESENT]),
    }
    site.package("sound", "1.0", add_on)
    site.package("mpi4py", "4.0", {"MPI.so": {"links": ["libmpi.so.40"]}})
    site.package("qt", "6.0", {"Core.so": {}, "Gui.so": {"links": ["libEGL.so.1"]}})
    site.package("mmcv-lite", "2.2.0", {})
    assert site.findings() == {}


def test_add_ons_without_their_code(site):
    cause = "extension-without-gpu-build"
    site.package("xformers", "0.0.36", {})
    site.package("mslk", "0.0.0", {})
    assert "xformers==0.0.34" in site.findings()[cause].fix
    site.package("mslk", "0.0.0", {"mslk.so": on_torch()})
    assert site.findings() == {}
    site.package("mmcv-lite", "2.1.0", {})
    site.package("mmdet", "3.3.0", {})
    assert "mmcv==2.1.0" in site.findings()[cause].fix


def test_cpu_build_matters_only_with_a_gpu(site):
    site.package("torch-scatter", "2.1.2", {"_scatter_cpu.so": on_torch()})
    assert site.findings() == {}
    assert "FORCE_CUDA=1" in site.findings(card("H100"))["extension-without-gpu-build"].fix
    site.package("torch-scatter", "2.1.2", {"_scatter_cuda.so": on_torch("libcudart.so.12"), "libcudart.so.12": {}})
    assert site.findings(card("H100")) == {}


@pytest.mark.parametrize(("numpy", "is_fault"), [("1.26.4", False), ("2.1.0", True)])
def test_module_for_numpy_1(site, numpy, is_fault):
    site.package("numpy", numpy, {})
    site.package("old", "1.0", {"plain.so": {}, "arrays.so": {"texts": NUMPY_1}})
    site.package("new", "1.0", {"arrays.so": {"texts": [*NUMPY_1, "numpy._core._multiarray_umath"]}})
    site.package("in-rust", "1.0", {"arrays.so": {"texts": [NUMPY_1[0], "majornumpy.corenumpy._corecalled"]}})
    found = site.findings()
    assert list(found) == ["numpy2-abi"] * is_fault
    assert all(each.evidence.endswith("NumPy 1: old 1.0") for each in found.values())


def test_system_library_behind_a_bundled_one(site, tmp_path):
    binaries = {
        "cv2.abi3.so": {"links": ["libQt5Gui.so.5"]},
        "libQt5Gui.so.5": {"links": ["libGL.so.1"]},
        "libqxcb.so": {"links": ["libSM.so.6"]},
    }
    site.package("opencv-python", "4.12.0", binaries)
    found = site.findings()["system-library-missing"]
    assert (found.severity, found.evidence) == ("error", "opencv-python needs libGL.so.1")
    assert "apt install libgl1`" in found.fix
    assert "opencv-python-headless" in found.without_root
    write(tmp_path / "system/libGL.so.1")
    assert site.findings() == {}
