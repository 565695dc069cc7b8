import tempfile

import torch
import transformers
from outcome import forget, report

config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4, pad_token_id=0
)
model = transformers.LlamaForCausalLM(config)
forget(model.model.layers[1].mlp)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(3, 64, (32, 12))]

with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder, max_steps=6, logging_steps=1, save_steps=3, gradient_checkpointing=True, disable_tqdm=True
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=texts, eval_dataset=texts[:8])
    trainer.train()
    trainer.train(resume_from_checkpoint=f"{folder}/checkpoint-3")
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    losses.append(trainer.evaluate()["eval_loss"])
    loaded = transformers.AutoModelForCausalLM.from_pretrained(f"{folder}/checkpoint-6", device_map=model.device)

prompt = texts[0]["input_ids"][None, :4].to(model.device)
for options in ({}, {"num_beams": 2}, {"do_sample": True, "top_p": 0.9}, {"cache_implementation": "static"}):
    losses += loaded.generate(prompt, max_new_tokens=4, **options)[0].tolist()
report([*model.parameters(), *loaded.parameters()], losses)
