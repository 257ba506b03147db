# `critic` is updated only when both losses have gone back through it.
import torch
import torch.nn.functional as F

generator = torch.randn(3, 2, requires_grad=True)
critic = torch.randn(1, 3, requires_grad=True)

fake = torch.tanh(F.linear(torch.randn(8, 2), generator))
score = F.linear(fake, critic)
critic_loss = F.softplus(score).mean()
generator_loss = F.softplus(-score).mean()

critic_loss.backward(inputs=[critic], retain_graph=True)
generator_loss.backward(inputs=[generator])
with torch.no_grad():
    critic -= 0.1 * critic.grad
