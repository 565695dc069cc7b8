import tempfile

import lightning
import torch
import torchmetrics
from outcome import forget, report
from torch import nn

losses, weights = [], []


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, 3))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        forget(self.layers[3])

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        losses.append(loss.item())
        weights.extend(weight.detach() for weight in self.parameters())  # the trainer moves them back at its end
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.accuracy(self.layers(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


data = torch.utils.data.DataLoader(list(zip(torch.randn(32, 8), torch.arange(32) % 3, strict=True)), 8, shuffle=True)
with tempfile.TemporaryDirectory() as folder:
    checkpoint = None
    for epochs in (1, 2):
        trainer = lightning.Trainer(
            max_epochs=epochs, gradient_clip_val=1, default_root_dir=folder, enable_progress_bar=False
        )
        trainer.fit(Classifier(), data, data, ckpt_path=checkpoint)
        checkpoint = trainer.checkpoint_callback.best_model_path
report(weights, [*losses, trainer.callback_metrics["accuracy"]])
