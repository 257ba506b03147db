# The loss is finite, because `where` leaves out log(0). Backward still computes 0 / 0 for that element.
import torch

p = torch.tensor([0.0, 0.25, 0.75], requires_grad=True)
logs = p.log()
safe = torch.where(p > 0, logs, torch.zeros(3))
entropy = -(p * safe).sum()
entropy.backward()
