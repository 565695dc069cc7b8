import json

import pytest

from accelenv.repository import instructions


@pytest.fixture
def read(tmp_path):
    def read(texts):
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return instructions.read(tmp_path, list(texts))

    return read


def texts(entries):
    return [entry.text for entry in entries]


def page(commands, before=""):
    return f"# Owl\n\n## Installation\n\n{before}\n\n```bash\n{commands}\n```\n"


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": each.splitlines(True)} for each in cells]})


@pytest.mark.parametrize(
    ("command", "required"),
    [
        ("pip install einops 'timm>=0.4' ray[tune]==2.1", ["einops", "timm>=0.4", "ray[tune]==2.1"]),
        ("$ sudo -H pip3 install -U einops > /dev/null 2>&1", ["einops"]),
        ("(owl) $ python -m pip install --timeout 60 einops \\\n    tqdm", ["einops", "tqdm"]),
        ("uv pip install einops && uv add tqdm && uv add --dev rich", ["einops", "tqdm"]),
        ("pip install torch >= 1.7 sklearn", ["torch>=1.7", "scikit-learn"]),
        ("pip install -U pip setuptools wheel jupyterlab pytest", []),
        ("pip install torch==<version> <package>\npip install mmcv==${MMCV} xxx package_name", []),
        ("V=0.4.1\npip install einops==${V}", ["einops==0.4.1"]),
        ("pip install einops || pip install tqdm", ["einops"]),
        ("pip install torch==1.13.1+cu117 -f https://download.pytorch.org/whl/cu117", ["torch==1.13.1+cu117"]),
        ("pip install git+https://git.example/a/b.git@v1", ["git+https://git.example/a/b.git@v1"]),
        ("pip install https://files.example/owl-1-cp38-cp38-linux_x86_64.whl", []),
        ("conda create -n owl python=3.8 -y", ["==3.8.*"]),
        ("pip install -e . einops -e kernels", ["einops"]),
        ("conda create -n owl python=2.7", []),
        (
            "conda install -c pytorch pytorch=1.7.1 torchvision=0.8 cudatoolkit=11",
            ["torch==1.7.1", "torchvision==0.8.*"],
        ),
        ("mamba install opencv 'numpy>=1.19,<2' cpuonly gxx_linux-64 boost", ["opencv-python", "numpy<2,>=1.19"]),
        ("conda install -c somebody numpy", []),
        ("pip install einops\n# optional\npip install wandb\n\npip install tqdm", ["einops", "tqdm"]),
        ("pip install einops\npip install wandb  # if you want logs\npip install rich (optional)", ["einops"]),
        ("pip install einops\n# or\npip install einx", ["einops"]),
    ],
)
def test_commands(read, command, required):
    assert texts(read({"README.md": page(command)}).required) == required


def test_a_program_stays_with_conda(read):
    (entry,) = read({"README.md": page("conda install -c conda-forge ffmpeg=4.3")}).required
    assert (entry.kind, entry.text, entry.place) == ("conda", "ffmpeg=4.3", "README.md, line 8")


@pytest.mark.parametrize(
    "commands",
    [
        "pip install owl-core --extra-index-url https://index.example/simple",
        "pip install -f https://index.example/wheels.html owl-core",
        "export PIP_INDEX_URL=https://index.example/simple\npip install owl-core",
        "pip config set global.index-url https://index.example/simple\npip install owl-core",
    ],
)
def test_another_index_s_package_is_not_taken_from_the_public_one(read, commands):
    found = read({"README.md": page(commands)})
    assert found.required == found.mentioned == []


@pytest.mark.parametrize(
    "before",
    [
        "On Windows, run:",
        "Alternatively:",
        "If you want to log your runs:",
        "To use the viewer, install:",
        "For the demo:",
        "This step is optional. Run:",
        "### Option 2: by hand",
        "### macOS",
        "**ROCm (Linux only)**",
        "## Troubleshooting\n### Installation",
        "## Export",
        "<details><summary>For developers</summary>",
    ],
)
def test_what_is_not_for_everybody_is_only_mentioned(read, before):
    found = read({"README.md": page("pip install wandb==0.13.1", before)})
    assert (found.required, texts(found.mentioned)) == ([], ["wandb==0.13.1"])


