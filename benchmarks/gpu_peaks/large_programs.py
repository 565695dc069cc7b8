"""Training steps of Llama 3.2 3B, with the settings of published_large.py's sources. `large_programs.py NAME` runs one.

The weights and tokens are random, and no file is downloaded.
"""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS = 128_256, 3072, 8192, 28, 24, 8
HEAD_WIDTH = WIDTH // HEADS
STEPS = 3


def finetune_with_peft(method=None, **settings):
    """Every batch is as long as the source allows, and is padded."""
    import peft
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=KEY_HEADS,
        tie_word_embeddings=True,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda()
    if method:
        model = peft.get_peft_model(model, getattr(peft, method)(task_type="CAUSAL_LM", **settings))
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4, weight_decay=0.1)
    for _ in range(STEPS):
        tokens = torch.randint(VOCABULARY, (4, 768)).cuda()
        is_text = torch.ones_like(tokens)
        is_text[1:, 700:] = 0
        optimizer.zero_grad()
        outputs = model(input_ids=tokens, attention_mask=is_text, labels=tokens)
        outputs.loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(WIDTH))

    def forward(self, tokens):
        wide = tokens.float()
        return self.gain * (wide * (wide.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).to(tokens.dtype)


def rotated(heads, angles):
    even, odd = heads.float().unflatten(-1, (-1, 2)).unbind(-1)
    cosine, sine = angles
    return torch.stack([even * cosine - odd * sine, odd * cosine + even * sine], -1).flatten(-2).to(heads.dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_mlp = Norm(), Norm()
        self.query, self.merge = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, KEY_HEADS * HEAD_WIDTH, bias=False) for _ in range(2))
        self.gate, self.widen = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.narrow = nn.Linear(HIDDEN, WIDTH, bias=False)

    def attend(self, tokens, angles):
        query, key, value = (
            each(tokens).unflatten(-1, (-1, HEAD_WIDTH)) for each in (self.query, self.key, self.value)
        )
        query, key, value = (each.transpose(1, 2) for each in (rotated(query, angles), rotated(key, angles), value))
        key, value = (each.repeat_interleave(HEADS // KEY_HEADS, 1) for each in (key, value))
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.merge(attended.transpose(1, 2).flatten(2))

    def forward(self, tokens, angles):
        tokens = tokens + self.attend(self.before_attention(tokens), angles)
        normed = self.before_mlp(tokens)
        return tokens + self.narrow(functional.silu(self.gate(normed)) * self.widen(normed))


def finetune_packed(compiled=False, chunks=None, checkpointed=False, steps_in_backward=False):
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        embedding, norm = nn.Embedding(VOCABULARY, WIDTH), Norm()
        blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        angles = torch.rand(2, 4096, 1, HEAD_WIDTH // 2, dtype=torch.float32)
    prepare = torch.compile if compiled else lambda function: function
    layers = [prepare(block) for block in blocks]
    score = prepare(lambda logits, labels: functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten()))
    weights = [*embedding.parameters(), *blocks.parameters(), *norm.parameters()]

    def loss_of(tokens):
        hidden = embedding(tokens)
        for layer in layers:
            hidden = checkpoint(layer, hidden, angles, use_reentrant=False) if checkpointed else layer(hidden, angles)
        hidden = norm(hidden)
        if not chunks:
            return score(functional.linear(hidden, embedding.weight).float(), tokens)
        logits = [functional.linear(each, embedding.weight) for each in hidden.chunk(chunks, 1)]
        return sum(map(score, logits, tokens.chunk(chunks, 1)))

    def step(optimizer):
        optimizer.step()
        optimizer.zero_grad()

    if steps_in_backward:
        optimizers = {weight: torch.optim.AdamW([weight], fused=True) for weight in weights}
        for weight in weights:
            weight.register_post_accumulate_grad_hook(lambda weight: step(optimizers[weight]))
    else:
        optimizer = torch.optim.AdamW(weights, fused=True)
    for _ in range(STEPS):
        loss_of(torch.randint(VOCABULARY, (2, 4096)).cuda()).backward()
        if not steps_in_backward:
            step(optimizer)


ATTENTION, MLP = ["q_proj", "v_proj"], ["gate_proj", "up_proj", "down_proj"]
PROGRAMS = {
    "peft_full": finetune_with_peft,
    "peft_lora": lambda: finetune_with_peft("LoraConfig", r=32, target_modules=ATTENTION),
    "peft_lora_mlp": lambda: finetune_with_peft("LoraConfig", r=10, target_modules=MLP),
    "peft_dora": lambda: finetune_with_peft("LoraConfig", r=32, target_modules=ATTENTION, use_dora=True),
    "peft_ia3": lambda: finetune_with_peft("IA3Config"),
    "peft_norms": lambda: finetune_with_peft("LNTuningConfig"),
    "packed": finetune_packed,
    "packed_compiled": lambda: finetune_packed(compiled=True),
    "packed_chunked": lambda: finetune_packed(compiled=True, chunks=8),
    "packed_checkpointed": lambda: finetune_packed(compiled=True, chunks=8, checkpointed=True),
    "packed_in_backward": lambda: finetune_packed(compiled=True, chunks=8, checkpointed=True, steps_in_backward=True),
}

if __name__ == "__main__":
    PROGRAMS[sys.argv[1]]()
