"""How programs word a warning, an error or their progress, whatever the cause."""

from __future__ import annotations

import re

RANK = re.compile(r"\[rank(\d+)\]|\[\d+,(\d+)\]<std|\[default(\d+)\]|\bpid=(\d+)|^ {0,3}(\d{1,5}): (?!.*\[rank\d)")
ROOT_CAUSE = "Root Cause (first observed failure)"  # torchrun's summary, in which a line names the rank
ROOT_CAUSE_RANK = re.compile(r"\brank +: (\d+)")

TRACEBACK = "Traceback (most recent call"
CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
FRAME = re.compile(r"""File "[^"]+", line \d|File \S+:\d+|Cell In ?\[|<ipython-input|\.py(?::\d+)? in [\w<]""")
INSTALLED_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](\w+)")

EXCEPTION = re.compile(
    r"(?<![\w.'\"`(/])(?:\w{1,40}\.){0,6}"
    r"(?P<type>(?:[A-Z]\w{0,50})?(?:[a-zSOL]Error|Exception)|KeyboardInterrupt|StopIteration|DimensionMismatch)"
    r"(?::(?!:)|(?<=Mismatch)\(|\s*$)"
)
SOURCE_BEFORE_EXCEPTION = re.compile(r"\b(?:raise|except|class|import|Raises)\b|#\s")
# An exception of any other name, which is recognized only where a traceback ends.
OTHER_EXCEPTION = re.compile(r"(?:\w+\.)*(?P<type>[A-Z][a-z]+[A-Z]\w+|(?<=\.)[A-Z]\w+)(?:: |$)")
QUALIFIED_FAILURE = re.compile(r"(?:\w{1,40}\.){1,6}\w{1,50}(?:NotFound|NotInstalled|Conflict): ")  # or anywhere
PLAIN_MISTAKE = re.compile(
    r"\S{1,200}\.py: (?P<type>error): |python[\d.]{0,5}: (?:can't open file|No module named)|FAILED \S+ - assert "
)
# A message that goes on in the next line, as where a terminal or rich has wrapped it.
UNFINISHED = re.compile(r"(?::| (?:named?|from|has|no|attribute|unexpected|keyword|argument))$")
# Python's words for a missing module or name, as a program prints them without the traceback.
PRINTED_ERROR = re.compile(
    r"No module named '?\w|cannot import name '|(?:' object|module '[\w.]{1,120}') has no attribute '"
    r"|\(\) got an unexpected keyword"
)
# What programs try to import, and do without.
OPTIONAL = re.compile(
    r"named '?(?:triton|xformers|flash_attn|sageattention|apex|deepspeed|faiss\.|caffe2\.|tensorrt|amp_C|vllm\._)"
    r"|(?i:\boptional\b|\bignore|just a warning)"
)
CRASH = re.compile(
    r"Segmentation fault|core dumped|Illegal instruction|illegal hardware instruction|Bus error|\bKilled\b"
    r"|terminate called|Fatal Python error|(?:^|[ \[])F(?:\d{4} | \S+\.cc:\d)"
)
LOGGED_ERROR = re.compile(r"(?<![\w-])(?:ERROR|FATAL|CRITICAL)\b|(?:^\W{0,12}|: )(?:[Ee]rror|fatal error)(?::| from)")
# TensorFlow and XLA log at level E and go on, so that level counts as a warning. What stops them is raised.
WARNING = re.compile(
    r"Warning(?::|\])|\bWARN(?:ING)?\b|\b[Ww]arning ?[:\]]|\bINFO\b|(?:^|[ \[:])[IWE](?:\d{3,4} \d| \S+\.(?:cc|h):\d)"
    r"|\b(?:[Rr]etrying|[Ff]alling back|[Ss]kipping (?:the |this )?batch)\b"
)

PROGRESS = re.compile(
    r"\b(?:epoch|step|iter(?:ation)?)\b[ :=\[]{1,3}\d+ ?(?:/ ?\d|.{0,80}\b(?:loss|acc))|loss['\"]?[ :=]{1,3}\d"
    r"|\d ?m?s/step\b|\b\d+ passed\b|\baccuracy[ :=]{1,3}\d",
    re.IGNORECASE,
)
FINISHED = re.compile(
    r"\b(?:training|run|job|evaluation) (?:is |has |was )?(?:complete|finished|done|succeeded)|\bfinished training"
    r"|(?:completed|finished) successfully|^\W*(?:all )?(?:done|finished)\W*$|train_runtime"
    r"|^\W*\d+ passed\b(?!.*(?:failed|error))",
    re.IGNORECASE,
)

