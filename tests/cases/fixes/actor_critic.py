import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Linear(3, 2), nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
a_opt, c_opt = torch.optim.SGD(actor.parameters(), 0.1), torch.optim.SGD(critic.parameters(), 0.1)
for step in range(3):
    s = torch.randn(5, 3)
    critic_loss = (critic(torch.randn(5, 2)) - 1).square().mean()
    q = critic(actor(s))  # the value
    actor_loss = -q.mean()
    c_opt.zero_grad()
    critic_loss.backward()
    c_opt.step()
    a_opt.zero_grad()
    actor_loss.backward()
    a_opt.step()
