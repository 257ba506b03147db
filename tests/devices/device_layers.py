"""Trains the layer that its first argument names on the pretend GPU. With a second, it overwrites what that saves."""

import sys

import pretend_cuda
import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def __init__(self, dtype=torch.float32, bias=None, **options):
        super().__init__()
        self.dtype, self.options = dtype, options
        self.bias = nn.Parameter(torch.randn(2, 2, 8, 8), requires_grad=bias == "trained") if bias else None

    def forward(self, x):
        x = x.to(self.dtype)
        return F.scaled_dot_product_attention(x, x * 2, x.sin(), self.bias, **self.options)


def cudnn_attention():
    pretend_cuda.set_counter("prefers_cudnn", 1)
    return Attention(bias="fixed")


HEADS = 2, 2, 8, 8
LAYERS = {
    "batch_norm": (lambda: nn.BatchNorm2d(3), (2, 3, 4, 4)),
    "batch_norm_in_eval": (lambda: nn.BatchNorm2d(3).eval(), (2, 3, 4, 4)),
    "rms_norm": (lambda: nn.RMSNorm(6), (4, 6)),
    "lstm": (lambda: nn.LSTM(4, 3, num_layers=2, bidirectional=True, batch_first=True), (2, 5, 4)),
    "gru": (lambda: nn.GRU(4, 3, bias=False), (5, 2, 4)),
    "rnn": (lambda: nn.RNN(4, 3, nonlinearity="relu"), (5, 2, 4)),
    "lstm_cell": (lambda: nn.LSTMCell(4, 3), (2, 4)),
    "gru_cell": (lambda: nn.GRUCell(4, 3), (2, 4)),
    "efficient_attention": (lambda: Attention(is_causal=True), HEADS),
    "trained_bias": (lambda: Attention(bias="trained", scale=0.2), HEADS),
    "flash_attention": (lambda: Attention(torch.float16, is_causal=True), HEADS),
    "cudnn_attention": (cudnn_attention, HEADS),
    "attention_dropout": (lambda: Attention(dropout_p=0.25), HEADS),
    "linear": (lambda: nn.Linear(4, 3), (2, 5, 4)),
    "max_pool": (lambda: nn.MaxPool2d(2), (2, 3, 4, 4)),
}

torch.manual_seed(0)
make, shape = LAYERS[sys.argv[1]]
layer = make().cuda()
leaf = torch.randn(shape, device="cuda", requires_grad=True)
for _ in range(3):
    x = leaf * 1.5
    result = layer(x)
    result = result[0] if isinstance(result, tuple) else result
    if len(sys.argv) > 2:
        x.add_(1)
    (result.float() * torch.randn(result.shape, device="cuda")).sum().backward()
print(leaf.grad.norm())
