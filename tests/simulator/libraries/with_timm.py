import timm
import timm.loss
import timm.optim
import timm.utils
import torch
from outcome import DEVICE, forget, report

weights, losses = [], []
for name in ("resnet10t", "efficientnet_b0", "swin_tiny_patch4_window7_224"):
    options = {"img_size": 64, "depths": (2, 2), "num_heads": (3, 6)} if "swin" in name else {}
    model = timm.create_model(name, num_classes=4, drop_path_rate=0.1, **options)
    forget(model.get_classifier())
    model.to(DEVICE, memory_format=torch.channels_last)
    optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=1e-4)
    average, criterion = timm.utils.ModelEmaV3(model), timm.loss.LabelSmoothingCrossEntropy()
    for _ in range(2):
        loss = criterion(model(torch.randn(4, 3, 64, 64, device=DEVICE)), torch.arange(4, device=DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        average.update(model)
        losses.append(loss.item())
    weights += [*model.parameters(), *average.parameters()]
report(weights, losses)
