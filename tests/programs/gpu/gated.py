"""Trains a Hugging Face BERT for some steps, with one more kernel over so many million numbers."""

import sys

import torch
import turn
from transformers import BertConfig, BertForMaskedLM

turn.share_gpu()
steps, millions = map(int, sys.argv[1:])
torch.manual_seed(0)
config = BertConfig(num_hidden_layers=4)
model = BertForMaskedLM(config)
optimizer = torch.optim.AdamW(model.parameters())

turn.wait_for_turn()
model.cuda()
noise = torch.rand(millions * 10**6, device="cuda")


@model.bert.embeddings.register_forward_pre_hook
def stir(*_):
    noise.sin_()


for _ in range(steps):
    tokens = torch.randint(config.vocab_size, (32, 128), device="cuda")
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
