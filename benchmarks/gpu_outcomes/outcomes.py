"""Records what "cuda" makes of torch's own test samples. It is plain torch, for a real GPU and for the simulator.

`outcomes.py FILE operators|layers [PROCESSES [EVERY]]` writes {"NAME DTYPE": {case: outcome}} for every EVERY-th of
them. A case is a sample's number and what is done with it. An outcome lists the results' places and dtypes, or is "!"
and the error.
"""

import contextlib
import functools
import itertools
import json
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from samples import SUBJECTS
from torch.utils._pytree import tree_flatten, tree_unflatten

SAMPLES, FLOAT32_SAMPLES = 3, 6
MOST_OPERANDS = 5
DIED = {"all": "!the process ended"}


def is_dense(value):
    return torch.is_tensor(value) and value.layout == torch.strided


def described(values):
    tensors = [each for each in tree_flatten(values)[0] if torch.is_tensor(each)]
    names = (f"{each.device.type}:{str(each.dtype).removeprefix('torch.')}" for each in tensors)
    return " ".join(name for name, _ in itertools.groupby(names))


def error_text(error):
    return f"!{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:240]}"


def outcome(function, leaves, shape, backward=False, setting=contextlib.nullcontext):
    try:
        leaves = [each.detach().clone() if is_dense(each) else each for each in leaves]
        if backward:
            first = next(filter(is_dense, leaves)).requires_grad_()
        sample, args, kwargs = tree_unflatten(leaves, shape)
        with setting():
            results = function(sample, *args, **kwargs)
            if backward:
                outputs = [each for each in tree_flatten(results)[0] if is_dense(each) and each.requires_grad]
                results = torch.autograd.grad(outputs, first, list(map(torch.ones_like, outputs)), allow_unused=True)
        torch.cuda.synchronize()
        return described(results)
    except Exception as error:
        return error_text(error)


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def autocast(dtype=torch.float16):
    return {"setting": functools.partial(torch.autocast, "cuda", dtype)}


def variations(subject, dtype, leaves):
    """Yield each case's name, its operands, and the options of `outcome`."""
    operands = [at for at, each in enumerate(leaves) if is_dense(each) and each.is_cuda]
    floats = [at for at in operands if leaves[at].is_floating_point()]
    has_gradient = subject.has_gradient and bool(operands) and operands[0] in floats

    def replaced(at, tensor):
        return [*leaves[:at], tensor, *leaves[at + 1 :]]

    yield "plain", leaves, {}
    if has_gradient:
        yield "backward", leaves, {"backward": True}
    if dtype in (torch.float32, torch.float16):
        yield "autocast", leaves, autocast()
    if dtype is not torch.float32:
        return
    yield "bfloat16 autocast", leaves, autocast(torch.bfloat16)
    yield "deterministic", leaves, {"setting": deterministic, "backward": has_gradient}
    for number, at in enumerate(operands[:MOST_OPERANDS] if len(operands) > 1 else ()):
        operand = leaves[at]
        size = "empty" if not operand.numel() else "tensor" if operand.ndim else "scalar"
        yield f"cpu {size} {number}", replaced(at, operand.cpu()), {}
        if size == "tensor":
            yield f"cpu element {number}", replaced(at, operand.flatten()[0].cpu()), {}
        if subject.in_place:
            yield f"cpu {size} {number} in place", replaced(at, operand.cpu()), {"in_place": True}
        if operand.dtype is torch.int64:
            yield f"int32 {number}", replaced(at, operand.int()), {}
        if at in floats and len(floats) > 1:
            yield f"double {number}", replaced(at, operand.double()), {}
            yield f"half {number}", replaced(at, operand.half()), {}
            yield f"autocast half {number}", replaced(at, operand.half()), autocast()


def device_is_lost():
    try:
        return (torch.ones(1, device="cuda") + 1).item() != 2
    except RuntimeError:
        return True


def outcomes_of(subject, dtype):
    found = {}
    torch.manual_seed(0)
    try:
        samples = itertools.islice(subject.samples(dtype), FLOAT32_SAMPLES if dtype is torch.float32 else SAMPLES)
        for number, sample in enumerate(samples):
            leaves, shape = tree_flatten(sample)
            for name, operands, options in variations(subject, dtype, leaves):
                function = subject.in_place if options.pop("in_place", False) else subject.function
                found[f"{number} {name}"] = result = outcome(function, operands, shape, **options)
                if "CUDA error" in result and device_is_lost():
                    return found
    except Exception as error:
        found["samples"] = error_text(error)
    return found


def work(log, kind, share, shares):
    """Append this share's outcomes to the log. Exits 1 to be started again, as an assert ruins the process."""
    warnings.simplefilter("ignore")
    begun = read(log)
    with log.open("a", buffering=1) as lines:
        for subject in SUBJECTS[kind]()[share::shares]:
            for dtype in subject.dtypes:
                if (name := f"{subject.name} {dtype}") not in begun:
                    print(json.dumps({name: DIED}), file=lines)
                    print(json.dumps({name: outcomes_of(subject, getattr(torch, dtype))}), file=lines)
                    if device_is_lost():
                        sys.exit(1)


def read(log):
    return {name: cases for line in log.read_text().splitlines() for name, cases in json.loads(line).items()}


def finish_share(log, *arguments):
    log.touch()
    while True:
        before = log.stat().st_size
        command = [sys.executable, __file__, "--work", log, *map(str, arguments)]
        finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if finished.returncode == 0:
            return read(log)
        if log.stat().st_size == before:
            sys.exit(finished.stderr)


def main(file, kind, processes=1, every=1):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(processes) as pool:
        step = processes * every
        shares = pool.map(lambda n: finish_share(Path(folder, str(n)), kind, n, step), range(0, step, every))
        found = {name: cases for share in shares for name, cases in share.items()}
    Path(file).write_text(json.dumps(found, sort_keys=True))


if sys.argv[1] == "--work":
    work(Path(sys.argv[2]), sys.argv[3], *map(int, sys.argv[4:]))
else:
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
