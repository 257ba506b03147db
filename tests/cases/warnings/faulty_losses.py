"""Each faulty line spoils a model of its own."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
value, classifier, scorer, head = nn.Linear(4, 1), nn.Linear(4, 3), nn.Linear(4, 1), nn.Linear(4, 2)
optimizer = torch.optim.SGD(nn.ModuleList([value, classifier, scorer, head]).parameters(), 0.01)
for _ in range(12):
    x, rewards, labels = torch.randn(8, 4), torch.rand(8), torch.randint(3, (8,))
    target = rewards + 0.9 * value(x + 1).detach()  # blame accidental-broadcast
    loss = F.smooth_l1_loss(value(x), target)
    logits = classifier(x)
    wrong = (logits.argmax(1) != labels).float().mean()  # blame dead-loss-term
    weights = scorer(x).softmax(dim=1)  # blame zero-gradient
    loss = loss + torch.stack([F.cross_entropy(logits, labels), wrong]).sum() + head(weights * x).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
