import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(8, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(8):
    optimizer.zero_grad()
    loss = model(torch.randn(4, 8, device="cuda")).square().mean()
    logged = loss.to("cpu", non_blocking=True)
    with torch.autograd.graph.save_on_cpu(pin_memory=False):
        (loss * loss).backward()
    optimizer.step()
    torch.cuda.synchronize()
    print(logged.item())
