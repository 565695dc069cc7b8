from accelenv.repository.in_tree import InTree, empty_submodules, in_tree_packages

SETUP = "from setuptools import setup, find_packages\nopen('ran', 'w')\n"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_packages_in_folders_are_read_with_their_modules(tmp_path):
    files = {
        "setup.py": f"{SETUP}setup(name='top')",
        "sub/knn/setup.py": f"{SETUP}setup(name='simple_knn', ext_modules=[CUDAExtension(name='simple_knn._C')])",
        "ops/setup.py": f"{SETUP}setup(name='Attn', packages=find_packages(), ext_modules=get(CUDAExtension))",
        "ops/functions/__init__.py": "",
        "ops/tests/__init__.py": "",
        "lib/pyproject.toml": "[project]\nname = 'my-lib'\n",
        "lib/src/my_lib/__init__.py": "",
        "align/setup.py": f"{SETUP}setup(ext_modules=cythonize('core.pyx'))",
        "align/core.pyx": "",
        "data/setup.py": "download()",
        "linted/pyproject.toml": "[tool.ruff]\n",
        "broken/pyproject.toml": "[[[",
    }
    write(tmp_path, files)
    assert in_tree_packages(tmp_path, list(files)) == [
        InTree("align", "align", ("core",)),
        InTree("lib", "my-lib", ("my_lib",)),
        InTree("ops", "attn", ("Attn", "functions")),
        InTree("sub/knn", "simple-knn", ("simple_knn",)),
    ]
    assert not list(tmp_path.rglob("ran"))


def test_empty_submodules_are_found_within_full_ones_too(tmp_path):
    def listing(*paths):
        return "".join(f'[submodule "{each}"]\n\tpath = {each}\n\turl = ../x\n' for each in paths)

    write(tmp_path, {".gitmodules": listing("empty", "full", "removed", "."), "full/.gitmodules": listing("glm")})
    (tmp_path / "empty").mkdir()
    (tmp_path / "full/glm").mkdir()
    assert empty_submodules(tmp_path) == ["empty", "full/glm"]