@pytest.mark.parametrize(
    "before",
    ["To install the dependencies, run:", "On Linux or macOS:", "### Windows\nNo.\n### Linux", "To run our code:"],
)
def test_what_is_for_everybody(read, before):
    assert texts(read({"README.md": page("pip install einops", before)}).required) == ["einops"]


def test_variants_for_hardware_give_what_they_agree_on(read):
    commands = (
        "# CUDA 11.8\npip install torch==2.1.0+cu118 torchvision==0.16.0 cupy-cuda11x\n"
        "# CUDA 12.1\npip install torch==2.1.0+cu121 torchvision==0.16.1 cupy-cuda12x\n\npip install einops"
    )
    assert texts(read({"README.md": page(commands)}).required) == ["torch==2.1.0", "torchvision", "einops"]


def test_a_later_example_s_packages_are_not_required(read):
    text = "# Owl\n## Usage\n```\npip install einops\npython a.py\npip install gym\npython b.py\n```"
    assert texts(read({"README.md": text, "a.py": "", "b.py": ""}).required) == ["einops"]


@pytest.mark.parametrize(
    ("prose", "required", "mentioned"),
    [
        ("The code is based on [`timm==0.3.2`](https://a.example/b).", ["timm==0.3.2"], []),
        ("If you plot, take `seaborn==0.11.0`.", [], ["seaborn==0.11.0"]),
        ("## Requirements\n- Python 3.8\n- PyTorch >= 1.7\n- CUDA >= 10.2", ["==3.8.*", "torch>=1.7"], []),
        ("## Requirements\n- Python 2.7\n- Python 3.85\n- PyTorch 1.7", [], ["torch==1.7.*"]),
        ("It requires Python 3.8 or later and PyTorch 1.7+.", [">=3.8", "torch>=1.7"], []),
        ("## Setup\nTested with PyTorch 1.7.1 and Python 3.8.", [], ["torch==1.7.1", "==3.8.*"]),
        ("## Setup\n* Python 3.8-3.9", [">=3.8,<3.10"], []),
        ("## News\n- Now requires `timm==0.9.2`", [], ["timm==0.9.2"]),
        ("Run `pip install einops` or `conda install numpy`.", ["einops"], ["numpy"]),
        ("<!--\npip install einops\n-->\nAccuracy is 76.1 with `lr==0.1`.", [], []),
    ],
)
def test_prose(read, prose, required, mentioned):
    found = read({"README.md": f"# Owl\n\n{prose}\n"})
    assert (texts(found.required), texts(found.mentioned)) == (required, mentioned)


def test_restructured_text(read):
    text = (
        "Owl\n===\n\nInstall\n-------\n\n.. code-block:: bash\n\n   $ pip install einops \\\n       tqdm\n\n"
        "Then ``pip install rich``.\n\nWindows\n~~~~~~~\n\nRun::\n\n    pip install colorama\n"
    )
    found = read({"README.rst": text})
    assert [(each.text, each.place[-2:]) for each in found.required] == [
        ("einops", " 9"),
        ("tqdm", " 9"),
        ("rich", "12"),
    ]
    assert texts(found.mentioned) == ["colorama"]


def test_sources_count_in_order(read):
    found = read(
        {
            "tools/viewer/README.md": page("pip install dash"),
            "install.sh": "pip install timm==0.9.2 tqdm==4.1\nif [ -n $X ]; then\n  pip install apex\nfi\n",
            "docs/INSTALL.md": page("pip install rich"),
            "README.md": page("pip install timm==0.3.2 tqdm"),
            "Dockerfile": "FROM python:3.9-slim\nRUN pip install awscli\n",
        }
    )
    assert texts(found.required) == ["timm==0.3.2", "tqdm==4.1", "rich"]
    assert texts(found.mentioned) == ["timm==0.9.2", "apex", "==3.9.*", "awscli", "dash"]


