"""Trains 20 small models in turn, and prints the peak of each."""

import gc
import json

import torch
import torchvision
import transformers as hf
from torch import nn

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
TEXT = {**SIZES, "vocab_size": 500}


def vision(name, pixels=64):
    return lambda: (torchvision.models.get_model(name, num_classes=10), {"x": torch.rand(4, 3, pixels, pixels)})


def text(kind, config, checkpointing=False):
    def build():
        model, tokens = kind(config), torch.randint(3, 500, (4, 48))
        if checkpointing:
            model.gradient_checkpointing_enable()
        return model, {"input_ids": tokens, "labels": tokens}

    return build


def plain(*layers, shape):
    return lambda: (nn.Sequential(*(layer() for layer in layers)), {"x": torch.rand(shape)})


MODELS = {
    **{name: vision(name) for name in ("resnet18", "mobilenet_v2", "squeezenet1_1", "shufflenet_v2_x0_5")},
    **{name: vision(name) for name in ("efficientnet_b0", "regnet_y_400mf", "mnasnet0_5")},
    "llama": text(hf.LlamaForCausalLM, hf.LlamaConfig(**TEXT)),
    "llama, checkpointed": text(hf.LlamaForCausalLM, hf.LlamaConfig(**TEXT, use_cache=False), checkpointing=True),
    "qwen2, autocast": text(hf.Qwen2ForCausalLM, hf.Qwen2Config(**TEXT, num_key_value_heads=2)),
    "bert": text(hf.BertForMaskedLM, hf.BertConfig(**TEXT)),
    "gpt2": text(hf.GPT2LMHeadModel, hf.GPT2Config(n_embd=64, n_layer=2, n_head=4, vocab_size=500)),
    "t5": text(
        hf.T5ForConditionalGeneration,
        hf.T5Config(d_model=64, d_ff=128, num_layers=2, vocab_size=500, decoder_start_token_id=0),
    ),
    "vit": lambda: (hf.ViTModel(hf.ViTConfig(**SIZES, image_size=64)), {"x": torch.rand(4, 3, 64, 64)}),
    "mlp": plain(lambda: nn.Linear(256, 512), nn.GELU, nn.Dropout, lambda: nn.Linear(512, 9), shape=(64, 256)),
    "lstm": plain(lambda: nn.LSTM(64, 128, 2), shape=(20, 16, 64)),
    "gru": plain(lambda: nn.GRU(64, 128), shape=(20, 16, 64)),
    "encoder": plain(lambda: nn.TransformerEncoderLayer(64, 4, 128), shape=(32, 16, 64)),
    "conv3d": plain(lambda: nn.Conv3d(2, 16, 3), lambda: nn.GroupNorm(4, 16), nn.SiLU, shape=(2, 2, 16, 16, 16)),
    "decoder, autocast": plain(
        lambda: nn.ConvTranspose2d(16, 8, 4, 2), lambda: nn.Upsample(scale_factor=2), shape=(4, 16, 16, 16)
    ),
}


def peak_of(name):
    model, batch = MODELS[name]()
    optimizer = torch.optim.AdamW(model.cuda().train().parameters())
    for _ in range(2):
        given = {key: value.cuda() for key, value in batch.items()}
        with torch.autocast("cuda", torch.bfloat16, enabled="autocast" in name):
            result = model(given["x"]) if "x" in given else model(**given)
        (result if torch.is_tensor(result) else result[0]).float().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.cuda.max_memory_allocated()


peaks = {}
for name in MODELS:
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    peaks[name] = peak_of(name)
print(json.dumps(peaks))
