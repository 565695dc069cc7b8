"""Builds tiny but real conda packages and wheels, laid out as a channel and an index."""

import base64
import hashlib
import io
import json
import shlex
import sys
import tarfile
import zipfile

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"lib/python{PYTHON}/site-packages"
SUBDIRS = ("linux-64", "linux-aarch64", "osx-arm64")


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def add_conda(channel, name, version, files, depends=(), subdirs=SUBDIRS):
    for subdir in subdirs:
        index = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "depends": depends,
            "subdir": subdir,
        }
        paths = [
            {"_path": path, "path_type": "hardlink", "sha256": sha256(text.encode()), "size_in_bytes": len(text)}
            for path, text in files.items()
        ]
        info = {
            "info/index.json": json.dumps(index),
            "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}),
        }
        archive = channel / subdir / f"{name}-{version}-0.tar.bz2"
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive, "w:bz2") as tar:
            for path, text in {**info, **files}.items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(text), 0o755
                tar.addfile(member, io.BytesIO(text.encode()))
        content = archive.read_bytes()
        _list_in_channel(archive.parent, {archive.name: {**index, "sha256": sha256(content), "size": len(content)}})
    _list_in_channel(channel / "noarch", {})


def _list_in_channel(folder, records):
    folder.mkdir(exist_ok=True)
    path = folder / "repodata.json"
    listed = json.loads(path.read_text())["packages"] if path.exists() else {}
    path.write_text(json.dumps({"info": {"subdir": folder.name}, "packages": {**listed, **records}}))


def add_python(channel):
    """A `python` that runs the tests' own interpreter as a virtual environment rooted in the prefix."""
    real = sys._base_executable
    files = {
        "bin/python": f'#!/bin/bash\nexec -a "$0" {shlex.quote(real)} "$@"\n',
        "pyvenv.cfg": f"home = {real.rpartition('/')[0]}\ninclude-system-site-packages = false\n",
        f"{SITE}/README.txt": "",
    }
    add_conda(channel, "python", f"{PYTHON}.0", files)


def add_wheel(index, name, version, requires=(), files=None, tag="py3-none-any"):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = {
        **(files or {f"{module}/__init__.py": f"__version__ = {version!r}\n"}),
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = "".join(f"{path},sha256={record_digest(text.encode())},{len(text)}\n" for path, text in contents.items())
    wheel = index / name / f"{module}-{version}-{tag}.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in {**contents, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    links = (
        f'<a href="{each.name}#sha256={sha256(each.read_bytes())}">{each.name}</a>'
        for each in wheel.parent.glob("*.whl")
    )
    (wheel.parent / "index.html").write_text("\n".join(links))
    return wheel


def record_digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