# What a launcher, an installer or a surviving rank says when some other process has failed.
ECHO = re.compile(
    r"ChildFailedError|CalledProcessError|SignalException|ProcessExitedException|ProcessRaisedException"
    r"|KeyboardInterrupt|BrokenPipeError|EOFError|Connection (?:reset|closed) by|remote process exited"
    r"|(?i:nccl(?:Remote|System|Internal)Error|NCCL (?:error|communicator|watchdog)|watchdog|collective operation)"
    r"|Dist(?:Backend|Network|Store)Error|Socket Timeout|failed \(exitcode|exits with return code"
    r"|Exited with exit code|tasks? [\d,-]+: (?:Terminated|Killed)|(?:STEP|JOB) \S+ ON \S+ CANCELLED"
    r"|Engine (?:core initialization|process) failed|EngineDeadError|DataLoader worker \(pid\(s\)"
    r"|subprocess-exited-with-error|metadata-generation-failed|Failed (?:building wheel|to build)|Pip failed"
    r"|(?:Could not|Failed to) build (?:installable )?wheels|Process completed with exit code|Error building extension"
)
BUILD = re.compile(
    r"subprocess-exited-with-error|did not run successfully|[Bb]uild backend|Failed to (?:\w+ and )?build"
)

# An installer, or a package's build, in an error's message or its frames.
INSTALLER = re.compile(
    r"Could not install packages|\bConda\w*(?:Error|Exception)|-packages[/\\](?:conda|mamba|setuptools)"
    r"|[/\\]pip[-/\\]|\bsetup\.py\b"
)

_ORDINARY_TYPES = """Key Index Name UnboundLocal Type Value Attribute Assertion ZeroDivision Overflow Recursion Syntax
Indentation Tab ModuleNotFound FileNotFound FileExists IsADirectory NotADirectory Permission OS IO UnicodeDecode
UnicodeEncode JSONDecode Parser EmptyData Scanner UnidentifiedImage Validation HFValidation HTTP URL SSL Connection
GatedRepo RepositoryNotFound DatasetNotFound ConfigAttribute UndefVar Bounds Method Domain Inexact Parse"""
ORDINARY_TYPES = {f"{name}Error" for name in _ORDINARY_TYPES.split()} | {"StopIteration", "DimensionMismatch", "error"}
# Mistakes in a program that the frameworks report with an exception of a general type.
ORDINARY_MESSAGE = re.compile(
    r"shapes? (?:cannot be multiplied|.{0,60} (?:is invalid for|are incompatible|doesn't match))|size mismatch"
    r"|size of (?:the )?tensor|Sizes of tensors must match|each tensor to be equal size|Incompatible shapes"
    r"|to have \d+ channels|Dimensions must be equal|Matrix size-incompatible|in loading state_dict"
    r"|does not require grad|backward through the graph a second time|modified by an inplace operation"
    r"|only for scalar outputs|Boolean value of Tensor"
    r"|expected scalar type|must have the same dtype|Found dtype|Expected \d+D"
    r"|'(?:list|dict|tuple|str|int|float|numpy.ndarray)' object has no attribute"
)
# If an error has one of these in its message or its last frame, an earlier warning may well be its cause.
ABOUT_ACCELERATORS = re.compile(
    r"cuda|cudnn|cublas|cusparse|cuArray|nvidia|nvml|nvcc|nccl|gpu|xpu|rocm|triton|xformers|flash.?att|bitsandbytes"
    r"|(?<![a-z])(?:mps|hip|tpu|xla|dll|devices?|drivers?|backends?|accelerators?"
    r"|kernels?(?![_ ]size)|[bf][fp]16)(?![a-z])"
    r"|bfloat16|\.so\b|symbol|_OpNamespace|\b_(?:C|ext)\b|binary incompat|ExecutionProvider",
    re.IGNORECASE,
)
# Frames are full of words that don't show that a line depends on a GPU: `keras/backend.py`, `batch.to(device)`.
ROUTINE_IN_A_FRAME = re.compile(r"[/\\]backend\b|\bbackend\.|\.cuda\(\)|\.to\([^()]*\)|\bdevice\b")
