"""A package with a C extension, and a tiny back end that builds it with the real compiler."""

import shutil

import pytest

from support.packages import add_wheel

needs_compiler = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("c++")), reason="not run: needs a compiler"
)

BACKEND = """
import glob, subprocess, sysconfig, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = open("name").read().strip()
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        built = f"{name}/fast" + sysconfig.get_config_var("EXT_SUFFIX")
        subprocess.run(["cc", "-shared", "-nostdlib", "-fPIC", *glob.glob("csrc/*.c"), "-o", built], check=True)
        for path in glob.glob(f"{name}/*"):
            wheel.write(path)
        wheel.writestr(f"{name}/generated.py", "")
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", f"{built},,\\n{name}/__init__.py,,\\n")
    return f"{name}-1.0-py3-none-any.whl"
"""
# Without Python's headers, which a machine may lack.
MODULE = """
int PyModule_AddIntConstant(void *, const char *, long);
void *PyModule_Create2(void *, int);
static struct { long head[5]; const char *name, *doc; long size, rest[5]; } definition = {{1}, "fast", 0, -1};
void *PyInit_fast(void) {
    void *module = PyModule_Create2(&definition, 3);
    PyModule_AddIntConstant(module, "answer", %s);
    return module;
}
"""


def add_build_tools(site):
    for name in ("setuptools", "wheel", "ninja", "cython", "packaging"):
        add_wheel(site.index, name, "1.0")
    add_wheel(site.index, "tiny-backend", "1.0", files={"tiny_backend.py": BACKEND})


def write_package(project, folder="."):
    backend = '[build-system]\nrequires = ["tiny-backend", "cython"]\nbuild-backend = "tiny_backend"'
    project.write(f"{folder}/pyproject.toml", '[project]\nname = "birds"\nversion = "1.0"', backend)
    project.write(f"{folder}/name", "birds")
    project.write(f"{folder}/birds/__init__.py", "word = 'old'")
    project.write(f"{folder}/csrc/fast.c", MODULE % 1)
