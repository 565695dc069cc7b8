"""What a program sees under --shapes-only. It is run in a folder that holds an earlier run's files."""

import copy
import io
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy
import torch
from torch import nn
from torch.nn import functional


def refused(call, text):
    try:
        call()
    except (RuntimeError, OSError) as error:
        if text in str(error):
            return
        raise
    raise AssertionError(f"not refused: {text}")


# Before anything is invented, new files are real and old ones are safe.
Path("prepared.txt").write_text("real")
shutil.rmtree("wiped")
os.mkdir("wiped")
assert os.listdir("wiped") == []
log = open("early.log", "w")  # noqa: SIM115

# A data set keeps its values.
data = torch.arange(2_000_000.0).reshape(-1, 100)
assert (data * 2)[-1, -1].item() == 3_999_998

# 40 GB of weights, and a loss scaler that takes its step.
model = nn.Linear(100_000, 100_000).cuda()
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), torch.amp.GradScaler()
batch = torch.randn(8, 100_000, device="cuda")
with torch.autocast("cuda"):
    scores = model(batch)
    loss = functional.cross_entropy(scores, torch.arange(8).cuda())
scaler.scale(loss).backward()
scaler.step(optimizer)
scaler.update()
assert optimizer.state
assert torch.isfinite(scores).all()
assert torch.isfinite(loss)
assert not torch.isnan(scores).any()
assert len(scores[scores > 0]) == len((scores > 0).nonzero()) == int((scores > 0).sum()) == 800_000
print(loss.item(), file=log, flush=True)
with torch.inference_mode():
    assert model(batch).shape == (8, 100_000)
assert copy.deepcopy(model).weight.is_cuda

refused(lambda: model(batch.double()), "dtype")
refused(lambda: batch[:1].add_(batch), "broadcast shape")
refused(lambda: batch.long().add_(batch), "can't be cast")

before = torch.cuda.memory_allocated()
batch.untyped_storage().resize_(0)
assert before - torch.cuda.memory_allocated() == 3_200_000
batch.untyped_storage().resize_(3_200_000)

# The program finds its own changes, which nobody else does.
torch.save(model.state_dict(), "old/model.pt")
model.load_state_dict(torch.load("old/model.pt", weights_only=True))
assert torch.load("old/model.pt", map_location="cpu", weights_only=True)["weight"].is_cpu
torch.jit.trace(nn.Linear(300, 300), torch.ones(300), check_trace=False).save("traced.pt")
numpy.save("old/scores.npy", scores.detach().cpu().numpy())
Path("new/deep").mkdir(parents=True)
Path("new/deep/model.pkl").write_bytes(pickle.dumps(model))
with open("old/log.txt", "a") as file:
    file.write(" and invented")
assert Path("old/log.txt").read_text() == "real and invented"
with tempfile.NamedTemporaryFile(delete=False) as file:
    torch.save(model, file)
os.replace(file.name, "link.pt")
Path("second-link.pt").write_bytes(b"invented")
os.rename("old", "rotated")
assert sorted(each.name for each in Path("rotated").iterdir()) == ["log.txt", "model.pt", "scores.npy"]
assert not os.path.exists("old/model.pt")
refused(lambda: os.rmdir("rotated"), "not empty")
refused(lambda: open("missing/file", "w"), "No such file")  # noqa: SIM115
shutil.copytree("rotated", "copied")
shutil.rmtree("rotated")
assert sorted(each for each, _, _ in os.walk(".")) == [".", "./copied", "./new", "./new/deep", "./wiped"]

stream = io.BytesIO()
torch.save(loss, stream)
assert b"invented_tensor" in stream.getvalue()
assert os.environ["WANDB_MODE"] == "disabled"
