# The input of `log` is made safe too, so the branch that `where` leaves out has a finite derivative.
import torch

p = torch.tensor([0.0, 0.25, 0.75], requires_grad=True)
logs = torch.where(p > 0, p, torch.ones(3)).log()
safe = torch.where(p > 0, logs, torch.zeros(3))
entropy = -(p * safe).sum()
entropy.backward()
