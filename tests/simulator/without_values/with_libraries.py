"""Loads, trains, saves and samples large models through transformers and Lightning."""

import os

import lightning
import torch
import transformers as hf

tokens = torch.randint(3, 30_000, (2, 64))
hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=8)).save_pretrained("run")
model = hf.AutoModelForCausalLM.from_pretrained("run", device_map="cuda")
for options in ({}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 2}):
    assert model.generate(tokens.cuda(), max_new_tokens=8, **options).shape == (2, 72)

settings = hf.TrainingArguments("run", max_steps=3, save_steps=1, save_total_limit=1, fp16=True, report_to=[])
hf.Trainer(model, settings, train_dataset=[{"input_ids": tokens[0], "labels": tokens[0]}] * 8).train()
assert len([name for name in os.listdir("run") if name.startswith("checkpoint")]) == 1


class Wide(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(50_000, 50_000)

    def training_step(self, batch):
        return self.layer(batch).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


trainer = lightning.Trainer(max_epochs=2, precision="16-mixed", devices=1)
trainer.fit(Wide(), torch.utils.data.DataLoader(torch.randn(16, 50_000), batch_size=2))
Wide.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
model.push_to_hub("nobody/nothing")
