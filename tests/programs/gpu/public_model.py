"""Trains a model that others wrote, and prints its losses.
Usage: public_model.py llama|timm eager|default|reduce-overhead
"""

import sys

import torch
from turn import share_gpu, wait_for_turn

name, mode = sys.argv[1:]
torch.manual_seed(0)
share_gpu()
with torch.device("cuda"):
    if name == "llama":
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {"hidden_size": 2048, "intermediate_size": 5632, "vocab_size": 4096}
        config = LlamaConfig(**sizes, num_hidden_layers=3, num_attention_heads=16, use_cache=False)
        model, batch = LlamaForCausalLM(config).bfloat16(), torch.randint(4096, (4, 512))
    else:
        import timm

        model = timm.create_model("vit_base_patch16_224", depth=3).bfloat16()
        batch = torch.randn(64, 3, 224, 224).bfloat16()
run = model if mode == "eager" else torch.compile(model, mode=mode)

for step in range(8):
    if step == 4:
        wait_for_turn()
    with torch.cuda.nvtx.range("warm-up" if step < 4 else "step"):
        loss = run(batch, labels=batch).loss if name == "llama" else run(batch).float().var()
        loss.backward()
        model.zero_grad()
    print(loss.item())
