"""Calls with a value out of range. `out_of_range.py FILE` saves what each raised, and what worked after it, as JSON.

A device-side assert leaves the GPU unusable, so each call gets a process of its own. Its kernel may print on stdout.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import torch

ASSERTED = """
F.embedding(t(0, 3), g(3, 2))
F.embedding(t(-1), g(3, 2))
F.embedding(t(3), g(3, 2), max_norm=1.0)
F.embedding_bag(t(0, 3)[None], g(3, 2))
torch.inference_mode()(F.cross_entropy)(g(2, 3), t(0, 3))
F.cross_entropy(g(2, 3).requires_grad_(), t(-100, -1), label_smoothing=0.1)
F.cross_entropy(g(1, 3, 2), t(0, 255)[None])
F.multi_margin_loss(g(1, 3), t(3))
F.one_hot(t(3), 3)
F.one_hot(t(-1, 2))
F.binary_cross_entropy(g(3) + 1, g(3))
F.binary_cross_entropy(g(3) * torch.nan, g(3))
F.binary_cross_entropy(g(3), g(3) + 1)
g(3)[t(3)]
g(2, 3)[:, [0, -4]]
g(2, 3)[t(0, 1) > 0, t(3).cpu()]
g(3).__setitem__(t(3), 0)
g(3).index_select(0, t(3))
g(3).index_add(0, t(3), g(1))
g(3).index_copy(0, t(3), g(1))
g(3).index_fill(0, t(-4), 0)
g(3).gather(-1, t(-1))
g(3).scatter_(0, t(3), 1.0)
g(3).take(t(3))
g(3).masked_scatter(t(1, 1, 1) > 0, g(2))
g(2).repeat_interleave(t(1, 2), output_size=4)
F.max_unpool1d(g(1, 1, 1), t(9)[None, None], 2)
torch.multinomial(-g(3), 2, replacement=True)
torch.bernoulli(g(3) + 1)
torch.poisson(-g(3))
""".strip().splitlines()
if torch.__version__ >= "2.6":
    ASSERTED += ["torch.multinomial(g(3) * torch.nan, 1)", "torch.multinomial(g(3) * 0, 1)"]

REFUSED_BY_THE_HOST = """
g(3)[3]
g(3)[t(3)[0]]
g(2, 3)[2, t(0)]
g(3).index_select(1, t(0))
g(0)[t(0)]
torch.rand(3)[torch.tensor([3])]
torch.rand(3).__setitem__(t(3), 0)
F.embedding(t(3).cpu(), torch.rand(3, 2))
""".strip().splitlines()

NAMES = {
    "torch": torch,
    "F": torch.nn.functional,
    "g": lambda *shape: torch.rand(shape, device="cuda"),
    "t": lambda *values: torch.tensor(values, device="cuda"),
}


def error_of(expression, wait=True):
    try:
        eval(expression, NAMES)
        if wait:
            torch.cuda.synchronize()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def outcome(expression):
    return error_of(expression), error_of("g(3) + 1"), error_of("torch.rand(3) + 1", wait=False)


if __name__ == "__main__":
    expressions = [*ASSERTED, *REFUSED_BY_THE_HOST]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        outcomes = pool.map(outcome, expressions, chunksize=1)
    Path(sys.argv[1]).write_text(json.dumps(dict(zip(expressions, outcomes, strict=True))))
