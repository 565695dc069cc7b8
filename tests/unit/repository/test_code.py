"""What a repository's code needs from outside, and when."""

import json
import textwrap

import pytest

from accelenv.project.survey import Survey, files_of, imports_among
from accelenv.repository import python_file


def survey(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return Survey(root)


def moments(needs):
    return {need.name.partition(".")[0]: need.when for need in reversed(imports_among(needs))}


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": each.splitlines(True)} for each in cells]})


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os, yaml", {"yaml": "start"}),
        ("try:\n import apex\nexcept ImportError:\n apex = None", {"apex": "maybe"}),
        ("try:\n import yaml\nexcept ImportError:\n raise SystemExit('get it')", {"yaml": "start"}),
        ("try:\n import yaml\nexcept KeyboardInterrupt:\n pass", {"yaml": "start"}),
        ("try:\n import gymnasium\nexcept ImportError:\n import gym", {"gymnasium": "maybe", "gym": "start"}),
        ("try:\n import tomllib\nexcept ImportError:\n import tomli", {"tomli": "maybe"}),
        ("import contextlib\nwith contextlib.suppress(ImportError):\n import apex", {"apex": "maybe"}),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n import pandas", {"pandas": "maybe"}),
        ("if log:\n import wandb", {"wandb": "maybe"}),
        ("def main():\n import yaml\nif __name__ == '__main__':\n import tqdm", {"yaml": "later", "tqdm": "start"}),
        ("def never_called():\n import pandas", {}),
        ("class A:\n def forward(self):\n  import einops\n def export(self):\n  import onnx\nA()", {"einops": "later"}),
        ("from torch.utils.tensorboard import SummaryWriter", {"torch": "start", "tensorboard": "start"}),
        ("import yaml\nprint 'Python 2'\n", {"yaml": "start"}),
        ("'import pandas'  # import scipy", {}),
        (b"\xef\xbb\xbfimport yaml\r\n", {"yaml": "start"}),
        (b"# coding: latin-1\nimport yaml # \xe9\n", {"yaml": "start"}),
        ("import yaml\nx = " + "(" * 500, {"yaml": "start"}),
    ],
)
def test_when_an_import_is_needed(tmp_path, code, expected):
    assert moments(survey(tmp_path, {"train.py": code}).needs) == expected


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("import numpy as np\nnp.float(np.random.rand)", {"numpy.float", "numpy.random.rand"}),
        ("from PIL import Image\nImage.ANTIALIAS", {"PIL.Image.ANTIALIAS"}),
        ("from torch.utils import data\nfor data in loader:\n data.cuda()", set()),
        ("import torch\ntorch.compile if new else None", set()),
        ("import torch\ndef f(x: torch.Gone): pass", set()),
        ("import numpy as np\nnp.float = float\nnp.float", set()),
    ],
)
def test_names_that_a_release_must_have(tmp_path, code, names):
    needs = survey(tmp_path, {"train.py": code}).needs
    assert {need.name for need in needs if not need.module and need.when != "maybe"} == names


@pytest.mark.parametrize(
    ("files", "outside"),
    [
        ({"scripts/train.py": "import ldm, utils", "ldm/__init__.py": "import yaml", "utils.py": ""}, {"yaml"}),
        (
            {"train.py": "import datasets", "datasets/__init__.py": "from . import a", "datasets/a.py": "import h5py"},
            {"h5py"},
        ),
        ({"train.py": "from datasets.coco import x", "datasets/coco.py": ""}, set()),
        ({"train.py": "from datasets import load_dataset", "datasets/download.py": ""}, {"datasets"}),
        ({"train.py": "import pkg.wandb", "pkg/__init__.py": "", "pkg/wandb.py": "import wandb"}, {"wandb"}),
        (
            {"train.py": "import sys\nsys.path.append('lib')\nimport timm", "lib/timm/__init__.py": "import yaml"},
            {"yaml"},
        ),
        ({"train.py": "import timm", "lib/timm/__init__.py": "import yaml"}, {"timm"}),
        ({"train.py": "import helpers", "deep/down/helpers.py": "import yaml"}, {"yaml"}),
        ({"train.py": "import a", "a.py": "import train\nif __name__ == '__main__':\n import pandas"}, set()),
        ({"train.py": "import yaml", "tests/test_it.py": "import scipy", "docs/conf.py": "import sphinx"}, {"yaml"}),
        ({"train.py": "", "third_party/x/train.py": "import jax", "tools/convert.py": "import tensorflow"}, set()),
        ({"train.py": "", "env/pyvenv.cfg": "", "env/bin/main.py": "import jax"}, set()),
        ({"examples/one.py": "import yaml"}, {"yaml"}),
        (
            {"README.md": "```\npython tools/go.py\n```", "tools/go.py": "import yaml", "tools/b.py": "import jax"},
            {"yaml"},
        ),
        ({"a.ipynb": notebook("%%bash\nimport jax", "!pip list\nif 1:\n  %cd x\nimport yaml")}, {"yaml"}),
        (
            {
                "pyproject.toml": '[project]\nname = "birds"\nscripts = {go = "birds.cli:run"}',
                "src/birds/__init__.py": "import numpy",
                "src/birds/cli.py": "import click",
                "src/birds/plugins/extra.py": "import jax",
            },
            {"numpy", "click"},
        ),
    ],
)
def test_imports_are_followed_from_the_entry_points(tmp_path, files, outside):
    code = survey(tmp_path, files).code
    assert set(moments([*code.main_needs(), *code.other_needs(lambda need: False)[0]])) == outside


def test_side_script_is_left_out_whole_for_one_unwelcome_import(tmp_path):
    files = {"train.py": "import torch", "plot.py": "import pandas", "convert.py": "import h5py, tensorflow"}
    taken, left_out = survey(tmp_path, files).code.other_needs(lambda need: need.name == "tensorflow")
    assert moments(taken) == {"pandas": "aside"}
    assert [need.place for need in left_out] == ["convert.py, line 1"]


def test_modules_that_are_imported_by_name_count_as_side_code(tmp_path):
    files = {"models/__init__.py": "from importlib import import_module", "models/vit.py": "import einops"}
    code = survey(tmp_path, {"train.py": "import models", **files}).code
    assert moments(code.other_needs(lambda need: False)[0]) == {"einops": "aside"}


def test_link_to_a_folder_is_not_followed(tmp_path):
    (tmp_path / "train.py").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [name for name in files_of(tmp_path) if name.endswith(".py")] == ["train.py"]


@pytest.mark.parametrize("text", ["", "[]", '{"cells": [1]}', '{"cells": [{"cell_type": "code", "source": 1}]}'])
def test_damaged_notebook_imports_nothing(text):
    assert python_file.read_notebook(text).uses == []
