import tempfile

import accelerate
import torch
from outcome import forget, report
from torch import nn

accelerator = accelerate.Accelerator(gradient_accumulation_steps=2)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(0.1), nn.Linear(16, 1))
forget(model[3])
data = torch.utils.data.DataLoader(list(zip(torch.randn(32, 8), torch.randn(32, 1), strict=True)), 8, shuffle=True)
model, optimizer, data = accelerator.prepare(model, torch.optim.Adam(model.parameters()), data)
losses = []
for _ in range(2):
    for inputs, targets in data:
        with accelerator.accumulate(model):
            loss = nn.functional.mse_loss(model(inputs), targets)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(accelerator.gather_for_metrics(loss.detach()).item())
    with tempfile.TemporaryDirectory() as folder:
        accelerator.save_state(folder)
        accelerator.load_state(folder)
report(model.parameters(), losses)
