"""Every kind of hook, with hooks that change gradients."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
seen = []
model[0].weight.register_hook(lambda grad: grad * 2)
model[2].bias.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.sum().item()))
model[2].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0].clamp(-0.1, 0.1),))
for step in range(2):
    hidden = model[:2](torch.randn(3, 4))
    hidden.retain_grad()
    handle = hidden.register_hook(lambda grad: -grad)
    if step == 1:
        handle.remove()
    scaled = hidden * 3
    scaled.grad_fn.register_prehook(lambda grads: (grads[0] + 1,))
    scaled.grad_fn.register_hook(lambda grads, _: (grads[0] / 2, None))
    model[2](scaled).square().sum().backward()
    print(hidden.grad, model[0].weight.grad, seen)
