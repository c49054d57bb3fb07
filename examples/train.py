"""Trains a small BERT on random tokens. It has no ranges and does not know kerntally:

kerntally run --annotate torch -- python examples/train.py
"""

import tempfile

import torch
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = BertConfig(num_hidden_layers=4)
model = BertForMaskedLM(config)
tokens = torch.randint(config.vocab_size, (640, 128))
data = [{"input_ids": row, "labels": row} for row in tokens]

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=32,
        num_train_epochs=2,
        save_strategy="no",
        disable_tqdm=True,
        full_determinism=True,
    )
    print("loss", Trainer(model, arguments, train_dataset=data).train().training_loss)
