"""A training step of a Llama with 6.7 billion parameters, on the meta device."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

with torch.device("meta"):
    model = LlamaForCausalLM(LlamaConfig(use_cache=False))
    tokens = torch.randint(32000, (1, 2048))
    mask = torch.zeros(1, 1, 2048, 2048)
optimizer = torch.optim.AdamW(model.parameters())
model(input_ids=tokens, attention_mask=mask, labels=tokens).loss.backward()
optimizer.step()
print(sum(parameter.numel() for parameter in model.parameters()))
