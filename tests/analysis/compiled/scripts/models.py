"""One step of a compiled model. Prints the bytes that its node saved. Usage: models.py MODEL BACKEND [bf16]"""

import sys

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))

    def forward(self, x):
        return torch.relu(self.second(self.first(x)) + x)


def mlp():
    layers = nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.LayerNorm(32), nn.Linear(32, 4)
    return nn.Sequential(*layers), torch.randn(8, 16)


def resnet():
    return Block(), torch.randn(2, 4, 8, 8)


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 100, "n_positions": 32, "n_embd": 32, "n_layer": 4, "n_head": 2}
    config = GPT2Config(**sizes, use_cache=False, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config), torch.randint(100, (2, 16))


def saved_bytes(output):
    node = output.grad_fn
    while "Compiled" not in type(node).__name__:
        node = node.next_functions[0][0]
    storages = [each.untyped_storage() for each in (*node.saved_tensors, *getattr(node, "_tensors_no_vc_check", ()))]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


torch.manual_seed(0)
model, x = globals()[sys.argv[1]]()
with torch.autocast("cpu", enabled="bf16" in sys.argv):
    output = torch.compile(model, backend=sys.argv[2])(x)
output = getattr(output, "logits", output)
print(saved_bytes(output))
(output.float() * torch.randn(output.shape)).sum().backward()
