"""Trains a model that others wrote, and prints its losses.
Usage: public_model.py llama|timm eager|default|reduce-overhead [break|ddp]
"""

import atexit
import sys

import torch
import torch.distributed as dist
from turn import share_gpu, wait_for_turn

name, mode, *cut = sys.argv[1:]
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
run = model
if cut == ["break"]:
    # The loop over the layers is then left to Python, and they share their graphs.
    model.model.layers[1].mlp.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
elif cut == ["ddp"]:
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    atexit.register(dist.destroy_process_group)
    run = torch.nn.parallel.DistributedDataParallel(model)
if mode != "eager":
    run = torch.compile(run, mode=mode)

for step in range(8):
    if step == 4:
        wait_for_turn()
    with torch.cuda.nvtx.range("warm-up" if step < 4 else "step"):
        loss = run(batch, labels=batch).loss if name == "llama" else run(batch).float().var()
        loss.backward()
        model.zero_grad()
    print(loss.item())
