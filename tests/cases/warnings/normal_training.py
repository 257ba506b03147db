"""Habits that look like faults and are not. A recording of this has no findings."""
import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, outputs))


def train(optimizer, loss_of, steps=2):
    for _ in range(steps):
        loss = loss_of()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def gan():
    generator, critic = mlp(2, 3), mlp(3, 1)
    train(torch.optim.Adam(critic.parameters()), lambda: critic(generator(torch.randn(5, 2)).detach()).mean())
    critic.requires_grad_(False)
    train(torch.optim.Adam(generator.parameters()), lambda: -critic(generator(torch.randn(5, 2))).mean())


def frozen_and_unused_layers():
    model = nn.ModuleDict({"backbone": mlp(3, 4), "head": nn.Linear(4, 1), "probe": nn.Linear(4, 1)})
    model["backbone"].requires_grad_(False)

    def loss_of():
        features = model["backbone"](torch.randn(5, 3))
        print("probe", model["probe"](features).mean().item())
        return model["head"](features).square().mean()

    train(torch.optim.SGD(model.parameters(), lr=0.1), loss_of)


def target_network():
    online = mlp(3, 2)
    target = copy.deepcopy(online)
    optimizer = torch.optim.SGD([*online.parameters(), *target.parameters()], lr=0.1)
    for _ in range(2):
        states = torch.randn(5, 3)
        with torch.no_grad():
            goal = target(states).max(dim=1).values
        train(optimizer, lambda: F.mse_loss(online(states)[:, 0], goal), steps=1)
        for slow, fast in zip(target.parameters(), online.parameters()):
            slow.data.lerp_(fast.data, 0.1)


def straight_through():
    layer = nn.Linear(3, 3)

    def loss_of():
        code = layer(torch.randn(5, 3))
        return (code + (code.round() - code).detach()).square().mean()

    train(torch.optim.SGD(layer.parameters(), lr=0.1), loss_of)


def accumulation():
    layer = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    history = []
    for step in range(12):
        loss = layer(torch.randn(5, 3)).square().mean() / 4
        loss.backward()
        history.append(loss.detach())
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
            layer.weight.data.clamp_(-0.1, 0.1)


def masked_attention_in_checkpoints():
    model = nn.ModuleList([nn.Linear(3, 4), mlp(4, 4)])
    future = torch.ones(5, 5).triu(1).bool()

    def block(tokens):
        return (tokens @ tokens.T).masked_fill(future, float("-inf")).softmax(dim=1) @ model[1](tokens)

    for reentrant in (True, False):
        train(
            torch.optim.SGD(model.parameters(), lr=0.1),
            lambda: checkpoint(block, model[0](torch.randn(5, 3)), use_reentrant=reentrant).square().mean(),
        )


def long_inner_loop():
    start = torch.ones(3, requires_grad=True)
    for _ in range(2):
        weights = start
        for _ in range(12):
            (slope,) = torch.autograd.grad(weights.sin().sum(), weights, create_graph=True)
            weights = weights - 0.1 * slope
        weights.sum().backward()


def sums_for_the_log():
    model, cell = nn.Sequential(*(nn.Linear(2, 2) for _ in range(8))), nn.RNNCell(2, 2)
    print(sum(parameter.square().sum() for parameter in model.parameters()))
    state, total = None, 0
    for _ in range(14):
        state = cell(torch.randn(2), state)
        total = total + state.sum()


long_inner_loop()
sums_for_the_log()
gan()
frozen_and_unused_layers()
target_network()
straight_through()
accumulation()
masked_attention_in_checkpoints()
