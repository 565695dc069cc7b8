"""Logs in the forms in which people paste them, and the families of everyday errors. The logs are constructed."""

import pytest

from accelenv.diagnosis.remedies import Evidence, read, with_advice

SITE = "/nowhere/lib/python3.9/site-packages"
PATH = f"{SITE}/some_package/with/a/rather/long/path/to/its/loader.py"
ERROR = "ModuleNotFoundError: No module named 'yaml'"
NO_FILE = "ERROR: Could not install packages due to an OSError: [Errno 2] No such file or directory:"


def raised(error, file=PATH, source="import yaml", function="<module>"):
    return f'Traceback (most recent call last):\n  File "{file}", line 4, in {function}\n    {source}\n{error}\n'


def prefixed(form, between=""):
    return "".join(f"{form.format(at)}{line}\n{between}" for at, line in enumerate(raised(ERROR).splitlines(), 8))


def boxed(*lines):
    inside = "".join(f"│ {line:<60} │\n" for line in lines)
    return f"╭── Traceback (most recent call last) ──╮\n{inside}╰──╯\nModuleNotFoundError: No module named\n'yaml'"


def explained(log):
    return with_advice(read(log.encode()), Evidence())


PASTED = {
    "a logger": prefixed("2021-05-01 09:00:01,{} [INFO ] worker-3-stdout org.serve.Life - "),
    "interleaved": prefixed("09:00:{} | INFO | stderr | ", "09:00:01 | DEBUG | pool | a worker has stopped\n"),
    "quoted": prefixed("> "),
    "in backticks": f"`{raised(ERROR).strip()}`",
    "curly quotes": raised(ERROR.replace("'yaml'", "\u2018yaml\u2019")),
    "one line": " ".join(raised(ERROR).split()),
    "escaped": "worker said: " + raised(ERROR).replace("\n", "\\n"),
    "Colab": f"[{PATH}](https://localhost:8080/#) in <module>\n----> 4 import yaml\n\n{ERROR}",
    "rich": boxed(PATH[:60], f"{PATH[60:]}:4 in <module>", "", "❱ 4 import yaml"),
}


@pytest.mark.parametrize("form", PASTED)
def test_the_error_and_its_frame_survive_pasting(form):
    explanation = explained(PASTED[form])
    (frame,) = explanation.ending[-1].frames
    assert (frame.file, "import yaml" in frame.source) == (PATH, True)
    assert "pip install pyyaml" in explanation.causes[0].fix


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("settings not available: No module named 'yaml'\nFalling back to the defaults", "pip install pyyaml"),
        ("ERROR: could not start: module 'numpy' has no attribute 'float'", "numpy<1.24"),
        (raised("ImportError: cannot import name imread", "a.py", "from scipy.misc import imread"), "scipy<1.3"),
        (raised("AttributeError: 'module' object has no attribute 'dtypes'", "a.py", "np.dtypes"), "numpy>=1.25"),
        (raised("ImportError: No module named yaml.loader", "a.py"), "pip install pyyaml"),
        (f"{NO_FILE} 'C:\\\\build\\\\conda-bld\\\\six_1700000000000\\\\work'", "--format=freeze"),
        ("ERROR: No matching distribution found for pywinpty==2.0.1", "remove pywinpty"),
        ("D:\\code> pip install\nERROR: No matching distribution found for uvloop", "only for Linux"),
        ("ERROR: No matching distribution found for anaconda-client==1.11.0", "Remove anaconda-client"),
        ("AttributeError: 'SAGEConv' object has no attribute '_hooks'", "torch-geometric that saved"),
        (
            raised("AttributeError: 'GELU' object has no attribute 'kind'", f"{SITE}/torch/a.py", "f(self.kind)", "f"),
            "pickled by an older torch",
        ),
        ("AttributeError: 'T5Config' object has no attribute 'depth'", "upgrade transformers"),
        (raised("TypeError: f() got an unexpected keyword argument 'k'", "a.py", "librosa.f(k=1)"), "upgrade librosa"),
        (raised("ImportError: cannot import name 'a' from 'scipy._lib'", f"{SITE}/scipy/b.py"), "reinstall scipy"),
        (raised("AttributeError: partially initialized module 'gym' has no attribute 'a'", "/me/gym.py"), "Rename it"),
        ("AssertionError: Please install some_tracker to run this.", "Install some_tracker"),
        ("Process finished with exit code -1073741795", "instruction"),
        ("pkg_resources.DistributionNotFound: The 'pyyaml' distribution was not found", "pip install pyyaml"),
        (raised(f'  File "{SITE}/ldm.py", line 2\nSyntaxError: invalid syntax', "a.py"), "another project"),
        ("_pickle.UnpicklingError: invalid load key, 'v'.", "git lfs pull"),
        ("RuntimeError: PytorchStreamReader failed reading zip archive", "download it again"),
        ("ImportError: libcudart.so.11.0: cannot open shared object file", "CUDA 11"),
        ("TypeError: unsupported operand type(s) for |: 'type' and 'NoneType'", "Python 3.10"),
    ],
)
def test_the_fix_is_concrete(log, said):
    assert said in explained(log).causes[0].fix


@pytest.mark.parametrize(
    "log",
    [
        "plots are off: No module named 'seaborn'\nepoch 1/2 loss 0.5",
        "plots are off: No module named 'seaborn'\n" + raised("KeyError: 'label'", "a.py"),
        "plots are off: No module named 'seaborn'\nError: give a folder of images",
        "No module named 'xformers'. Going on without it.",
        "TypeError: unsupported operand type(s) for /: 'str' and 'int'",
        "AttributeError: 'Net' object has no attribute '_head'",
        "AttributeError: 'LlamaForCausalLM' object has no attribute 'module'",
        raised("AttributeError: 'Linear' object has no attribute 'wieght'", "a.py", "self.fc.wieght"),
        raised("TypeError: train() got an unexpected keyword argument 'k'", "a.py", "train(k=np.ones(1))"),
        raised("ImportError: cannot import name Net", "a.py", "from models import Net"),
    ],
)
def test_a_mistake_or_a_survived_error_gets_no_cause(log):
    assert explained(log).causes == []


@pytest.mark.parametrize(
    "log",
    [
        "ImportError: cannot import name 'trainer'",
        "ERROR: Could not install packages due to an OSError: [Errno 22] Invalid argument",
        raised("KeyError: 'DATA_ROOT'", "a.py", "os.environ['DATA_ROOT']"),
        raised("KeyError: 'name'", f"{SITE}/conda/cli/main.py"),
        raised("ValueError: no version", "/tmp/pip-install-a1/thing/setup.py"),
    ],
)
def test_the_program_is_not_blamed_for_what_may_be_the_environment(log):
    explanation = explained(log)
    assert (bool(explanation.last_error), explanation.is_ordinary_error) == (True, False)
