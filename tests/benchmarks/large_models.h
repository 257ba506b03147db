#pragma once

// Model files with the graphs of large models and tiny tensors.

#include <fmt/format.h>

#include <string>

namespace retrograde::bench {

constexpr std::string_view kPrelude = R"(import torch
import torch.nn.functional as F

def weight(*sizes):
    return torch.randn(sizes, requires_grad=True)
)";

inline std::string transformer(int layers) {
    return fmt::format(R"({}
def linear(x, outputs):
    return F.linear(x, weight(outputs, x.shape[-1]), weight(outputs))

def heads(x):
    return linear(x, 8).view(2, 4, 2, 4).transpose(1, 2)

x = weight(2, 4, 8)
for layer in range({}):
    h = F.layer_norm(x, (8,), weight(8), weight(8))
    scores = torch.matmul(heads(h), heads(h).transpose(-2, -1)) * 0.5
    mixed = torch.matmul(F.softmax(scores, dim=-1), heads(h))
    x = x + linear(mixed.transpose(1, 2).reshape(2, 4, 8), 8)
    h = F.layer_norm(x, (8,), weight(8), weight(8))
    x = x + linear(F.gelu(linear(h, 16)), 8)
x.sum().backward()
)",
                       kPrelude, layers);
}

inline std::string lstm(int steps) {
    return fmt::format(R"({}
w_input, w_hidden, b_input, b_hidden = weight(16, 4), weight(16, 4), weight(16), weight(16)
x, h, c = torch.randn(2, 4), torch.zeros(2, 4), torch.zeros(2, 4)
for step in range({}):
    gates = F.linear(x, w_input, b_input) + F.linear(h, w_hidden, b_hidden)
    i, f, g, o = gates.chunk(4, dim=1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    h = torch.sigmoid(o) * torch.tanh(c)
h.sum().backward()
)",
                       kPrelude, steps);
}

} // namespace retrograde::bench