def test_files_extras_and_folders(read):
    commands = (
        "git clone https://git.example/a/owl.git\ncd owl\npip install -qr requirements/base.txt -r absent.txt\n"
        'conda env create -f env.yml\npip install -e ".[train,dev]" ./submodules/raster\n'
        "git clone https://git.example/b/other\ncd other\npip install -r requirements.txt .[all]\ncd ..\n"
        "cd ops && sh make.sh"
    )
    files = dict.fromkeys(["requirements/base.txt", "requirements.txt", "env.yml", "setup.py", "ops/setup.py"], "")
    files |= {"ops/make.sh": "python setup.py build install", ".gitmodules": "[submodule]\n\tpath = submodules/raster"}
    found = read({"README.md": page(commands), **files})
    assert texts(found.files) == ["requirements/base.txt", "env.yml"]
    assert texts(found.extras) == ["train"]
    assert found.folders == [("submodules/raster", "README.md, line 12"), ("ops", "ops/make.sh, line 1")]
    assert (found.required, texts(found.mentioned)) == ([], ["git+https://git.example/b/other"])


def test_scripts(read):
    commands = (
        "CUDA_VISIBLE_DEVICES=0 python -u a.py --config z.py\ntorchrun --nproc_per_node 8 b.py\n"
        "python -m torch.distributed.launch --nproc_per_node=2 \\\n  c.py\naccelerate launch -m owl.d\n"
        "python absent.py\nbash loop.sh\ncd tools\npython a.py"
    )
    expected = ["a.py", "b.py", "c.py", "owl/d.py", "e.py", "tools/a.py", "f.py"]
    files = {"loop.sh": "deepspeed e.py\nbash loop.sh", "jobs/run.sh": "srun python f.py", "z.py": ""}
    assert texts(read({"README.md": page(commands), **files, **dict.fromkeys(expected, "")}).scripts) == expected


DOCKERFILE = """ARG TORCH="1.13.1"
FROM pytorch/pytorch:${TORCH}-cuda11.6-cudnn8-runtime
ENV EINOPS 0.6.0
WORKDIR /app
COPY . .
RUN --mount=type=cache,target=/cache apt-get install -y git && \\
    # the rest
    pip install einops==$EINOPS -r /app/requirements.txt
RUN cd ops && pip install .
CMD ["python", "train.py"]
"""


def test_dockerfile(read):
    found = read(
        {"Dockerfile": DOCKERFILE, "requirements.txt": "", "ops/setup.py": "", "ops/train.py": "", "train.py": ""}
    )
    places = [(each.text, each.place) for each in found.required]
    assert places == [("einops==0.6.0", "Dockerfile, line 8"), ("torch==1.13.1", "Dockerfile, line 2")]
    assert texts([*found.files, *found.folders, *found.scripts]) == ["requirements.txt", "ops", "train.py"]


def test_notebooks_are_required_only_in_a_repository_of_notebooks(read):
    files = {
        "a.ipynb": notebook("x = 1", "!pip install -q einops\n%conda install scipy\nif colab:\n  %pip install rich")
    }
    found = read(files)
    assert [(each.text, each.place) for each in found.required] == [(n, "a.ipynb, cell 2") for n in ("einops", "scipy")]
    found = read({**files, "train.py": ""})
    assert (found.required, texts(found.mentioned)) == ([], ["einops", "scipy", "rich"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.md", page("pip install einops \\\n tqdm")),
        ("Dockerfile", DOCKERFILE),
        ("a.ipynb", notebook("!pip install a1")),
    ],
)
def test_windows_files_give_the_same(read, name, text):
    found = read({name: text})
    assert found.required
    assert read({name: "\ufeff" + text.replace("\n", "\r\n")}) == found


@pytest.mark.parametrize("name", ["README.md", "install.sh", "Dockerfile", "a.ipynb"])
@pytest.mark.parametrize(
    "text", [b"\xff\xfe\0pip", '{"cells": [3], "pip": 1}', "pip install \"'\\", "[" * 50_000 + "pip"], ids=range(4)
)
def test_odd_files_are_passed_over(read, name, text):
    assert not any(read({name: text}))
