"""A foreach optimizer steps between forward and backward. A dispatch mode would hide this error."""

import torch
from torch import nn


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))

    def forward(self, x):
        return self.layers(x)


def main():
    torch.manual_seed(0)
    critic = Critic()
    optimizer = torch.optim.Adam(critic.parameters(), foreach=True)
    score = critic(torch.randn(5, 3))
    score.mean().backward(retain_graph=True)
    optimizer.step()  # culprit
    score.sum().backward()


main()
