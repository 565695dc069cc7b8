"""Published peaks of Llama 3.2 3B, by their names in large_programs.py. All were chosen before any was estimated.

PEFT: https://github.com/huggingface/peft/tree/5d602fdbff04/method_comparison/MetaMathQA/results. Each is the most that
was reserved in 5,000 steps, with batches of many lengths, evaluations between them, and the cache emptied every ten.

torchtune: the table "Optimization flags" in https://github.com/meta-pytorch/torchtune/blob/1eae962158fd/README.md, of
active memory. Causal attention stands in for its flex attention. It doesn't name its optimizer: AdamW is taken to be
fused, since the row with checkpointing leaves no room for temporaries.
"""

from typing import NamedTuple

GIB = 2**30


class LargeFigure(NamedTuple):
    title: str
    card: str
    statistic: str  # the key of the estimate that it is compared with
    size: float


LARGE_FIGURES = {
    "peft_full": LargeFigure("PEFT, all weights", "L40S", "reserved_bytes", 38_868_615_168),
    "peft_lora": LargeFigure("PEFT, LoRA of rank 32", "L40S", "reserved_bytes", 22_292_725_760),
    "peft_lora_mlp": LargeFigure("PEFT, LoRA of rank 10 on the MLPs", "L40S", "reserved_bytes", 24_698_159_104),
    "peft_dora": LargeFigure("PEFT, DoRA", "L40S", "reserved_bytes", 24_532_484_096),
    "peft_ia3": LargeFigure("PEFT, IA3", "L40S", "reserved_bytes", 23_234_347_008),
    "peft_norms": LargeFigure("PEFT, only the norms", "L40S", "reserved_bytes", 21_181_235_200),
    "packed": LargeFigure("torchtune, packed", "A100", "allocated_bytes", 60.0 * GIB),
    "packed_compiled": LargeFigure("The same, compiled", "A100", "allocated_bytes", 51.0 * GIB),
    "packed_chunked": LargeFigure("Also with a chunked loss", "A100", "allocated_bytes", 42.9 * GIB),
    "packed_checkpointed": LargeFigure("Also with checkpointing", "A100", "allocated_bytes", 24.9 * GIB),
    "packed_in_backward": LargeFigure("Also with steps in the backward pass", "A100", "allocated_bytes", 23.1 * GIB),
}
